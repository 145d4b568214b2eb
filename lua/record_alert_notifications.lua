-- Creates or updates the incident of each Alertmanager notification. Idempotent, and independent of their order.
--
-- KEYS[1]  incidents: a hash with the fields ID (the alert) and ID:state. An id is FINGERPRINT-STARTED
-- KEYS[2]  incident ids: a ZSet in lexicographic order
-- KEYS[3]  report times: a ZSet of 'ID CHANNEL', scored by the time of the last report
-- args     notifications           a list of objects:
--            fingerprint           the hash of the alert's labels
--            channel               escaped as in a key
--            alert                 its labels and annotations, as JSON
--            owner
--            started
--            ended                 absent unless the alert's rule has resolved it
--            is_interrupted        true if the alert has expired, or its owner has changed
--          max_start_skew_seconds  how much the start of one alert may differ between Prometheus servers
--          resolve_grace_seconds   how long after a resolve a firing notification counts as a delayed duplicate
--          max_interruption_seconds  how long after its last report an interrupted incident can resume
--          ttl_seconds             the TTL of the three keys
-- reply    the incident id of each notification
--
-- ID:state is a JSON object. This script uses these fields:
--   started, ended  `ended` is absent unless the incident is resolved
--   heard           the time of the last report
--   latest          the latest start that a firing notification had
--   superseded      true if the same alert has a newer incident
--   interrupted     true from an interruption until the alert fires again
--   owner           the current owner, if it has changed

-- include read_arguments
-- include format_integer

local MAX_CANDIDATES = 20

local incidents_key = KEYS[1]
local ids_key = KEYS[2]
local report_times_key = KEYS[3]
local now, args = read_arguments(ARGV)

local function load_incident(id)
  return {id = id, state = cjson.decode(redis.call('HGET', incidents_key, id .. ':state'))}
end

local function save_state(incident)
  redis.call('HSET', incidents_key, incident.id .. ':state', cjson.encode(incident.state))
end

local function has_other_owner(incident, notification)
  -- Cached, because decoding the alert is the slowest step of a notification.
  incident.owner = incident.owner or incident.state.owner
    or cjson.decode(redis.call('HGET', incidents_key, incident.id)).owner
  return incident.owner ~= notification.owner
end

local function is_overlapping(incident, notification)
  local state = incident.state
  if notification.started == state.started then return true end
  if notification.ended and notification.ended < state.started then return false end
  if state.ended then
    -- A process that had not yet loaded the new owner recorded the previous owner's alert as resolved.
    local max_gap_seconds = has_other_owner(incident, notification) and args.max_start_skew_seconds or 0
    return notification.started < state.ended + max_gap_seconds
  end
  if not state.superseded and (state.interrupted or has_other_owner(incident, notification)) then
    return notification.started <= state.heard + args.max_interruption_seconds
  end
  return notification.started <= math.max(state.started + args.max_start_skew_seconds, state.heard)
end

-- Returns the oldest incident that overlaps the notification, and the alert's newest incident. Either may be nil.
local function find_incidents(notification)
  -- '.' follows '-' in ASCII, so this range has the ids that begin with the fingerprint, newest first.
  local min_id = '(' .. notification.fingerprint
  local candidate_ids = redis.call('ZREVRANGEBYLEX', ids_key, min_id .. '.', min_id, 'LIMIT', 0, MAX_CANDIDATES)
  local overlapping_incident, newest_incident
  for _, id in ipairs(candidate_ids) do
    local candidate = load_incident(id)
    newest_incident = newest_incident or candidate
    if is_overlapping(candidate, notification) then overlapping_incident = candidate end
    if candidate.state.started <= notification.started then break end
  end
  return overlapping_incident, newest_incident
end

-- Marks the older of the two incidents. The caller saves `new_incident`.
local function mark_superseded(new_incident, existing_incident)
  if existing_incident.state.started < new_incident.state.started then
    existing_incident.state.superseded = true
    save_state(existing_incident)
  else
    new_incident.state.superseded = true
  end
end

local function is_stale(incident, notification)
  local state = incident.state
  local latest_start = state.latest or state.started
  if has_other_owner(incident, notification) then return notification.started < latest_start end
  if notification.is_interrupted then
    return state.ended or notification.started + args.max_start_skew_seconds < latest_start
  end
  if state.ended and (notification.ended or now - state.heard <= args.resolve_grace_seconds) then return true end
  return state.superseded and not notification.ended
end

local function update_incident(incident, notification)
  local state = incident.state
  state.heard = now
  state.interrupted = notification.is_interrupted
  if has_other_owner(incident, notification) then state.owner = notification.owner end
  if notification.ended then
    state.ended = math.max(notification.ended, state.started)
  else
    state.ended = nil
    state.latest = math.max(state.latest or notification.started, notification.started)
  end
  save_state(incident)
  redis.call('ZADD', report_times_key, format_integer(now), incident.id .. ' ' .. notification.channel)
end

-- Returns the incident's id.
local function create_or_update_incident(notification)
  local incident, newest_incident = find_incidents(notification)
  if not incident then
    local id = notification.fingerprint .. '-' .. format_integer(notification.started)
    if redis.call('HSETNX', incidents_key, id, notification.alert) == 0 then return id end
    redis.call('ZADD', ids_key, 0, id)
    incident = {id = id, owner = notification.owner, state = {started = notification.started, heard = now}}
    if newest_incident then mark_superseded(incident, newest_incident) end
  elseif is_stale(incident, notification) then
    return incident.id
  end
  update_incident(incident, notification)

  -- A start after this resolve was not another server's copy. It was a new firing that arrived before the resolve.
  local latest_start = incident.state.latest
  if notification.ended and latest_start and latest_start > notification.ended then
    create_or_update_incident({
      fingerprint = notification.fingerprint,
      channel = notification.channel,
      alert = notification.alert,
      owner = notification.owner,
      started = latest_start,
    })
  end
  return incident.id
end

-- Redis does not roll a script back, so a key of the wrong type must raise its error before the first write.
redis.call('HLEN', incidents_key)
redis.call('ZCARD', ids_key)
redis.call('ZCARD', report_times_key)

local incident_ids = {}
for index, notification in ipairs(args.notifications) do
  incident_ids[index] = create_or_update_incident(notification)
end
for _, key in ipairs(KEYS) do
  redis.call('EXPIRE', key, format_integer(args.ttl_seconds))
end
return incident_ids
