-- Removes finished lookups from the queue. A lookup stays if a new event has changed its score since the claim.
--
-- KEYS[1]  a channel's lookup queue
-- args     claims  each [member, the score that its claim set]
-- reply    1

-- include read_arguments

local queue_key = KEYS[1]
local _, args = read_arguments(ARGV)

for _, claim in ipairs(args.claims) do
  local member = claim[1]
  local claimed_score = tonumber(claim[2])
  if tonumber(redis.call('ZSCORE', queue_key, member)) == claimed_score then
    redis.call('ZREM', queue_key, member)
  end
end
return 1
