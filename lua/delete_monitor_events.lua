-- Deletes a bounded number of a monitor's expired events.
--
-- KEYS[1..]  the ZSets of some series
-- args       retention_seconds  an older event is expired
--            max_deletions      the limit on the events that this call deletes
-- reply      1 if the call reached `max_deletions` and should be repeated, else 0

-- include read_arguments
-- include format_integer

local now, args = read_arguments(ARGV)

local max_expired_score = format_integer(now - args.retention_seconds)
local remaining_deletions = args.max_deletions
for _, key in ipairs(KEYS) do
  local expired_count = redis.call('ZCOUNT', key, '-inf', max_expired_score)
  if expired_count > 0 then
    local last_index = format_integer(math.min(expired_count, remaining_deletions) - 1)
    remaining_deletions = remaining_deletions - redis.call('ZREMRANGEBYRANK', key, 0, last_index)
    if remaining_deletions == 0 then return 1 end
  end
end
return 0
