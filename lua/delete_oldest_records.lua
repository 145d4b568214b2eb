-- Deletes the records in the oldest chunk of a channel's expiry index, except those that have a newer result.
--
-- KEYS[1]  the channel's records
-- KEYS[2]  its expiry index
-- KEYS[3]  its counters: `#horizon` is the newest result time of any deleted record, and `#evicted_until` is the same
--          for the records that were deleted before their retention ended
-- KEYS[4]  on a cluster only: unused
-- args     max_time      a chunk with a higher score is not deleted
--          is_eviction   whether the chunk's retention has not ended
--          digest_bytes
-- reply    [the number of deleted records, the score of the next chunk or nil]

-- include read_arguments
-- include format_integer
-- include add_to_expiry_index

local records_key = KEYS[1]
local index_key = KEYS[2]
local counters_key = KEYS[3]

-- A record is MessagePack: a result, or a map from an attempt id to a result.
local OUTCOME_INDEX = 1
local TIME_INDEX = 2
local PENDING = 5
local WHOLE_ORDER = ''

local _, args = read_arguments(ARGV)

local function read_oldest_chunk()
  local chunk, score = unpack(redis.call('ZRANGE', index_key, '0', '0', 'WITHSCORES'))
  return chunk, tonumber(score) or false
end

local function get_newest_time(record)
  if record[TIME_INDEX] then return record[TIME_INDEX] end
  local newest_time = 0
  for _, result in pairs(record) do newest_time = math.max(newest_time, result[TIME_INDEX]) end
  return newest_time
end

-- The newest result of an order with attempts may be in no window, and so would not enter the index: an attempt may
-- supersede it, or its chunk was evicted before a correction made it the newest. A pending attempt stays in its window.
local function should_index_again(record, newest_time)
  if record[TIME_INDEX] then return false end
  for attempt_id, result in pairs(record) do
    local is_pending_attempt = attempt_id ~= WHOLE_ORDER and result[OUTCOME_INDEX] == PENDING
    if result[TIME_INDEX] == newest_time and not is_pending_attempt then return true end
  end
  return false
end

local function add_to_hour_chunk(chunks_by_hour, digest, time)
  local hour = time - time % 3600
  local hour_chunk = chunks_by_hour[hour] or {digests = {}, newest_time = time}
  chunks_by_hour[hour] = hour_chunk
  table.insert(hour_chunk.digests, digest)
  hour_chunk.newest_time = math.max(hour_chunk.newest_time, time)
end

local function raise_counter(field, time)
  if time > (tonumber(redis.call('HGET', counters_key, field)) or 0) then
    redis.call('HSET', counters_key, field, format_integer(time))
  end
end

local chunk, chunk_time = read_oldest_chunk()
if not chunk or chunk_time > args.max_time then return {0, chunk_time} end
local digests = {}
for position = 1, #chunk, args.digest_bytes do
  digests[#digests + 1] = string.sub(chunk, position, position + args.digest_bytes - 1)
end
local records = redis.call('HMGET', records_key, unpack(digests))
-- This read fails on a key of the wrong type. A full Redis accepts a script whose first write is a deletion.
redis.call('HLEN', counters_key)
redis.call('ZREM', index_key, chunk)

local expired_digests = {}
local new_chunks_by_hour = {}
local horizon = 0
for index, digest in ipairs(digests) do
  if records[index] then
    local is_valid, record = pcall(cmsgpack.unpack, records[index])
    local newest_time = is_valid and type(record) == 'table' and get_newest_time(record) or 0
    if newest_time <= chunk_time then
      expired_digests[#expired_digests + 1] = digest
      horizon = math.max(horizon, newest_time)
    elseif should_index_again(record, newest_time) then
      add_to_hour_chunk(new_chunks_by_hour, digest, newest_time)
    end
  end
end
for _, new_chunk in pairs(new_chunks_by_hour) do
  add_to_expiry_index(index_key, table.concat(new_chunk.digests), new_chunk.newest_time)
end

local deleted_count = 0
if #expired_digests > 0 then
  deleted_count = redis.call('HDEL', records_key, unpack(expired_digests))
  raise_counter('#horizon', horizon)
  if args.is_eviction then raise_counter('#evicted_until', horizon) end
end
return {deleted_count, select(2, read_oldest_chunk())}
