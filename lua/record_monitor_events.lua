-- Counts a batch of a monitor's events: each id once, in its outcome of highest precedence, at its earliest time.
--
-- KEYS, for each job, with n = `outcome_count`:
--   [1..n]  the ZSet of each outcome, in descending precedence
--   [n+1]   the counts by key, which only a top monitor uses
--   On a cluster, one unused key follows those of the last job.
-- args   outcome_count
--        hold_seconds  an event of at least this age adds no id
--        ttl_seconds   of every key
--        is_keyed      each new member increments the count of its key
--        jobs          each [members, outcomes from 1, times]: at most 1,000 events of one series, in which the
--                      events of one member are adjacent
-- reply  1

-- include read_arguments
-- include create_integer_cache
-- include add_to_window
-- include count_members_by_key

local now, args = read_arguments(ARGV)
local outcome_count = args.outcome_count

local KEYS_PER_JOB = outcome_count + 1

local integer_texts = create_integer_cache()
local ttl = integer_texts[args.ttl_seconds]
local expired_time = now - args.hold_seconds

-- Returns the stored outcome and time of each event's member.
local function read_members(key_offset, members)
  local stored_outcomes, stored_times = {}, {}
  for outcome = 1, outcome_count do
    local scores = redis.call('ZMSCORE', KEYS[key_offset + outcome], unpack(members))
    for index, score in ipairs(scores) do
      if score then stored_outcomes[index], stored_times[index] = outcome, tonumber(score) end
    end
  end
  return stored_outcomes, stored_times
end

local function is_stronger(outcome, time, current_outcome, current_time)
  if not current_outcome then return time > expired_time end
  return outcome < current_outcome or (outcome == current_outcome and time < current_time and time > expired_time)
end

local function record_events(key_offset, members, outcomes, times)
  local counts_key = KEYS[key_offset + KEYS_PER_JOB]
  local stored_outcomes, stored_times = read_members(key_offset, members)
  -- This read fails on a key of the wrong type, before anything is written.
  if args.is_keyed then redis.call('ZCARD', counts_key) end

  local additions, removals, new_members = {}, {}, {}
  for outcome = 1, outcome_count do additions[outcome], removals[outcome] = {}, {} end
  local outcome, time, has_changed
  for index, member in ipairs(members) do
    if member ~= members[index - 1] then
      outcome, time, has_changed = stored_outcomes[index], stored_times[index], false
    end
    if is_stronger(outcomes[index], times[index], outcome, time) then
      outcome, time, has_changed = outcomes[index], times[index], true
    end
    if has_changed and member ~= members[index + 1] then
      local stored_outcome = stored_outcomes[index]
      if not stored_outcome then
        new_members[#new_members + 1] = member
      elseif stored_outcome ~= outcome then
        table.insert(removals[stored_outcome], member)
      end
      local scores_and_members = additions[outcome]
      local length = #scores_and_members
      scores_and_members[length + 1] = integer_texts[time]
      scores_and_members[length + 2] = member
    end
  end

  -- A member moves only to a higher precedence, so an addition is the first write, which a full Redis refuses.
  for outcome_index = 1, outcome_count do
    local key = KEYS[key_offset + outcome_index]
    if #additions[outcome_index] > 0 then
      add_to_window(key, additions[outcome_index], #members)
      redis.call('EXPIRE', key, ttl)
    end
    if #removals[outcome_index] > 0 then redis.call('ZREM', key, unpack(removals[outcome_index])) end
  end
  if args.is_keyed and #new_members > 0 then
    for key, count in pairs(count_members_by_key(new_members)) do
      redis.call('ZADD', counts_key, 'INCR', integer_texts[count], key)
    end
    redis.call('EXPIRE', counts_key, ttl)
  end
end

for job_index, job in ipairs(args.jobs) do record_events((job_index - 1) * KEYS_PER_JOB, unpack(job)) end
return 1
