"""Removes the hours in which a ratio was not at its normal level. No I/O.

Ratios are compared as angles, 2 * asin(sqrt(ratio)), whose sampling variance is 1 / total at every level.
"""

from collections.abc import Sequence
from itertools import accumulate
from math import asin, sin, sqrt
from statistics import fmean, median
from typing import NamedTuple

from exporter.domain.durations import DAY
from exporter.domain.periods import DAYS_PER_WEEK
from exporter.features.baselines.models import HOURS_PER_DAY, MIN_SAMPLE_DAYS, HourlyRatios, HourSample

# Outages only raise a ratio, so this quantile is a healthy hour even if over half of the hours are an outage.
_INITIAL_LEVEL_QUANTILE = 1 / 3
# Hours with fewer orders than this, and than the median hour, are too noisy for a quantile.
_MIN_INITIAL_LEVEL_TOTAL = 20
# The spread between healthy hours is taken to be at least this angle, and at least this drift of the log-odds.
_MIN_ANGLE_SPREAD = 0.1
_MIN_DRIFT = 0.3
# A run of hours is an outlier if its deviations, each less the allowance, sum to over the limit. Both are in standard
# deviations: one hour needs 3.5, two need 2.6 each, and a long run needs little more than the allowance.
_RUN_ALLOWANCE = 1.75
_RUN_LIMIT = 1.75
# Converts a median absolute deviation to the standard deviation of a normal distribution.
_MAD_TO_STANDARD_DEVIATION = 1.4826
# A recurring pattern can lower an hour's expected success ratio to this fraction of the normal one, and no further.
_MIN_RECURRING_SUCCESS_FRACTION = 0.8
# The level has changed if over this fraction of the hours differ from the earlier ones, on each of these last days.
_LEVEL_CHANGE_FRACTION = 0.75
_LEVEL_CHANGE_DAYS = 3
# Anscombe's correction, which keeps the variance of the angle near 1 / total for small counts.
_ANSCOMBE_COUNT = 3 / 8


class _Comparison(NamedTuple):
    """The hours' angles, compared with one level."""

    level: float
    angles: list[float]
    deviations: list[float]  # the standard deviation of each angle
    scale: float  # a further factor of each deviation
    high_indexes: set[int]
    low_indexes: set[int]


def remove_outliers(ratios: HourlyRatios) -> HourlyRatios:
    """After a change of level, also removes every hour before that change. Never removes all hours."""
    if not ratios.hours:
        return ratios
    comparison = _compare_with_normal_level(ratios)
    if not comparison.high_indexes and not comparison.low_indexes:
        return ratios
    all_indexes = range(len(ratios.hours))
    normal_indexes = set(all_indexes) - comparison.high_indexes - comparison.low_indexes
    for indexes in (comparison.high_indexes, comparison.low_indexes, normal_indexes):
        if change_index := _find_level_change(ratios.hours, indexes):
            return remove_outliers(ratios.select_hours([index >= change_index for index in all_indexes]))
    outlier_indexes = _select_nonrecurring_outliers(ratios.hours, comparison)
    if len(outlier_indexes) == len(all_indexes):
        return ratios
    return ratios.select_hours([index not in outlier_indexes for index in all_indexes])


def _compare_with_normal_level(ratios: HourlyRatios) -> _Comparison:
    angles = [
        2 * asin(sqrt((count + _ANSCOMBE_COUNT) / (total + 2 * _ANSCOMBE_COUNT)))
        for count, total in zip(ratios.counts, ratios.totals, strict=True)
    ]
    min_total = min(_MIN_INITIAL_LEVEL_TOTAL, median(ratios.totals))
    sorted_angles = sorted([angle for angle, total in zip(angles, ratios.totals, strict=True) if total >= min_total])
    comparison = _compare_with_level(ratios, angles, sorted_angles[int(len(sorted_angles) * _INITIAL_LEVEL_QUANTILE)])
    outlier_indexes = comparison.high_indexes | comparison.low_indexes
    if not 0 < len(outlier_indexes) < len(angles):
        return comparison
    # The quantile is below the center of a healthy history, so the hours are compared again.
    weights = [1 / (deviation * deviation) for deviation in comparison.deviations]
    for index in outlier_indexes:
        weights[index] = 0
    return _compare_with_level(ratios, angles, fmean(angles, weights))


def _compare_with_level(ratios: HourlyRatios, angles: list[float], level: float) -> _Comparison:
    # sin(level) / 2 is the derivative of the angle by the log-odds.
    hourly_variance = max(_MIN_ANGLE_SPREAD, _MIN_DRIFT * sin(level) / 2) ** 2
    deviations = [sqrt(1 / total + hourly_variance) for total in ratios.totals]
    scores = [(angle - level) / deviation for angle, deviation in zip(angles, deviations, strict=True)]
    scale = _estimate_scale(scores)
    low_indexes = _find_runs([-score for score in scores], scale)
    return _Comparison(level, angles, deviations, scale, _find_runs(scores, scale), low_indexes)


