-- Adds a series' old ledger hours to their days, and deletes expired days. Idempotent.
--
-- KEYS[1]  the series' hourly ledger
-- KEYS[2]  its daily ledger
-- KEYS[3]  its overlay
-- args     roll_ups      a list of [the start of an hour, the start of its day, and for an hour with an overlay
--                        entry, its counts with that entry applied]
--          expired_days  the start of each day to delete
--          ttl_seconds   of the daily ledger
-- reply    1

-- include read_arguments
-- include format_integer

local hourly_ledger_key = KEYS[1]
local daily_ledger_key = KEYS[2]
local overlay_key = KEYS[3]

local _, args = read_arguments(ARGV)

local function read_hour(hour_field, overlaid_counts)
  if overlaid_counts and redis.call('HGET', overlay_key, hour_field) then return overlaid_counts end
  local hour_json = redis.call('HGET', hourly_ledger_key, hour_field)
  return hour_json and cjson.decode(hour_json)
end

local function roll_up_hour(hour_field, day_field, overlaid_counts)
  local counts = read_hour(hour_field, overlaid_counts)
  if not counts then return end
  local day_counts = cjson.decode(redis.call('HGET', daily_ledger_key, day_field) or '[]')
  for outcome_index, count in ipairs(day_counts) do
    counts[outcome_index] = counts[outcome_index] + count
  end
  redis.call('HSET', daily_ledger_key, day_field, cjson.encode(counts))
  redis.call('HDEL', hourly_ledger_key, hour_field)
  if overlaid_counts then redis.call('HDEL', overlay_key, hour_field) end
end

-- These reads fail on a key of the wrong type, before anything is written.
redis.call('HLEN', hourly_ledger_key)
redis.call('HLEN', daily_ledger_key)
redis.call('HLEN', overlay_key)

for _, roll_up in ipairs(args.roll_ups) do
  local hour, day, overlaid_counts = unpack(roll_up)
  roll_up_hour(format_integer(hour), format_integer(day), overlaid_counts)
end
for _, day in ipairs(args.expired_days) do redis.call('HDEL', daily_ledger_key, format_integer(day)) end
redis.call('EXPIRE', daily_ledger_key, format_integer(args.ttl_seconds))
return 1
