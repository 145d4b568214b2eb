-- Counts the orders of some subchannels in every window, all as of the same second. Read-only.
--
-- KEYS     for each job, the channel's pages of each hour from `start_time` through now
-- args     start_time           the start of the UTC hour that contains now - retention_seconds
--          windows_seconds, retention_seconds, streak_window_index, streak_max_results: as in read_snapshot.lua
--          jobs                 each [a channel, the names of some of its subchannels]
-- reply    two items for each subchannel: its counts, by window and then by outcome; and its streak

-- include read_arguments
-- include pages
-- include read_pages

local now, args = read_arguments(ARGV)

local KEYS_PER_JOB = #KEYS / #args.jobs
local OUTCOME_COUNT = 6
local SUCCESS = 1
local FAIL = 2

local zero_counts = {}
for index = 1, #args.windows_seconds * OUTCOME_COUNT do zero_counts[index] = 0 end
local streak_window_offset = (args.streak_window_index - 1) * OUTCOME_COUNT

local function count_window_orders(subchannel, totals)
  local counts = {unpack(zero_counts)}
  for window_index, window_seconds in ipairs(args.windows_seconds) do
    local earlier_counts = count_orders_until(subchannel, now - window_seconds)
    local offset = (window_index - 1) * OUTCOME_COUNT
    for column = 1, OUTCOME_COUNT do
      -- After `hold` is raised, an order can leave an hour whose pages never had it.
      local count = totals[column] - earlier_counts[column]
      if count > 0 then counts[offset + column] = count end
    end
  end
  return counts
end

-- Returns the number of successes after the last failure, or the negated number of failures after the last success.
local function compute_streak(subchannel, totals)
  local expired_counts = count_orders_until(subchannel, now - args.retention_seconds)
  local success_count = totals[SUCCESS] - expired_counts[SUCCESS]
  local failure_count = totals[FAIL] - expired_counts[FAIL]
  if failure_count <= 0 then return math.max(success_count, 0) end
  if success_count <= 0 then return -failure_count end

  local counts_at_failure = count_orders_until(subchannel, find_time_of_count(subchannel, FAIL, totals[FAIL]))
  if totals[SUCCESS] > counts_at_failure[SUCCESS] then return totals[SUCCESS] - counts_at_failure[SUCCESS] end
  return count_orders_until(subchannel, find_time_of_count(subchannel, SUCCESS, totals[SUCCESS]))[FAIL] - totals[FAIL]
end

local reply = {}
for job_index, job in ipairs(args.jobs) do
  local hour_keys = {unpack(KEYS, (job_index - 1) * KEYS_PER_JOB + 1, job_index * KEYS_PER_JOB)}
  for _, name in ipairs(job[2]) do
    local subchannel = open_subchannel(hour_keys, args.start_time, name)
    local counts = zero_counts
    local streak = 0
    if subchannel then
      local totals = count_orders_until(subchannel, now)
      counts = count_window_orders(subchannel, totals)
      if counts[streak_window_offset + SUCCESS] + counts[streak_window_offset + FAIL] < args.streak_max_results then
        streak = compute_streak(subchannel, totals)
      end
    end
    local reply_length = #reply
    reply[reply_length + 1] = counts
    reply[reply_length + 2] = streak
  end
end
return reply
