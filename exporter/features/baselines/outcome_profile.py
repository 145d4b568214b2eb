"""The running statistics of one outcome's ratio, outcome / (outcome + success), in a series' live windows. No I/O."""

from math import asin, exp, sqrt
from typing import NamedTuple

import msgspec

from exporter.domain.durations import DAY, HOUR
from exporter.features.baselines.reference import (
    LONG_WINDOW,
    MEDIUM_WINDOW,
    SHORT_WINDOW,
    TESTED_WINDOWS_SECONDS,
    OutcomeReference,
)

# The time in which a sample's weight falls by a factor of e.
_DECAY_SECONDS = 2 * DAY
# The test takes logarithms of the expected ratio and of its complement.
_MIN_RATIO = 0.002
_MAX_RATIO = 0.995
_DECIMAL_PLACES = 4

# A sample this far above the reference, in any window, is excluded as an outage.
_OUTLIER_STANDARD_DEVIATIONS = 3
# After an outage in the 1h window, samples are excluded until that is back within this.
_RESUMPTION_STANDARD_DEVIATIONS = 2
# After this time, the excluded level is the new normal.
_MAX_OUTAGE_SECONDS = 3 * DAY
# The same for an excess that costs no paid orders. A new series learns that at once, as it may be a bias.
_MAX_HARMLESS_OUTLIER_SECONDS = 3 * HOUR
# After this time, an outage would fill the 1h window. An excess in the shorter ones alone is a new bias.
_MAX_SHORT_OUTLIER_SECONDS = HOUR
# A series with no baseline started in an outage if its success ratio then rises by this factor.
_RECOVERY_FACTOR = 1.6
# The first samples cannot distinguish retries from an outage that has just begun, so their bias is limited.
_MIN_BIAS_SAMPLE_COUNT = 3
_MAX_EARLY_FAILURE_BIAS = 0.25
# The same for a series with a baseline, as a fraction of level * (1 - level), until it has orders over 5 minutes old.
_MAX_UNSETTLED_RELATIVE_BIAS = 0.6

# This many orders at the expected ratio are added to the last hour, so that a few orders do not move the reference.
_RECENT_EXCESS_PRIOR_ORDERS = 50

_PRIOR_DISPERSION = 1.35
_PRIOR_DISPERSION_WEIGHT = 5  # in samples
# Limits what one transient spike adds to the dispersion.
_MAX_SQUARED_RESIDUAL = 25
# Limits what the first samples of an outage add to the dispersion of a new series.
_MAX_DISPERSION_STEP = 0.12
_NEW_SERIES_SECONDS = HOUR
# With fewer results than this in the 1m window, the dispersion is measured on the 5m window.
_MIN_SHORT_WINDOW_RESULTS = 100

# A ratio moves away from the level of its first minutes gradually, so the prior drift grows with the observed time.
_INITIAL_PRIOR_DRIFT = 0.15
_PRIOR_DRIFT = 0.33
_PRIOR_DRIFT_GROWTH_SECONDS = HOUR
_PRIOR_DRIFT_WEIGHT = 4  # in hours


class LearnedLevel(NamedTuple):
    """An outcome's baseline for one hour of the day."""

    ratio: float
    drift: float
    max_dispersion: float


class OutcomeSample(NamedTuple):
    time: int
    interval_seconds: int  # between samples
    is_failure: bool
    counts: list[int]  # the outcome's orders, by window
    totals: list[int]  # those and the successes, by window

    @property
    def decay_factor(self) -> float:
        return exp(-self.interval_seconds / _DECAY_SECONDS)


class WeightedMean(msgspec.Struct, array_like=True, gc=False):
    weighted_sum: float = 0
    weight: float = 0

    def add_value(self, value: float, weight: float, decay_factor: float) -> None:
        self.weighted_sum = self.weighted_sum * decay_factor + value * weight
        self.weight = self.weight * decay_factor + weight

    def compute_mean(self, prior: float, prior_weight: float) -> float:
        return (self.weighted_sum + prior * prior_weight) / (self.weight + prior_weight)


