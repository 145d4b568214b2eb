-- Sets and deletes fields in the hashes that hold what files supplied for a series. Idempotent.
--
-- KEYS     hashes of one channel: a series' ledger, its overlay, its imported hours, and so on
-- args     updates  for each key: [its fields and values to set, its fields to delete, its TTL in seconds]
-- reply    1

-- include read_arguments
-- include format_integer

local _, args = read_arguments(ARGV)

-- A key of the wrong type must fail the script before its first write.
for _, key in ipairs(KEYS) do redis.call('HLEN', key) end

-- A full Redis refuses a script only if its first write needs memory, so the deletions come last.
for index, key in ipairs(KEYS) do
  local fields_and_values, _, ttl_seconds = unpack(args.updates[index])
  if #fields_and_values > 0 then
    redis.call('HSET', key, unpack(fields_and_values))
    redis.call('EXPIRE', key, format_integer(ttl_seconds))
  end
end
for index, key in ipairs(KEYS) do
  local deleted_fields = args.updates[index][2]
  if #deleted_fields > 0 then redis.call('HDEL', key, unpack(deleted_fields)) end
end
return 1
