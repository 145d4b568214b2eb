-- Adds series to the registry, up to a limit, and records which source feeds their channels.
--
-- KEYS[1]  the registry: each series' name, scored by when it was last registered
-- KEYS[2]  the feeds: `channel:source`, scored in the same way
-- args     max_series     the limit on active series
--          idle_seconds   a series is active for this long after it was registered
--          registrations  a list of [series_name, channel_name, is_exempt, feed_member], with each channel before its
--                         subchannels; the limit does not apply if `is_exempt`, and `feed_member` is null for no feed
-- reply    the indexes in `registrations`, from 0, that were refused

-- include read_arguments
-- include format_integer

local registry_key = KEYS[1]
local feeds_key = KEYS[2]

local now, args = read_arguments(ARGV)
local score = format_integer(now)
local active_after = now - args.idle_seconds
local active_count = redis.call('ZCOUNT', registry_key, '(' .. format_integer(active_after), '+inf')
-- This read fails on a key of the wrong type, before anything is written.
redis.call('ZCARD', feeds_key)

local function is_active(series_name)
  return (tonumber(redis.call('ZSCORE', registry_key, series_name)) or 0) > active_after
end

local function has_capacity_for(series_name, channel_name)
  return active_count < args.max_series and (series_name == channel_name or is_active(channel_name))
end

local refused_indexes = {}
for index, registration in ipairs(args.registrations) do
  local series_name, channel_name, is_exempt, feed_member = unpack(registration)
  local was_active = is_active(series_name)
  if was_active or is_exempt or has_capacity_for(series_name, channel_name) then
    if not was_active then active_count = active_count + 1 end
    redis.call('ZADD', registry_key, score, series_name)
    if type(feed_member) == 'string' then redis.call('ZADD', feeds_key, score, feed_member) end
  else
    refused_indexes[#refused_indexes + 1] = index - 1
  end
end
return refused_indexes
