-- Adds a channel's failure reasons of old minutes to their days, and deletes expired days. Idempotent.
--
-- KEYS[1]  the channel's reasons: a hash from a minute or a day to JSON {reason: count}
-- args     roll_ups            a list of [a minute's or an imported hour's field, its day's field, and optionally
--                              the JSON to add in place of the stored value]
--          expired_day_fields  the fields to delete
--          max_labels          the limit on a day's reasons; the least frequent are added to `(other)`
-- reply    1

-- include read_arguments

local reasons_key = KEYS[1]

local OVERFLOW_REASON = '(other)'

local _, args = read_arguments(ARGV)

local function limit_reasons(counts)
  local reasons = {}
  for reason in pairs(counts) do
    if reason ~= OVERFLOW_REASON then reasons[#reasons + 1] = reason end
  end
  table.sort(reasons, function(first, second) return counts[first] > counts[second] end)
  for index = args.max_labels + 1, #reasons do
    local reason = reasons[index]
    counts[OVERFLOW_REASON] = (counts[OVERFLOW_REASON] or 0) + counts[reason]
    counts[reason] = nil
  end
end

local function delete_fields(fields)
  for _, field in ipairs(fields) do redis.call('HDEL', reasons_key, field) end
end

local counts_by_day_field = {}
local minute_fields = {}
for _, roll_up in ipairs(args.roll_ups) do
  local minute_field, day_field, replacement_json = unpack(roll_up)
  local minute_json = redis.call('HGET', reasons_key, minute_field)
  if minute_json then
    local day_counts = counts_by_day_field[day_field]
      or cjson.decode(redis.call('HGET', reasons_key, day_field) or '{}')
    for reason, count in pairs(cjson.decode(replacement_json or minute_json)) do
      day_counts[reason] = (day_counts[reason] or 0) + count
    end
    counts_by_day_field[day_field] = day_counts
    minute_fields[#minute_fields + 1] = minute_field
  end
end

for day_field, day_counts in pairs(counts_by_day_field) do
  limit_reasons(day_counts)
  redis.call('HSET', reasons_key, day_field, cjson.encode(day_counts))
end
delete_fields(minute_fields)
delete_fields(args.expired_day_fields)
return 1
