-- Stores the drift that a reconciliation found, and summarizes all unexpired drift so that a scrape reads one value.
--
-- KEYS[1]  the drift: a hash from 'DAY OUTCOME CHANNEL' to 'ORDER_COUNT RECORDED_AT'
-- KEYS[2]  the summary, as the JSON of a DriftSummary
-- args     day                the compared day, as YYYY-MM-DD
--          entries            each [channel, outcome, the number of orders in its gaps], for all that was compared
--          retention_seconds  the lifetime of an entry, and the TTL of both keys
-- reply    1

-- include read_arguments
-- include format_integer

local drift_key = KEYS[1]
local summary_key = KEYS[2]
local now, args = read_arguments(ARGV)

-- A key of the wrong type must fail the script before its first write.
redis.call('HLEN', drift_key)

for _, entry in ipairs(args.entries) do
  local channel, outcome, order_count = unpack(entry)
  local field = args.day .. ' ' .. outcome .. ' ' .. channel
  if order_count > 0 then
    redis.call('HSET', drift_key, field, format_integer(order_count) .. ' ' .. format_integer(now))
  else
    redis.call('HDEL', drift_key, field)
  end
end

local summary = {time = now, orders = 0, channels = 0}
local counted_channels = {}
local max_order_count = 0
local fields_and_values = redis.call('HGETALL', drift_key)
for index = 1, #fields_and_values, 2 do
  local field = fields_and_values[index]
  local day, outcome, channel = string.match(field, '^(%S+) (%S+) (.*)$')
  local order_count_text, recorded_at = string.match(fields_and_values[index + 1], '(%d+) (%d+)')
  local order_count = tonumber(order_count_text)
  if tonumber(recorded_at) <= now - args.retention_seconds then
    redis.call('HDEL', drift_key, field)
  else
    summary.orders = summary.orders + order_count
    if not counted_channels[channel] then
      counted_channels[channel] = true
      summary.channels = summary.channels + 1
    end
    if order_count > max_order_count then
      max_order_count = order_count
      summary.worst = {day = day, channel = channel, outcome = outcome}
    end
  end
end

local ttl_seconds = format_integer(args.retention_seconds)
redis.call('EXPIRE', drift_key, ttl_seconds)
redis.call('SET', summary_key, cjson.encode(summary), 'EX', ttl_seconds)
return 1
