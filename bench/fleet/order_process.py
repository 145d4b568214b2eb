"""Draws how many orders a channel creates, by subchannel and final outcome. History and live traffic share it."""

from collections.abc import Iterator
from math import exp, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench.fleet.model import SPIKE_SECONDS, ChannelModel, Clustering, Incident
from exporter.domain.durations import DAY, HOUR, MINUTE
from exporter.domain.outcomes import CLOSED, DECLINED, FAIL, OUTCOMES, PENDING, SUCCESS, UNKNOWN

type Floats = NDArray[np.float64]
type Integers = NDArray[np.int64]

_CLUSTERED_DISPERSION = 3
_BURST_SECONDS = 10
_FLUCTUATION_SECONDS = 30
_MIN_BETA_CONCENTRATION = 2
_HISTORY_STEP_SECONDS = _FLUCTUATION_SECONDS

_DRIFT_STEP_SECONDS = MINUTE
# After this many correlation times, the drift has no memory of an innovation.
_DRIFT_MEMORY_FACTOR = 8
# The part of a subchannel's drift variance that it shares with the other subchannels.
_SHARED_DRIFT_RATIO = 0.5

_MIN_SPIKE_INTERVAL_SECONDS = 10 * MINUTE
_MAX_SPIKE_SUCCESS_FACTOR = 0.7
_FIRST_WEEKEND_DAY = 5
_DAYS_PER_WEEK = 7


class _ExpectedCounts(NamedTuple):
    """The last axis is time."""

    by_outcome: Floats  # by subchannel and outcome
    incident_failures: Floats  # by subchannel; not in `by_outcome`, because they do not come in bursts


