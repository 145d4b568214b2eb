"""Samples a series' profile whenever the sidecar's job would have, and keeps each reference that follows."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from math import nan
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from exporter.domain.durations import format_duration
from exporter.domain.outcomes import FAIL, OUTCOMES
from exporter.domain.series import Series
from exporter.features.backtest.baseline_replay import TrainingResult
from exporter.features.backtest.scrapes import SampleSeries
from exporter.features.backtest.window_counts import Counts
from exporter.features.baselines.profile import Profile
from exporter.features.baselines.profiling import apply_sample
from exporter.features.baselines.reference import LONG_WINDOW, TESTED_WINDOWS_SECONDS, Reference, WindowSample

# The metrics of one outcome, with their labels other than those of the series and the outcome.
_OUTCOME_METRICS = (
    *(("payrate_expected_ratio", {"window": format_duration(seconds)}) for seconds in TESTED_WINDOWS_SECONDS),
    ("payrate_dispersion", {}),
    ("payrate_drift", {}),
    ("payrate_recent_excess_ratio", {}),
)
_RATE_METRICS = ("payrate_recent_orders_per_second", "payrate_recent_paid_orders_per_second")
_MISSING_OUTCOME_VALUES = (nan,) * len(_OUTCOME_METRICS)
_NO_REFERENCE = Reference({}, None, None)


class SampleBlock(NamedTuple):
    """The inputs of one series' samples. The last axis of each array has one item per run of the job."""

    ticks: list[int]
    times: list[int]
    counts: Counts  # by window, then by outcome
    completeness: Counts  # by window
    is_usable: NDArray[np.bool_]
    is_active: NDArray[np.bool_]


class ProfileReplay:
    def __init__(
        self,
        series: Series,
        trainings: Sequence[TrainingResult],
        find_hour_of_day: Callable[[int], int],
    ) -> None:
        """`find_hour_of_day` takes a time."""
        self._series = series
        self._trainings = trainings
        self._training_ticks = [training.tick for training in trainings]
        self._training_index = 0  # of the training that the last reference used
        self._find_hour_of_day = find_hour_of_day
        self._profile = Profile()
        self._ticks = array("q")
        # For each of `_ticks`, the values of _RATE_METRICS, and then those of _OUTCOME_METRICS for each outcome.
        self._values = array("d")
        self._append_reference(0, _NO_REFERENCE)

    def add_block(self, block: SampleBlock) -> None:
        """Blocks must be consecutive."""
        index = self._find_due_index(block, 0)
        while index < len(block.ticks):
            if block.is_active[index]:
                self._apply_sample(block, index)
                index = self._find_due_index(block, index + 1)
            else:
                self._profile = Profile()
                self._append_reference(block.ticks[index], _NO_REFERENCE)
                index += int(block.is_active[index:].argmax()) or len(block.ticks)

    def read_series(self, start_tick: int, stop_tick: int, counts: Counts) -> Iterator[SampleSeries]:
        """`counts` is by window, then by outcome, then by tick from `start_tick`."""
        step_indexes = np.searchsorted(self._ticks, np.arange(start_tick, stop_tick), side="right") - 1
        columns = iter(np.frombuffer(self._values).reshape(len(self._ticks), -1).T)
        labels = self._series._asdict()
        for name in _RATE_METRICS:
            yield SampleSeries(name, labels, next(columns)[step_indexes])
        for outcome_index in range(FAIL, len(OUTCOMES)):
            is_exported = (counts[LONG_WINDOW, outcome_index] > 0) | (outcome_index == FAIL)
            for name, metric_labels in _OUTCOME_METRICS:
                column = next(columns)
                if is_exported.any():
                    values = np.where(is_exported, column[step_indexes], nan)
                    yield SampleSeries(name, labels | metric_labels | {"outcome": OUTCOMES[outcome_index]}, values)

    def _find_due_index(self, block: SampleBlock, start_index: int) -> int:
        """A series is due at its next sample, and after each training."""
        index = bisect_left(block.times, self._profile.next_sample_at, start_index)
        if self._training_index + 1 < len(self._trainings):
            return min(index, bisect_left(block.ticks, self._training_ticks[self._training_index + 1], start_index))
        return index

    def _apply_sample(self, block: SampleBlock, index: int) -> None:
        tick, time = block.ticks[index], block.times[index]
        sample = WindowSample(
            time=time,
            hour_of_day=self._find_hour_of_day(time),
            counts=block.counts[:, :, index].astype(np.int64).tolist(),
            completeness=block.completeness[:, index].tolist(),
            is_usable=bool(block.is_usable[index]),
        )
        self._training_index = bisect_right(self._training_ticks, tick) - 1
        baseline = self._trainings[self._training_index].baselines.get(self._series)
        reference = apply_sample(self._profile, sample, baseline)
        if self._profile.started_at:
            self._append_reference(tick, reference)
        else:
            self._profile = Profile()

    def _append_reference(self, tick: int, reference: Reference) -> None:
        self._ticks.append(tick)
        self._values.extend(nan if rate is None else rate for rate in (reference.order_rate, reference.paid_rate))
        for name in OUTCOMES[FAIL:]:
            outcome = reference.outcomes.get(name)
            self._values.extend(
                (*outcome.ratios, outcome.dispersion, outcome.drift, outcome.recent_excess or nan)
                if outcome
                else _MISSING_OUTCOME_VALUES
            )
