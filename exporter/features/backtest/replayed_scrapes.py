"""Computes, from one channel's counted results, the samples that the exporter would have had. It uses no Redis."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain
from math import nan

import numpy as np
from numpy.typing import NDArray

from exporter.config.schema import REQUIRED_WINDOWS_SECONDS, Config
from exporter.counting.completeness import MIN_COMPLETENESS
from exporter.counting.metrics import build_channel_metrics
from exporter.counting.window_scripts import STREAK_MAX_RESULTS, STREAK_WINDOW_SECONDS
from exporter.domain.durations import HOUR, MINUTE, format_duration
from exporter.domain.outcomes import FAIL, OUTCOMES, SUCCESS
from exporter.domain.series import Series
from exporter.domain.times import get_hour_of_week
from exporter.features.backtest.baseline_replay import replay_training
from exporter.features.backtest.channel_orders import ChannelOrders
from exporter.features.backtest.channel_state import ChannelState
from exporter.features.backtest.counted_results import CountedResults, IntegerArray, MemoryResultStore, ResultStore
from exporter.features.backtest.counter_series import CounterSeriesSet
from exporter.features.backtest.hourly_ledger import History, HourlyLedger
from exporter.features.backtest.profile_replay import ProfileReplay, SampleBlock
from exporter.features.backtest.scrapes import SampleSeries, Timeline
from exporter.features.backtest.step_series import SeriesKey, StepSeriesSet, index_samples
from exporter.features.backtest.window_counts import Counts, Times, compute_streaks, count_results, count_windows
from exporter.features.baselines.metrics import build_baseline_metrics
from exporter.features.baselines.models import HOURS_PER_DAY
from exporter.features.baselines.profiling import LATEST_WINDOW_SECONDS, PROFILE_JOB_INTERVAL_SECONDS
from exporter.features.baselines.reference import MEDIUM_WINDOW, TESTED_WINDOWS_SECONDS
from exporter.features.slices.models import OTHER_VALUE

# A block of ticks is computed at once. These bound its memory.
_MAX_TICKS_PER_BLOCK = 8640
_MAX_SERIES_TICKS_PER_BLOCK = 250_000
# Every UTC offset is a multiple of this.
_LOCAL_HOUR_ALIGNMENT_SECONDS = 15 * MINUTE
_WINDOW_LABELS = {window_seconds: format_duration(window_seconds) for window_seconds in REQUIRED_WINDOWS_SECONDS}
# The windows of `payrate_orders`. They begin with the tested windows, so that MEDIUM_WINDOW indexes both.
_ORDER_WINDOWS_SECONDS = (*TESTED_WINDOWS_SECONDS, LATEST_WINDOW_SECONDS)


type ChannelStateFactory = Callable[[ResultStore, Config, Timeline, Collection[Series]], ChannelState]


class ReplayedScrapes:
    """A ChannelScrapes with the series that the payment alerts read. The constructor replays the learning jobs."""

    def __init__(
        self,
        results: CountedResults | ResultStore,
        config: Config,
        timeline: Timeline,
        history: History = frozendict(),
        *,
        state_factory: ChannelStateFactory = ChannelState,
    ) -> None:
        self._store = MemoryResultStore(results) if isinstance(results, CountedResults) else results
        self._config = config
        self._state = state = state_factory(self._store, config, timeline, history.keys())
        self.channel = state.channel
        self.tick_count = timeline.tick_count
        self._ticks_per_block = max(1, min(_MAX_TICKS_PER_BLOCK, _MAX_SERIES_TICKS_PER_BLOCK // len(state.all_series)))
        self._find_hour_of_week = lru_cache(maxsize=1)(partial(get_hour_of_week, config.timezone))
        self._counters = CounterSeriesSet(state.channel, state.counters)
        self._constants = index_samples(build_channel_metrics({self.channel: []}, config, []))

        self._trainings = list(replay_training(state, HourlyLedger(self._store, state, history), config))
        self._training_ticks = [training.tick for training in self._trainings]
        self._baseline_series = self._record_baselines()
        self._profiles = [ProfileReplay(series, self._trainings, self._find_hour_of_day) for series in state.all_series]
        job_ticks = state.list_job_ticks(PROFILE_JOB_INTERVAL_SECONDS)
        for start_index, stop_index in self._split_into_blocks(0, len(job_ticks)):
            self._sample_profiles(job_ticks[start_index:stop_index])

    def read_series(self, start_tick: int, stop_tick: int) -> list[SampleSeries]:
        series_by_key: dict[SeriesKey, SampleSeries] = {}
        for block_start, block_stop in self._split_into_blocks(start_tick, stop_tick):
            for name, labels, values in self._read_block(block_start, block_stop):
                if np.isnan(values).all():
                    continue
                key = name, tuple(labels.items())
                if key not in series_by_key:
                    nonempty_labels = {label: value for label, value in labels.items() if value}
                    series_by_key[key] = SampleSeries(name, nonempty_labels, np.full(stop_tick - start_tick, nan))
                series_by_key[key].values[block_start - start_tick : block_stop - start_tick] = values
        return list(series_by_key.values())

    def read_channel_orders(self) -> ChannelOrders:
        """This is much cheaper than reading every series."""
        blocks = []
        for start_tick, stop_tick in self._split_into_blocks(0, self.tick_count):
            times = self._state.times[start_tick:stop_tick]
            results = self._read_results(times)
            results = replace(results, subchannels=("",), subchannel_index=np.zeros_like(results.subchannel_index))
            blocks.append(count_windows(results, times, ChannelOrders.WINDOWS_SECONDS)[0, :, : FAIL + 1].copy())
        return ChannelOrders(self.channel, np.concatenate(blocks, axis=-1))

    def _split_into_blocks(self, start_tick: int, stop_tick: int) -> Iterator[tuple[int, int]]:
        for block_start in range(start_tick, stop_tick, self._ticks_per_block):
            yield block_start, min(block_start + self._ticks_per_block, stop_tick)

    def _read_results(self, times: Times) -> CountedResults:
        """Returns the rows that a scrape at any of `times` can read."""
        start_time = int(times[0]) - self._config.window_spec.retention_seconds
        results = self._store.read_results(start_time + 1, int(times[-1]) + 1)
        return replace(results, subchannels=tuple(series.subchannel for series in self._state.all_series))

    def _find_hour_of_day(self, time: int) -> int:
        return self._find_hour_of_week(time - time % _LOCAL_HOUR_ALIGNMENT_SECONDS) % HOURS_PER_DAY

    def _record_baselines(self) -> StepSeriesSet:
        """The samples change at each training, and the expected volume also with the local hour."""
        times = self._state.times
        step_series = StepSeriesSet()
        previous_inputs = None
        boundary_ticks = np.flatnonzero(np.diff(times // _LOCAL_HOUR_ALIGNMENT_SECONDS)) + 1
        for tick in sorted({*self._training_ticks, *boundary_ticks.tolist()}):
            training = self._trainings[bisect_right(self._training_ticks, tick) - 1]
            volumes = training.expected_volumes
            volume = volumes[self._find_hour_of_week(int(times[tick]))] if volumes else None
            if (training.tick, volume) != previous_inputs:
                previous_inputs = training.tick, volume
                expected_volumes = {} if volume is None else {self.channel: volume}
                families = build_baseline_metrics(self._state.all_series, training.baselines, expected_volumes)
                step_series.record_samples(tick, families)
        return step_series

    def _sample_profiles(self, ticks: IntegerArray) -> None:
        state = self._state
        times = state.times[ticks]
        all_counts = count_windows(self._read_results(times), times, TESTED_WINDOWS_SECONDS)
        completeness = np.array([state.compute_completeness(times, seconds) for seconds in TESTED_WINDOWS_SECONDS])
        is_complete = state.compute_completeness(times, LATEST_WINDOW_SECONDS) >= MIN_COMPLETENESS
        maintenance_ratios = state.compute_maintenance_ratios(times, TESTED_WINDOWS_SECONDS[MEDIUM_WINDOW])
        tick_list, time_list = ticks.tolist(), times.tolist()
        all_inputs = zip(state.all_series, self._profiles, all_counts, state.find_active_series(times), strict=True)
        for series, profile, counts, is_active in all_inputs:
            is_usable = is_complete.copy()
            for other_series, ratios in maintenance_ratios.items():
                if series == other_series or not series.subchannel or not other_series.subchannel:
                    is_usable &= ratios == 0
            profile.add_block(SampleBlock(tick_list, time_list, counts, completeness, is_usable, is_active))

    def _read_block(self, start_tick: int, stop_tick: int) -> Iterator[SampleSeries]:
        state = self._state
        times = state.times[start_tick:stop_tick]
        results = self._read_results(times)
        all_counts = count_windows(results, times, _ORDER_WINDOWS_SECONDS)
        activity = dict(zip(state.all_series, state.find_active_series(times), strict=True))

        yield SampleSeries("up", {}, np.ones(len(times)))
        yield from self._build_maintenance_series(times)
        active_series = [
            self._build_channel_series(results, times),
            self._build_series_outside_maintenance(times, all_counts),
            self._counters.read_series(times),
            self._baseline_series.read_series(start_tick, stop_tick),
        ]
        for index, (series, counts) in enumerate(zip(state.all_series, all_counts, strict=True)):
            if activity[series].any():
                active_series += [
                    _build_order_series(series, counts),
                    self._build_streak_series(index, results, times, counts),
                    self._profiles[index].read_series(start_tick, stop_tick, counts),
                ]
        for name, labels, values in chain.from_iterable(active_series):
            is_active = activity[Series(self.channel, labels.get("subchannel", ""))]
            yield SampleSeries(name, labels, values if is_active.all() else _mask_values(values, is_active))

    def _build_maintenance_series(self, times: Times) -> Iterator[SampleSeries]:
        for window_seconds, window in _WINDOW_LABELS.items():
            for series, ratios in self._state.compute_maintenance_ratios(times, window_seconds).items():
                labels = series._asdict() | {"window": window}
                yield SampleSeries("payrate_maintenance_ratio", labels, _mask_values(ratios, ratios > 0))

    def _build_series_outside_maintenance(self, times: Times, all_counts: Counts) -> Iterator[SampleSeries]:
        """`all_counts` is by series, then by window, then by outcome, then by tick."""
        for window_index, window_seconds in enumerate(_ORDER_WINDOWS_SECONDS):
            counts = all_counts[0][window_index]
            has_maintenance = np.zeros(len(times), dtype=bool)
            for series, ratios in self._state.compute_maintenance_ratios(times, window_seconds).items():
                if series.subchannel and series in self._state.all_series:
                    counts = counts - all_counts[self._state.all_series.index(series)][window_index] * (ratios > 0)
                    has_maintenance |= ratios > 0
            if has_maintenance.any():
                labels = {"channel": self.channel, "window": _WINDOW_LABELS[window_seconds]}
                for outcome, values in zip(OUTCOMES, counts, strict=True):
                    yield SampleSeries(
                        "payrate_orders_outside_maintenance",
                        labels | {"outcome": outcome},
                        _mask_values(values, has_maintenance),
                    )

    def _build_channel_series(self, results: CountedResults, times: Times) -> Iterator[SampleSeries]:
        for (name, label_items), value in self._constants.items():
            yield SampleSeries(name, dict(label_items), np.full(len(times), float(value)))
        for window_seconds, window in _WINDOW_LABELS.items():
            completeness = self._state.compute_completeness(times, window_seconds)
            yield SampleSeries(
                "payrate_window_completeness_ratio", {"channel": self.channel, "window": window}, completeness
            )
        if results.dimension_mask is None:
            return
        # The rules read only a dimension's sum over its values, so one value stands for all.
        for bit_index, dimension in enumerate(self._config.dimensions):
            has_dimension = results.dimension_mask >> bit_index & 1 != 0
            for outcome_index in (SUCCESS, FAIL):
                counts = count_results(
                    results.select_rows(has_dimension & (results.outcome_index == outcome_index)), times, HOUR
                )
                labels = {"channel": self.channel, "dimension": dimension, "value": OTHER_VALUE}
                labels |= {"window": _WINDOW_LABELS[HOUR], "outcome": OUTCOMES[outcome_index]}
                yield SampleSeries("payrate_slice_orders", labels, _mask_values(counts, counts > 0))

    def _build_streak_series(
        self, series_index: int, results: CountedResults, times: Times, counts: Counts
    ) -> Iterator[SampleSeries]:
        window_counts = counts[_ORDER_WINDOWS_SECONDS.index(STREAK_WINDOW_SECONDS)]
        is_low_volume = window_counts[SUCCESS] + window_counts[FAIL] < STREAK_MAX_RESULTS
        if not is_low_volume.any():
            return
        if series_index:
            results = results.select_rows(np.flatnonzero(results.subchannel_index == series_index))
        streaks = compute_streaks(results, times[is_low_volume], self._config.window_spec.retention_seconds)
        for outcome_index, streak in zip((SUCCESS, FAIL), streaks, strict=True):
            values = np.full(len(times), nan)
            values[is_low_volume] = _mask_values(streak, streak > 0)
            labels = self._state.all_series[series_index]._asdict() | {"outcome": OUTCOMES[outcome_index]}
            yield SampleSeries("payrate_streak_orders", labels, values)


def _build_order_series(series: Series, counts: Counts) -> Iterator[SampleSeries]:
    for window_seconds, window_counts in zip(_ORDER_WINDOWS_SECONDS, counts, strict=True):
        for outcome_index, values in enumerate(window_counts):
            labels = series._asdict() | {"window": _WINDOW_LABELS[window_seconds], "outcome": OUTCOMES[outcome_index]}
            is_sparse = series.subchannel and outcome_index > FAIL
            yield SampleSeries("payrate_orders", labels, _mask_values(values, values > 0) if is_sparse else values)


def _mask_values(values: Counts, has_sample: NDArray[np.bool_]) -> Counts:
    return np.where(has_sample, values, nan)
