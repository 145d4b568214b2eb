"""Reads the counts and the state of every feature in two round trips."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

import msgspec

from exporter.counting.models import SeriesCounts
from exporter.counting.registry import SeriesRepository
from exporter.counting.snapshot import CountsSnapshot, CountsSnapshotRepository
from exporter.domain.series import Series
from exporter.features.baselines.profile_repository import ProfileRepository, parse_references
from exporter.features.baselines.repository import BaselineRepository, parse_baselines, parse_expected_volumes
from exporter.features.failover.repository import FailoverRepository, parse_latest_failovers
from exporter.features.maintenance.models import MaintenanceWindow, compute_maintenance_ratios
from exporter.features.maintenance.repository import MaintenanceRepository, mask_window
from exporter.features.reconciliation.models import DriftSummary
from exporter.features.reconciliation.repository import DriftRepository
from exporter.features.system_snapshot.models import SystemSnapshot
from exporter.storage.context import StorageContext
from exporter.storage.malformed import FieldParser, parse_valid_fields
from exporter.storage.nodes import REDIS_TIMEOUT_SECONDS, Command
from exporter.storage.repository import Repository


def _create_json_parser[V](value_type: type[V]) -> FieldParser[str, V]:
    return lambda fields: {name: msgspec.json.decode(value, type=value_type) for name, value in fields.items()}


def _add_counts(all_counts: list[SeriesCounts]) -> SeriesCounts:
    """A sum has no streak, which cannot be derived from the streaks of its terms."""
    if len(all_counts) == 1:
        return all_counts[0]
    counters: Counter[str] = Counter()
    for series_counts in all_counts:
        counters.update(series_counts.counters)
    windows = zip(*(series_counts.counts for series_counts in all_counts), strict=True)
    return SeriesCounts([list(map(sum, zip(*window, strict=True))) for window in windows], dict(counters))


class SystemSnapshotRepository(Repository):
    def __init__(self, storage: StorageContext) -> None:
        super().__init__(storage)
        self._counts_repository = CountsSnapshotRepository(storage)

    async def read_snapshot(self, timeout_seconds: float = REDIS_TIMEOUT_SECONDS) -> SystemSnapshot:
        counts = await self._counts_repository.read_snapshot(timeout_seconds, self._build_feature_reads)
        return self._add_feature_state(self._mask_names(counts))

    async def read_partial_snapshot(self, stored_series: Collection[Series]) -> SystemSnapshot:
        """Reads maintenance, failovers and the counts of `stored_series`, which include each subchannel's channel."""
        counts = await self._counts_repository.read_partial_snapshot(stored_series, self._build_disruption_reads)
        return self._add_feature_state(self._mask_names(counts))

    def _build_disruption_reads(self, now: int) -> dict[str, Command]:
        widest_window_start = now - self._window_spec.windows_seconds[-1]
        return {
            "maintenance": MaintenanceRepository(self._storage).build_read_windows_command(widest_window_start),
            "failovers": FailoverRepository(self._storage).build_read_latest_command(),
        }

    def _build_feature_reads(self, now: int) -> dict[str, Command]:
        storage = self._storage
        baseline_repository = BaselineRepository(storage)
        return self._build_disruption_reads(now) | {
            "baselines": baseline_repository.build_read_baselines_command(),
            "usual": baseline_repository.build_read_expected_volume_command(now),
            "references": ProfileRepository(storage).build_read_references_command(),
            "reconciled": DriftRepository(storage).build_read_summary_command(),
        }

    def _add_feature_state(self, counts: CountsSnapshot) -> SystemSnapshot:
        """The counts do not depend on these values, so a malformed one is left out."""
        replies = counts.global_state.feature_replies
        malformed_counts: dict[str, int] = {}

        def parse_fields[K, V](key: str, parse: FieldParser[K, V], fields: Mapping[str, str] | None) -> dict[K, V]:
            values, malformed_fields = parse_valid_fields(parse, fields or {})
            if malformed_fields:
                malformed_counts[key] = len(malformed_fields)
            return values

        def parse_values[V](key: str, value_type: type[V], texts: list[str | None]) -> list[V]:
            fields = {text: text for text in texts if text}
            return list(parse_fields(key, _create_json_parser(value_type), fields).values())

        stored_windows = parse_values("maintenance", MaintenanceWindow, replies.get("maintenance", []))
        windows = [mask_window(self._config, window) for window in [*self._config.maintenance_windows, *stored_windows]]
        drift_summaries = parse_values("reconciled", DriftSummary, [replies.get("reconciled")])
        return SystemSnapshot(
            **vars(counts),
            sidecar_counters=parse_fields("sidecars", _create_json_parser(int), counts.global_state.sidecar_counters),
            maintenance_ratios=compute_maintenance_ratios(windows, self._window_spec.windows_seconds, counts.now),
            baselines=parse_fields("baselines", parse_baselines, replies.get("baselines")),
            expected_volumes=parse_fields("usual", parse_expected_volumes, replies.get("usual")),
            references=parse_fields("references", parse_references, replies.get("references")),
            failovers=parse_fields("failovers", parse_latest_failovers, replies.get("failovers")),
            drift_summary=drift_summaries[0] if drift_summaries else None,
            malformed_counts=malformed_counts,
        )

    def _mask_names(self, snapshot: CountsSnapshot) -> CountsSnapshot:
        """Adds each series that was stored under a sensitive name to the series that has its mask."""
        mask_series = self._config.mask_series
        if all(mask_series(series) == series for series in snapshot.series_counts):
            return snapshot

        series_counts = {}
        completeness = {}
        waiting_lookups = {}
        for series, stored_series in SeriesRepository(self._storage).group_by_mask(snapshot.series_counts).items():
            series_counts[series] = _add_counts([snapshot.series_counts[member] for member in stored_series])
            if series.subchannel:
                continue
            channels = [member.channel for member in stored_series]
            ratios_by_window = zip(*(snapshot.completeness[channel] for channel in channels), strict=True)
            completeness[series.channel] = list(map(min, ratios_by_window))
            if lookup_channels := snapshot.waiting_lookups.keys() & channels:
                waiting_lookups[series.channel] = sum(snapshot.waiting_lookups[name] for name in lookup_channels)
        return replace(
            snapshot,
            series_counts=series_counts,
            completeness=completeness,
            waiting_lookups=waiting_lookups,
            unreadable_channels=frozenset(mask_series(Series(name)).channel for name in snapshot.unreadable_channels),
        )
