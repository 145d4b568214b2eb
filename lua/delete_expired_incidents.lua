-- Deletes one batch of the incidents that are expired or over the limit, least recently reported first.
--
-- KEYS[1]  incidents: a hash with the fields ID, ID:state, ID:evidence and ID:curve
-- KEYS[2]  incident ids: a ZSet in lexicographic order
-- KEYS[3]  report times: a ZSet of 'ID CHANNEL', scored by the time of the last report
-- args     retention_seconds  how long an incident is retained after its last report
--          max_incidents      how many incidents are retained
--          batch_size         the maximum number of incidents that one call deletes
-- reply    1 if more incidents remain to be deleted, else 0

-- include read_arguments
-- include format_integer

local incidents_key = KEYS[1]
local ids_key = KEYS[2]
local report_times_key = KEYS[3]
local now, args = read_arguments(ARGV)

local expired_count = redis.call('ZCOUNT', report_times_key, '-inf', format_integer(now - args.retention_seconds))
local excess_count = redis.call('ZCARD', report_times_key) - args.max_incidents
local delete_count = math.max(expired_count, excess_count)
if delete_count == 0 then return 0 end

-- Redis does not roll a script back, so a key of the wrong type must raise its error before the first write.
redis.call('HLEN', incidents_key)
redis.call('ZCARD', ids_key)

local last_index = math.min(delete_count, args.batch_size) - 1
for _, member in ipairs(redis.call('ZRANGE', report_times_key, 0, format_integer(last_index))) do
  local id = string.match(member, '^%S+')
  redis.call('HDEL', incidents_key, id, id .. ':state', id .. ':evidence', id .. ':curve')
  redis.call('ZREM', ids_key, id)
  redis.call('ZREM', report_times_key, member)
end
return delete_count > args.batch_size and 1 or 0
