"""Determines for which time a file is authoritative, and how it combines with the files before it. No I/O."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import date, tzinfo
from itertools import accumulate

from exporter.domain.durations import HOUR, MINUTE
from exporter.domain.periods import get_local_date
from exporter.features.history.models import FileCounts, FileHour, FilePart

# A file that omits no more than this of what an earlier file covered in an hour is a correction of that file.
_MAX_OMITTED_SECONDS = 6 * MINUTE


class FileExtent:
    """A file's main days are those from its first to its last day with at least half the orders of its typical day.

    Its span has the hours from the first to the last row of those days, and the consecutive hours with rows on each
    side. Any other row is a stray row, such as that of an old order in a daily export.
    """

    def __init__(self, file_counts: FileCounts, timezone: tzinfo | None, now: int) -> None:
        self._time_ranges_by_hour = file_counts.time_ranges_by_hour
        self._now = now
        order_counts_by_hour = file_counts.count_orders_by_hour()
        self._last_hour = max(order_counts_by_hour)
        self._main_hours = _find_main_hours(order_counts_by_hour, timezone)
        first_hour, last_hour = self._main_hours[0], self._main_hours[-1]
        while first_hour - HOUR in order_counts_by_hour:
            first_hour -= HOUR
        while last_hour + HOUR in order_counts_by_hour:
            last_hour += HOUR
        self.span = range(first_hour, last_hour + 1, HOUR)

    def list_covered_hours(self, file_hours: Iterable[int]) -> list[int]:
        """Returns the finished hours of the file's span, from the first of `file_hours` in it."""
        first_hour = min((hour for hour in file_hours if hour in self.span), default=self._now)
        return [hour for hour in self.span if first_hour <= hour <= self._now - HOUR]

    def build_part(self, hour: int, content: FileHour) -> FilePart:
        """Only the hours at the ends of the file can be partial."""
        start_time, end_time = hour, min(hour + HOUR - 1, self._now)
        if time_range := self._time_ranges_by_hour.get(hour):
            if hour == self.span[0]:
                start_time = time_range[0]
            if hour in (self.span[-1], self._last_hour):
                end_time = time_range[1]
        return FilePart(start_time, end_time, content)

    def merge_parts(self, hour: int, part: FilePart, stored_parts: Sequence[FilePart]) -> list[FilePart] | None:
        """`part` replaces the stored parts that it overlaps. Returns None if those are more complete."""
        overlapping_parts = [stored_part for stored_part in stored_parts if _are_overlapping(part, stored_part)]
        if overlapping_parts and not self._can_replace(hour, part, overlapping_parts):
            return None
        parts = [part, *(stored_part for stored_part in stored_parts if stored_part not in overlapping_parts)]
        return sorted(parts, key=lambda part: part.start_time)

    def _can_replace(self, hour: int, part: FilePart, stored_parts: Sequence[FilePart]) -> bool:
        order_count = part.content.order_count
        stored_order_count = sum(stored_part.content.order_count for stored_part in stored_parts)
        if order_count > stored_order_count or (order_count == stored_order_count and hour in self.span):
            return True
        omitted_seconds = max(part.start_time - stored_parts[0].start_time, stored_parts[-1].end_time - part.end_time)
        has_most_orders = order_count > 1 and 2 * order_count > stored_order_count
        return omitted_seconds <= _MAX_OMITTED_SECONDS and (hour in self._main_hours or has_most_orders)


def _are_overlapping(first: FilePart, second: FilePart) -> bool:
    """One file may end in the second in which the next one starts."""
    if first.start_time == second.start_time or first.end_time == second.end_time:
        return True
    return first.start_time < second.end_time and second.start_time < first.end_time


def _find_main_hours(order_counts_by_hour: Counter[int], timezone: tzinfo | None) -> range:
    days_by_hour = {hour: get_local_date(hour, timezone) for hour in order_counts_by_hour}
    order_counts_by_day: Counter[date] = Counter()
    for hour, order_count in order_counts_by_hour.items():
        order_counts_by_day[days_by_hour[hour]] += order_count
    # The typical day is that of the median order, so that neither stray rows nor one peak determine it.
    day_counts = sorted(order_counts_by_day.values())
    typical_count = next(
        count
        for count, cumulative_count in zip(day_counts, accumulate(day_counts), strict=True)
        if 2 * cumulative_count >= order_counts_by_day.total()
    )
    hours = [hour for hour, day in days_by_hour.items() if 2 * order_counts_by_day[day] >= typical_count]
    return range(min(hours), max(hours) + 1, HOUR)
