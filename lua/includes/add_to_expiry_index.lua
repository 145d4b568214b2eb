-- Adds `digests`, a concatenation, to a channel's expiry index. `newest_time` is that of their newest result.
--
-- The index is a ZSet of such concatenations, scored by their newest result. Those of one UTC hour are joined up to
-- MAX_CHUNK_BYTES, so that an order costs little more than its digest even in a quiet channel.
local MAX_CHUNK_BYTES = 2500

local function add_to_expiry_index(index_key, digests, newest_time)
  local hour = newest_time - newest_time % 3600
  local chunk, score = unpack(redis.call(
    'ZREVRANGEBYSCORE', index_key, format_integer(hour + 3599), format_integer(hour), 'WITHSCORES', 'LIMIT', '0', '1'
  ))
  if chunk and #chunk + #digests <= MAX_CHUNK_BYTES then
    redis.call('ZREM', index_key, chunk)
    digests = chunk .. digests
    newest_time = math.max(newest_time, tonumber(score))
  end
  redis.call('ZADD', index_key, 'GT', format_integer(newest_time), digests)
end
