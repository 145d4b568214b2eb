-- Saves failovers and their audit log entries, unless one of them or any diversion has changed since it was read.
-- Idempotent.
--
-- KEYS[1]  hash: each channel's latest failover, and the version of the diversions in the field ''
-- KEYS[2]  hash: every failover in the field ID, and its audit log in the field ID:log
-- KEYS[3]  sorted set: failover ids, scored by the time at which they were opened
--
-- expected_version  the version of the diversions, as it was read
-- new_version       the version to store
-- writes            a non-empty list of objects:
--   id, channel, opened_at  of the failover
--   expected_json           the channel's latest failover as it was read, or ''
--   new_json                the failover to store; unique to this write
--   audit_log_lines         the entries to append, as JSON Lines
--
-- Reply: 1 if saved; 0 on a conflict, after which the caller must read and evaluate again.

-- include read_arguments
-- include format_integer

local latest_key = KEYS[1]
local history_key = KEYS[2]
local ids_key = KEYS[3]
local _, arguments = read_arguments(ARGV)

local VERSION_FIELD = ''  -- no channel has the empty name
local SAVED = 1
local CONFLICT = 0

local function read_field(key, field)
  return redis.call('HGET', key, field) or ''
end

-- If this call is a repetition, its first write is already stored.
local first_write = arguments.writes[1]
if read_field(history_key, first_write.id) == first_write.new_json then
  return SAVED
end

if read_field(latest_key, VERSION_FIELD) ~= arguments.expected_version then
  return CONFLICT
end
for _, write in ipairs(arguments.writes) do
  if read_field(latest_key, write.channel) ~= write.expected_json then
    return CONFLICT
  end
end
-- Redis does not roll a script back, so a key of the wrong type must fail before the first write.
redis.call('ZCARD', ids_key)

redis.call('HSET', latest_key, VERSION_FIELD, arguments.new_version)
for _, write in ipairs(arguments.writes) do
  redis.call('HSET', latest_key, write.channel, write.new_json)
  redis.call('HSET', history_key, write.id, write.new_json)
  if write.audit_log_lines ~= '' then
    local audit_log_field = write.id .. ':log'
    redis.call('HSET', history_key, audit_log_field, read_field(history_key, audit_log_field) .. write.audit_log_lines)
  end
  redis.call('ZADD', ids_key, format_integer(write.opened_at), write.id)
end
return SAVED
