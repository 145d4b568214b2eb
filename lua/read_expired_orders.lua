-- Reads a bounded number of the orders that are due to leave the windows of some channels. Read-only.
--
-- KEYS     for each job, the ZSet of each outcome, in descending precedence; the last is pending
-- args     retention_seconds          an older order is due, unless it is pending
--          pending_retention_seconds  an older pending order is due
--          max_pending_orders         the limit on a channel's pending orders that are older than `retention_seconds`
--          max_order_count            the limit on the orders in the reply
--          jobs                       one unused item for each channel
-- reply    for each ZSet that has any: [the index of its job, the index of its outcome, [member, score, …]].
--          Indexes start at 0

-- include read_arguments
-- include format_integer

local now, args = read_arguments(ARGV)

local OUTCOME_COUNT = #KEYS / #args.jobs

local max_expired_score = format_integer(now - args.retention_seconds)
local max_expired_pending_score = format_integer(now - args.pending_retention_seconds)

local function count_expired_orders(key, is_pending)
  local old_count = redis.call('ZCOUNT', key, '-inf', max_expired_score)
  if not is_pending or old_count == 0 then return old_count end
  return math.max(old_count - args.max_pending_orders, redis.call('ZCOUNT', key, '-inf', max_expired_pending_score))
end

local reply = {}
local remaining_count = args.max_order_count
for key_index, key in ipairs(KEYS) do
  local outcome_index = (key_index - 1) % OUTCOME_COUNT
  local count = math.min(count_expired_orders(key, outcome_index == OUTCOME_COUNT - 1), remaining_count)
  if count > 0 then
    local members_and_scores = redis.call('ZRANGE', key, '0', format_integer(count - 1), 'WITHSCORES')
    reply[#reply + 1] = {math.floor((key_index - 1) / OUTCOME_COUNT), outcome_index, members_and_scores}
    remaining_count = remaining_count - count
    if remaining_count == 0 then break end
  end
end
return reply
