"""Decides which range of an incident's time series to read next. No I/O."""

from exporter.counting.models import RangeQuery
from exporter.domain.durations import DAY, HOUR, MINUTE
from exporter.features.incidents.models import Incident

# How far the time series extends before the incident's start, and after its end.
_LEAD_IN_SECONDS = 30 * MINUTE
RECOVERY_SECONDS = 5 * MINUTE
_MIN_STEP_SECONDS = 30
# The step grows with the incident's age. After the last age, no points are added until the incident is resolved.
_STEP_SECONDS_BY_MAX_AGE = frozendict({HOUR: _MIN_STEP_SECONDS, 12 * HOUR: 5 * MINUTE, 7 * DAY: 30 * MINUTE})
_MAX_STEPS_PER_RANGE = 120
# A point is written only once, so it waits this long for delayed events.
_EVENT_DELAY_SECONDS = 30


def plan_next_range(incident: Incident, now: int, retained_since: int) -> RangeQuery | None:
    """Returns None if no point is due. Orders before `retained_since` may have expired."""
    if not incident.has_evidence:
        return _plan_first_range(incident, now)
    start = max(incident.series_end, retained_since)
    end = min(now - _EVENT_DELAY_SECONDS, incident.last_active_at + RECOVERY_SECONDS)
    step_seconds = _select_step_seconds(start - incident.started)
    if incident.ended:
        if step_seconds is None:
            start = max(start, incident.ended - _LEAD_IN_SECONDS)
        step_seconds = _MIN_STEP_SECONDS
        end = max(end, min(incident.ended, now))
    if step_seconds is None or end - start < step_seconds:
        return None
    step_count = min((end - start) // step_seconds, _MAX_STEPS_PER_RANGE)
    return RangeQuery(incident.series, start, step_seconds, step_count)


def _plan_first_range(incident: Incident, now: int) -> RangeQuery:
    """The evidence is captured as of the end of this range."""
    # If an alert's first notification is its resolve, the current counts show only the recovery.
    end = min(now, incident.started + MINUTE) if incident.ended else now
    start = min(incident.started, end) - _LEAD_IN_SECONDS
    step_count = min((end - start) // _MIN_STEP_SECONDS, _MAX_STEPS_PER_RANGE)
    return RangeQuery(incident.series, end - step_count * _MIN_STEP_SECONDS, _MIN_STEP_SECONDS, step_count)


def _select_step_seconds(age_seconds: int) -> int | None:
    for max_age_seconds, step_seconds in _STEP_SECONDS_BY_MAX_AGE.items():
        if age_seconds < max_age_seconds:
            return step_seconds
    return None