class Residual(NamedTuple):
    time: int
    window_index: int
    excess_count: float
    variance: float  # a binomial's


class OutcomeProfile(msgspec.Struct, array_like=True):
    """Stored as a JSON array, so the order of the fields is fixed."""

    sample_count: int = 0
    observed_seconds: int = 0
    # Sums of the samples, by window. Each sample has the weight of its interval over the 5m window's length.
    counts: list[float] = msgspec.field(default_factory=lambda: [0.0] * len(TESTED_WINDOWS_SECONDS))
    totals: list[float] = msgspec.field(default_factory=lambda: [0.0] * len(TESTED_WINDOWS_SECONDS))
    result_count: float = 0  # the distinct orders behind the sums
    dispersion: WeightedMean = msgspec.field(default_factory=WeightedMean)
    squared_drift: WeightedMean = msgspec.field(default_factory=WeightedMean)
    last_residual: Residual | None = None
    recent_excess: float = 0
    # For how long, in consecutive samples, the 1h window has been an outlier; only the shorter ones; and far better.
    outage_seconds: int = 0
    short_outlier_seconds: int = 0
    recovered_seconds: int = 0

    def compute_reference(self, learned: LearnedLevel | None, *, is_failure: bool) -> OutcomeReference:
        prior_dispersion = min(_PRIOR_DISPERSION, learned.max_dispersion) if learned else _PRIOR_DISPERSION
        dispersion = max(1, self.dispersion.compute_mean(prior_dispersion, _PRIOR_DISPERSION_WEIGHT))
        max_bias = _MAX_EARLY_FAILURE_BIAS if is_failure and self.sample_count < _MIN_BIAS_SAMPLE_COUNT else 1
        if learned:
            level = learned.ratio
            squared_drift = max(learned.drift**2, self.squared_drift.compute_mean(0, _PRIOR_DRIFT_WEIGHT))
            unbiased_ratio = self._compute_settled_ratio()
            if unbiased_ratio is None:
                unbiased_ratio = level
                max_bias = _MAX_UNSETTLED_RELATIVE_BIAS * level * (1 - level) if is_failure else 1
        else:
            unbiased_ratio = _divide(self.counts[LONG_WINDOW], self.totals[LONG_WINDOW])
            # Half an order of each kind keeps the level of a few orders away from 0 and 1.
            level = (unbiased_ratio * self.result_count + 0.5) / (self.result_count + 1)
            level_variance = dispersion / ((self.result_count + 1) * level * (1 - level))
            squared_drift = self._estimate_unlearned_squared_drift() + level_variance

        ratios = []
        for count, total in zip(self.counts, self.totals, strict=True):
            ratio = level + min(self._compute_bias(count, total, unbiased_ratio), max_bias)
            ratios.append(round(min(max(ratio, _MIN_RATIO), _MAX_RATIO), _DECIMAL_PLACES))
        statistics = (dispersion, sqrt(squared_drift), self.recent_excess)
        return OutcomeReference(ratios, *(round(value, _DECIMAL_PLACES) for value in statistics))

    def add_sample(self, sample: OutcomeSample, learned: LearnedLevel | None, *, may_be_outage: bool) -> bool:
        """Returns whether `sample` is an outlier. One that is not an outage is excluded only for a while."""
        if not self.sample_count or not (self.counts[LONG_WINDOW] or sample.counts[LONG_WINDOW]):
            self._add_counts(sample)
            return False

        reference = self.compute_reference(learned, is_failure=sample.is_failure)
        scores = _compute_standard_scores(sample, reference)
        is_long_outlier = scores[LONG_WINDOW] > (
            _RESUMPTION_STANDARD_DEVIATIONS if self.outage_seconds else _OUTLIER_STANDARD_DEVIATIONS
        )
        # Until a series with a baseline has settled orders, its short windows' bias is unknown.
        is_bias_known = learned is None or self._compute_settled_ratio() is not None
        is_short_outlier = is_bias_known and max(scores[:LONG_WINDOW]) > _OUTLIER_STANDARD_DEVIATIONS
        # A cluster of failures is one outlier, and belongs in the dispersion. An outage is a sequence of them.
        if not (self.outage_seconds or self.short_outlier_seconds):
            self._update_dispersion(sample, reference)
        self.outage_seconds = self.outage_seconds + sample.interval_seconds if is_long_outlier else 0
        is_only_short = is_short_outlier and not is_long_outlier
        self.short_outlier_seconds = self.short_outlier_seconds + sample.interval_seconds if is_only_short else 0
        has_recovered = learned is None and _has_recovered(sample, reference, scores[MEDIUM_WINDOW])
        self.recovered_seconds = self.recovered_seconds + sample.interval_seconds if has_recovered else 0

        if self.recovered_seconds > TESTED_WINDOWS_SECONDS[MEDIUM_WINDOW]:
            # The 1h window still has the outage, so the 5m window replaces it.
            counts, totals = (
                [*values[:LONG_WINDOW], values[MEDIUM_WINDOW]] for values in (sample.counts, sample.totals)
            )
            self._restart(sample._replace(counts=counts, totals=totals))
        elif self.outage_seconds > _MAX_OUTAGE_SECONDS or self.short_outlier_seconds > _MAX_SHORT_OUTLIER_SECONDS:
            self._restart(sample)
        elif not (is_long_outlier or is_short_outlier):
            self._update_drift(sample, reference)
            total = sample.totals[LONG_WINDOW]
            excess_count = sample.counts[LONG_WINDOW] - total * reference.ratios[LONG_WINDOW]
            self.recent_excess = max(0, excess_count / (total + _RECENT_EXCESS_PRIOR_ORDERS))
            self._add_counts(sample)
        elif not may_be_outage and (
            self.observed_seconds < _NEW_SERIES_SECONDS or self.outage_seconds > _MAX_HARMLESS_OUTLIER_SECONDS
        ):
            self._add_counts(sample)
        return is_long_outlier or is_short_outlier

    def _restart(self, sample: OutcomeSample) -> None:
        """The earlier samples no longer describe the series' ratios. Its dispersion is kept."""
        self.counts = [0] * len(self.counts)
        self.totals = [0] * len(self.totals)
        self.squared_drift = WeightedMean()
        self.recent_excess = self.outage_seconds = self.short_outlier_seconds = self.recovered_seconds = 0
        self._add_counts(sample)

    def _add_counts(self, sample: OutcomeSample) -> None:
        decay_factor = sample.decay_factor
        weight = sample.interval_seconds / TESTED_WINDOWS_SECONDS[MEDIUM_WINDOW]
        self.counts = [old * decay_factor + new * weight for old, new in zip(self.counts, sample.counts, strict=True)]
        self.totals = [old * decay_factor + new * weight for old, new in zip(self.totals, sample.totals, strict=True)]
        self.result_count = max(self.totals[MEDIUM_WINDOW], sample.totals[LONG_WINDOW])
        self.sample_count += 1
        self.observed_seconds += sample.interval_seconds

    def _compute_settled_ratio(self) -> float | None:
        """Returns the ratio of the orders that were over 5 minutes old, and so free of lag and retries."""
        total = self.totals[LONG_WINDOW] - self.totals[MEDIUM_WINDOW]
        return (self.counts[LONG_WINDOW] - self.counts[MEDIUM_WINDOW]) / total if total > 0 else None

    def _compute_bias(self, count: float, total: float, unbiased_ratio: float) -> float:
        """Returns how far a window's ratio is above `unbiased_ratio`, less one standard error."""
        if count <= unbiased_ratio * total:
            return 0
        ratio = count / total
        result_count = max(min(total, self.result_count), 1)
        return max(0, ratio - unbiased_ratio - sqrt(ratio * (1 - ratio) / result_count))

    def _estimate_unlearned_squared_drift(self) -> float:
        remaining_fraction = exp(-self.observed_seconds / _PRIOR_DRIFT_GROWTH_SECONDS)
        prior = _PRIOR_DRIFT - (_PRIOR_DRIFT - _INITIAL_PRIOR_DRIFT) * remaining_fraction
        return max(_INITIAL_PRIOR_DRIFT**2, self.squared_drift.compute_mean(prior**2, _PRIOR_DRIFT_WEIGHT))

    def _update_dispersion(self, sample: OutcomeSample, reference: OutcomeReference) -> None:
        """Uses the difference between two consecutive windows, in which the drift cancels."""
        is_busy = sample.totals[SHORT_WINDOW] >= _MIN_SHORT_WINDOW_RESULTS
        is_medium_overlapping = sample.interval_seconds < TESTED_WINDOWS_SECONDS[MEDIUM_WINDOW]
        window_index = SHORT_WINDOW if is_busy or is_medium_overlapping else MEDIUM_WINDOW
        previous = self.last_residual
        if (
            previous
            and sample.time - previous.time <= TESTED_WINDOWS_SECONDS[window_index] - sample.interval_seconds / 2
        ):
            return
        ratio = reference.ratios[window_index]
        total = sample.totals[window_index]
        current = Residual(
            sample.time, window_index, sample.counts[window_index] - total * ratio, total * ratio * (1 - ratio)
        )
        self.last_residual = current
        if (
            previous
            and previous.window_index == window_index
            and (variance := (previous.variance + current.variance) / 2)
        ):
            squared_difference = (current.excess_count - previous.excess_count) ** 2 / 2
            squared_difference = min(squared_difference, _MAX_SQUARED_RESIDUAL * max(variance, 1))
            # A window that should have under one such order carries only that much information.
            weight = min(variance, 1)
            value = squared_difference / variance
            if self.observed_seconds < _NEW_SERIES_SECONDS:
                max_increase = _MAX_DISPERSION_STEP * (self.dispersion.weight + _PRIOR_DISPERSION_WEIGHT) / weight
                value = min(value, reference.dispersion + max_increase)
            self.dispersion.add_value(value, weight, sample.decay_factor)

    def _update_drift(self, sample: OutcomeSample, reference: OutcomeReference) -> None:
        """Uses the 5m window if drift exceeds its sampling noise, and else the 1h window."""
        for window_index in (MEDIUM_WINDOW, LONG_WINDOW):
            ratio = reference.ratios[window_index]
            variance = sample.totals[window_index] * ratio * (1 - ratio)
            if variance * _PRIOR_DRIFT**2 > reference.dispersion:
                break
        if variance:
            # To first order, these are on the scale of the log-odds.
            deviation = (sample.counts[window_index] - sample.totals[window_index] * ratio) / variance
            sampling_variance = reference.dispersion / variance
            information = (_PRIOR_DRIFT**2 / (_PRIOR_DRIFT**2 + sampling_variance)) ** 2
            weight = information * sample.interval_seconds / HOUR
            max_square = _OUTLIER_STANDARD_DEVIATIONS**2 * (_PRIOR_DRIFT**2 + sampling_variance)
            self.squared_drift.add_value(min(deviation**2, max_square) - sampling_variance, weight, sample.decay_factor)


def _divide(count: float, total: float) -> float:
    return count / total if total else 0


def _compute_standard_scores(sample: OutcomeSample, reference: OutcomeReference) -> list[float]:
    """Returns how many standard deviations each window's ratio is above the reference."""
    scores = []
    for count, total, ratio in zip(sample.counts, sample.totals, reference.ratios, strict=True):
        if total:
            # On the scale 2·asin(√ratio), the sampling variance does not depend on the ratio.
            distance = 2 * (asin(sqrt(count / total)) - asin(sqrt(ratio)))
            scores.append(distance / sqrt(reference.dispersion / total + ratio * (1 - ratio) * reference.drift**2))
        else:
            scores.append(0)
    return scores


def _has_recovered(sample: OutcomeSample, reference: OutcomeReference, standard_score: float) -> bool:
    """Returns whether the 5m window is so far better than the reference that the series started in an outage."""
    success_ratio = 1 - _divide(sample.counts[MEDIUM_WINDOW], sample.totals[MEDIUM_WINDOW])
    expected_success_ratio = 1 - reference.ratios[LONG_WINDOW]
    return standard_score < -_OUTLIER_STANDARD_DEVIATIONS and success_ratio > _RECOVERY_FACTOR * expected_success_ratio
