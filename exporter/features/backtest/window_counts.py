"""Counts a channel's results in the sliding windows of many scrapes at once, as the snapshot scripts do for one."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from exporter.domain.outcomes import FAIL, OUTCOMES, SUCCESS
from exporter.features.backtest.counted_results import CountedResults, IntegerArray

# Bounds the memory of a streak's correction for the results that were late or removed.
_MAX_PAIRS_PER_BATCH = 1_000_000

type Times = NDArray[np.int64]  # Unix seconds, in ascending order
type Counts = NDArray[np.float64]


def count_windows(results: CountedResults, times: Times, windows_seconds: Sequence[int]) -> Counts:
    """The axes are the subchannel index, the window, the outcome and the time. Subchannel 0 is the channel's total."""
    shape = len(results.subchannels), len(OUTCOMES)
    group_indexes = results.subchannel_index.astype(np.int64) * len(OUTCOMES) + results.outcome_index
    counts = np.empty((shape[0], len(windows_seconds), shape[1], len(times)))
    for window_index, window_seconds in enumerate(windows_seconds):
        starts, stops = _find_counted_ranges(results, times, window_seconds)
        sums = _sum_ranges(starts, stops, results.count, group_indexes, shape[0] * shape[1], len(times))
        counts[:, window_index] = sums.reshape(*shape, len(times))
    counts[0] = counts.sum(axis=0)
    return counts


def count_results(results: CountedResults, times: Times, window_seconds: int) -> Counts:
    """Returns the sum of all rows in the window, by time."""
    starts, stops = _find_counted_ranges(results, times, window_seconds)
    return _sum_ranges(starts, stops, results.count, np.zeros_like(starts), 1, len(times)).ravel()


def compute_streaks(results: CountedResults, times: Times, retention_seconds: int) -> tuple[Counts, Counts]:
    """Returns the successes after the last failure, and the failures after the last success, by time."""
    successes = results.select_rows(results.outcome_index == SUCCESS)
    failures = results.select_rows(results.outcome_index == FAIL)
    return (
        _count_results_after(
            successes, times, _find_newest_times(failures, times, retention_seconds), retention_seconds
        ),
        _count_results_after(
            failures, times, _find_newest_times(successes, times, retention_seconds), retention_seconds
        ),
    )


def _find_counted_ranges(results: CountedResults, times: Times, window_seconds: int) -> tuple[Times, Times]:
    """Returns the start and the exclusive stop of the indexes into `times` at which each row is in the window."""
    starts = np.searchsorted(times, np.maximum(results.added_at, results.result_time))
    stops = np.searchsorted(times, np.minimum(results.removed_at, results.result_time + window_seconds))
    return starts, np.maximum(starts, stops)


def _sum_ranges(
    starts: Times, stops: Times, weights: IntegerArray, group_indexes: Times, group_count: int, time_count: int
) -> Counts:
    """Returns, by group and then by index, the sum of the weights whose range contains the index."""
    offsets = group_indexes * (time_count + 1)
    size = group_count * (time_count + 1)
    deltas = np.bincount(offsets + starts, weights, size) - np.bincount(offsets + stops, weights, size)
    return deltas.reshape(group_count, -1)[:, :-1].cumsum(axis=1, dtype=np.float64)


def _find_newest_times(results: CountedResults, times: Times, retention_seconds: int) -> Times:
    """Returns the newest counted result time at each of `times`, or the start of the retention if there is none."""
    starts, stops = _find_counted_ranges(results, times, retention_seconds)
    # Two blocks of 2**level indexes cover each range. An empty range has level -1.
    levels = np.frexp(stops - starts)[1] - 1
    block_maxima = np.zeros(len(times), np.int64)
    for level in range(levels.max(initial=-1), -1, -1):
        block_length = 1 << level
        block_maxima[block_length:] = np.maximum(block_maxima[block_length:], block_maxima[:-block_length])
        rows = np.flatnonzero(levels == level)
        np.maximum.at(block_maxima, starts[rows], results.result_time[rows])
        np.maximum.at(block_maxima, stops[rows] - block_length, results.result_time[rows])
    return np.maximum(block_maxima, times - retention_seconds)


def _count_results_after(results: CountedResults, times: Times, after_times: Times, retention_seconds: int) -> Counts:
    """Counts the results in (after_time, time] at each time. `results` must be sorted by `result_time`."""
    result_times = results.result_time
    cumulative_counts = np.concatenate([[0], results.count.cumsum(dtype=np.float64)])
    counts: Counts = (
        cumulative_counts[np.searchsorted(result_times, times, side="right")]
        - cumulative_counts[np.searchsorted(result_times, after_times, side="right")]
    )
    # That includes the rows that had not arrived yet, and those that had been removed.
    first_indexes = np.searchsorted(times, result_times)
    expiry_indexes = np.searchsorted(times, result_times + retention_seconds)
    starts, stops = _find_counted_ranges(results, times, retention_seconds)
    for absence_starts, absence_stops in ((first_indexes, np.minimum(starts, expiry_indexes)), (stops, expiry_indexes)):
        absent_rows = np.flatnonzero(absence_starts < absence_stops)
        all_lengths = (absence_stops - absence_starts)[absent_rows]
        batch_size = _MAX_PAIRS_PER_BATCH // all_lengths.max(initial=1)
        for batch_start in range(0, len(absent_rows), batch_size):
            lengths = all_lengths[batch_start : batch_start + batch_size]
            rows = absent_rows[batch_start : batch_start + batch_size].repeat(lengths)
            indexes = absence_starts[rows] + np.arange(len(rows)) - (lengths.cumsum() - lengths).repeat(lengths)
            weights = results.count[rows] * (result_times[rows] > after_times[indexes])
            counts -= np.bincount(indexes, weights, len(times))
    return counts
