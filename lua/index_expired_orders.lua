-- Moves orders from the windows to the expiry index, by which their records are deleted later.
--
-- KEYS     for each job: the ZSet of one outcome, the channel's expiry index, and its records.
--          On a cluster, one unused key follows those of the last job
-- args     as MessagePack:
--          ttl_seconds  of all three keys
--          jobs         each [members, their scores as read, [digests, the time of their newest result] for each chunk]
-- reply    1

-- include read_arguments
-- include format_integer
-- include add_to_expiry_index

local _, args = read_arguments(ARGV, cmsgpack.unpack)

local KEYS_PER_JOB = 3

local ttl = format_integer(args.ttl_seconds)
for job_index, job in ipairs(args.jobs) do
  local window_key, index_key, records_key = unpack(KEYS, (job_index - 1) * KEYS_PER_JOB + 1, job_index * KEYS_PER_JOB)
  local members, scores, chunks = unpack(job)
  -- An order that has moved since the read stays in its window.
  local current_scores = redis.call('ZMSCORE', window_key, unpack(members))
  local unchanged_members = {}
  for index, member in ipairs(members) do
    if current_scores[index] == scores[index] then unchanged_members[#unchanged_members + 1] = member end
  end
  if #unchanged_members > 0 then
    -- This read fails on a key of the wrong type. A full Redis accepts a script whose first write is a deletion.
    redis.call('ZCARD', index_key)
    redis.call('ZREM', window_key, unpack(unchanged_members))
    for _, chunk in ipairs(chunks) do add_to_expiry_index(index_key, chunk[1], chunk[2]) end
    for _, key in ipairs({window_key, index_key, records_key}) do redis.call('EXPIRE', key, ttl) end
  end
end
return 1
