-- A page holds a subchannel's order counts over one minute, by second, or over one hour, by minute.
--
-- It is a string of rows in ascending order, one for each second or minute that has had an order. A row is seven 32-bit
-- integers: its offset in the page, then each outcome's orders from the start of the page through that offset. Every
-- column is therefore sorted, and the count of any time range is a difference of rows.
--
-- The pages of one channel and one UTC hour share a hash. The field of an hour's page is the subchannel's name.
local ROW_FORMAT = '<i4i4i4i4i4i4i4'
local COLUMN_BYTES = 4
local ROW_BYTES = 7 * COLUMN_BYTES
local OFFSET_COLUMN = 0 -- an outcome's column is its index from 1

-- U+001F occurs in no subchannel's name.
local function get_minute_field(subchannel, minute_offset)
  return subchannel .. string.char(31, 48 + minute_offset)
end

-- Returns the number of rows whose value in `column` is below `value`.
local function count_rows_below(page, column, value)
  local low = 0
  local high = #page / ROW_BYTES
  local column_position = column * COLUMN_BYTES + 1
  while low < high do
    local middle = (low + high - (low + high) % 2) / 2
    if struct.unpack('<i4', page, middle * ROW_BYTES + column_position) < value then
      low = middle + 1
    else
      high = middle
    end
  end
  return low
end

-- Returns the offset and the six counts of a row. Rows are numbered from 1, and row 0 precedes the page.
local function read_row(page, row_number)
  if row_number == 0 then return -1, 0, 0, 0, 0, 0, 0 end
  return struct.unpack(ROW_FORMAT, page, (row_number - 1) * ROW_BYTES + 1)
end
