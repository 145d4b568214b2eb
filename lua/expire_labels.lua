-- Deletes the counters of labels (reasons, statuses) that no longer increase, so that new labels fit in the limit.
--
-- A counters hash has these fields for labels:
--   kind:label   the count
--   ~kind:label  "count time": the count that this script last read, and when it first read that count
--   #kind        the number of labels of that kind, without `kind:(other)`
--
-- KEYS[1..]  the counters of each channel
-- args       max_labels             the limit on the distinct labels of one kind
--            idle_seconds           a label is deleted when its count has not changed for this long
--            idle_seconds_at_limit  the same, for a kind that has `max_labels` labels
-- reply      1

-- include read_arguments
-- include format_integer

local now, args = read_arguments(ARGV)

local function read_hash(key)
  local fields_and_values = redis.call('HGETALL', key)
  local values_by_field = {}
  for index = 1, #fields_and_values, 2 do
    values_by_field[fields_and_values[index]] = fields_and_values[index + 1]
  end
  return values_by_field
end

local function expire_label(counters_key, counters, kind, field)
  local checkpoint_field = '~' .. field
  local label_count_field = '#' .. kind
  local checkpoint_count, checkpoint_time = string.match(counters[checkpoint_field] or '', '(%d+) (%d+)')
  if checkpoint_count ~= counters[field] then
    redis.call('HSET', counters_key, checkpoint_field, counters[field] .. ' ' .. format_integer(now))
    return
  end

  local is_at_limit = (tonumber(counters[label_count_field]) or 0) >= args.max_labels
  local idle_seconds = is_at_limit and args.idle_seconds_at_limit or args.idle_seconds
  if now - tonumber(checkpoint_time) >= idle_seconds then
    redis.call('HDEL', counters_key, field, checkpoint_field)
    if field ~= kind .. ':(other)' then redis.call('HINCRBY', counters_key, label_count_field, -1) end
  end
end

for _, counters_key in ipairs(KEYS) do
  local counters = read_hash(counters_key)
  for field in pairs(counters) do
    local kind = string.match(field, '^(%l+):')
    if kind then expire_label(counters_key, counters, kind, field) end
  end
end
return 1
