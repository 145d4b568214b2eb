"""Computes baselines from the ledger, and stores them. Idempotent: the same ledger gives the same result."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import batched, groupby
from operator import attrgetter

from exporter.config.schema import Config
from exporter.counting.completeness import MIN_COMPLETENESS, CoveredHours
from exporter.counting.coverage import CoverageRepository
from exporter.counting.ledger import LedgerRepository
from exporter.counting.registry import SeriesRepository
from exporter.domain.durations import DAY, HOUR, MINUTE
from exporter.domain.errors import PayrateError
from exporter.domain.series import Series
from exporter.domain.times import floor_to_hour, get_hour_of_week, get_hour_offset_seconds
from exporter.features.baselines.channel_training import ChannelTraining
from exporter.features.baselines.disruptions import DisruptionReader
from exporter.features.baselines.models import Baseline
from exporter.features.baselines.repository import BaselineRepository
from exporter.features.failover.repository import FailoverRepository
from exporter.features.history.models import HourlyCounts
from exporter.features.history.repository import HistoryRepository
from exporter.features.incidents.repository import IncidentRepository
from exporter.features.maintenance.repository import MaintenanceRepository
from exporter.storage.clock import Clock
from exporter.storage.context import StorageContext

TRAINING_JOB_INTERVAL_SECONDS = 2 * MINUTE
TRAINING_PERIOD_SECONDS = 30 * DAY
_CHANNELS_PER_SAVE = 50


@dataclass(frozen=True, kw_only=True)
class BaselineTrainer:
    baseline_repository: BaselineRepository
    series_repository: SeriesRepository
    ledger_repository: LedgerRepository
    history_repository: HistoryRepository
    coverage_repository: CoverageRepository
    disruption_reader: DisruptionReader
    clock: Clock
    config: Config

    async def refresh_due_baselines(self) -> None:
        """Deletes malformed baselines and those of inactive series, and trains the channels that are due."""
        now = await self.clock.get_time()
        baselines, malformed_fields = await self.baseline_repository.read_baselines()
        await self.baseline_repository.delete_fields(malformed_fields)
        active_series = await self.series_repository.list_active_series(now)
        await self.baseline_repository.delete_baselines(baselines.keys() - set(active_series))
        # An earlier release stored baselines without outcomes.
        complete_series = baselines.keys() & await self.baseline_repository.list_series_with_outcomes()
        due_channels = {
            series.channel
            for series in active_series
            if series not in complete_series or baselines[series].refresh_at <= now
        }
        if due_channels:
            await self.train_channels(due_channels)
        if malformed_fields:
            raise PayrateError(
                f"malformed values in {self.baseline_repository.baselines_key}: {len(malformed_fields)}; "
                "they were deleted and recomputed"
            )

    async def train_channels(self, channels: Collection[str]) -> dict[Series, Baseline]:
        """Stores and returns the baselines of the active series of `channels`."""
        now = await self.clock.get_time()
        timezone = self.config.timezone
        current_hour = floor_to_hour(now, get_hour_offset_seconds(timezone, now))
        hours = range(current_hour - TRAINING_PERIOD_SECONDS, current_hour, HOUR)
        hour_of_week_by_hour = {hour: get_hour_of_week(timezone, hour) for hour in hours}
        coverage = await self.coverage_repository.read_covered_hours()
        disruptions = await self.disruption_reader.read_disruptions(channels, hours)

        all_baselines: dict[Series, Baseline] = {}
        for series_groups in batched(await self._list_series_groups(channels, now), _CHANNELS_PER_SAVE):
            baselines = {}
            expected_volumes = {}
            for channel_series, *all_subchannel_series in series_groups:
                covered_hours = self._select_covered_hours(coverage, channel_series.channel, hours)
                counts = await self._read_complete_hours(channel_series, hours, covered_hours)
                training = ChannelTraining(channel_series, counts, disruptions, hour_of_week_by_hour, current_hour)
                expected_volumes[channel_series.channel] = training.compute_expected_volumes()
                for series in all_subchannel_series:
                    counts = await self._read_complete_hours(series, hours, covered_hours)
                    baselines[series] = training.compute_subchannel_baseline(series, counts)
                baselines[channel_series] = training.compute_channel_baseline()
            await self.baseline_repository.save_baselines(baselines, expected_volumes)
            all_baselines |= baselines
        return all_baselines

    async def _list_series_groups(self, channels: Collection[str], now: int) -> list[list[Series]]:
        """Returns the active series of each of `channels`: the channel's series, then those of its subchannels."""
        active_series = await self.series_repository.list_active_series(now)
        return [list(group) for channel, group in groupby(active_series, attrgetter("channel")) if channel in channels]

    def _select_covered_hours(self, coverage: CoveredHours, channel: str, hours: range) -> set[int]:
        covered_seconds = coverage.get_covered_seconds(channel, hours, self.config.window_spec.hold_seconds)
        return {hour for hour in hours if covered_seconds[hour] >= MIN_COMPLETENESS * HOUR}

    async def _read_complete_hours(self, series: Series, hours: range, covered_hours: Collection[int]) -> HourlyCounts:
        """Returns the `hours` that are covered or imported, from the series' first order on, with zeros if empty."""
        hourly_counts = await self.ledger_repository.read_hours(series)
        imported_hours = await self.history_repository.read_imported_hours(series)
        for hour, imported_counts in imported_hours.items():
            if imported_counts and sum(imported_counts) > sum(hourly_counts.get(hour, ())):
                hourly_counts[hour] = imported_counts
        if not hourly_counts:
            return {}
        first_hour = min(hourly_counts)
        zero_counts = [0] * len(self.config.window_spec.outcomes)
        return {
            hour: hourly_counts.get(hour, zero_counts)
            for hour in hours
            if hour >= first_hour and (hour in covered_hours or hour in imported_hours)
        }


def build_baseline_trainer(storage: StorageContext) -> BaselineTrainer:
    disruption_reader = DisruptionReader(
        MaintenanceRepository(storage),
        IncidentRepository(storage),
        FailoverRepository(storage),
        storage.config.limits.incidents,
    )
    return BaselineTrainer(
        baseline_repository=BaselineRepository(storage),
        series_repository=SeriesRepository(storage),
        ledger_repository=LedgerRepository(storage),
        history_repository=HistoryRepository(storage),
        coverage_repository=CoverageRepository(storage),
        disruption_reader=disruption_reader,
        clock=storage.clock,
        config=storage.config,
    )


async def refresh_baselines(storage: StorageContext) -> None:
    """The entry point of the periodic job."""
    await build_baseline_trainer(storage).refresh_due_baselines()


async def train_baselines(storage: StorageContext, channels: Collection[str]) -> dict[Series, Baseline]:
    """Trains `channels` whether or not they are due."""
    return await build_baseline_trainer(storage).train_channels(channels)
