"""Computes the statistics of a series' baseline from its hours. No I/O."""

import math
from collections.abc import Sequence
from statistics import fmean, median
from typing import NamedTuple

from exporter.domain.outcomes import FAIL, OUTCOMES, SUCCESS
from exporter.features.baselines.models import HourlyRatios, HourSample, OutcomeBaseline, RatioStatistics
from exporter.features.baselines.outcome_statistics import compute_outcome_baseline
from exporter.features.baselines.outliers import remove_outliers

# An hour is low-volume below this ratio of the median hour's orders. That threshold is clamped to the two bounds.
_LOW_VOLUME_RATIO = 0.25
_MIN_LOW_VOLUME_THRESHOLD = 20
_MAX_LOW_VOLUME_THRESHOLD = 100

_P5_QUANTILE_COUNT = 20
_DECIMAL_PLACES = 6


class HourlyStatistics(NamedTuple):
    usable_hour_count: int
    ratios: RatioStatistics
    outcomes: dict[str, OutcomeBaseline]


def compute_hourly_statistics(hours: Sequence[HourSample], *, include_overall: bool) -> HourlyStatistics:
    """`hours` are in time order. The result has no statistics unless one of them is usable."""
    failures = remove_outliers(_build_outcome_ratios(hours, FAIL))
    usable_failures = _remove_low_volume_hours(failures)
    if not usable_failures.hours:
        return HourlyStatistics(0, {}, {})

    ratios = {"realtime": _compute_mean_and_p5(usable_failures)}
    if include_overall:
        ratios["overall"] = _compute_mean_and_p5(remove_outliers(_build_overall_ratios(usable_failures.hours)))

    # These statistics weight each hour by its information, so they also use the low-volume hours of the night.
    outcomes = {OUTCOMES[FAIL]: compute_outcome_baseline(failures)}
    for outcome_index in range(FAIL + 1, len(OUTCOMES)):
        if any(hour.counts[outcome_index] for hour in failures.hours):
            outcome_ratios = remove_outliers(_build_outcome_ratios(failures.hours, outcome_index))
            outcomes[OUTCOMES[outcome_index]] = compute_outcome_baseline(outcome_ratios)
    return HourlyStatistics(len(usable_failures.hours), ratios, outcomes)


def _build_outcome_ratios(hours: Sequence[HourSample], outcome_index: int) -> HourlyRatios:
    counts = [hour.counts[outcome_index] for hour in hours]
    totals = [hour.counts[outcome_index] + hour.counts[SUCCESS] for hour in hours]
    return HourlyRatios(list(hours), counts, totals).select_hours(totals)


def _build_overall_ratios(hours: list[HourSample]) -> HourlyRatios:
    totals = [sum(hour.counts) for hour in hours]
    counts = [total - hour.counts[SUCCESS] for hour, total in zip(hours, totals, strict=True)]
    return HourlyRatios(hours, counts, totals)


def _remove_low_volume_hours(ratios: HourlyRatios) -> HourlyRatios:
    if not ratios.hours:
        return ratios
    threshold = _LOW_VOLUME_RATIO * median(ratios.totals)
    threshold = min(max(threshold, _MIN_LOW_VOLUME_THRESHOLD), _MAX_LOW_VOLUME_THRESHOLD)
    return ratios.select_hours([total >= threshold for total in ratios.totals])


def _compute_mean_and_p5(ratios: HourlyRatios) -> tuple[float, float]:
    """Returns those of the success ratio. Uses the nearest-rank method for the percentile."""
    success_ratios = sorted(1 - count / total for count, total in zip(ratios.counts, ratios.totals, strict=True))
    p5 = success_ratios[math.ceil(len(success_ratios) / _P5_QUANTILE_COUNT) - 1]
    return round(fmean(success_ratios), _DECIMAL_PLACES), round(p5, _DECIMAL_PLACES)
