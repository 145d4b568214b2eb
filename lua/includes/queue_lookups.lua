-- Queues orders for a lookup in the order service. Returns how many did not fit in the queue.
--
-- A score in the lookup history is a time × 16, plus a bit for each of the four final outcomes that a lookup was
-- queued for. An order is queued when it gains a bit.
--
-- lookups  settled     the members that have had a confirmed event, and need no lookup
--          candidates  each [member, the bits of its outcomes, whether it is queued only if it has been before]
-- policy   should_queue_all  if false, only an order with several outcomes is queued
--          max_queue_length, delay_seconds, ttl_seconds
local HISTORY_TIME_SCALE = 16

local function queue_lookups(queue_key, history_key, lookups, policy, now)
  if #lookups.settled > 0 then
    redis.call('ZREM', queue_key, unpack(lookups.settled))
    redis.call('ZREM', history_key, unpack(lookups.settled))
  end

  local due_score = format_integer(now + policy.delay_seconds)
  local free_length = policy.max_queue_length - redis.call('ZCARD', queue_key)
  local dropped_count = 0
  local has_queued = false
  for _, candidate in ipairs(lookups.candidates) do
    local member, reported_bits, is_repeat_only = unpack(candidate)
    local history_score = tonumber(redis.call('ZSCORE', history_key, member))
    local known_bits = (history_score or 0) % HISTORY_TIME_SCALE
    local bits = bit.bor(known_bits, reported_bits)
    local is_eligible = policy.should_queue_all or bit.band(bits, bits - 1) ~= 0
    if is_repeat_only then is_eligible = history_score ~= nil end
    if is_eligible and bits ~= known_bits then
      if free_length > 0 or redis.call('ZSCORE', queue_key, member) then
        free_length = free_length - redis.call('ZADD', queue_key, due_score, member)
        redis.call('ZADD', history_key, format_integer(now * HISTORY_TIME_SCALE + bits), member)
        has_queued = true
      else
        dropped_count = dropped_count + 1
      end
    end
  end
  if has_queued then
    redis.call('EXPIRE', queue_key, format_integer(policy.ttl_seconds))
    redis.call('EXPIRE', history_key, format_integer(policy.ttl_seconds))
  end
  return dropped_count
end
