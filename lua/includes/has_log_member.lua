-- Returns whether a change log or a ZSet of chunks has the member that `cursor`, [its score, its id], identifies.
--
-- Ids are random, so a Redis that has lost writes never has an id that was read before the loss and written after it.
local function has_log_member(log_key, cursor)
  local offset, member_id = unpack(cursor)
  local member = redis.call('ZRANGEBYSCORE', log_key, offset, offset)[1]
  return member ~= nil and string.sub(member, 1, #member_id) == member_id
end
