-- Returns the start of the ledger hour that contains `time`.
-- `hour_offset_seconds` is 1800 in a time zone whose hours begin at half past, UTC.
local function floor_to_hour(time, hour_offset_seconds)
  return time - (time - hour_offset_seconds) % 3600
end
