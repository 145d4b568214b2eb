-- Replaces a series' ZSet of confirmed orders, which only format 1 has, with a string that expires.
--
-- The release reads that ZSet before it writes to the series, so every later write of the release fails.
--
-- KEYS[1]  the channel's migration progress
-- KEYS[2]  the series' confirmed orders
-- KEYS[3]  their copy, to which the members are first moved
-- KEYS[4]  on a cluster only: unused
-- args     as MessagePack: those of migration_progress, and
--          max_members  the limit on the members that this call moves
--          ttl_seconds  of KEYS[3]
-- reply    1 if the series is fenced, 0 if members remain to be moved, or nil if the progress is not the expected one

-- include read_arguments
-- include format_integer
-- include migration_progress

local progress_key, confirmed_key, copy_key = unpack(KEYS)
local _, args = read_arguments(ARGV, cmsgpack.unpack)

if not is_progress_expected(progress_key, args) then return false end
-- The reply is an error if the series is already fenced.
local member_count = redis.pcall('ZCARD', confirmed_key)
local has_members = type(member_count) == 'number' and member_count > 0
-- This read fails on a key of the wrong type, before anything is written.
redis.call('ZCARD', copy_key)
store_progress(progress_key, args)

if has_members then
  local last_rank = format_integer(args.max_members - 1)
  local items = redis.call('ZRANGE', confirmed_key, '0', last_rank, 'WITHSCORES')
  for index = 1, #items, 2 do items[index], items[index + 1] = items[index + 1], items[index] end
  redis.call('ZADD', copy_key, unpack(items))
  redis.call('EXPIRE', copy_key, format_integer(args.ttl_seconds))
  redis.call('ZREMRANGEBYRANK', confirmed_key, '0', last_rank)
  if member_count > args.max_members then return 0 end
end
-- SET alone would free a large ZSet synchronously.
redis.call('UNLINK', confirmed_key)
redis.call('SET', confirmed_key, 'migrated', 'EX', format_integer(args.temporary_ttl_seconds))
return 1
