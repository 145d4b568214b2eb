-- Reads how many records each of some channels has, and the age of the oldest that can be deleted. Read-only.
--
-- KEYS     for each job: the channel's records, and its expiry index
-- args     jobs  one unused item for each channel
-- reply    for each job: [the number of records, the score of the oldest chunk of the index or nil]

local reply = {}
for job_index = 1, #KEYS / 2 do
  local oldest_score = redis.call('ZRANGE', KEYS[2 * job_index], '0', '0', 'WITHSCORES')[2]
  reply[job_index] = {redis.call('HLEN', KEYS[2 * job_index - 1]), tonumber(oldest_score) or false}
end
return reply
