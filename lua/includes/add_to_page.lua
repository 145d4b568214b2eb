-- Returns `page` with the changes `cells[first..last]` applied. Requires the include `pages`.
--
-- `cells` has the columns `times`, `outcomes` (from 0) and `deltas`, sorted by time. The page starts at `start_time`,
-- and its rows are `step_seconds` apart. The six counts are separate variables, because a table is much slower.
local function add_to_page(page, start_time, step_seconds, cells, first, last)
  local times, outcomes, deltas = cells.times, cells.outcomes, cells.deltas
  local function get_cell_offset(index)
    if index > last then return math.huge end
    local seconds = times[index] - start_time
    return (seconds - seconds % step_seconds) / step_seconds
  end

  local cell_index = first
  local cell_offset = get_cell_offset(first)
  local row_count = #page / ROW_BYTES
  local row_number = row_count > 0 and count_rows_below(page, OFFSET_COLUMN, cell_offset) or 0
  local parts = {string.sub(page, 1, row_number * ROW_BYTES)}
  local _, success, fail, declined, closed, unknown, pending = read_row(page, row_number)
  local added = {0, 0, 0, 0, 0, 0}
  while cell_index <= last or row_number < row_count do
    local offset = cell_offset
    if row_number < row_count and string.byte(page, row_number * ROW_BYTES + 1) <= cell_offset then
      row_number = row_number + 1
      offset, success, fail, declined, closed, unknown, pending = read_row(page, row_number)
    end
    while cell_offset == offset do
      local column = outcomes[cell_index] + 1
      added[column] = added[column] + deltas[cell_index]
      cell_index = cell_index + 1
      cell_offset = get_cell_offset(cell_index)
    end
    parts[#parts + 1] = struct.pack(
      ROW_FORMAT, offset, success + added[1], fail + added[2], declined + added[3], closed + added[4],
      unknown + added[5], pending + added[6]
    )
  end
  return table.concat(parts)
end
