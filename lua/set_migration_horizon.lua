-- Sets a channel's horizon once its records are built, and deletes what only format 1 used.
--
-- KEYS[1]  the channel's migration progress
-- KEYS[2]  its counters
-- KEYS[3]  the copy of its confirmed orders
-- KEYS[4]  on a cluster only: unused
-- args     as MessagePack: those of migration_progress, and
--          horizon      an existing horizon is kept
--          ttl_seconds  of the counters, if they do not exist
-- reply    1, or nil if the progress is not the expected one

-- include read_arguments
-- include format_integer
-- include migration_progress

local progress_key, counters_key, copy_key = unpack(KEYS)
local _, args = read_arguments(ARGV, cmsgpack.unpack)

if not is_progress_expected(progress_key, args) then return false end
local is_new_key = redis.call('HLEN', counters_key) == 0
store_progress(progress_key, args)

redis.call('HSETNX', counters_key, '#horizon', format_integer(args.horizon))
redis.call('HDEL', counters_key, 'attempts')
if is_new_key then redis.call('EXPIRE', counters_key, format_integer(args.ttl_seconds)) end
redis.call('UNLINK', copy_key)
return 1
