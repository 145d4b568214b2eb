"""Reads `--history` into the hourly counts that `payrate learn` would store in an empty Redis."""

from typing import Self

from exporter.config.schema import Config
from exporter.domain.outcome_counts import ZERO_COUNTS
from exporter.domain.series import Series
from exporter.features.backtest.hourly_ledger import History
from exporter.features.backtest.models import HistorySummary
from exporter.features.backtest.series_limit import SeriesLimiter
from exporter.features.baselines.history_import import (
    count_skipped_hours,
    list_importable_hours,
    select_importable_channels,
)
from exporter.features.history.file_extent import FileExtent
from exporter.features.history.models import FileHour, HourlyCounts
from exporter.features.history.reader import HistoryFileReader
from exporter.features.history.spill_file import SpillFile

# A subchannel, which is empty for the channel's total, and its counts.
type _SeriesHours = tuple[str, HourlyCounts]


class HistoryStore:
    """Keeps the counts in a temporary file, so that only one channel's are in memory at a time."""

    def __init__(self, config: Config, series_limiter: SeriesLimiter) -> None:
        self._config = config
        self._series_limiter = series_limiter
        self._spill_file = SpillFile[str, _SeriesHours](_SeriesHours)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._spill_file.__exit__(*exception_info)

    async def import_file(self, path: str, encoding: str, source_name: str | None, now: int) -> HistorySummary:
        allowed_hours = list_importable_hours(self._config, now)
        async with HistoryFileReader(self._config).open_counts(path, encoding, source_name, now) as file_counts:
            channels = select_importable_channels(file_counts, allowed_hours)
            extent = FileExtent(file_counts, self._config.timezone, now)
            refused_series = self._series_limiter.register_series(map(Series, channels), now)
            imported_hour_count = 0
            for channel in sorted(channels - {series.channel for series in refused_series}):
                hours = {
                    hour: content for hour, content in file_counts.read_hours(channel).items() if hour in allowed_hours
                }
                self._import_channel(channel, hours, extent.list_covered_hours(hours), now)
                imported_hour_count += len(hours)
        return HistorySummary(
            imported_hour_count, count_skipped_hours(file_counts, allowed_hours), file_counts.error_summary
        )

    def read_history(self, channel: str) -> History:
        return {
            Series(channel, subchannel): hourly_counts
            for batch in self._spill_file.read_batches(channel)
            for subchannel, hourly_counts in batch
        }

    def _import_channel(self, channel: str, hours: dict[int, FileHour], covered_hours: list[int], now: int) -> None:
        counts_by_series: dict[Series, HourlyCounts] = {}
        for hour, content in hours.items():
            for subchannel, counts in content.counts_by_subchannel.items():
                counts_by_series.setdefault(Series(channel, subchannel), {})[hour] = counts
        refused_series = self._series_limiter.register_series(counts_by_series, now)
        for series in sorted(counts_by_series.keys() - refused_series):
            hourly_counts = counts_by_series[series]
            first_hour = min(hourly_counts)
            empty_hours = {hour: list(ZERO_COUNTS) for hour in covered_hours if hour > first_hour}
            self._spill_file.write_rows(channel, [(series.subchannel, empty_hours | hourly_counts)])
