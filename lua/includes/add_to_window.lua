-- Adds members to the ZSet of an outcome. `event_count` is the number of its series' events in this batch.
--
-- Redis stores a ZSet of up to 128 short members as a list, which it scans for each insertion. A busy series cannot
-- afford that, and a ZSet that has once had a long member keeps an index.
local BUSY_EVENT_COUNT = 16
local MAX_LIST_SIZE = 128
local LONG_MEMBER = string.rep('\31', 65)

local function add_to_window(key, scores_and_members, event_count)
  if event_count >= BUSY_EVENT_COUNT and redis.call('ZCARD', key) <= MAX_LIST_SIZE then
    redis.call('ZADD', key, '0', LONG_MEMBER, unpack(scores_and_members))
    redis.call('ZREM', key, LONG_MEMBER)
  else
    redis.call('ZADD', key, unpack(scores_and_members))
  end
end
