"""Instant selection, and PromQL's functions of range vectors."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from exporter.domain.errors import PayrateError
from exporter.features.backtest.interpreter.vectors import Floats, Row

type PrometheusVersion = tuple[int, int]
type _Indexes = NDArray[np.intp]

_LEFT_OPEN_RANGES_VERSION = (3, 0)
# From this version, `increase` limits its extrapolation to half a sample interval before it limits it to zero.
_EXTRAPOLATION_ORDER_VERSION = (2, 52)
_EXTRAPOLATION_THRESHOLD_INTERVALS = 1.1


class Window(NamedTuple):
    """The samples that a selector reads at each step. The first sample of a row is at the time of the first step."""

    step_count: int
    step_seconds: int
    sample_seconds: int
    offset_seconds: int
    range_seconds: int
    # True for a series that is recorded after the selector is evaluated.
    excludes_current_step: bool
    version: PrometheusVersion

    @property
    def first_shift(self) -> int:
        """The index of the window's first sample, relative to the sample at the evaluation time."""
        lookback_seconds = self.offset_seconds + self.range_seconds
        if self.version >= _LEFT_OPEN_RANGES_VERSION:
            return -lookback_seconds // self.sample_seconds + 1
        return -(lookback_seconds // self.sample_seconds)

    @property
    def last_shift(self) -> int:
        return min(-self.offset_seconds // self.sample_seconds, -self.excludes_current_step)

    @property
    def sample_count(self) -> int:
        return self.last_shift - self.first_shift + 1

    def take_items[T: np.generic](self, items: NDArray[T], shift: int, fill_value: float = 0) -> NDArray[T]:
        """Returns the item at `shift` samples from each step, or `fill_value` if that is before the first item."""
        stride = self.step_seconds // self.sample_seconds
        fill_count = min(-(shift // stride), self.step_count)
        taken_items = items[max(0, fill_count * stride + shift) :: stride][: self.step_count - fill_count]
        if not fill_count:
            return taken_items
        return np.concatenate((np.full(fill_count, fill_value, items.dtype), taken_items))

    def sum_items[T: np.generic](self, items: NDArray[np.generic], dtype: type[T]) -> NDArray[T]:
        totals = np.cumsum(items, dtype=dtype)
        sums: NDArray[T] = np.subtract(
            self.take_items(totals, self.last_shift), self.take_items(totals, self.first_shift - 1)
        )
        return sums

    def compute_indexes(self, shift: int) -> _Indexes:
        return np.arange(self.step_count) * (self.step_seconds // self.sample_seconds) + shift


def select_instant(row: Row, window: Window) -> Row:
    """A tick without a sample has a staleness marker, so only the latest tick is read."""
    return Row(window.take_items(row.values, window.last_shift), window.take_items(row.is_present, window.last_shift))


def _find_previous_samples(row: Row) -> _Indexes:
    """Returns the index of the latest sample at or before each index, or -1."""
    return np.maximum.accumulate(np.where(row.is_present, np.arange(len(row.is_present)), -1))


def _compute_last(row: Row, window: Window) -> Row:
    if row.is_present.all():
        return select_instant(row, window)
    indexes = window.take_items(_find_previous_samples(row), window.last_shift, -1)
    return Row(row.values[indexes], indexes >= np.maximum(window.compute_indexes(window.first_shift), 0))


def _compute_count(row: Row, window: Window) -> Row:
    counts = window.sum_items(row.is_present, np.int32)
    return Row(counts.astype(np.float64), counts > 0)


def _compute_extreme(function: np.ufunc, row: Row, window: Window) -> Row:
    """Each pass doubles the number of samples that an item covers."""
    extremes = row.fill_absent(np.nan)
    covered_count = 1
    while covered_count < window.sample_count:
        shift = min(covered_count, window.sample_count - covered_count)
        extremes = np.concatenate((extremes[:shift], function(extremes[shift:], extremes[:-shift])))
        covered_count += shift
    return Row(window.take_items(extremes, window.last_shift), _compute_count(row, window).is_present)


def _sum_values(row: Row, window: Window) -> NDArray[np.longdouble]:
    """Uses extended precision, because a sum is the difference of two running totals."""
    is_finite = np.isfinite(row.values)
    sums = window.sum_items(np.where(row.is_present & is_finite, row.values, 0), np.longdouble)
    if (row.is_present & ~is_finite).any():
        for value in (np.inf, -np.inf, np.nan):
            is_equal = np.isclose(row.values, value, equal_nan=True)
            sums[window.sum_items(row.is_present & is_equal, np.int32) > 0] += value
    return sums


def _compute_sum(row: Row, window: Window) -> Row:
    return Row(_sum_values(row, window).astype(np.float64), _compute_count(row, window).is_present)


def _compute_average(row: Row, window: Window) -> Row:
    counts = _compute_count(row, window)
    averages = (_sum_values(row, window) / counts.values).astype(np.float64)
    # Rounding must not change the average of a constant, which a rule can compare with that constant.
    minimums, maximums = (_compute_extreme(function, row, window).values for function in (np.fmin, np.fmax))
    return Row(np.clip(averages, minimums, maximums), counts.is_present)


def _compute_increase(row: Row, window: Window) -> Row:
    sample_indexes = np.flatnonzero(row.is_present)
    values = row.values[sample_indexes]
    if not np.isfinite(values).all():
        raise PayrateError("a backtest does not support `increase` of a series with NaN or infinite values")
    reset_totals = np.concatenate(([0], np.cumsum(np.where(values[1:] < values[:-1], values[:-1], 0))))
    running_counts = np.cumsum(row.is_present)
    first = np.minimum(window.take_items(running_counts, window.first_shift - 1), len(values) - 1)
    last = window.take_items(running_counts, window.last_shift) - 1
    increases = values[last] - values[first] + (reset_totals[last] - reset_totals[first])

    range_ends = window.compute_indexes(0).astype(np.float64) * window.sample_seconds - window.offset_seconds
    first_times, last_times = (sample_indexes[indexes] * window.sample_seconds for indexes in (first, last))
    sampled_seconds = last_times - first_times
    interval_seconds = sampled_seconds / (last - first)

    def limit_gap(gap_seconds: Floats) -> Floats:
        is_short = gap_seconds < interval_seconds * _EXTRAPOLATION_THRESHOLD_INTERVALS
        return np.where(is_short, gap_seconds, interval_seconds / 2)

    zero_seconds = np.where(
        (increases > 0) & (values[first] >= 0), sampled_seconds * (values[first] / increases), np.inf
    )
    start_seconds = first_times - (range_ends - window.range_seconds)
    if window.version >= _EXTRAPOLATION_ORDER_VERSION:
        start_seconds = np.minimum(limit_gap(start_seconds), zero_seconds)
    else:
        start_seconds = limit_gap(np.minimum(start_seconds, zero_seconds))
    extrapolated_seconds = sampled_seconds + start_seconds + limit_gap(range_ends - last_times)
    return Row(increases * (extrapolated_seconds / sampled_seconds), last > first)


# The functions whose result does not depend on how many consecutive samples have a value.
IDEMPOTENT_FUNCTIONS = frozenset({"last_over_time", "max_over_time", "min_over_time"})
RANGE_FUNCTIONS: frozendict[str, Callable[[Row, Window], Row]] = frozendict(
    avg_over_time=_compute_average,
    count_over_time=_compute_count,
    increase=_compute_increase,
    last_over_time=_compute_last,
    max_over_time=partial(_compute_extreme, np.fmax),
    min_over_time=partial(_compute_extreme, np.fmin),
    sum_over_time=_compute_sum,
)
