-- Records a sidecar's heartbeat for one source: marks the seconds that it covered, and adds its counters.
--
-- KEYS[1]  the store's metadata
-- KEYS[2]  the state of each source
-- KEYS[3]  the sidecars' counters
-- KEYS[4]  the source's covered seconds
-- KEYS[5]  the number of seconds that the source covered in each hour
-- args     store_format         the format that this release writes
--          source_name          '' for a writer that covers no time
--          lag_seconds          how far the source is behind; absent if it is not being read
--          max_lag_seconds      a source that is this far behind covers no time
--          is_covered           false if the sidecar cannot write all events now
--          continuous_since     the time of the sidecar's last heartbeat; absent unless it has read and written since
--          deadline             when the sidecar stops waiting for this heartbeat, and starts to reject events
--          retention_seconds    of the covered seconds
--          hour_offset_seconds  see floor_to_hour
--          counter_increments   {field: increment}
-- reply    {the time, its microseconds, the store's creation time}; the last changes when Redis is emptied
--          The error `FORMAT <stored format>` if the store has another format.

-- include read_arguments
-- include format_integer
-- include floor_to_hour

local metadata_key = KEYS[1]
local sources_key = KEYS[2]
local counters_key = KEYS[3]
local covered_seconds_key = KEYS[4]
local covered_hours_key = KEYS[5]

-- Sidecars may share a queue. The highest lag among them is stored, until it is older than this.
local MAX_LAG_AGE_SECONDS = 2

local now, args = read_arguments(ARGV)

-- Events are rejected while heartbeats fail, so a malformed state is replaced like a missing one.
local function load_source_state()
  local is_json, state = pcall(cjson.decode, redis.call('HGET', sources_key, args.source_name))
  if is_json and type(state) == 'table' and type(state.lag) == 'number' and type(state.lag_at) == 'number' then
    return state
  end
  return {lag = 0, lag_at = 0}
end

local function update_source_state(state)
  local is_highest_lag = args.lag_seconds and args.lag_seconds >= state.lag
  if is_highest_lag or now - state.lag_at > MAX_LAG_AGE_SECONDS then
    state.lag = args.lag_seconds or 0
    state.lag_at = now
  end
  if args.lag_seconds or not state.read_at then state.read_at = now end
  redis.call('HSET', sources_key, args.source_name, cjson.encode(state))
end

local function increment_counters()
  for field, increment in pairs(args.counter_increments) do
    -- A malformed counter restarts from 0, so that it does not fail the heartbeat.
    local stored_value = redis.call('HGET', counters_key, field)
    if stored_value and not stored_value:match('^%d+$') then redis.call('HDEL', counters_key, field) end
    redis.call('HINCRBY', counters_key, field, format_integer(increment))
  end
end

local function get_first_covered_second(is_new_store)
  local since = args.continuous_since
  local is_continuous = since and not is_new_store and now < args.deadline and now - since < args.max_lag_seconds
  return is_continuous and since + 1 or now
end

local function mark_covered_seconds(first_second)
  for second = first_second, now do
    local member = format_integer(second)
    if redis.call('ZADD', covered_seconds_key, member, member) == 1 then
      redis.call('HINCRBY', covered_hours_key, format_integer(floor_to_hour(second, args.hour_offset_seconds)), 1)
    end
  end
  redis.call('ZREMRANGEBYSCORE', covered_seconds_key, '-inf', format_integer(now - args.retention_seconds))
  redis.call('EXPIRE', covered_seconds_key, format_integer(2 * args.retention_seconds))
end

local stored_format, created_at = unpack(redis.call('HMGET', metadata_key, 'format', 'born'))
if stored_format and stored_format ~= args.store_format then return redis.error_reply('FORMAT ' .. stored_format) end
local state = load_source_state()
-- These reads fail on a key of the wrong type, before anything is written.
redis.call('HLEN', counters_key)
redis.call('ZCARD', covered_seconds_key)
redis.call('HLEN', covered_hours_key)

local seconds, microseconds = unpack(ARGV[1] == '' and redis.call('TIME') or {ARGV[1], '0'})
local is_new_store = not created_at
if is_new_store then created_at = seconds .. '.' .. microseconds end
-- Written every time, so that the heartbeat fails on a full Redis and on a replica.
redis.call('HSET', metadata_key, 'format', args.store_format, 'born', created_at)
increment_counters()

if args.source_name ~= '' then
  update_source_state(state)
  if args.is_covered and args.lag_seconds and state.lag < args.max_lag_seconds then
    mark_covered_seconds(get_first_covered_second(is_new_store))
  end
end
return {format_integer(now), microseconds, created_at}
