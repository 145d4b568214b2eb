"""The counts of every series in every window, as of one second."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from exporter.counting import coverage, window_scripts
from exporter.counting.completeness import compute_completeness
from exporter.counting.deferred_totals import DeferredTotalsRepository
from exporter.counting.global_state import GlobalState, GlobalStateRepository
from exporter.counting.models import RecordUsage, SeriesCounts, SourceState
from exporter.counting.registry import SeriesRepository
from exporter.counting.script_batching import get_jobs
from exporter.counting.totals import Totals
from exporter.domain.series import Series
from exporter.storage.context import StorageContext
from exporter.storage.nodes import REDIS_TIMEOUT_SECONDS, Command
from exporter.storage.repository import Repository
from exporter.storage.scripts import ScriptCall

# Takes the snapshot's time. Returns the commands of features, by name, that share the snapshot's first round trip.
type FeatureReadBuilder = Callable[[int], Mapping[str, Command]]

# The fraction of the timeout that reading the windows gets, however long the deferred totals took.
_MIN_READ_TIME_FRACTION = 1 / 2


@dataclass(frozen=True)
class CountsSnapshot:
    now: int
    series_counts: dict[Series, SeriesCounts]
    completeness: dict[str, list[float]]  # by channel, then by window
    record_usage: RecordUsage  # of all channels that can be read
    sources: dict[str, SourceState]
    waiting_lookups: dict[str, int]  # by channel; empty without `order_lookup`
    unreadable_channels: frozenset[str]  # their shard is down: their counts are 0, and 0% complete
    global_state: GlobalState


def _add_totals(
    counts_by_series: Mapping[Series, SeriesCounts], channel: str, totals: Totals, window_starts: list[int], now: int
) -> None:
    if channel_counts := counts_by_series.get(Series(channel)):
        for field, increment in totals.counters.items():
            # Only Redis applies the limit on labels.
            if ":" not in field or field in channel_counts.counters:
                channel_counts.counters[field] = channel_counts.counters.get(field, 0) + increment
    for (subchannel, result_time, outcome_index), delta in totals.cells.items():
        if subchannel and (series_counts := counts_by_series.get(Series(channel, subchannel))):
            for counts, window_start in zip(series_counts.counts, window_starts, strict=True):
                if window_start < result_time <= now:
                    counts[outcome_index] += delta


class CountsSnapshotRepository(Repository):
    def __init__(self, storage: StorageContext) -> None:
        super().__init__(storage)
        self._global_state_repository = GlobalStateRepository(storage)

    async def read_snapshot(
        self, timeout_seconds: float = REDIS_TIMEOUT_SECONDS, build_feature_reads: FeatureReadBuilder = lambda _: {}
    ) -> CountsSnapshot:
        """A cluster's shard has `timeout_seconds` for each round trip."""
        now = await self._clock.get_time()
        state = await self._global_state_repository.read_global_state(now, build_feature_reads(now), timeout_seconds)
        all_series = SeriesRepository(self._storage).add_configured_channels(state.series_names)
        return await self._read_counts(all_series, state, now, timeout_seconds)

    async def read_partial_snapshot(
        self, selected_series: Collection[Series], build_feature_reads: FeatureReadBuilder
    ) -> CountsSnapshot:
        """Reads only `selected_series`, which must include the channel of each subchannel."""
        now = await self._clock.get_time()
        state = await self._global_state_repository.read_partial_state(now, build_feature_reads(now))
        return await self._read_counts(sorted(selected_series), state, now, REDIS_TIMEOUT_SECONDS)

    async def _read_counts(
        self, all_series: list[Series], state: GlobalState, now: int, timeout_seconds: float
    ) -> CountsSnapshot:
        channels = [series.channel for series in all_series if not series.subchannel]
        deadline = time.monotonic() + timeout_seconds
        unapplied_totals = await self._apply_deferred_totals(channels, timeout_seconds)
        # A slot that is stuck in a migration would otherwise take the whole timeout twice.
        timeout_seconds = max(deadline - time.monotonic(), timeout_seconds * _MIN_READ_TIME_FRACTION)
        lookup_channels = channels if self._config.order_lookup else []
        sources = {name: msgspec.json.decode(text, type=SourceState) for name, text in state.sources.items()}
        windows = self._window_spec.windows_seconds

        # Coverage ends one second back, as the current second may not have had its heartbeat yet.
        commands: list[Command] = [
            ("ZCOUNT", self._keys.get_covered_seconds_key(source_name), now - window_seconds, now - 1)
            for source_name in sources
            for window_seconds in windows
        ]
        commands += [("ZCARD", self._keys.get_channel_keys(channel).lookup_queue) for channel in lookup_channels]
        channel_calls = window_scripts.build_read_snapshot_calls(self._storage, channels, now)
        subchannel_calls = window_scripts.build_read_subchannel_snapshot_calls(
            self._storage, (series for series in all_series if series.subchannel), now
        )
        result = await self._client.execute_pipeline_partial(
            [*commands, *channel_calls, *subchannel_calls], timeout_seconds=timeout_seconds
        )

        replies = iter(result.replies)
        for source in sources.values():
            source.coverage_ratios = [(next(replies) or 0) / window_seconds for window_seconds in windows]
        waiting_lookups = {channel: count for channel in lookup_channels if (count := next(replies)) is not None}
        counts_by_series, record_usage = self._parse_channel_replies((call, next(replies)) for call in channel_calls)
        counts_by_series |= self._parse_subchannel_replies(zip(subchannel_calls, replies, strict=True))
        for channel, totals in unapplied_totals:
            _add_totals(counts_by_series, channel, totals, [now - seconds for seconds in windows], now)
        unreadable_channels = frozenset(series.channel for series in all_series if series not in counts_by_series)
        no_counts = SeriesCounts([[0] * len(self._window_spec.outcomes)] * len(windows))
        return CountsSnapshot(
            now=now,
            series_counts={
                series: no_counts if series.channel in unreadable_channels else counts_by_series[series]
                for series in all_series
            },
            completeness=self._compute_completeness(channels, unreadable_channels, sources, state),
            record_usage=record_usage,
            sources=sources,
            waiting_lookups=waiting_lookups,
            unreadable_channels=unreadable_channels,
            global_state=state,
        )

    async def _apply_deferred_totals(self, channels: list[str], timeout_seconds: float) -> list[tuple[str, Totals]]:
        """Returns those that Redis refuses to apply, each with its channel."""
        repository = DeferredTotalsRepository(self._storage)
        if not self._window_spec.is_payments or await repository.apply_totals(channels, timeout_seconds):
            return []
        return await repository.read_totals(channels, timeout_seconds)

    def _parse_channel_replies(
        self, call_replies: Iterable[tuple[ScriptCall, Any]]
    ) -> tuple[dict[Series, SeriesCounts], RecordUsage]:
        """Omits the channels whose shard is unavailable."""
        counts_by_series = {}
        record_count = 0
        evicted_until = 0
        for call, reply in call_replies:
            parsed_reply = window_scripts.parse_read_snapshot_reply(
                reply or (), outcome_count=len(self._window_spec.outcomes), mask_label=self._config.mask_code
            )
            for channel, (series_counts, usage) in zip(get_jobs(call), parsed_reply, strict=False):
                counts_by_series[Series(channel)] = series_counts
                record_count += usage.record_count
                evicted_until = max(evicted_until, usage.evicted_until)
        return counts_by_series, RecordUsage(record_count, evicted_until)

    def _parse_subchannel_replies(
        self, call_replies: Iterable[tuple[ScriptCall, Any]]
    ) -> Iterator[tuple[Series, SeriesCounts]]:
        """Omits the subchannels whose shard is unavailable."""
        for call, reply in call_replies:
            all_series = (Series(channel, name) for channel, names in get_jobs(call) for name in names)
            all_counts = window_scripts.parse_read_subchannel_snapshot_reply(
                reply or (), outcome_count=len(self._window_spec.outcomes)
            )
            yield from zip(all_series, all_counts, strict=False)

    def _compute_completeness(
        self,
        channels: list[str],
        unreadable_channels: frozenset[str],
        sources: dict[str, SourceState],
        state: GlobalState,
    ) -> dict[str, list[float]]:
        ratios_by_source = {name: source.coverage_ratios for name, source in sources.items()}
        feed_times = coverage.parse_feeds(state.scored_feeds)
        return {
            channel: compute_completeness(
                feed_times[channel],
                {} if channel in unreadable_channels else ratios_by_source,
                self._window_spec.hold_seconds,
                len(self._window_spec.windows_seconds),
            )
            for channel in channels
        }
