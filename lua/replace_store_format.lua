-- Changes the store's format, if it is the expected one.
--
-- KEYS[1]  the store's metadata
-- args     expected_format, new_format
-- reply    1 if the format was changed, else 0

-- include read_arguments

local _, args = read_arguments(ARGV)

if redis.call('HGET', KEYS[1], 'format') ~= args.expected_format then return 0 end
redis.call('HSET', KEYS[1], 'format', args.new_format)
return 1
