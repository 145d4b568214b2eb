"""Detects a statistically significant trend in daily success ratios."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from math import atanh, ceil, sqrt
from statistics import correlation, median

from exporter.domain.outcomes import FAIL, SUCCESS
from exporter.features.reports.models import OutcomeCounts, Trend, TrendDirection

_MIN_DAY_COUNT = 7
# The first third of the days is compared with the last third.
_SEGMENT_COUNT = 3
_MIN_RATIO_CHANGE = 0.005
# Chance exceeds this z-score once in 10,000 tests. It is that strict because one report runs hundreds of tests.
_MIN_CORRELATION_Z_SCORE = 3.7
_MIN_DIFFERENCE_Z_SCORE = 3
# The Fisher transformation of Spearman's correlation of n values has the variance 1.06 / (n - 3).
_FISHER_VARIANCE_FACTOR = 1.06
_FISHER_SAMPLE_SIZE_OFFSET = 3
# Keeps the Fisher transformation of a perfect correlation finite.
_MAX_CORRELATION = 0.999

# A day's success count and order count. A plain tuple, because a report can have millions.
type _DayCounts = tuple[int, int]


def detect_trend(counts_per_day: Sequence[OutcomeCounts]) -> Trend | None:
    """Tests both ratio types, as declined orders can mask a rise in failures. A declining trend takes precedence."""
    overall_days = [(counts[SUCCESS], sum(counts)) for counts in counts_per_day]
    realtime_days = [(counts[SUCCESS], counts[SUCCESS] + counts[FAIL]) for counts in counts_per_day]
    trends = (_detect_ratio_trend("overall", overall_days), _detect_ratio_trend("realtime", realtime_days))
    return max(filter(None, trends), key=lambda trend: trend.is_declining, default=None)


def _detect_ratio_trend(ratio_type: str, all_days: list[_DayCounts]) -> Trend | None:
    days = [(success_count, order_count) for success_count, order_count in all_days if order_count]
    if len(days) < _MIN_DAY_COUNT:
        return None
    ratios = [success_count / order_count for success_count, order_count in days]
    segment_length = ceil(len(days) / _SEGMENT_COUNT)
    start_ratio = median(ratios[:segment_length])
    end_ratio = median(ratios[-segment_length:])
    if abs(end_ratio - start_ratio) < _MIN_RATIO_CHANGE:
        return None

    is_improving = end_ratio > start_ratio
    sign = 1 if is_improving else -1
    if sign * _compute_correlation_z_score(ratios) < _MIN_CORRELATION_Z_SCORE:
        return None
    if sign * _compute_difference_z_score(days[:segment_length], days[-segment_length:]) < _MIN_DIFFERENCE_Z_SCORE:
        return None
    direction = TrendDirection.IMPROVING if is_improving else TrendDirection.DECLINING
    return Trend(direction, ratio_type, start_ratio, end_ratio)


def _compute_correlation_z_score(ratios: list[float]) -> float:
    """Tests Spearman's rank correlation of `ratios` with time.

    With ranks, an outage on one day is no trend, and a channel is tested against its own daily variance.
    """
    sorted_ratios = sorted(ratios)
    ranks = [bisect_left(sorted_ratios, ratio) + bisect_right(sorted_ratios, ratio) for ratio in ratios]
    transformed_correlation = atanh(_MAX_CORRELATION * correlation(range(len(ranks)), ranks))
    return transformed_correlation * sqrt((len(ranks) - _FISHER_SAMPLE_SIZE_OFFSET) / _FISHER_VARIANCE_FACTOR)


def _compute_difference_z_score(first_days: list[_DayCounts], last_days: list[_DayCounts]) -> float:
    """Applies the two-proportion z-test. The result is positive if `last_days` have the higher ratio."""
    first_success_count, first_order_count = _sum_days(first_days)
    last_success_count, last_order_count = _sum_days(last_days)
    pooled_ratio = (first_success_count + last_success_count) / (first_order_count + last_order_count)
    standard_error = sqrt(pooled_ratio * (1 - pooled_ratio) * (1 / first_order_count + 1 / last_order_count))
    return (last_success_count / last_order_count - first_success_count / first_order_count) / standard_error


def _sum_days(days: list[_DayCounts]) -> _DayCounts:
    success_counts, order_counts = zip(*days, strict=True)
    return sum(success_counts), sum(order_counts)
