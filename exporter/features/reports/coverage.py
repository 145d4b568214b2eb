"""The fraction of a report's period whose counts are known to be complete. No I/O."""

from collections.abc import Mapping

from exporter.counting.models import Ledger
from exporter.domain.durations import HOUR
from exporter.features.reports.calendar import ReportCalendar


class ChannelCoverage:
    """Applies to a channel and to its subchannels."""

    def __init__(
        self,
        calendar: ReportCalendar,
        channel_ledger: Ledger,
        live_seconds_by_hour: Mapping[int, int],
        too_old_counts_by_hour: Mapping[int, int],
        order_count: int,
    ) -> None:
        self._calendar = calendar
        self._end_time = min(calendar.end_time, calendar.now + 1)
        self._live_seconds_by_hour = live_seconds_by_hour
        imported_hours = self._find_imported_hours(channel_ledger)
        # A file that gave an hour in full included the orders of that hour's events.
        missing_count = sum(count for hour, count in too_old_counts_by_hour.items() if hour not in imported_hours)
        self._counted_ratio = order_count / (order_count + missing_count) if missing_count else 1
        # Whether an hour has orders although it was neither read live nor imported.
        self.has_backlog_orders = any(
            hour >= calendar.start_time and any(counts)
            for hour, counts in channel_ledger.hours.items()
            if hour not in imported_hours and not live_seconds_by_hour.get(hour)
        )

    def compute_ratio(self, ledger: Ledger) -> float:
        """An imported hour counts in full. The time read live is reduced in proportion to the too-old events.

        A backlog covers no time, because nothing shows whether the queue or the sender kept all of it.
        """
        imported_hours = self._find_imported_hours(ledger)
        live_seconds = sum(
            seconds for hour, seconds in self._live_seconds_by_hour.items() if hour not in imported_hours
        )
        covered_seconds = len(imported_hours) * HOUR + live_seconds * self._counted_ratio
        return min(covered_seconds / (self._end_time - self._calendar.start_time), 1)

    def _find_imported_hours(self, ledger: Ledger) -> set[int]:
        return {
            hour
            for range_start, range_end in ledger.imported_ranges
            for hour in range(max(range_start, self._calendar.start_time), min(range_end, self._end_time), HOUR)
        }
