-- Reads one subchannel's counts from its pages. Requires the include `pages`.

-- `hour_keys` are the hashes of consecutive hours, from `start_time`. Returns nil if they have no page of `name`.
local function open_subchannel(hour_keys, start_time, name)
  local hour_pages = {}
  local has_page = false
  for hour_index, key in ipairs(hour_keys) do
    hour_pages[hour_index] = redis.call('HGET', key, name) or ''
    has_page = has_page or hour_pages[hour_index] ~= ''
  end
  if not has_page then return nil end
  return {name = name, hour_keys = hour_keys, start_time = start_time, hour_pages = hour_pages}
end

local function read_minute_page(subchannel, hour_index, minute_offset)
  return redis.call('HGET', subchannel.hour_keys[hour_index], get_minute_field(subchannel.name, minute_offset)) or ''
end

local function add_row(counts, page, row_number)
  if row_number == 0 then return end
  local _, success, fail, declined, closed, unknown, pending = read_row(page, row_number)
  counts[1], counts[2], counts[3] = counts[1] + success, counts[2] + fail, counts[3] + declined
  counts[4], counts[5], counts[6] = counts[4] + closed, counts[5] + unknown, counts[6] + pending
end

-- Returns each outcome's orders from the subchannel's `start_time` through `time`, which must be in one of its hours.
local function count_orders_until(subchannel, time)
  local seconds = time - subchannel.start_time
  local second_offset = seconds % 60
  local minute_offset = (seconds % 3600 - second_offset) / 60
  local hour_index = (seconds - seconds % 3600) / 3600 + 1
  local counts = {0, 0, 0, 0, 0, 0}
  for earlier_index = 1, hour_index - 1 do
    local page = subchannel.hour_pages[earlier_index]
    add_row(counts, page, #page / ROW_BYTES)
  end

  local hour_page = subchannel.hour_pages[hour_index]
  local earlier_row_count = count_rows_below(hour_page, OFFSET_COLUMN, minute_offset)
  add_row(counts, hour_page, earlier_row_count)
  if string.byte(hour_page, earlier_row_count * ROW_BYTES + 1) == minute_offset then
    local minute_page = read_minute_page(subchannel, hour_index, minute_offset)
    add_row(counts, minute_page, count_rows_below(minute_page, OFFSET_COLUMN, second_offset + 1))
  end
  return counts
end

-- The inverse of count_orders_until: returns the first second at which the count in `column` reaches `count`.
local function find_time_of_count(subchannel, column, count)
  for hour_index, hour_page in ipairs(subchannel.hour_pages) do
    local earlier_row_count = count_rows_below(hour_page, column, count)
    count = count - select(column + 1, read_row(hour_page, earlier_row_count))
    local minute_offset = string.byte(hour_page, earlier_row_count * ROW_BYTES + 1)
    if minute_offset then
      local minute_page = read_minute_page(subchannel, hour_index, minute_offset)
      local second_offset = string.byte(minute_page, count_rows_below(minute_page, column, count) * ROW_BYTES + 1)
      return subchannel.start_time + (hour_index - 1) * 3600 + minute_offset * 60 + (second_offset or 0)
    end
  end
  return subchannel.start_time
end
