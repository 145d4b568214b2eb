"""Draws the healthy channels of a fleet. The ranges come from public data of a card acquirer and of 20 gateways."""

from dataclasses import replace
from math import exp, log

import numpy as np

from bench.fleet.model import ChannelModel, Clustering, Incident, Subchannel
from exporter.domain.durations import HOUR, MINUTE
from exporter.domain.times import HOURS_PER_WEEK

SHORT_HISTORY_HOURS = 36
HISTORY_HOURS = (0, SHORT_HISTORY_HOURS, 7 * 24, 30 * 24)


class _Sampler:
    """Rounds each value to three significant digits, so that a printed model is short and exact."""

    def __init__(self, seed: int, index: int) -> None:
        self.rng = np.random.default_rng([seed, index])

    def draw_uniform(self, low: float, high: float) -> float:
        return _round_value(self.rng.uniform(low, high))

    def draw_log_uniform(self, low: float, high: float) -> float:
        return _round_value(exp(self.rng.uniform(log(low), log(high))))

    def draw_integer(self, low: int, high: int) -> int:
        return int(self.rng.integers(low, high, endpoint=True))

    def draw_boolean(self, probability: float) -> bool:
        return self.rng.random() < probability


def _round_value(value: float) -> float:
    return float(f"{value:.3g}")


def draw_channel(seed: int, index: int, duration_seconds: int) -> ChannelModel:
    """The result depends only on the arguments, so one channel can be run again alone."""
    sampler = _Sampler(seed, index)
    model = ChannelModel(
        seed=sampler.draw_integer(0, 2**32),
        duration_seconds=duration_seconds,
        history_hours=HISTORY_HOURS[index % len(HISTORY_HOURS)],
        start_hour_of_week=sampler.draw_integer(0, HOURS_PER_WEEK - 1),
        order_rate=sampler.draw_log_uniform(0.005, 50),
        peak_hour=sampler.draw_uniform(11, 21),
        night_volume_factor=sampler.draw_log_uniform(*((0.001, 0.05) if sampler.draw_boolean(0.25) else (0.05, 0.7))),
        weekend_volume_factor=sampler.draw_uniform(0.6, 1.2),
        volume_drift=sampler.draw_uniform(0.05, 0.2),
        drift=sampler.draw_uniform(0.1, 0.3),
        drift_correlation_seconds=int(sampler.draw_log_uniform(30 * MINUTE, 4 * HOUR)),
        resend_ratio=sampler.draw_uniform(0, 0.05),
    )
    for draw_parameters in (_draw_outcomes, _draw_noise, _draw_delivery, _draw_subchannels, _draw_past_incident):
        model = draw_parameters(sampler, model)
    return model


def _draw_outcomes(sampler: _Sampler, model: ChannelModel) -> ChannelModel:
    if sampler.draw_boolean(0.5):
        # A gateway that reports declines as failures.
        model = replace(model, success_ratio=sampler.draw_uniform(0.35, 0.85))
    else:
        success_ratio = _round_value(1 - sampler.draw_log_uniform(0.01, 0.15))
        model = replace(model, success_ratio=success_ratio, declined_ratio=sampler.draw_uniform(0.08, 0.17))
    if sampler.draw_boolean(0.5):
        model = replace(
            model, unknown_ratio=sampler.draw_log_uniform(0.001, 0.02), closed_ratio=sampler.draw_uniform(0.005, 0.05)
        )
    if sampler.draw_boolean(0.3):
        model = replace(
            model, payment_seconds=sampler.draw_log_uniform(5, 90), abandoned_ratio=sampler.draw_uniform(0.02, 0.3)
        )
    return model


def _draw_noise(sampler: _Sampler, model: ChannelModel) -> ChannelModel:
    if sampler.draw_boolean(0.3):
        model = replace(model, daily_log_odds_amplitude=sampler.draw_uniform(0.1, 0.5))
    if sampler.draw_boolean(0.3):
        model = replace(model, clustering=Clustering.BURSTS if sampler.draw_boolean(0.5) else Clustering.FLUCTUATIONS)
    if sampler.draw_boolean(0.25):
        model = replace(model, spikes_per_day=sampler.draw_log_uniform(1, 24))
    return model


def _draw_delivery(sampler: _Sampler, model: ChannelModel) -> ChannelModel:
    if sampler.draw_boolean(0.5):
        model = replace(model, lag_seconds=sampler.draw_log_uniform(0.5, 5))
    if sampler.draw_boolean(0.25):
        model = replace(model, success_lag_seconds=sampler.draw_integer(2, 20))
    if sampler.draw_boolean(0.3):
        model = replace(
            model, retry_ratio=sampler.draw_uniform(0.1, 0.5), retry_seconds=sampler.draw_log_uniform(5, 3 * MINUTE)
        )
    return model


def _draw_subchannels(sampler: _Sampler, model: ChannelModel) -> ChannelModel:
    if not sampler.draw_boolean(0.3):
        return model
    # The shares follow Zipf's law.
    weights = np.arange(1, sampler.draw_integer(2, 6) + 1) ** -sampler.draw_uniform(1, 2.5)
    subchannels = tuple(
        Subchannel(f"method{index}", _round_value(share), sampler.draw_uniform(-0.6, 0.6))
        for index, share in enumerate(weights / weights.sum())
    )
    return replace(model, subchannels=subchannels)


def _draw_past_incident(sampler: _Sampler, model: ChannelModel) -> ChannelModel:
    if not (model.history_hours and sampler.draw_boolean(0.3)):
        return model
    duration_hours = sampler.draw_integer(1, 14)
    start = -sampler.draw_integer(duration_hours + 1, model.history_hours) * HOUR
    incident = Incident(start, start + duration_hours * HOUR, success_factor=sampler.draw_uniform(0.3, 0.85))
    return replace(model, incidents=(incident,))