def _select_nonrecurring_outliers(hours: Sequence[HourSample], comparison: _Comparison) -> set[int]:
    """A difference on most nights, or on most Sundays, is a recurring pattern, so its hours have their own level."""
    level, angles, deviations, scale, high_indexes, low_indexes = comparison
    max_level = 2 * asin(sqrt(1 - _MIN_RECURRING_SUCCESS_FRACTION * (1 - sin(level / 2) ** 2)))
    min_levels, max_levels = _compute_level_ranges(hours, angles, level)
    high_scores = [0.0] * len(angles)
    for index in high_indexes:
        high_scores[index] = (angles[index] - min(max_levels[hours[index].hour_of_week], max_level)) / deviations[index]
    low_scores = [0.0] * len(angles)
    for index in low_indexes:
        low_scores[index] = (min_levels[hours[index].hour_of_week] - angles[index]) / deviations[index]
    return _find_runs(high_scores, scale) | _find_runs(low_scores, scale)


def _estimate_scale(scores: Sequence[float]) -> float:
    """Returns the standard deviation of `scores`, at least 1, from the side that outliers have widened less."""
    high_scores = [score for score in scores if score >= 0]
    low_scores = [score for score in scores if score <= 0]
    if not high_scores or not low_scores:
        return 1
    return max(1, _MAD_TO_STANDARD_DEVIATION * min(median(high_scores), -median(low_scores)))


def _find_runs(scores: Sequence[float], scale: float) -> set[int]:
    """Returns the indexes of the runs of high `scores`, as a CUSUM finds them."""
    allowance = _RUN_ALLOWANCE * scale
    limit = _RUN_LIMIT * scale
    indexes: set[int] = set()
    run_start = 0
    run_sum = 0.0
    for index, score in enumerate(scores):
        if score > allowance:
            if run_sum <= 0:
                run_start = index
                run_sum = 0
            run_sum += score - allowance
            if run_sum > limit:
                indexes.update(range(run_start, index + 1))
                run_start = index + 1
                # Without this bound, a deep outage would extend its run into the healthy hours after it.
                run_sum = limit
        elif run_sum > 0:
            run_sum += score - allowance
    return indexes


def _compute_level_ranges(
    hours: Sequence[HourSample], angles: Sequence[float], level: float
) -> tuple[list[float], list[float]]:
    """Returns, by hour of the week, the lowest and the highest of `level` and of the levels that recur then."""
    angles_by_hour_of_week: list[list[float]] = [[] for _ in range(DAYS_PER_WEEK * HOURS_PER_DAY)]
    for hour, angle in zip(hours, angles, strict=True):
        angles_by_hour_of_week[hour.hour_of_week].append(angle)

    daily_ranges = []
    for hour_of_day in range(HOURS_PER_DAY):
        groups = angles_by_hour_of_week[hour_of_day::HOURS_PER_DAY]
        daily_ranges.append(_compute_recurring_range([angle for group in groups for angle in group], level))
    min_levels = []
    max_levels = []
    for day_start in range(0, len(angles_by_hour_of_week), HOURS_PER_DAY):
        groups = angles_by_hour_of_week[day_start : day_start + HOURS_PER_DAY]
        ranges = [_compute_recurring_range(group, level) for group in groups if len(group) >= MIN_SAMPLE_DAYS]
        weekday_min, weekday_max = map(median, zip(*ranges, strict=True)) if ranges else (level, level)
        min_levels += [min(weekday_min, daily_min) for daily_min, _ in daily_ranges]
        max_levels += [max(weekday_max, daily_max) for _, daily_max in daily_ranges]
    return min_levels, max_levels


def _compute_recurring_range(angles: list[float], level: float) -> tuple[float, float]:
    """Extends `level` to the angles that over half of `angles`, and at least MIN_SAMPLE_DAYS of them, reach."""
    rank = max(MIN_SAMPLE_DAYS, len(angles) // 2 + 1)
    if rank > len(angles):
        return level, level
    sorted_angles = sorted(angles)
    return min(level, sorted_angles[rank - 1]), max(level, sorted_angles[-rank])


def _find_level_change(hours: Sequence[HourSample], indexes: set[int]) -> int | None:
    """Returns the index from which most hours are in `indexes`, if they are so on the last days and were not before."""
    votes = [(index in indexes) - _LEVEL_CHANGE_FRACTION for index in range(len(hours))]
    balances_by_day = [0.0] * _LEVEL_CHANGE_DAYS
    for hour, vote in zip(reversed(hours), reversed(votes), strict=True):
        day_index = (hours[-1].start - hour.start) // DAY
        if day_index >= _LEVEL_CHANGE_DAYS:
            break
        balances_by_day[day_index] += vote
    if min(balances_by_day) <= 0:
        return None
    prefix_sums = list(accumulate(votes, initial=0))
    change_index = prefix_sums.index(min(prefix_sums))
    earlier_count = sum(index < change_index for index in indexes)
    if change_index < HOURS_PER_DAY or earlier_count > (1 - _LEVEL_CHANGE_FRACTION) * change_index:
        return None
    return change_index
