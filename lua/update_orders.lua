-- Writes the changed records of some channels, moves their orders in the windows, and defers the changes to the totals.
--
-- The sidecar applies the counting rules to the records that it expects. A job is written only if they are as expected,
-- so concurrent sidecars give the same counts as one.
--
-- KEYS     for each job: the channel's records, its deferred totals, and the ZSet of each item of `windows`; then, with
--          `change_log`, its change log and its counters; then, with `lookups`, its lookup queue, its lookup history
--          and its counters. On a cluster, one unused key follows those of the last job
-- args     as MessagePack:
--          ttl_seconds    of a new change log
--          lookup_policy  see queue_lookups; present if the jobs have `lookups`
--          jobs           each with at most 1,000 events of one channel:
--            digests    of the events' orders, beginning with those whose record changes
--            expected   the stored record for each digest, or false; absent if all are false
--            records    the new records
--            windows    each [the scores and members to add, the members to remove]; no member is in both
--            totals     an entry for apply_totals.lua
--            change_log optional: an entry to append
--            lookups    optional: see queue_lookups
-- reply    the indexes, from 0, of the jobs that were not written because a record was not as expected

-- include read_arguments
-- include format_integer
-- include add_to_window
-- include append_to_change_log
-- include queue_lookups

local now, args = read_arguments(ARGV, cmsgpack.unpack)

local RECORDS_KEY = 1
local DEFERRED_KEY = 2
local CHANGE_LOG_KEY_COUNT = 2
local LOOKUP_KEY_COUNT = 3
local NO_RECORDS = {}

local function are_records_as_expected(records_key, digests, expected_records)
  if #digests == 0 then return true end
  local stored_records = redis.call('HMGET', records_key, unpack(digests))
  for index = 1, #digests do
    if stored_records[index] ~= (expected_records[index] or false) then return false end
  end
  return true
end

local function write_records(records_key, digests, records)
  local fields_and_values = {}
  for index = 1, #records do
    fields_and_values[2 * index - 1] = digests[index]
    fields_and_values[2 * index] = records[index]
  end
  redis.call('HSET', records_key, unpack(fields_and_values))
end

-- A full Redis refuses a script only if its first write needs memory, so the removals follow the additions.
-- Redis does not roll back a script, so the writes that are safe to repeat after an error precede the others.
local function write_job(key_offset, job)
  local windows = job.windows
  local optional_key_offset = key_offset + DEFERRED_KEY + #windows
  local log_length = job.change_log and redis.call('ZCARD', KEYS[optional_key_offset + 1])
  for index = 1, #windows do
    local additions = windows[index][1]
    if #additions > 0 then add_to_window(KEYS[key_offset + DEFERRED_KEY + index], additions, #job.digests) end
  end
  for index = 1, #windows do
    local removals = windows[index][2]
    if #removals > 0 then redis.call('ZREM', KEYS[key_offset + DEFERRED_KEY + index], unpack(removals)) end
  end

  local deferred_key = KEYS[key_offset + DEFERRED_KEY]
  local sequence_number = redis.call('HINCRBY', deferred_key, 'last', '1')
  redis.call('HSET', deferred_key, string.format('%d', sequence_number), job.totals)
  if #job.records > 0 then write_records(KEYS[key_offset + RECORDS_KEY], job.digests, job.records) end

  if job.change_log then
    local log_key, counters_key = unpack(KEYS, optional_key_offset + 1, optional_key_offset + CHANGE_LOG_KEY_COUNT)
    append_to_change_log(log_key, counters_key, job.change_log, log_length, args.ttl_seconds)
    optional_key_offset = optional_key_offset + CHANGE_LOG_KEY_COUNT
  end
  if job.lookups then
    local queue_key, history_key, counters_key =
      unpack(KEYS, optional_key_offset + 1, optional_key_offset + LOOKUP_KEY_COUNT)
    local dropped_count = queue_lookups(queue_key, history_key, job.lookups, args.lookup_policy, now)
    if dropped_count > 0 then redis.call('HINCRBY', counters_key, 'lookups_dropped', format_integer(dropped_count)) end
  end
end

local conflict_indexes = {}
local key_offset = 0
for job_index, job in ipairs(args.jobs) do
  if are_records_as_expected(KEYS[key_offset + RECORDS_KEY], job.digests, job.expected or NO_RECORDS) then
    write_job(key_offset, job)
  else
    conflict_indexes[#conflict_indexes + 1] = job_index - 1
  end
  key_offset = key_offset + DEFERRED_KEY + #job.windows
    + (job.change_log and CHANGE_LOG_KEY_COUNT or 0) + (job.lookups and LOOKUP_KEY_COUNT or 0)
end
return conflict_indexes