class OrderProcess:
    def __init__(self, model: ChannelModel, rng: np.random.Generator) -> None:
        self._model = model
        self._rng = rng
        self._knots = np.arange(
            -model.history_hours * HOUR, model.duration_seconds + _DRIFT_STEP_SECONDS, _DRIFT_STEP_SECONDS
        )
        self._volume_drift = self._draw_drift(model.volume_drift)
        self._failure_drifts = self._draw_failure_drifts()
        other_ratios = {
            DECLINED: model.declined_ratio,
            CLOSED: model.closed_ratio,
            UNKNOWN: model.unknown_ratio,
            PENDING: model.abandoned_ratio,
        }
        result_ratio = 1 - sum(other_ratios.values())
        # The orders of each other outcome per success or failure, at each knot.
        self._other_odds = {
            outcome_index: ratio / result_ratio * np.exp(self._draw_drift(model.drift))
            for outcome_index, ratio in other_ratios.items()
            if ratio
        }
        self._incidents = (*model.incidents, *self._draw_spikes())

    def draw_history_counts(self) -> Integers:
        """Returns counts by subchannel, outcome and hour."""
        hour_count = self._model.history_hours
        expected = self._compute_expected_counts(-hour_count * HOUR, 0, _HISTORY_STEP_SECONDS)
        hourly_sums = (
            counts.reshape(*counts.shape[:-1], hour_count, HOUR // _HISTORY_STEP_SECONDS).sum(axis=-1)
            for counts in expected
        )
        return self._draw_counts(_ExpectedCounts(*hourly_sums), burst_step_count=1)

    def draw_live_counts(self) -> Integers:
        """Returns counts by subchannel, outcome and second."""
        return self._draw_counts(self._compute_expected_counts(0, self._model.duration_seconds, 1), _BURST_SECONDS)

    def _draw_drift(self, hourly_deviation: float) -> Floats:
        """Returns an Ornstein-Uhlenbeck process at the knots, whose hourly means have `hourly_deviation`."""
        correlation_seconds = self._model.drift_correlation_seconds
        correlation_hours = correlation_seconds / HOUR
        hourly_variance_ratio = 2 * correlation_hours * (1 - correlation_hours * (1 - exp(-1 / correlation_hours)))
        ages = np.arange(0, _DRIFT_MEMORY_FACTOR * correlation_seconds, _DRIFT_STEP_SECONDS)
        kernel = np.exp(-ages / correlation_seconds)
        kernel *= hourly_deviation / sqrt(hourly_variance_ratio) / np.linalg.norm(kernel)
        return np.convolve(self._rng.normal(size=len(self._knots) + len(kernel) - 1), kernel, mode="valid")

    def _draw_failure_drifts(self) -> list[Floats]:
        shared_drift = self._draw_drift(self._model.drift * sqrt(_SHARED_DRIFT_RATIO))
        own_deviation = self._model.drift * sqrt(1 - _SHARED_DRIFT_RATIO)
        return [shared_drift + self._draw_drift(own_deviation) for _ in self._model.subchannels]

    def _draw_spikes(self) -> Iterator[Incident]:
        if not self._model.spikes_per_day:
            return
        min_interval = _MIN_SPIKE_INTERVAL_SECONDS + SPIKE_SECONDS
        mean_extra_interval = DAY / self._model.spikes_per_day - min_interval
        start = int(self._knots[0])
        while (start := start + min_interval + int(self._rng.exponential(mean_extra_interval))) < self._knots[-1]:
            yield Incident(start, start + SPIKE_SECONDS, success_factor=self._rng.uniform(0, _MAX_SPIKE_SUCCESS_FACTOR))

    def _compute_expected_counts(self, start: int, stop: int, step_seconds: int) -> _ExpectedCounts:
        model = self._model
        times = np.arange(start, stop, step_seconds)
        week_times = times + model.start_hour_of_week * HOUR
        # 1 at the peak hour, and -1 at night.
        daily_cycle = np.cos(2 * np.pi * (week_times - model.peak_hour * HOUR) / DAY)
        order_counts = step_seconds * self._compute_order_rates(times, daily_cycle)
        other_odds = {index: np.interp(times, self._knots, odds) for index, odds in self._other_odds.items()}
        result_counts = order_counts / (1 + sum(other_odds.values()))

        log_odds = np.log(1 / model.success_ratio - 1) - model.daily_log_odds_amplitude * daily_cycle
        by_outcome = np.zeros((len(model.subchannels), len(OUTCOMES), len(times)))
        for counts, subchannel, drift in zip(by_outcome, model.subchannels, self._failure_drifts, strict=True):
            subchannel_counts = subchannel.share * result_counts
            subchannel_log_odds = log_odds + subchannel.log_odds_offset + np.interp(times, self._knots, drift)
            failure_ratios = 1 / (1 + np.exp(-subchannel_log_odds))
            if model.clustering is Clustering.FLUCTUATIONS:
                failure_ratios = self._draw_fluctuations(failure_ratios, subchannel_counts, step_seconds)
            counts[SUCCESS] = subchannel_counts * (1 - failure_ratios)
            counts[FAIL] = subchannel_counts * failure_ratios
            for outcome_index, odds in other_odds.items():
                counts[outcome_index] = subchannel_counts * odds

        expected = _ExpectedCounts(by_outcome, np.zeros((len(model.subchannels), len(times))))
        for incident in self._incidents:
            self._apply_incident(expected, incident, times, step_seconds)
        return expected

    def _compute_order_rates(self, times: Integers, daily_cycle: Floats) -> Floats:
        model = self._model
        # The weekday's factor is interpolated between noons, so that the volume has no step at midnight.
        weekday_factors = np.where(np.arange(_DAYS_PER_WEEK) < _FIRST_WEEKEND_DAY, 1, model.weekend_volume_factor)
        noons = np.arange(_DAYS_PER_WEEK) * DAY + DAY // 2 - model.start_hour_of_week * HOUR
        profile_times, profile_factors = zip(*model.volume_profile, strict=True)
        return (
            model.order_rate
            * model.night_volume_factor ** ((1 - daily_cycle) / 2)
            * np.interp(times, noons, weekday_factors, period=_DAYS_PER_WEEK * DAY)
            * np.interp(times, profile_times, profile_factors)
            * np.exp(np.interp(times, self._knots, self._volume_drift))
        )

    def _draw_fluctuations(self, failure_ratios: Floats, result_counts: Floats, step_seconds: int) -> Floats:
        step_count = _FLUCTUATION_SECONDS // step_seconds
        means = failure_ratios[::step_count]
        concentrations = np.maximum(
            step_count * result_counts[::step_count] / (_CLUSTERED_DISPERSION - 1) - 1, _MIN_BETA_CONCENTRATION
        )
        drawn_ratios = self._rng.beta(means * concentrations, (1 - means) * concentrations)
        return drawn_ratios.repeat(step_count)[: len(failure_ratios)]

    def _apply_incident(
        self, expected: _ExpectedCounts, incident: Incident, times: Integers, step_seconds: int
    ) -> None:
        steps = slice(*np.searchsorted(times, (incident.start - step_seconds + 1, incident.end)))
        overlap_seconds = np.minimum(times[steps] + step_seconds, incident.end) - np.maximum(
            times[steps], incident.start
        )
        overlap_ratios = overlap_seconds / step_seconds
        for index, subchannel in enumerate(self._model.subchannels):
            if incident.subchannel not in (None, subchannel.name):
                continue
            counts = expected.by_outcome[index, :, steps]
            incident_failures = expected.incident_failures[index, steps]
            lost_successes = counts[SUCCESS] * overlap_ratios * (1 - incident.success_factor)
            counts[SUCCESS] -= lost_successes
            incident_failures += lost_successes
            volume_factors = 1 - overlap_ratios * (1 - incident.volume_factor)
            counts *= volume_factors
            incident_failures *= volume_factors
            for outcome, ratio in incident.outcome_ratios.items():
                moved_counts = counts * overlap_ratios * ratio
                counts -= moved_counts
                counts[OUTCOMES.index(outcome)] += moved_counts.sum(axis=0)

    def _draw_counts(self, expected: _ExpectedCounts, burst_step_count: int) -> Integers:
        """A burst of failures is spread over `burst_step_count` steps."""
        clustering = self._model.clustering
        if clustering is Clustering.RUNS:
            counts = self._draw_clustered_counts(expected.by_outcome, _CLUSTERED_DISPERSION)
        else:
            counts = self._rng.poisson(expected.by_outcome)
        if clustering is Clustering.BURSTS:
            # Only failures are clustered, so a low success ratio needs larger bursts for the same dispersion.
            variance_factor = 1 + (_CLUSTERED_DISPERSION - 1) / self._model.success_ratio
            failures = self._draw_clustered_counts(expected.by_outcome[:, FAIL], variance_factor)
            counts[:, FAIL] = self._spread_counts(failures, burst_step_count)
        counts[:, FAIL] += self._rng.poisson(expected.incident_failures)
        return counts

    def _draw_clustered_counts(self, means: Floats, variance_factor: float) -> Integers:
        """Sums a Poisson number of clusters of geometric size. The variance is `variance_factor` times the mean."""
        mean_size = (variance_factor + 1) / 2
        counts = self._rng.poisson(means / mean_size)
        has_cluster = counts > 0
        counts[has_cluster] += self._rng.negative_binomial(counts[has_cluster], 1 / mean_size)
        return counts

    def _spread_counts(self, counts: Integers, step_count: int) -> Integers:
        """Delays each order by a uniform number of steps, below `step_count`."""
        parts = self._rng.multinomial(counts, np.full(step_count, 1 / step_count))
        spread_counts = parts[..., 0].copy()
        for delay in range(1, step_count):
            spread_counts[..., delay:] += parts[..., :-delay, delay]
        return spread_counts
