-- Replaces an hour's overlay entry, unless another process has changed it since it was read.
--
-- KEYS[1]  the series' overlay
-- args     hour      the start of the hour
--          expected  the entry that was read, as JSON
--          entry     its replacement
-- reply    1

-- include read_arguments
-- include format_integer

local _, args = read_arguments(ARGV)
local field = format_integer(args.hour)
if redis.call('HGET', KEYS[1], field) == args.expected then redis.call('HSET', KEYS[1], field, args.entry) end
return 1
