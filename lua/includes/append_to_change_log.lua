-- Appends `entry` to a channel's change log, which has `entry_count` entries.
--
-- An entry's score is the number of bytes that have been appended, so a range of scores limits the size of a read.
local function append_to_change_log(log_key, counters_key, entry, entry_count, ttl)
  local end_offset = redis.call('HINCRBY', counters_key, '#change_log_bytes', #entry)
  redis.call('ZADD', log_key, end_offset, entry)
  if entry_count == 0 then redis.call('EXPIRE', log_key, ttl) end
end
