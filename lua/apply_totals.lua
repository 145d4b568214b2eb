-- Applies the oldest deferred totals of some channels to their ledgers, pages, reasons and counters, exactly once.
--
-- KEYS     those of each job in turn. A job refers to its own by their number, from 1.
--          The first three are the channel's deferred totals, its counters and its hourly ledger.
--          On a cluster, one unused key follows those of the last job
-- args     as MessagePack:
--          jobs  each the sum of some consecutive entries of one channel:
--            channel        unused
--            settings       those of the sidecar that wrote the entries:
--                             hour_offset_seconds  see floor_to_hour
--                             ttl_seconds          of every key except the pages
--                             page_ttl_seconds     of the pages, after their last new field
--                             max_labels           the limit on the distinct labels of one kind
--            key_count      the number of its keys
--            first, last    the sequence numbers of those entries. The job is skipped unless `first` is the oldest
--            last_entry     the entry `last` as it was read. The job is skipped unless that entry is still stored
--            cells          the columns `subchannels`, `times`, `outcomes` (from 0) and `deltas`, in sorted order
--            ledger_keys    {subchannel: key}
--            page_keys      {the start of a UTC hour: key}. An hour without a key is too old for the windows
--            counters       {field: increment}
--            reasons        each [key, {minute: {reason: delta}}]
--            too_old        optional: [key, {hour: the number of events that were too old to count}]
--            written_keys   the keys whose TTL is renewed, besides those that get a new field
-- reply    1

-- include read_arguments
-- include create_integer_cache
-- include floor_to_hour
-- include pages
-- include add_to_page
-- include add_reason_counts
-- include increment_counters

local _, args = read_arguments(ARGV, cmsgpack.unpack)

local DEFERRED_KEY = 1
local COUNTERS_KEY = 2
local LEDGER_KEY = 3
-- unpack fails at 8,000 values.
local MAX_HSET_ARGUMENTS = 4000

local integer_texts = create_integer_cache()

-- `hash_updates` maps a key to its fields and values.
local function set_field(hash_updates, key, field, value)
  local fields_and_values = hash_updates[key]
  if fields_and_values then
    local length = #fields_and_values
    fields_and_values[length + 1] = field
    fields_and_values[length + 2] = value
  else
    hash_updates[key] = {field, value}
  end
end

