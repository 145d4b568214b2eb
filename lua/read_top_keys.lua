-- Deletes a bounded number of a top monitor's expired hits and decrements their keys' counts. Then reads the counts.
-- record_monitor_events.lua updates both ZSets atomically, so a key's count always equals the number of its hits.
--
-- KEYS[1]  the hits: a ZSet of `key, U+001F, id`, scored by time
-- KEYS[2]  the counts: a ZSet of keys, scored by their number of hits
-- KEYS[3]  on a cluster only: a key that never exists, so that Redis refuses the whole call during a slot migration
-- args     window_seconds  a hit of at least this age is expired
--          max_deletions   the maximum number of hits that one call deletes
--          max_keys        the number of highest keys to read
--          monitor_key     if present, the only key to read
-- reply    {hit count, key count, {key, count, key, count, …}},
--          or {} if the call reached max_deletions and must be repeated

-- include read_arguments
-- include format_integer
-- include count_members_by_key

local hits_key = KEYS[1]
local counts_key = KEYS[2]
local now, args = read_arguments(ARGV)

-- Redis does not roll back a script, so a key of the wrong type must fail before the first write.
redis.call('ZCARD', counts_key)

local cutoff_time = format_integer(now - args.window_seconds)
local expired_hits = redis.call(
  'ZRANGEBYSCORE', hits_key, '-inf', cutoff_time, 'LIMIT', '0', format_integer(args.max_deletions)
)
if #expired_hits > 0 then
  redis.call('ZREMRANGEBYRANK', hits_key, 0, format_integer(#expired_hits - 1))
  for monitor_key, expired_count in pairs(count_members_by_key(expired_hits)) do
    local remaining_count = tonumber(redis.call('ZADD', counts_key, 'INCR', -expired_count, monitor_key))
    if remaining_count <= 0 then
      redis.call('ZREM', counts_key, monitor_key)
    end
  end
  if #expired_hits == args.max_deletions then
    return {}
  end
end

local keys_and_counts = {}
if args.monitor_key then
  keys_and_counts = {args.monitor_key, redis.call('ZSCORE', counts_key, args.monitor_key) or '0'}
elseif args.max_keys > 0 then
  keys_and_counts = redis.call('ZRANGE', counts_key, 0, format_integer(args.max_keys - 1), 'REV', 'WITHSCORES')
end
return {redis.call('ZCARD', hits_key), redis.call('ZCARD', counts_key), keys_and_counts}
