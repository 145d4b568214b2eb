-- Adds or replaces a maintenance window, and deletes the expired ones. Idempotent.
--
-- KEYS[1]  maintenance windows: a ZSet of JSON, scored by the time at which each window ends permanently
-- args     window             the window, as JSON
--          ends_at            its score
--          replaced_window    optional: the member that it replaces
--          max_windows        optional: the maximum number of unexpired windows
--          retention_seconds  how long a window is retained after its end
-- reply    1 if the window is stored, or 0 if it would exceed max_windows

-- include read_arguments
-- include format_integer

local windows_key = KEYS[1]
local now, args = read_arguments(ARGV)
local max_expired_score = format_integer(now - args.retention_seconds)

local is_new = not args.replaced_window and not redis.call('ZSCORE', windows_key, args.window)
if is_new and args.max_windows then
  local window_count = redis.call('ZCOUNT', windows_key, '(' .. max_expired_score, '+inf')
  if window_count >= args.max_windows then return 0 end
end

redis.call('ZADD', windows_key, format_integer(args.ends_at), args.window)
if args.replaced_window and args.replaced_window ~= args.window then
  redis.call('ZREM', windows_key, args.replaced_window)
end
redis.call('ZREMRANGEBYSCORE', windows_key, '-inf', max_expired_score)
return 1
