"""The `profile` job: adds a sample of the windows to each due series' profile, and stores its reference."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import batched

from exporter.config.schema import Config
from exporter.counting.completeness import MIN_COMPLETENESS
from exporter.counting.registry import SeriesRepository
from exporter.domain.errors import PayrateError
from exporter.domain.series import Series
from exporter.domain.times import get_hour_of_week
from exporter.features.baselines.models import HOURS_PER_DAY, Baseline
from exporter.features.baselines.profile import Profile, compute_reference, update_profile
from exporter.features.baselines.profile_repository import ProfileRepository
from exporter.features.baselines.reference import MEDIUM_WINDOW, TESTED_WINDOWS_SECONDS, Reference, WindowSample
from exporter.features.baselines.repository import BaselineRepository
from exporter.features.failover.models import FULL_WEIGHT_PERCENT
from exporter.features.system_snapshot.models import SystemSnapshot
from exporter.features.system_snapshot.repository import SystemSnapshotRepository
from exporter.storage.clock import Clock
from exporter.storage.context import StorageContext

PROFILE_JOB_INTERVAL_SECONDS = 10
# A batch is computed without yielding to ingestion.
_SERIES_PER_BATCH = 100
# How often a series is read until it has a usable sample with an order.
_UNSTARTED_POLL_SECONDS = 10
LATEST_WINDOW_SECONDS = 15


@dataclass(frozen=True, kw_only=True)
class Profiler:
    profile_repository: ProfileRepository
    baseline_repository: BaselineRepository
    series_repository: SeriesRepository
    snapshot_repository: SystemSnapshotRepository
    clock: Clock
    config: Config

    async def update_due_profiles(self) -> None:
        """Also deletes the profiles of inactive series, and restarts the malformed ones."""
        now = await self.clock.get_time()
        if not await self.profile_repository.has_due_or_new_series(now):
            return
        active_series, registry_version = await self.profile_repository.list_active_series(now)
        stored_series_by_mask = self.series_repository.group_by_mask(active_series)
        due_series, undue_series = await self.profile_repository.read_schedule(now)
        await self.profile_repository.delete_profiles((due_series | undue_series) - stored_series_by_mask.keys())

        malformed_count = 0
        selected_series = (series for series in stored_series_by_mask if series not in undue_series)
        for batch in batched(selected_series, _SERIES_PER_BATCH):
            malformed_count += await self._update_batch(batch, stored_series_by_mask)
        await self.profile_repository.save_registry_version(registry_version)
        if malformed_count:
            keys = f"{self.profile_repository.profiles_key} or {self.baseline_repository.outcomes_key}"
            raise PayrateError(f"malformed values in {keys}: {malformed_count}; they were deleted and are recomputed")

    async def _update_batch(self, batch: Sequence[Series], stored_series_by_mask: Mapping[Series, list[Series]]) -> int:
        """Returns the number of malformed values."""
        series_with_channels = {*batch, *(Series(series.channel) for series in batch)}
        snapshot = await self.snapshot_repository.read_partial_snapshot(
            [stored_series for series in series_with_channels for stored_series in stored_series_by_mask[series]]
        )
        profiles, malformed_series = await self.profile_repository.read_profiles(batch)
        baselines, malformed_baseline_fields = await self.baseline_repository.read_complete_baselines(batch)
        await self.baseline_repository.delete_fields(malformed_baseline_fields)

        started_profiles = {}
        due_times = {}
        for series, sample in _build_window_samples(snapshot, batch, self.config):
            profile = profiles.get(series) or Profile()
            reference = apply_sample(profile, sample, baselines.get(series))
            if profile.started_at:
                started_profiles[series] = profile, reference
                due_times[series] = profile.next_sample_at
            else:
                due_times[series] = sample.time + _UNSTARTED_POLL_SECONDS
        await self.profile_repository.delete_profiles(malformed_series)
        await self.profile_repository.save_profiles(started_profiles, due_times)
        return len(malformed_series) + len(malformed_baseline_fields)


def apply_sample(profile: Profile, sample: WindowSample, baseline: Baseline | None) -> Reference:
    # A new baseline makes a series due before its next sample.
    if profile.next_sample_at <= sample.time:
        update_profile(profile, sample, baseline)
    return compute_reference(profile, baseline, sample.hour_of_day)


def _build_window_samples(
    snapshot: SystemSnapshot, all_series: Sequence[Series], config: Config
) -> Iterator[tuple[Series, WindowSample]]:
    windows_seconds = config.window_spec.windows_seconds
    window_indexes = [windows_seconds.index(window_seconds) for window_seconds in TESTED_WINDOWS_SECONDS]
    latest_window_index = windows_seconds.index(LATEST_WINDOW_SECONDS)
    hour_of_day = get_hour_of_week(config.timezone, snapshot.now) % HOURS_PER_DAY
    maintained_series = {
        series for series, ratios in snapshot.maintenance_ratios.items() if ratios[window_indexes[MEDIUM_WINDOW]]
    }
    partly_maintained_series = maintained_series | {Series(series.channel) for series in maintained_series}
    for series in all_series:
        counts = snapshot.series_counts[series].counts
        completeness = snapshot.completeness[series.channel]
        failover = snapshot.failovers.get(series.channel)
        is_usable = (
            completeness[latest_window_index] >= MIN_COMPLETENESS
            and (failover is None or failover.applied_percent == FULL_WEIGHT_PERCENT)
            and series not in partly_maintained_series
            and Series(series.channel) not in maintained_series
        )
        sample = WindowSample(
            time=snapshot.now,
            hour_of_day=hour_of_day,
            counts=[counts[index] for index in window_indexes],
            completeness=[completeness[index] for index in window_indexes],
            is_usable=is_usable,
        )
        yield series, sample


async def update_profiles(storage: StorageContext) -> None:
    """The entry point of the periodic job."""
    await Profiler(
        profile_repository=ProfileRepository(storage),
        baseline_repository=BaselineRepository(storage),
        series_repository=SeriesRepository(storage),
        snapshot_repository=SystemSnapshotRepository(storage),
        clock=storage.clock,
        config=storage.config,
    ).update_due_profiles()
