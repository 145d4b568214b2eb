"""Selects the time ranges of a file that are replayed. No I/O."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from exporter.domain.durations import HOUR, MINUTE

# A longer gap between two events ends a time range.
MAX_GAP_SECONDS = HOUR
# This much of such a gap is replayed, so that an alert on missing traffic can fire.
_REPLAYED_GAP_SECONDS = 15 * MINUTE
# A range of at most this many events is too small for that alert, so less of the gap after it is replayed.
_SMALL_RANGE_EVENT_COUNT = 10
_REPLAYED_GAP_AFTER_SMALL_RANGE_SECONDS = MINUTE
# A range at either end of the file is an outlier if it has at most 1 in this many of the events.
_OUTLIER_DIVISOR = 1000
_SMALL_OUTLIER_DIVISOR = 10  # Applies to a small range.
# Events after the latest result are late deliveries if their rate is below this fraction of the rate before it.
_MAX_LATE_RATE_RATIO = 0.25


class TimeRange(NamedTuple):
    """In Unix seconds. Both ends are included."""

    start: int
    end: int


class EventRange(NamedTuple):
    """The times of the first and the last of some events."""

    start: int
    end: int
    event_count: int


# Returns the number of events in a time range.
type EventCounter = Callable[[TimeRange], int]


def select_time_ranges(
    hours: Iterable[EventRange], latest_result_time: int, count_events: EventCounter
) -> list[TimeRange]:
    """Shortens long gaps, and excludes outliers at either end and late deliveries after the last result.

    All times are scrape times. `hours` has the events of each hour that has any, and must be sorted and not empty.
    """
    *earlier_ranges, last_range = _remove_outliers(_split_at_gaps(hours))
    end = _find_replay_end(last_range, latest_result_time, count_events)
    return [*(_extend_into_gap(event_range) for event_range in earlier_ranges), TimeRange(last_range.start, end)]


def _split_at_gaps(hours: Iterable[EventRange]) -> list[EventRange]:
    ranges: list[EventRange] = []
    for hour in hours:
        if ranges and hour.start - ranges[-1].end <= MAX_GAP_SECONDS:
            ranges[-1] = EventRange(ranges[-1].start, hour.end, ranges[-1].event_count + hour.event_count)
        else:
            ranges.append(hour)
    return ranges


def _remove_outliers(all_ranges: list[EventRange]) -> list[EventRange]:
    """Keeps at least one range."""
    total_count = sum(event_range.event_count for event_range in all_ranges)
    max_small_outlier_count = min(_SMALL_RANGE_EVENT_COUNT, total_count / _SMALL_OUTLIER_DIVISOR)
    max_outlier_count = max(total_count / _OUTLIER_DIVISOR, max_small_outlier_count)
    ranges = list(all_ranges)
    for edge_index in (0, -1):
        while len(ranges) > 1 and ranges[edge_index].event_count <= max_outlier_count:
            del ranges[edge_index]
    return ranges


def _extend_into_gap(event_range: EventRange) -> TimeRange:
    is_small = event_range.event_count <= _SMALL_RANGE_EVENT_COUNT
    gap_seconds = _REPLAYED_GAP_AFTER_SMALL_RANGE_SECONDS if is_small else _REPLAYED_GAP_SECONDS
    return TimeRange(event_range.start, event_range.end + gap_seconds)


def _find_replay_end(last_range: EventRange, latest_result_time: int, count_events: EventCounter) -> int:
    """A file that was exported by result time ends with a few late deliveries, which would look like a traffic drop."""
    start, end, event_count = last_range
    if not start < latest_result_time < end:
        return end
    late_count = count_events(TimeRange(latest_result_time + 1, end))
    late_rate = late_count / (end - latest_result_time)
    earlier_rate = (event_count - late_count) / (latest_result_time - start)
    return latest_result_time if late_rate < _MAX_LATE_RATE_RATIO * earlier_rate else end
