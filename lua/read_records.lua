-- Reads some records of some channels. Read-only.
--
-- KEYS     for each job: the channel's records, and its counters
-- args     as MessagePack:
--          jobs  for each channel, from 1 to 1,000 digests
-- reply    for each job: [the channel's horizon or nil, [each record or nil]]

-- include read_arguments

local _, args = read_arguments(ARGV, cmsgpack.unpack)

local reply = {}
for job_index, digests in ipairs(args.jobs) do
  reply[job_index] = {
    redis.call('HGET', KEYS[2 * job_index], '#horizon'),
    redis.call('HMGET', KEYS[2 * job_index - 1], unpack(digests)),
  }
end
return reply