local function write_hashes(hash_updates, hash_ttl)
  for key, fields_and_values in pairs(hash_updates) do
    for first = 1, #fields_and_values, MAX_HSET_ARGUMENTS do
      local last = math.min(first + MAX_HSET_ARGUMENTS - 1, #fields_and_values)
      if redis.call('HSET', key, unpack(fields_and_values, first, last)) > 0 then redis.call('EXPIRE', key, hash_ttl) end
    end
  end
end

-- Returns the index of the last cell, from `first` through `last`, whose time is before `end_time`.
local function find_last_cell(times, first, last, end_time)
  if times[last] < end_time then return last end
  while times[first + 1] < end_time do first = first + 1 end
  return first
end

local function add_cells(counts, cells, first, last)
  local outcomes, deltas = cells.outcomes, cells.deltas
  for index = first, last do
    local column = outcomes[index] + 1
    counts[column] = counts[column] + deltas[index]
  end
end

local function read_ledger_hour(key, hour)
  local counts_json = redis.call('HGET', key, integer_texts[hour])
  return counts_json and cjson.decode(counts_json) or {0, 0, 0, 0, 0, 0}
end

local function set_ledger_hour(hash_updates, key, hour, counts)
  for column = 1, #counts do
    -- An hour that was replaced from a file may not have the order that leaves it.
    if counts[column] < 0 then counts[column] = 0 end
  end
  set_field(hash_updates, key, integer_texts[hour], string.format('[%d,%d,%d,%d,%d,%d]', unpack(counts)))
end

-- The cells `first` through `last` are of one subchannel. `subchannel_key` is nil for the orders that have none.
local function plan_ledgers(hash_updates, channel_hours, channel_key, subchannel_key, job, first, last)
  local cells = job.cells
  while first <= last do
    local hour = floor_to_hour(cells.times[first], job.settings.hour_offset_seconds)
    local hour_last = find_last_cell(cells.times, first, last, hour + 3600)
    channel_hours[hour] = channel_hours[hour] or read_ledger_hour(channel_key, hour)
    add_cells(channel_hours[hour], cells, first, hour_last)
    if subchannel_key then
      local counts = read_ledger_hour(subchannel_key, hour)
      add_cells(counts, cells, first, hour_last)
      set_ledger_hour(hash_updates, subchannel_key, hour, counts)
    end
    first = hour_last + 1
  end
end

local function plan_page(page_updates, key, field, start_time, step_seconds, cells, first, last)
  local page = redis.call('HGET', key, field) or ''
  set_field(page_updates, key, field, add_to_page(page, start_time, step_seconds, cells, first, last))
end

local function plan_hour_pages(page_updates, key, subchannel, hour, cells, first, last)
  plan_page(page_updates, key, subchannel, hour, 60, cells, first, last)
  while first <= last do
    local minute = cells.times[first] - cells.times[first] % 60
    local minute_last = find_last_cell(cells.times, first, last, minute + 60)
    local field = get_minute_field(subchannel, (minute - hour) / 60)
    plan_page(page_updates, key, field, minute, 1, cells, first, minute_last)
    first = minute_last + 1
  end
end

local function plan_pages(page_updates, key_offset, job, subchannel, first, last)
  local cells = job.cells
  while first <= last do
    local hour = floor_to_hour(cells.times[first], 0)
    local hour_last = find_last_cell(cells.times, first, last, hour + 3600)
    if job.page_keys[hour] then
      plan_hour_pages(page_updates, KEYS[key_offset + job.page_keys[hour]], subchannel, hour, cells, first, hour_last)
    end
    first = hour_last + 1
  end
end

local function plan_cells(hash_updates, page_updates, key_offset, job)
  local subchannels = job.cells.subchannels
  local channel_key = KEYS[key_offset + LEDGER_KEY]
  local channel_hours = {}
  local first = 1
  for last = 1, #subchannels do
    local subchannel = subchannels[last]
    if subchannel ~= subchannels[last + 1] then
      local subchannel_key = nil
      if subchannel ~= '' then
        subchannel_key = KEYS[key_offset + job.ledger_keys[subchannel]]
        plan_pages(page_updates, key_offset, job, subchannel, first, last)
      end
      plan_ledgers(hash_updates, channel_hours, channel_key, subchannel_key, job, first, last)
      first = last + 1
    end
  end
  for hour, counts in pairs(channel_hours) do set_ledger_hour(hash_updates, channel_key, hour, counts) end
end

local function plan_reasons(hash_updates, key, deltas_by_minute, max_labels)
  for minute, deltas in pairs(deltas_by_minute) do
    local field = integer_texts[minute]
    set_field(hash_updates, key, field, add_reason_counts(redis.call('HGET', key, field), deltas, max_labels))
  end
end

local function plan_too_old_counts(hash_updates, key, counts_by_hour)
  for hour, count in pairs(counts_by_hour) do
    local field = integer_texts[hour]
    set_field(hash_updates, key, field, integer_texts[count + (redis.call('HGET', key, field) or 0)])
  end
end

-- A Redis that has lost writes reuses their sequence numbers, so a number alone does not identify an entry.
local function are_entries_oldest(deferred_key, job)
  local applied, last_entry = unpack(redis.call('HMGET', deferred_key, 'applied', integer_texts[job.last]))
  return (tonumber(applied) or 0) + 1 == job.first and last_entry == job.last_entry
end

local function apply_job(key_offset, job)
  local settings = job.settings
  local ttl = integer_texts[settings.ttl_seconds]

  -- Redis does not roll back a script. These reads fail on a key of the wrong type, before anything is written.
  local deferred_key = KEYS[key_offset + DEFERRED_KEY]
  local counters_key = KEYS[key_offset + COUNTERS_KEY]
  local hash_updates = {}
  local page_updates = {}
  redis.call('HLEN', counters_key)
  plan_cells(hash_updates, page_updates, key_offset, job)
  for _, reasons in ipairs(job.reasons) do
    plan_reasons(hash_updates, KEYS[key_offset + reasons[1]], reasons[2], settings.max_labels)
  end
  if job.too_old then plan_too_old_counts(hash_updates, KEYS[key_offset + job.too_old[1]], job.too_old[2]) end

  -- A full Redis accepts a script whose first write is a deletion.
  for sequence_number = job.first, job.last do redis.call('HDEL', deferred_key, integer_texts[sequence_number]) end
  redis.call('HSET', deferred_key, 'applied', integer_texts[job.last])
  increment_counters(counters_key, job.counters, settings.max_labels, integer_texts)
  write_hashes(hash_updates, ttl)
  write_hashes(page_updates, integer_texts[settings.page_ttl_seconds])
  for _, key_number in ipairs(job.written_keys) do redis.call('EXPIRE', KEYS[key_offset + key_number], ttl) end
end

local key_offset = 0
for _, job in ipairs(args.jobs) do
  if are_entries_oldest(KEYS[key_offset + DEFERRED_KEY], job) then apply_job(key_offset, job) end
  key_offset = key_offset + job.key_count
end
return 1
