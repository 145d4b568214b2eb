"""Estimates the level, the drift and the dispersion of one outcome's hourly ratio. No I/O.

The model: an hour's log-odds are those of the expected ratio, plus drift, plus binomial sampling noise. Residuals are
linearized, (observed - expected) / (expected * (1 - expected)), so that an hour with a count of 0 has one too.
"""

from collections.abc import Sequence
from itertools import combinations
from math import sqrt, sumprod
from typing import NamedTuple

from exporter.domain.durations import DAY
from exporter.features.baselines.models import HOURS_PER_DAY, MIN_SAMPLE_DAYS, HourlyRatios, OutcomeBaseline

# The drift of a history that has no information, and the weight of that prior in independent hours.
_PRIOR_DRIFT = 0.25
_PRIOR_DRIFT_HOURS = 2
# The same for the correlation between the drift of consecutive hours.
_PRIOR_AUTOCORRELATION = 0.6
_PRIOR_AUTOCORRELATION_HOURS = 12
_MAX_AUTOCORRELATION = 0.95
# An estimated drift has Student-t tails. It is widened to have those tails at this many standard deviations.
_TAIL_STANDARD_DEVIATIONS = 4
# That widening stops at the highest drift that is usual, or at this factor of an estimate that is near or above it.
_MAX_USUAL_DRIFT = 0.33
_MAX_UNUSUAL_WIDENING = 1.1
_DRIFT_ITERATION_COUNT = 3

# The days are partitioned into MIN_SAMPLE_DAYS folds. A pattern needs this correlation between each two folds.
_MIN_PATTERN_CORRELATION = 0.5
_MIN_PATTERN_HOURS = 8
# A pattern whose log-odds span less than this is left to the drift.
_MIN_PATTERN_RANGE = 0.1

_DISPERSION_STANDARD_ERRORS = 2
# A ratio is at least this many orders away from 0 and from 1.
_MIN_COUNT = 0.5
_SIGNIFICANT_DIGITS = 4
_MAX_RATIO = 0.9999


class _Level(NamedTuple):
    ratios: list[float]  # one value, or one for each hour of the day
    pattern_variance: float = 0  # of the log-odds of `ratios`, from estimating each hour of the day


class _Residuals(NamedTuple):
    """In log-odds, by hour."""

    values: list[float]
    sampling_variances: list[float]


def compute_outcome_baseline(ratios: HourlyRatios) -> OutcomeBaseline:
    """`ratios` has at least one hour, and no outliers."""
    mean, weights = _compute_mean(ratios)
    level = _find_daily_pattern(ratios, mean, weights) or _Level([mean])
    residuals = _compute_residuals(ratios, level)
    return OutcomeBaseline(
        ratios=[_round_significant(min(ratio, _MAX_RATIO)) for ratio in level.ratios],
        drift=_round_significant(_estimate_drift(residuals, level)),
        max_dispersion=_round_significant(_compute_max_dispersion(residuals, level)),
    )


def _compute_mean(ratios: HourlyRatios) -> tuple[float, list[float]]:
    """Returns the mean ratio, and the weight of each hour: the inverse of its variance in log-odds."""
    order_count = sum(ratios.totals)
    min_ratio = _MIN_COUNT / (order_count + 1)
    pooled_ratio = min(max(sum(ratios.counts) / order_count, min_ratio), 1 - min_ratio)
    order_variance = 1 / (pooled_ratio * (1 - pooled_ratio))
    prior_variance = _PRIOR_DRIFT**2
    weights = [1 / (order_variance / total + prior_variance) for total in ratios.totals]
    observed_ratios = [count / total for count, total in zip(ratios.counts, ratios.totals, strict=True)]
    return min(max(sumprod(observed_ratios, weights) / sum(weights), min_ratio), 1 - min_ratio), weights


def _find_daily_pattern(ratios: HourlyRatios, mean: float, weights: Sequence[float]) -> _Level | None:
    """An incident on one or two days is missing from at least one fold, so it is no pattern."""
    weight_sums = [[0.0] * HOURS_PER_DAY for _ in range(MIN_SAMPLE_DAYS)]
    difference_sums = [[0.0] * HOURS_PER_DAY for _ in range(MIN_SAMPLE_DAYS)]
    for (start, hour_of_week, _), count, total, weight in zip(*ratios, weights, strict=True):
        fold_index = start // DAY % MIN_SAMPLE_DAYS
        hour_of_day = hour_of_week % HOURS_PER_DAY
        weight_sums[fold_index][hour_of_day] += weight
        difference_sums[fold_index][hour_of_day] += weight * (count / total - mean)
    hours = [hour for hour in range(HOURS_PER_DAY) if all(fold[hour] for fold in weight_sums)]
    if len(hours) < _MIN_PATTERN_HOURS:
        return None

    hour_weights = [sum(fold[hour] for fold in weight_sums) for hour in hours]
    folds = [
        [fold_differences[hour] / fold_weights[hour] for hour in hours]
        for fold_differences, fold_weights in zip(difference_sums, weight_sums, strict=True)
    ]

    def compute_covariance(first: Sequence[float], second: Sequence[float]) -> float:
        return sumprod(hour_weights, [a * b for a, b in zip(first, second, strict=True)]) / sum(hour_weights)

    covariances = []
    for first, second in combinations(folds, 2):
        covariances.append(compute_covariance(first, second))
        max_covariance = sqrt(compute_covariance(first, first) * compute_covariance(second, second))
        if covariances[-1] <= _MIN_PATTERN_CORRELATION * max_covariance:
            return None

    # The variance that the folds share is the pattern's. The rest is noise, by which each hour is shrunk to the mean.
    signal_variance = sum(covariances) / len(covariances)
    fold_variance = sum(compute_covariance(fold, fold) for fold in folds) / len(folds)
    mean_noise_variance = max(fold_variance - signal_variance, 0) / len(folds)
    mean_hour_weight = sum(hour_weights) / len(hours)
    hourly_ratios = [mean] * HOURS_PER_DAY
    error_sum = 0.0
    for hour, hour_weight in zip(hours, hour_weights, strict=True):
        noise_variance = mean_noise_variance * mean_hour_weight / hour_weight
        signal_fraction = signal_variance / (signal_variance + noise_variance)
        ratio = mean + signal_fraction * sum(fold[hour] for fold in difference_sums) / hour_weight
        hourly_ratios[hour] = _bound_hourly_ratio(ratio, mean, hour_weight)
        error_sum += hour_weight * signal_fraction * noise_variance
    if max(hourly_ratios) - min(hourly_ratios) < _MIN_PATTERN_RANGE * mean * (1 - mean):
        return None
    return _Level(hourly_ratios, error_sum / sum(hour_weights) / (mean * (1 - mean)) ** 2)


