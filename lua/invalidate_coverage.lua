-- Removes recent seconds from a source's coverage, because their events may be lost. Idempotent.
--
-- KEYS[1]  the source's covered seconds
-- KEYS[2]  the number of seconds that the source covered in each hour
-- args     since                the first second to remove
--          hour_offset_seconds  see floor_to_hour
-- reply    1

-- include read_arguments
-- include format_integer
-- include floor_to_hour

local covered_seconds_key = KEYS[1]
local covered_hours_key = KEYS[2]

local _, args = read_arguments(ARGV)
local since = format_integer(args.since)

local second_counts_by_hour = {}
for _, second in ipairs(redis.call('ZRANGEBYSCORE', covered_seconds_key, since, '+inf')) do
  local hour = format_integer(floor_to_hour(tonumber(second), args.hour_offset_seconds))
  local second_count = second_counts_by_hour[hour] or tonumber(redis.call('HGET', covered_hours_key, hour)) or 0
  second_counts_by_hour[hour] = math.max(second_count - 1, 0)
end
for hour, second_count in pairs(second_counts_by_hour) do
  redis.call('HSET', covered_hours_key, hour, format_integer(second_count))
end
redis.call('ZREMRANGEBYSCORE', covered_seconds_key, since, '+inf')
return 1
