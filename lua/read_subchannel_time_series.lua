-- Counts the retained orders of some subchannels in equal steps of time. Read-only.
--
-- KEYS     for each job, the channel's pages of each UTC hour that its range overlaps
-- args     outcomes  the indexes of the requested outcomes, from 0
--          jobs      each [subchannel, start, step_seconds, step_count]; a step excludes its start and includes its end
-- reply    JSON: for each job and requested outcome, a list with the count of each step

-- include read_arguments
-- include pages
-- include read_pages

local _, args = read_arguments(ARGV)

local NO_COUNTS = {0, 0, 0, 0, 0, 0}

local reply = {}
local key_offset = 0
for _, job in ipairs(args.jobs) do
  local name, start, step_seconds, step_count = unpack(job)
  local first_hour = start - start % 3600
  local hour_count = math.floor((start + step_seconds * step_count - first_hour) / 3600) + 1
  local subchannel = open_subchannel({unpack(KEYS, key_offset + 1, key_offset + hour_count)}, first_hour, name)
  key_offset = key_offset + hour_count

  local totals_by_step = {}
  for step_index = 0, step_count do
    local time = start + step_index * step_seconds
    totals_by_step[step_index] = subchannel and count_orders_until(subchannel, time) or NO_COUNTS
  end
  for _, outcome_index in ipairs(args.outcomes) do
    local column = outcome_index + 1
    local counts = {}
    for step_index = 1, step_count do
      counts[step_index] = math.max(totals_by_step[step_index][column] - totals_by_step[step_index - 1][column], 0)
    end
    reply[#reply + 1] = counts
  end
end
return cjson.encode(reply)