def _bound_hourly_ratio(ratio: float, mean: float, hour_weight: float) -> float:
    """Keeps `ratio` away from 0 and 1. `hour_weight` is about the count that `mean` predicts for that hour."""
    margin = _MIN_COUNT / (hour_weight + 1)
    return min(max(ratio, margin * mean), 1 - margin * (1 - mean))


def _compute_residuals(ratios: HourlyRatios, level: _Level) -> _Residuals:
    expected_ratios = [level.ratios[hour.hour_of_week % len(level.ratios)] for hour in ratios.hours]
    sampling_variances = [
        1 / (total * ratio * (1 - ratio)) for total, ratio in zip(ratios.totals, expected_ratios, strict=True)
    ]
    columns = zip(ratios.counts, ratios.totals, expected_ratios, sampling_variances, strict=True)
    values = [(count - total * ratio) * variance for count, total, ratio, variance in columns]
    return _Residuals(values, sampling_variances)


def _estimate_drift(residuals: _Residuals, level: _Level) -> float:
    """Returns the standard deviation of a future hour's log-odds around `level`, without its sampling noise."""
    excess_squares = [value * value - variance for value, variance in zip(*residuals, strict=True)]
    variance = _PRIOR_DRIFT**2
    for _ in range(_DRIFT_ITERATION_COUNT):
        # The fraction of each hour's variance that is drift. Its square is the hour's information about the drift.
        fractions = [variance / (variance + sampling_variance) for sampling_variance in residuals.sampling_variances]
        weights = [fraction * fraction for fraction in fractions]
        information_hours = sum(weights)
        measured_variance = max(sumprod(weights, excess_squares) / information_hours, 0)
        autocorrelation = _estimate_autocorrelation(residuals.values, fractions, variance)
        # Only the drift is autocorrelated, so the correlation of the residuals is lower by its fraction.
        mean_fraction = information_hours / sum(fractions)
        independent_hours = information_hours / (
            1 + 2 * (mean_fraction * autocorrelation) ** 2 / (1 - autocorrelation**2)
        )
        degrees_of_freedom = independent_hours + _PRIOR_DRIFT_HOURS
        variance = (independent_hours * measured_variance + _PRIOR_DRIFT_HOURS * _PRIOR_DRIFT**2) / degrees_of_freedom

    mean_variance = variance * (1 + 2 * mean_fraction * autocorrelation / (1 - autocorrelation)) / sum(fractions)
    # The error of the level lowers the residuals of the history as much as it raises those of the future.
    drift = sqrt(variance + 2 * min(mean_variance, variance) + 2 * level.pattern_variance)
    tail_factor = 1 + (_TAIL_STANDARD_DEVIATIONS**2 + 1) / (4 * degrees_of_freedom)
    return min(drift * tail_factor, max(_MAX_USUAL_DRIFT, drift * _MAX_UNUSUAL_WIDENING))


def _estimate_autocorrelation(residuals: Sequence[float], fractions: Sequence[float], variance: float) -> float:
    """Returns the correlation between the drift of consecutive hours. `variance` is that of the drift."""
    weighted_residuals = [residual * fraction for residual, fraction in zip(residuals, fractions, strict=True)]
    covariance_sum = sumprod(weighted_residuals[1:], weighted_residuals[:-1])
    information_hours = sumprod(fractions[1:], fractions[:-1])
    autocorrelation = (covariance_sum / variance + _PRIOR_AUTOCORRELATION_HOURS * _PRIOR_AUTOCORRELATION) / (
        information_hours + _PRIOR_AUTOCORRELATION_HOURS
    )
    return min(max(autocorrelation, 0), _MAX_AUTOCORRELATION)


def _compute_max_dispersion(residuals: _Residuals, level: _Level) -> float:
    pearson_sum = sum([value * value / variance for value, variance in zip(*residuals, strict=True)])
    degrees_of_freedom = max(len(residuals.values) - len(level.ratios), 1)
    return max(pearson_sum / degrees_of_freedom, 1) * (1 + _DISPERSION_STANDARD_ERRORS * sqrt(2 / degrees_of_freedom))


def _round_significant(value: float) -> float:
    return float(f"{value:.{_SIGNIFICANT_DIGITS}g}")
