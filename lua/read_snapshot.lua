-- Counts the orders of some channels in every window, all as of the same second. Read-only.
--
-- KEYS, for each job, with n outcomes:
--   [1..n]  the ZSet of each outcome, in descending precedence; the first two are the successes and the failures
--   [n+1]   the channel's counters
--   [n+2]   its records
-- args   windows_seconds      in ascending order; a window is (now - window_seconds, now]
--        retention_seconds    older orders are not part of a streak
--        streak_window_index  from 1; a series with at least `streak_max_results` successes and failures
--        streak_max_results   in that window has a streak of 0
--        jobs                 one unused item for each channel
-- reply  four items for each job: its counts, by window and then by outcome; its counters, as field, value, …;
--        its streak; and its number of records

-- include read_arguments
-- include format_integer

local now, args = read_arguments(ARGV)
local window_count = #args.windows_seconds

-- Indexes into the keys of one job.
local KEYS_PER_JOB = #KEYS / #args.jobs
local SUCCESS = 1
local FAIL = 2
local COUNTERS = KEYS_PER_JOB - 1
local RECORDS = KEYS_PER_JOB
local outcome_count = COUNTERS - 1

-- A scrape runs the functions below for every series, so whatever the series share is computed here, once.
local max_score = format_integer(now)
local retention_min_score = '(' .. format_integer(now - args.retention_seconds)
local window_min_scores = {}
for window_index, window_seconds in ipairs(args.windows_seconds) do
  window_min_scores[window_index] = '(' .. format_integer(now - window_seconds)
end
local zero_counts = {}
for index = 1, window_count * outcome_count do zero_counts[index] = 0 end
local streak_window_offset = (args.streak_window_index - 1) * outcome_count

-- Most ZSets and windows are empty, so this skips every ZCOUNT whose result must be 0.
local function count_orders(key_offset)
  local counts = {unpack(zero_counts)}
  local remaining_key_count = redis.call('EXISTS', unpack(KEYS, key_offset + 1, key_offset + outcome_count))
  for outcome_index = 1, outcome_count do
    if remaining_key_count == 0 then break end
    local outcome_key = KEYS[key_offset + outcome_index]
    for window_index = window_count, 1, -1 do
      local count = redis.call('ZCOUNT', outcome_key, window_min_scores[window_index], max_score)
      if count == 0 then break end -- the shorter windows are empty too
      if window_index == window_count then remaining_key_count = remaining_key_count - 1 end
      counts[(window_index - 1) * outcome_count + outcome_index] = count
    end
  end
  return counts
end

local function is_low_volume(counts)
  if outcome_count < FAIL then return false end
  return counts[streak_window_offset + SUCCESS] + counts[streak_window_offset + FAIL] < args.streak_max_results
end

local function get_newest_score(outcome_key)
  return redis.call('ZREVRANGEBYSCORE', outcome_key, max_score, retention_min_score, 'WITHSCORES', 'LIMIT', '0', '1')[2]
end

-- Counts all retained orders if `score` is nil.
local function count_orders_after(outcome_key, score)
  return redis.call('ZCOUNT', outcome_key, score and '(' .. score or retention_min_score, max_score)
end

-- Returns the number of successes after the last failure, or the negated number of failures after the last success.
local function compute_streak(success_key, failure_key)
  local success_score = get_newest_score(success_key)
  local failure_score = get_newest_score(failure_key)
  if success_score == failure_score then return 0 end
  if (tonumber(success_score) or 0) > (tonumber(failure_score) or 0) then
    return count_orders_after(success_key, failure_score)
  end
  return -count_orders_after(failure_key, success_score)
end

local reply = {}
for job_index = 1, #args.jobs do
  local key_offset = (job_index - 1) * KEYS_PER_JOB
  local counts = count_orders(key_offset)
  local counters = redis.call('HGETALL', KEYS[key_offset + COUNTERS])
  local streak = is_low_volume(counts) and compute_streak(KEYS[key_offset + SUCCESS], KEYS[key_offset + FAIL]) or 0
  local reply_length = #reply
  reply[reply_length + 1] = counts
  reply[reply_length + 2] = counters
  reply[reply_length + 3] = streak
  reply[reply_length + 4] = redis.call('HLEN', KEYS[key_offset + RECORDS])
end
return reply
