-- Returns a script's time in Unix seconds, and its arguments.
--
-- argv[1]  the time, or '' for Redis's clock
-- argv[2]  the arguments: JSON, unless the script passes another `decode`
local function read_arguments(argv, decode)
  local now = tonumber(argv[1]) or tonumber(redis.call('TIME')[1])
  return now, (decode or cjson.decode)(argv[2])
end
