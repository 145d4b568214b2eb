"""A channel's hourly counts, as the ledger had them at each time of a replay."""

from collections.abc import Mapping

import numpy as np

from exporter.counting.completeness import MIN_COMPLETENESS
from exporter.domain.durations import HOUR
from exporter.domain.outcome_counts import sum_counts
from exporter.domain.outcomes import OUTCOMES
from exporter.domain.series import Series
from exporter.features.backtest.channel_state import ChannelState
from exporter.features.backtest.counted_results import CountedResults, ResultStore
from exporter.features.backtest.window_counts import Times
from exporter.features.history.models import HourlyCounts

# By series. An hour that ends by the start of the replay is complete, so an hour without orders must be listed too.
type History = Mapping[Series, HourlyCounts]


class HourlyLedger:
    def __init__(self, store: ResultStore, state: ChannelState, history: History) -> None:
        self._store = store
        self._state = state
        self._history = history
        # The replayed counts of the hours that have been read: by hour, then by series index, then by outcome.
        self._counts: dict[int, Times] = {}
        # The rows of those hours that arrive or are removed after the last read.
        self._unsettled_results: dict[int, CountedResults] = {}
        self._read_at = 0
        self._first_hours = [min(history.get(series, ()), default=None) for series in state.all_series]

    def read_complete_hours(self, hours: range, now: int) -> list[HourlyCounts]:
        """Returns what the trainer would read, by series index. `now` must not decrease from call to call."""
        self._update_counts(hours, now)
        hour_array = np.array(hours)
        covered_seconds = self._state.covered_seconds.count_seconds(hour_array, hour_array + HOUR)
        covered_hours = set(hour_array[covered_seconds >= MIN_COMPLETENESS * HOUR].tolist())
        last_imported_hour = int(self._state.times[0]) - HOUR
        all_counts = np.array([self._counts[hour] for hour in hours]).swapaxes(0, 1)
        all_hourly_counts = []
        for series, first_hour, counts in zip(self._state.all_series, self._first_hours, all_counts, strict=True):
            imported_hours = self._history.get(series, {})
            hourly_counts = {}
            for hour, live_counts in zip(hours, counts.tolist(), strict=True):
                if hour <= last_imported_hour and hour in imported_hours:
                    # A late event may be of an order that the history has too.
                    hourly_counts[hour] = list(map(max, live_counts, imported_hours[hour], strict=True))
                elif hour in covered_hours and hour in imported_hours:
                    hourly_counts[hour] = sum_counts([live_counts, imported_hours[hour]])
                elif hour in covered_hours and first_hour is not None and hour >= first_hour:
                    hourly_counts[hour] = live_counts
            all_hourly_counts.append(hourly_counts)
        return all_hourly_counts

    def _update_counts(self, hours: range, now: int) -> None:
        self._counts = {hour: counts for hour, counts in self._counts.items() if hour in hours}
        for hour in hours:
            if hour not in self._counts:
                self._counts[hour] = np.zeros((len(self._state.all_series), len(OUTCOMES)), np.int64)
                self._apply_changes(hour, self._store.read_results(hour, hour + HOUR), 0, now)
            elif results := self._unsettled_results.pop(hour, None):
                self._apply_changes(hour, results, self._read_at, now)
        self._read_at = now

    def _apply_changes(self, hour: int, results: CountedResults, since: int, now: int) -> None:
        """Applies the additions and the removals in (since, now]."""
        if not len(results.count):
            return
        is_added = (since < results.added_at) & (results.added_at <= now)
        is_removed = (since < results.removed_at) & (results.removed_at <= now)
        counts = self._counts[hour]
        cells = results.subchannel_index.astype(np.int64) * len(OUTCOMES) + results.outcome_index
        weights = results.count * (is_added.astype(np.int64) - is_removed)
        deltas = np.bincount(cells, weights, counts.size).astype(np.int64).reshape(counts.shape)
        deltas[0] = deltas.sum(axis=0)
        counts += deltas
        for index in np.flatnonzero(counts.any(axis=1)):
            self._first_hours[index] = min(self._first_hours[index] or hour, hour)
        will_be_removed = (now < results.removed_at) & (results.removed_at <= self._state.times[-1])
        self._unsettled_results[hour] = results.select_rows((results.added_at > now) | will_be_removed)
