-- Reads a time range of a series' ledger. Atomic, so that an hour that is being rolled up counts once. Read-only.
--
-- KEYS[1]  the series' hourly ledger
-- KEYS[2]  its daily ledger
-- KEYS[3]  the time ranges that were imported from files, scored by their end
-- KEYS[4]  its overlay
-- args     start_time, end_time  the range is [start_time, end_time)
-- reply    JSON: [[{hour: counts}, {day: counts}, [[start, end] of each imported range that ends after `start_time`]],
--          {hour: overlay entry}]

-- include read_arguments
-- include format_integer

local hourly_ledger_key = KEYS[1]
local daily_ledger_key = KEYS[2]
local imported_ranges_key = KEYS[3]
local overlay_key = KEYS[4]

local _, args = read_arguments(ARGV)
local start_time = args.start_time
local end_time = args.end_time

-- Returns the members of a JSON object. The stored values are JSON, so one concatenation replaces decoding them.
local function encode_entries_in_range(ledger_key)
  local fields_and_values = redis.call('HGETALL', ledger_key)
  local tokens = {}
  local token_count = 0
  for index = 1, #fields_and_values, 2 do
    local time = tonumber(fields_and_values[index])
    if time >= start_time and time < end_time then
      tokens[token_count + 1] = ',"'
      tokens[token_count + 2] = fields_and_values[index]
      tokens[token_count + 3] = '":'
      tokens[token_count + 4] = fields_and_values[index + 1]
      token_count = token_count + 4
    end
  end
  if token_count > 0 then tokens[1] = '"' end
  return table.concat(tokens)
end

local imported_ranges = redis.call('ZRANGEBYSCORE', imported_ranges_key, '(' .. format_integer(start_time), '+inf')
local hours = encode_entries_in_range(hourly_ledger_key)
local days = encode_entries_in_range(daily_ledger_key)
local overlay = encode_entries_in_range(overlay_key)
return '[[{' .. hours .. '},{' .. days .. '},[' .. table.concat(imported_ranges, ',') .. ']],{' .. overlay .. '}]'
