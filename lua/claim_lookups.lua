-- Claims the lookups that are due, and deletes expired entries of the lookup history.
--
-- A score in the lookup queue is the time of the next attempt, plus 0.01 for each attempt so far. A claim schedules
-- the next attempt at once, so a failed request or a killed sidecar needs no further write.
--
-- KEYS     for each channel, with N outcomes:
--          [1..N]  the result ZSet of each outcome
--          [N+1]   the lookup queue
--          [N+2]   the lookup history
-- args     jobs                 one entry for each channel; only their number is used
--          max_claim_count      the limit for all the channels together
--          lease_seconds        the time allowed for one attempt
--          max_backoff_seconds  the limit of the delay that follows the lease
--          retention_seconds    how long the windows keep an order
-- reply    JSON, for each channel: {claims: each [member, its new score], or absent if there are none,
--          expired_count: the lookups that were removed as their order is gone, has_more: whether more are due}

-- include read_arguments
-- include format_integer

local now, args = read_arguments(ARGV)

local KEYS_PER_CHANNEL = #KEYS / #args.jobs
local OUTCOME_COUNT = KEYS_PER_CHANNEL - 2
local QUEUE_KEY_INDEX = OUTCOME_COUNT + 1
local HISTORY_KEY_INDEX = OUTCOME_COUNT + 2
-- A score in the lookup history is a time multiplied by this, plus 4 bits. See includes/queue_lookups.lua.
local HISTORY_TIME_SCALE = 16
local ATTEMPT_SCALE = 100
local MAX_ATTEMPT_COUNT = ATTEMPT_SCALE - 1
local MAX_HISTORY_DELETIONS = 2000

local max_due_score = '(' .. format_integer(now + 1)
local max_expired_score = '(' .. format_integer((now - args.retention_seconds) * HISTORY_TIME_SCALE)

local function is_order_stored(key_offset, member)
  for rank = 1, OUTCOME_COUNT do
    local result_key = KEYS[key_offset + rank]
    if redis.call('ZSCORE', result_key, member) then return true end
  end
  return false
end

local function compute_next_score(score)
  local previous_attempt_count = math.floor(tonumber(score) % 1 * ATTEMPT_SCALE + 0.5)
  local attempt_count = math.min(previous_attempt_count + 1, MAX_ATTEMPT_COUNT)
  local backoff_seconds = math.min(2 ^ attempt_count, args.max_backoff_seconds)
  return string.format('%s.%02d', format_integer(now + args.lease_seconds + backoff_seconds), attempt_count)
end

local remaining_claims = args.max_claim_count
local remaining_deletions = MAX_HISTORY_DELETIONS
local replies = {}
for channel_index = 1, #args.jobs do
  local key_offset = (channel_index - 1) * KEYS_PER_CHANNEL
  local queue_key = KEYS[key_offset + QUEUE_KEY_INDEX]
  local history_key = KEYS[key_offset + HISTORY_KEY_INDEX]

  local deletion_count = math.min(redis.call('ZCOUNT', history_key, '-inf', max_expired_score), remaining_deletions)
  -- One extra entry shows whether more are due.
  local members_and_scores = redis.call(
    'ZRANGEBYSCORE', queue_key, '-inf', max_due_score, 'WITHSCORES', 'LIMIT', '0', format_integer(remaining_claims + 1)
  )
  local claimable_length = 2 * remaining_claims
  local claims = {}
  local expired_count = 0
  for index = 1, math.min(#members_and_scores, claimable_length), 2 do
    local member = members_and_scores[index]
    if is_order_stored(key_offset, member) then
      local score = compute_next_score(members_and_scores[index + 1])
      redis.call('ZADD', queue_key, score, member)
      claims[#claims + 1] = {member, score}
    else
      expired_count = expired_count + redis.call('ZREM', queue_key, member)
    end
  end
  if deletion_count > 0 then
    local deleted_count = redis.call('ZREMRANGEBYRANK', history_key, 0, format_integer(deletion_count - 1))
    remaining_deletions = remaining_deletions - deleted_count
  end

  local reply = {expired_count = expired_count, has_more = #members_and_scores > claimable_length}
  -- cjson would encode an empty table as an object.
  if #claims > 0 then reply.claims = claims end
  replies[channel_index] = reply
  remaining_claims = remaining_claims - #claims
end
return cjson.encode(replies)
