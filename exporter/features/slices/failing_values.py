"""Finds the values whose orders fail or are declined more often than the other orders. No I/O.

This decides only what is exported. Its threshold is far below that of an alert, which the rules decide.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from math import log, sqrt

from exporter.domain.outcomes import DECLINED, FAIL, PENDING
from exporter.features.slices.models import ValueCounts

_MIN_LOST_ORDERS = 3
_MIN_LOG_LIKELIHOOD_RATIO = 6
# A value that fails over several channels takes samples on each, so it displaces more if chance has selected it.
_MIN_POOLED_LOG_LIKELIHOOD_RATIO = 8
# Among more values the threshold rises, so that chance alone selects fewer than this many.
_MAX_CHANCE_SELECTIONS = 8
_CONFIDENCE_Z_SCORE = 2


def find_failing_values(channel_counts: Sequence[ValueCounts]) -> Iterator[tuple[str, float]]:
    """Pools one window of some channels, and yields each failing value with its severity.

    The severity is the lower confidence bound of the value's ratio of lost orders, minus that of the other orders.
    A rank by significance would put a large value that is always a little worse before a small one that is down.
    """
    finished_counts = [counts for outcome_counts in channel_counts for counts in outcome_counts[:PENDING] if counts]
    total_count = sum(sum(counts.values()) for counts in finished_counts)
    value_count = max(map(len, finished_counts), default=1)
    min_threshold = _MIN_LOG_LIKELIHOOD_RATIO if len(channel_counts) == 1 else _MIN_POOLED_LOG_LIKELIHOOD_RATIO
    threshold = max(min_threshold, log(value_count / _MAX_CHANCE_SELECTIONS))
    for outcome_index in (FAIL, DECLINED):
        lost_counts = _sum_counts([outcome_counts[outcome_index] for outcome_counts in channel_counts])
        total_lost_count = sum(lost_counts.values())
        for value in list_frequent_values(lost_counts, _MIN_LOST_ORDERS):
            lost_count = lost_counts[value]
            other_lost_count = max(total_lost_count - lost_count, 0)
            # Most values would not reach the threshold even if all their orders were lost, and need no sum.
            if -lost_count * log(_estimate_ratio(other_lost_count, total_count - lost_count)) < threshold:
                continue
            order_count = max(sum([counts.get(value, 0) for counts in finished_counts]), lost_count)
            other_ratio = _estimate_ratio(other_lost_count, total_count - order_count)
            ratio = lost_count / order_count
            if ratio > other_ratio and order_count * _compute_divergence(ratio, other_ratio) >= threshold:
                yield value, _compute_wilson_lower_bound(ratio, order_count) - other_ratio


def list_frequent_values(counts: Mapping[str, int], min_count: float) -> list[str]:
    # A scan of the counts alone is several times faster, and most dimensions with many values have no frequent one.
    if max(counts.values(), default=0) < min_count:
        return []
    return [value for value, count in counts.items() if count >= min_count]


def _sum_counts(all_counts: Sequence[Mapping[str, int]]) -> Mapping[str, int]:
    if len(all_counts) == 1:
        return all_counts[0]
    total: Counter[str] = Counter()
    for counts in all_counts:
        total.update(counts)
    return total


def _estimate_ratio(lost_count: int, order_count: int) -> float:
    """The result is strictly between 0 and 1."""
    return (lost_count + 0.5) / (max(order_count, lost_count) + 1)


def _compute_divergence(ratio: float, expected_ratio: float) -> float:
    """Returns the Kullback-Leibler divergence, which is the log-likelihood ratio for each order."""
    divergence = ratio * log(ratio / expected_ratio)
    if ratio < 1:
        divergence += (1 - ratio) * log((1 - ratio) / (1 - expected_ratio))
    return divergence


def _compute_wilson_lower_bound(ratio: float, order_count: int) -> float:
    correction = _CONFIDENCE_Z_SCORE**2 / order_count
    margin = sqrt(correction * ratio * (1 - ratio) + correction**2 / 4)
    return (ratio + correction / 2 - margin) / (1 + correction)
