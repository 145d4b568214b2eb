-- Writes one step of a channel's migration: records, and the changes to its windows, ledgers and pages.
--
-- KEYS[1]    the channel's migration progress
-- KEYS[2]    its records
-- KEYS[3..]  the keys that `args` refers to by number. On a cluster, one unused key follows them
-- args       as MessagePack: those of migration_progress, and
--            records           digest, record, digest, record, …
--            removals          each [a ZSet's key, members]
--            ledger_hours      each [key, hour, the delta of each outcome]
--            pages             each [key, subchannel, start_time, step_seconds, cells]: see add_to_page
--            ttl_seconds       of the records, and of a ledger that gains an hour
--            page_ttl_seconds
-- reply      1, or nil if the progress is not the expected one

-- include read_arguments
-- include format_integer
-- include migration_progress
-- include pages
-- include add_to_page

local progress_key, records_key = unpack(KEYS)
local _, args = read_arguments(ARGV, cmsgpack.unpack)

local ttl = format_integer(args.ttl_seconds)
local page_ttl = format_integer(args.page_ttl_seconds)

-- Each of these returns a key, a field, its new value and the key's TTL.
local function plan_ledger_hour(key_number, hour, deltas)
  local key, field = KEYS[key_number], format_integer(hour)
  local counts = cjson.decode(redis.call('HGET', key, field) or '[]')
  -- An hour that was replaced from a file may not have the order that leaves it.
  for column, delta in ipairs(deltas) do counts[column] = math.max((counts[column] or 0) + delta, 0) end
  return {key, field, cjson.encode(counts), ttl}
end

local function plan_page(key_number, subchannel, start_time, step_seconds, cells)
  local key = KEYS[key_number]
  local field = step_seconds == 1 and get_minute_field(subchannel, start_time % 3600 / 60) or subchannel
  local page = add_to_page(redis.call('HGET', key, field) or '', start_time, step_seconds, cells, 1, #cells.times)
  return {key, field, page, page_ttl}
end

if not is_progress_expected(progress_key, args) then return false end

-- Redis does not roll back a script. These reads fail on a key of the wrong type, before anything is written.
local hash_updates = {}
for _, item in ipairs(args.ledger_hours) do table.insert(hash_updates, plan_ledger_hour(unpack(item))) end
for _, item in ipairs(args.pages) do table.insert(hash_updates, plan_page(unpack(item))) end
for _, removal in ipairs(args.removals) do redis.call('ZCARD', KEYS[removal[1]]) end
redis.call('HLEN', records_key)

store_progress(progress_key, args)
if #args.records > 0 then
  redis.call('HSET', records_key, unpack(args.records))
  redis.call('EXPIRE', records_key, ttl)
end
for _, removal in ipairs(args.removals) do redis.call('ZREM', KEYS[removal[1]], unpack(removal[2])) end
for _, update in ipairs(hash_updates) do
  local key, field, value, key_ttl = unpack(update)
  if redis.call('HSET', key, field, value) == 1 then redis.call('EXPIRE', key, key_ttl) end
end
return 1
