"""The days that a report reads, and their boundaries in the configured time zone."""

from bisect import bisect_left, bisect_right
from datetime import UTC, date, datetime, tzinfo
from itertools import pairwise

from exporter.counting.models import Ledger
from exporter.domain.outcome_counts import ZERO_COUNTS, sum_counts
from exporter.domain.periods import ONE_DAY, Period, get_day_start, get_local_date, make_period_ending_on
from exporter.features.reports.models import OutcomeCounts

_MIN_TREND_DAY_COUNT = 28


class ReportCalendar:
    """Covers three ranges of days: the report's period, the previous period and the trend period."""

    def __init__(self, period: Period, timezone: tzinfo | None, now: int) -> None:
        self.period = period
        self.timezone = timezone or UTC
        self.now = now
        self.today = get_local_date(now, timezone)
        self.report_days = Period(period.first, min(period.last, self.today)).list_days()
        self.previous_days = period.previous_period.list_days()

        # The trend excludes today, whose pending orders would lower the overall ratio.
        last_trend_day = min(period.last, self.today - ONE_DAY)
        self.trend_period = make_period_ending_on(last_trend_day, max(len(self.report_days), _MIN_TREND_DAY_COUNT))
        self.trend_days = self.trend_period.list_days()

        first_day = min(self.previous_days[0], self.trend_period.first)
        last_day = self.report_days[-1]
        self._all_days = Period(first_day, last_day).list_days()
        self._day_boundaries = [get_day_start(day, timezone) for day in (*self._all_days, last_day + ONE_DAY)]

        # In Unix seconds. `earliest_time` is the start of the earliest of the three ranges.
        self.earliest_time = self._day_boundaries[0]
        self.start_time = get_day_start(period.first, timezone)
        self.end_time = self._day_boundaries[-1]

    @property
    def is_unfinished(self) -> bool:
        return self.period.last >= self.today

    def get_local_time(self, timestamp: int) -> datetime:
        return datetime.fromtimestamp(timestamp, self.timezone)

    def sum_by_day(self, ledger: Ledger) -> dict[date, OutcomeCounts]:
        """Returns the counts of every day of the three ranges."""
        # This runs for every row, so it slices the sorted hours and does not convert each hour to a date.
        hours = sorted(ledger.hours)
        hourly_counts = [ledger.hours[hour] for hour in hours]
        boundary_indexes = (bisect_left(hours, boundary) for boundary in self._day_boundaries)
        entries_per_day = [hourly_counts[start:stop] for start, stop in pairwise(boundary_indexes)]
        for day_start, counts in ledger.days.items():
            entries_per_day[bisect_right(self._day_boundaries, day_start) - 1].append(counts)
        return {
            day: sum_counts(entries) if entries else ZERO_COUNTS
            for day, entries in zip(self._all_days, entries_per_day, strict=True)
        }
