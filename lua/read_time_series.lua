-- Counts the retained orders of some channels in equal steps of time. Read-only.
--
-- KEYS[1..]  for each query, the ZSet of each requested outcome
-- args       jobs  a list of [start, step_seconds, step_count]; a step excludes its start and includes its end
-- reply      JSON: for each key, a list with the count of each step

-- include read_arguments
-- include create_integer_cache

local _, args = read_arguments(ARGV)
local keys_per_query = #KEYS / #args.jobs

local integer_texts = create_integer_cache()

local function count_orders_by_step(outcome_key, start, step_seconds, step_count)
  local remaining_count = redis.call(
    'ZCOUNT', outcome_key, integer_texts[start + 1], integer_texts[start + step_seconds * step_count]
  )
  local counts = {}
  for step_index = 1, step_count - 1 do
    local count = 0
    -- The total saves the queries for the last step, and for the steps after the newest order.
    if remaining_count > 0 then
      local step_end = start + step_index * step_seconds
      count = redis.call(
        'ZCOUNT', outcome_key, integer_texts[step_end - step_seconds + 1], integer_texts[step_end]
      )
      remaining_count = remaining_count - count
    end
    counts[step_index] = count
  end
  counts[step_count] = remaining_count
  return counts
end

local counts_by_key = {}
for key_index, outcome_key in ipairs(KEYS) do
  local query = args.jobs[math.ceil(key_index / keys_per_query)]
  counts_by_key[key_index] = count_orders_by_step(outcome_key, unpack(query))
end
return cjson.encode(counts_by_key)
