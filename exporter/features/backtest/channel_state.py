"""The state of one channel other than its counts: its active series, its completeness and its maintenance."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from exporter.config.schema import Config
from exporter.domain.durations import HOUR
from exporter.domain.series import Series
from exporter.features.backtest.counted_results import NEVER_REMOVED, IntegerArray, ResultStore
from exporter.features.backtest.scrapes import Timeline
from exporter.features.backtest.time_sets import TimeSet
from exporter.features.backtest.window_counts import Counts, Times
from exporter.features.maintenance.models import merge_ranges_by_series
from exporter.features.maintenance.repository import mask_window
from exporter.generate.parameters import EVALUATION_INTERVAL_SECONDS


class ChannelState:
    """A series index is an index into `all_series`, and equals the `subchannel_index` of the series' results."""

    def __init__(
        self, store: ResultStore, config: Config, timeline: Timeline, series_with_history: Collection[Series]
    ) -> None:
        no_results = store.read_results(0, 0)
        self.channel = no_results.channel
        self.counters = no_results.counters
        subchannels = dict.fromkeys(no_results.subchannels)
        subchannels |= {series.subchannel: None for series in series_with_history if series.channel == self.channel}
        self.all_series = [Series(self.channel, subchannel) for subchannel in subchannels]
        self.times = timeline.compute_timestamps(0, timeline.tick_count)
        self.covered_seconds = _find_covered_seconds(self.times)
        self._active_times = self._find_active_times(store, config, series_with_history)

        windows = (mask_window(config, window) for window in config.maintenance_windows)
        self.maintenance_windows = [window for window in windows if window.series.channel == self.channel]
        ranges_by_series = merge_ranges_by_series(self.maintenance_windows, timeline.start - HOUR, timeline.end + 1)
        self._maintenance_times = {series: TimeSet(time_ranges) for series, time_ranges in ranges_by_series.items()}

    def list_job_ticks(self, interval_seconds: int) -> IntegerArray:
        """A periodic job runs before the scrape at each multiple of its interval."""
        return np.flatnonzero(self.times % interval_seconds < EVALUATION_INTERVAL_SECONDS)

    def find_active_series(self, times: Times) -> NDArray[np.bool_]:
        """Returns whether a series is exported, by series index and then by time."""
        return np.array([active_times.contains_times(times) for active_times in self._active_times])

    def compute_completeness(self, times: Times, window_seconds: int) -> Counts:
        return self.covered_seconds.count_seconds(times - window_seconds, times) / window_seconds

    def compute_maintenance_ratios(self, times: Times, window_seconds: int) -> dict[Series, Counts]:
        return {
            series: maintenance_times.count_seconds(times + 1 - window_seconds, times + 1) / window_seconds
            for series, maintenance_times in self._maintenance_times.items()
        }

    def _find_active_times(
        self, store: ResultStore, config: Config, series_with_history: Collection[Series]
    ) -> list[TimeSet]:
        """An event, or the import of a history, registers a series for `limits.idle`."""
        idle_seconds = config.limits.idle
        start = int(self.times[0])
        ranges_by_index = [
            [(start, start + idle_seconds)] if series in series_with_history else [] for series in self.all_series
        ]
        for results in store.iterate_results():
            for index in np.unique(results.subchannel_index):
                event_times = results.added_at[results.subchannel_index == index]
                ranges_by_index[index] += _list_active_ranges(event_times, idle_seconds)
        channel_ranges = [time_range for time_ranges in ranges_by_index for time_range in time_ranges]
        for increments in self.counters.values():
            channel_ranges += _list_active_ranges(increments.times, idle_seconds)
        if self.channel in config.channels:
            channel_ranges.append((start, NEVER_REMOVED))
        return list(map(TimeSet, [channel_ranges, *ranges_by_index[1:]]))


def _list_active_ranges(event_times: IntegerArray, idle_seconds: int) -> list[tuple[int, int]]:
    first_times, last_times = _split_at_gaps(np.sort(event_times), idle_seconds)
    return [(first, last + idle_seconds) for first, last in zip(first_times, last_times, strict=True)]


def _find_covered_seconds(times: Times) -> TimeSet:
    """The sidecar runs from the first scrape on, except during the gaps that the timeline skips."""
    first_times, last_times = _split_at_gaps(times, EVALUATION_INTERVAL_SECONDS)
    return TimeSet((first, last + 1) for first, last in zip(first_times, last_times, strict=True))


def _split_at_gaps(sorted_times: IntegerArray, max_gap_seconds: int) -> tuple[list[int], list[int]]:
    """Returns the first time and the last time of each sequence that has no longer gap."""
    gap_indexes = np.flatnonzero(np.diff(sorted_times) > max_gap_seconds)
    return (
        sorted_times[:1].tolist() + sorted_times[gap_indexes + 1].tolist(),
        sorted_times[gap_indexes].tolist() + sorted_times[-1:].tolist(),
    )
