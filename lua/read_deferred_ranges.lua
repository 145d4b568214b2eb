-- Finds the channels that have deferred totals. Read-only.
--
-- KEYS[1..]  the deferred totals of each channel
-- reply      for each that has entries: [its index in KEYS from 0, the first sequence number, the last]

local reply = {}
for key_index, key in ipairs(KEYS) do
  local applied, last = unpack(redis.call('HMGET', key, 'applied', 'last'))
  if last and last ~= applied then reply[#reply + 1] = {key_index - 1, (tonumber(applied) or 0) + 1, tonumber(last)} end
end
return reply
