"""Maintenance windows, and the time ranges that they cover. Timestamps are Unix seconds."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import msgspec

from exporter.domain.durations import DAY
from exporter.domain.series import Series
from exporter.domain.times import MAX_TIMESTAMP

WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
# The `until` of a recurring window that has not been ended.
NO_END_TIMESTAMP = MAX_TIMESTAMP

# The start is inclusive and the end is exclusive.
type TimeRange = tuple[int, int]


class Recurrence(msgspec.Struct, frozen=True):
    """A weekly schedule in local time. The JSON names and the field order are part of the stored format."""

    timezone_name: str = msgspec.field(name="zone")
    # The days on which an occurrence starts. Monday is 0.
    weekdays: tuple[int, ...] = msgspec.field(name="days")
    # Wall-clock offsets from the start day's midnight. The end exceeds a day if the occurrence crosses midnight.
    start_offset_seconds: int = msgspec.field(name="opens")
    end_offset_seconds: int = msgspec.field(name="closes")
    # If true, a daylight saving transition moves the end and leaves the duration unchanged.
    has_fixed_duration: bool = msgspec.field(name="elapsed")

    def iterate_ranges(self, start: int, end: int) -> Iterator[TimeRange]:
        """Yields every occurrence that overlaps [start, end), in order. Some that ended earlier may come first."""
        search_start = datetime.fromtimestamp(start - self.end_offset_seconds - DAY, ZoneInfo(self.timezone_name))
        midnight = search_start.replace(hour=0, minute=0, second=0, fold=0)
        while (range_start := _resolve_wall_clock(midnight, self.start_offset_seconds)) < end:
            if midnight.weekday() in self.weekdays:
                yield range_start, self._compute_end(midnight, range_start)
            midnight += timedelta(days=1)

    def _compute_end(self, midnight: datetime, range_start: int) -> int:
        if self.has_fixed_duration:
            return range_start + self.end_offset_seconds - self.start_offset_seconds
        # If daylight saving repeats the last second, the occurrence ends after the repetition.
        last_second = _resolve_wall_clock(midnight, self.end_offset_seconds - 1)
        repeated_last_second = _resolve_wall_clock(midnight, self.end_offset_seconds - 1, fold=1)
        if repeated_last_second > last_second:
            return repeated_last_second + 1
        return _resolve_wall_clock(midnight, self.end_offset_seconds)


def _resolve_wall_clock(midnight: datetime, offset_seconds: int, fold: int = 0) -> int:
    local_time = midnight + timedelta(seconds=offset_seconds)
    return int(local_time.replace(fold=fold).timestamp())


class MaintenanceWindow(msgspec.Struct, frozen=True):
    """A maintenance window. The JSON names and the field order are part of the stored format."""

    id: str
    series: Series
    since: int
    until: int
    recurrence: Recurrence | None = None
    reason: str = ""
    # If set, this record is not a window. It truncates an occurrence of the window that has this id: the occurrence
    # that was scheduled to end at `until` ends at `since`.
    cuts: str = msgspec.field(default="", name="cuts")


def iterate_occurrences(
    windows: Sequence[MaintenanceWindow], start: int, end: int
) -> Iterator[tuple[MaintenanceWindow, TimeRange]]:
    """Yields the occurrences that overlap [start, end), without clipping them to it, in order within each window."""
    truncated_ends = {(window.cuts, window.until): window.since for window in windows if window.cuts}
    for window in windows:
        if window.cuts:
            continue
        for scheduled_start, scheduled_end in _get_scheduled_ranges(window, start, end):
            range_start = max(scheduled_start, window.since)
            range_end = min(truncated_ends.get((window.id, scheduled_end), scheduled_end), window.until)
            if max(range_start, start) < min(range_end, end):
                yield window, (range_start, range_end)


def _get_scheduled_ranges(window: MaintenanceWindow, start: int, end: int) -> Iterable[TimeRange]:
    if window.recurrence:
        return window.recurrence.iterate_ranges(start, end)
    return [(window.since, window.until)]


def merge_ranges_by_series(windows: Sequence[MaintenanceWindow], start: int, end: int) -> dict[Series, list[TimeRange]]:
    """Returns each series' occurrences that overlap [start, end), sorted, with overlapping and adjacent ones merged."""
    ranges_by_series: dict[Series, list[TimeRange]] = defaultdict(list)
    occurrences = sorted(iterate_occurrences(windows, start, end), key=lambda occurrence: occurrence[1])
    for window, (range_start, range_end) in occurrences:
        ranges = ranges_by_series[window.series]
        if ranges and range_start <= ranges[-1][1]:
            previous_start, previous_end = ranges[-1]
            ranges[-1] = (previous_start, max(previous_end, range_end))
        else:
            ranges.append((range_start, range_end))
    return dict(ranges_by_series)


def compute_maintenance_ratios(
    windows: Sequence[MaintenanceWindow], lengths_seconds: Sequence[int], now: int
) -> dict[Series, list[float]]:
    """For each series and sliding window, returns the fraction of (now - length, now] that is in maintenance."""
    end = now + 1
    return {
        series: [_count_overlap_seconds(ranges, end - length, end) / length for length in lengths_seconds]
        for series, ranges in merge_ranges_by_series(windows, end - max(lengths_seconds), end).items()
    }


def _count_overlap_seconds(ranges: Iterable[TimeRange], start: int, end: int) -> int:
    return sum(max(0, min(range_end, end) - max(range_start, start)) for range_start, range_end in ranges)
