-- Stores incidents' evidence and appends points to their time series.
-- An update applies only if the time series still ends where its writer read it, so of two concurrent writers the
-- first wins.
--
-- KEYS[1]  incidents: a hash with the fields ID, ID:state, ID:evidence and ID:curve (the time series)
-- args     updates           a list of objects:
--            incident_id
--            expected_end    the end of the stored time series, or 0 if there is none
--            series_end      its end after this update
--            points          the new points, as JSON Lines
--            evidence        as JSON; present only in an incident's first update
--          max_series_bytes  a time series of this size gets no more points
-- reply    1

-- include read_arguments

local incidents_key = KEYS[1]
local _, args = read_arguments(ARGV)

local function apply_update(update)
  local state_field = update.incident_id .. ':state'
  local series_field = update.incident_id .. ':curve'
  local stored_values = redis.call('HMGET', incidents_key, state_field, series_field)
  local state = stored_values[1] and cjson.decode(stored_values[1])
  local stored_points = stored_values[2] or ''
  -- `drawn` is the stored name of the time series' end.
  if not state or (state.drawn or 0) ~= update.expected_end then return end

  state.drawn = update.series_end
  redis.call('HSET', incidents_key, state_field, cjson.encode(state))
  if #stored_points < args.max_series_bytes then
    redis.call('HSET', incidents_key, series_field, stored_points .. update.points)
  end
  if update.evidence then
    redis.call('HSET', incidents_key, update.incident_id .. ':evidence', update.evidence)
  end
end

for _, update in ipairs(args.updates) do
  apply_update(update)
end
return 1
