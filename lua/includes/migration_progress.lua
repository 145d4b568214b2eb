-- A step of a channel's migration is written only if the progress that it was planned from is still stored.
-- Requires the include `format_integer`.
--
-- args  expected_progress      '' if none is stored
--       new_progress
--       temporary_ttl_seconds  of the progress
local function is_progress_expected(progress_key, args)
  return (redis.call('GET', progress_key) or '') == args.expected_progress
end

-- Must be the first write of a script, because a full Redis refuses a script only at that write.
local function store_progress(progress_key, args)
  redis.call('SET', progress_key, args.new_progress, 'EX', format_integer(args.temporary_ttl_seconds))
end
