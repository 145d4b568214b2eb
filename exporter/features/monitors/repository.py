"""Writes a monitor's events to Redis, and reads its counts."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from exporter.counting.models import WriteReport
from exporter.counting.registry import SeriesRepository
from exporter.counting.snapshot import CountsSnapshot, CountsSnapshotRepository
from exporter.domain.counter_fields import REJECTED_FIELD_PREFIX
from exporter.domain.durations import format_duration
from exporter.domain.events import REJECTION_CAUSES
from exporter.features.monitors.models import RECENT_WINDOW, CountsByKey, Monitor, MonitorReading, MonitorRow
from exporter.features.monitors.scripts import (
    MAX_DELETIONS_PER_CALL,
    TopKeys,
    build_delete_monitor_events_calls,
    build_read_top_keys_call,
    build_record_monitor_events_calls,
    parse_top_keys_reply,
)
from exporter.storage.context import StorageContext
from exporter.storage.errors import ShardUnavailableError
from exporter.storage.keys import parse_channel_tag
from exporter.storage.repository import Repository


class _WindowCounts(NamedTuple):
    counts: CountsByKey
    recent_event_count: int
    recent_key_count: int


def build_monitor_storage(storage: StorageContext, monitor: Monitor) -> StorageContext:
    """Returns a context for the monitor's keys, on the connections of `storage`."""
    return storage.with_config(monitor.config, monitor.window_spec)


class MonitorEventRepository(Repository):
    """Takes the context from `build_monitor_storage`."""

    async def record_events(
        self, rows_by_series_name: Mapping[str, Sequence[MonitorRow]], _counter_increments: object, _now: int
    ) -> WriteReport:
        calls = build_record_monitor_events_calls(self._storage, rows_by_series_name)
        _replies, errors = await self._client.execute_pipeline_partial(calls, is_durable=True)
        return WriteReport([], {parse_channel_tag(calls[index].keys[0]): error for index, error in errors.items()})

    async def delete_expired_events(self) -> None:
        """Requires a monitor other than top, whose counts by key would not be decremented."""
        all_series = await SeriesRepository(self._storage).list_active_series(await self._clock.get_time())
        for call in build_delete_monitor_events_calls(self._storage, (series.channel for series in all_series)):
            should_repeat = True
            while should_repeat:
                [should_repeat], _errors = await self._client.execute_pipeline_partial([call])


class MonitorRepository(Repository):
    def __init__(self, storage: StorageContext, monitor: Monitor) -> None:
        super().__init__(build_monitor_storage(storage, monitor))
        self._monitor = monitor
        self._snapshot_repository = CountsSnapshotRepository(self._storage)
        self._windows = [format_duration(seconds) for seconds in monitor.window_spec.windows_seconds]

    async def read_counts(self, key: str | None = None) -> MonitorReading:
        """Reads the exported keys, or else only `key`, even if it has no events."""
        name = self._monitor.name
        snapshot = await self._snapshot_repository.read_snapshot()
        if snapshot.unreadable_channels:
            raise ShardUnavailableError(f"Redis: a shard that holds keys of monitor {name} is down")
        if self._window_spec.is_keyed:
            window_counts = await self._read_hit_counts(key)
        else:
            window_counts = self._extract_series_counts(snapshot, key)
        source = snapshot.sources.get(name)
        coverage_ratios = source.coverage_ratios if source else [0.0] * len(self._windows)
        sidecar_counters = snapshot.global_state.sidecar_counters
        return MonitorReading(
            monitor_name=name,
            counts=window_counts.counts,
            completeness=dict(zip(self._windows, coverage_ratios, strict=True)),
            recent_event_count=window_counts.recent_event_count,
            recent_key_count=window_counts.recent_key_count,
            rejected_counts={
                cause: int(sidecar_counters.get(f"{REJECTED_FIELD_PREFIX}{cause}:{name}", 0))
                for cause in REJECTION_CAUSES
            },
        )

    async def expire_hits(self) -> None:
        """Requires a top monitor."""
        await self._read_top_keys(max_keys=0, key=None)

    async def _read_hit_counts(self, key: str | None) -> _WindowCounts:
        top_keys = await self._read_top_keys(self._monitor.settings.top, key)
        [outcome] = self._window_spec.outcomes
        counts = {
            hit_key: {self._windows[-1]: {outcome: hit_count}}
            for hit_key, hit_count in top_keys.hit_counts_by_key.items()
        }
        return _WindowCounts(counts, top_keys.hit_count, top_keys.key_count)

    async def _read_top_keys(self, max_keys: int, key: str | None) -> TopKeys:
        """Deletes all expired hits first."""
        keys = self._keys.get_channel_keys(self._monitor.name)
        call = build_read_top_keys_call(
            hits_key=keys.windows[0],
            counts_key=keys.counts_by_monitor_key,
            absent_key=keys.absent if self._client.is_cluster else None,
            window_seconds=self._window_spec.hold_seconds,
            max_deletions=MAX_DELETIONS_PER_CALL,
            max_keys=max_keys,
            monitor_key=key,
        )
        while True:
            [reply] = await self._client.execute_pipeline([call])
            if top_keys := parse_top_keys_reply(reply):
                return top_keys

    def _extract_series_counts(self, snapshot: CountsSnapshot, key: str | None) -> _WindowCounts:
        outcomes = self._window_spec.outcomes
        # A row has the outcome counts of one window.
        rows_by_key = {series.channel: series_counts.counts for series, series_counts in snapshot.series_counts.items()}
        recent_window_index = self._windows.index(RECENT_WINDOW)
        recent_totals = [sum(rows[recent_window_index]) for rows in rows_by_key.values()]
        if key is not None:
            zero_rows = [[0] * len(outcomes)] * len(self._windows)
            rows_by_key = {key: rows_by_key.get(key, zero_rows)}
        counts = {
            series_key: {
                window: dict(zip(outcomes, row, strict=True)) for window, row in zip(self._windows, rows, strict=True)
            }
            for series_key, rows in rows_by_key.items()
        }
        return _WindowCounts(counts, sum(recent_totals), sum(total > 0 for total in recent_totals))
