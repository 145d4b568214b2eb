"""Imports a file's hours into the ledger, and trains the baselines of its channels."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from exporter.config.schema import Config
from exporter.counting.ledger import HOURLY_RETENTION_SECONDS, LedgerRepository
from exporter.counting.registry import SeriesRepository
from exporter.domain.durations import DAY, HOUR
from exporter.domain.outcomes import FAIL, SUCCESS
from exporter.domain.series import Series
from exporter.domain.times import floor_to_hour, get_hour_offset_seconds
from exporter.features.baselines.models import Baseline
from exporter.features.baselines.training import BaselineTrainer, build_baseline_trainer
from exporter.features.history.channel_import import ChannelImporter, HourStatus
from exporter.features.history.file_extent import FileExtent
from exporter.features.history.models import FileCounts
from exporter.features.history.reader import HistoryFileReader
from exporter.features.history.repository import HistoryRepository
from exporter.features.slices.imported_tables import ImportedTableWriter
from exporter.features.slices.repository import SliceRepository
from exporter.ingest.files.error_summary import ImportErrorSummary
from exporter.storage.clock import Clock
from exporter.storage.context import StorageContext

MAX_IMPORT_AGE_DAYS = HOURLY_RETENTION_SECONDS // DAY


class HistoryImportResult(NamedTuple):
    """The result of an import. The hours of subchannels are not counted."""

    imported_hour_count: int  # imported
    live_hour_count: int  # counted live, and therefore not changed
    kept_hour_count: int  # more complete in an earlier file, and therefore not changed
    skipped_hour_count: int  # too old for the hourly ledger
    refused_series: list[Series]  # over limits.series
    error_summary: ImportErrorSummary
    baselines: dict[Series, Baseline]


@dataclass(frozen=True, kw_only=True)
class HistoryImporter:
    file_reader: HistoryFileReader
    history_repository: HistoryRepository
    ledger_repository: LedgerRepository
    table_writer: ImportedTableWriter
    series_repository: SeriesRepository
    baseline_trainer: BaselineTrainer
    clock: Clock
    config: Config

    async def import_file(self, path: Path | str, encoding: str, source_name: str | None) -> HistoryImportResult:
        now = await self.clock.get_time()
        allowed_hours = list_importable_hours(self.config, now)
        async with self.file_reader.open_counts(
            path, encoding, source_name, now, should_sum_details=self.config.has_slices
        ) as file_counts:
            channels = select_importable_channels(file_counts, allowed_hours)
            status_counts, refused_series = await self._import_channels(file_counts, channels, allowed_hours, now)

        baselines = await self.baseline_trainer.train_channels(channels)
        return HistoryImportResult(
            status_counts[HourStatus.IMPORTED],
            status_counts[HourStatus.LIVE],
            status_counts[HourStatus.KEPT],
            count_skipped_hours(file_counts, allowed_hours),
            sorted(refused_series),
            file_counts.error_summary,
            {series: baseline for series, baseline in baselines.items() if self.config.mask_series(series) == series},
        )

    async def _import_channels(
        self, file_counts: FileCounts, channels: Collection[str], allowed_hours: range, now: int
    ) -> tuple[Counter[HourStatus], set[Series]]:
        """Returns how many channel hours have each status, and the series that `limits.series` refused."""
        refused_series = await self.series_repository.register_series(None, list(map(Series, channels)))
        channel_importer = ChannelImporter(
            history_repository=self.history_repository,
            ledger_repository=self.ledger_repository,
            table_writer=self.table_writer,
            extent=FileExtent(file_counts, self.config.timezone, now),
            listed_outcomes=file_counts.listed_outcomes,
            ambiguous_hours=file_counts.ambiguous_hours,
            series_by_mask=self.series_repository.group_by_mask(await self.series_repository.list_series_since(0)),
            max_reasons=self.config.limits.labels,
            first_reachable_hour=await self.history_repository.read_first_reachable_hour(now),
            now=now,
        )
        status_counts: Counter[HourStatus] = Counter()
        for channel in sorted(channels):
            hours = {
                hour: content for hour, content in file_counts.read_hours(channel).items() if hour in allowed_hours
            }
            names = {subchannel for content in hours.values() for subchannel in content.counts_by_subchannel}
            all_series = {Series(channel, subchannel) for subchannel in names}
            refused_series |= await self.series_repository.register_series(None, all_series)
            if Series(channel) not in refused_series:
                subchannels = [series.subchannel for series in all_series - refused_series if series.subchannel]
                tables_by_hour = file_counts.read_tables(channel)
                for hour, content in hours.items():
                    content.tables = tables_by_hour.get(hour, {})
                status_counts += await channel_importer.import_channel(channel, hours, subchannels)
        return status_counts, refused_series


def list_importable_hours(config: Config, now: int) -> range:
    """An older hour may already be rolled up into its day, and importing it again would count it twice."""
    current_hour = floor_to_hour(now, get_hour_offset_seconds(config.timezone, now))
    return range(current_hour - HOURLY_RETENTION_SECONDS + HOUR, current_hour + HOUR, HOUR)


def count_skipped_hours(file_counts: FileCounts, allowed_hours: range) -> int:
    return sum(hour not in allowed_hours for hours in file_counts.counts_by_channel.values() for hour in hours)


def _validate_columns(file_counts: FileCounts) -> None:
    if file_counts.counts_by_channel and not file_counts.has_hours:
        raise ValueError("it has only days, and a baseline needs hours; add a `time` or `hour` column")
    has_outcomes = file_counts.status_outcomes or file_counts.column_outcomes >= {SUCCESS, FAIL}
    if any(file_counts.counts_by_channel.values()) and not has_outcomes:
        raise ValueError("hourly counts need the columns `success` and `fail`, or `status` and `count`")


def select_importable_channels(file_counts: FileCounts, allowed_hours: range) -> set[str]:
    """Returns the channels that have any of `allowed_hours`, and raises ValueError if none has."""
    _validate_columns(file_counts)
    channels = {
        channel
        for channel, hourly_counts in file_counts.counts_by_channel.items()
        if any(hour in allowed_hours for hour in hourly_counts)
    }
    if not channels:
        errors = file_counts.error_summary.error_messages
        cause = errors[0] if errors else f"it has no hour in the last {MAX_IMPORT_AGE_DAYS} days"
        raise ValueError(f"nothing was loaded; {cause}")
    return channels


async def import_history(
    storage: StorageContext, path: Path | str, encoding: str = "utf-8", source_name: str | None = None
) -> HistoryImportResult:
    """The entry point of `learn` and the demo. `source_name` selects a field mapping."""
    importer = HistoryImporter(
        file_reader=HistoryFileReader(storage.config),
        history_repository=HistoryRepository(storage),
        ledger_repository=LedgerRepository(storage),
        table_writer=ImportedTableWriter(SliceRepository(storage), storage.config.timezone),
        series_repository=SeriesRepository(storage),
        baseline_trainer=build_baseline_trainer(storage),
        clock=storage.clock,
        config=storage.config,
    )
    return await importer.import_file(path, encoding, source_name)
