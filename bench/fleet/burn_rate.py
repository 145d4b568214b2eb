"""The multi-window burn-rate rule of the Google SRE workbook, on a channel's total, with no `for:`.

The error budget is the channel's true normal failure ratio. A pair of windows whose limit is 100% or more stays as it
is written, and so never fires.
"""

import numpy as np

from bench.fleet.model import ChannelModel, TimeRange
from bench.fleet.order_process import Floats
from bench.fleet.traffic import Traffic
from exporter.domain.durations import HOUR, MINUTE
from exporter.domain.outcomes import FAIL, SUCCESS
from exporter.domain.series import Series
from exporter.features.backtest.window_counts import count_results
from exporter.generate.parameters import EVALUATION_INTERVAL_SECONDS

WINDOWS_BY_BURN_RATE = frozendict({14.4: (HOUR, 5 * MINUTE), 6: (6 * HOUR, 30 * MINUTE)})


def can_burn_rate_rule_fire(model: ChannelModel) -> bool:
    return min(WINDOWS_BY_BURN_RATE) * model.failure_ratio < 1


def evaluate_burn_rate_rule(model: ChannelModel, traffic: Traffic) -> list[TimeRange]:
    """Returns the ranges in which either pair of windows is over its limit."""
    times = np.arange(0, model.duration_seconds, EVALUATION_INTERVAL_SECONDS)
    results_by_outcome = {
        index: traffic.results.select_rows(traffic.results.outcome_index == index) for index in (FAIL, SUCCESS)
    }
    is_firing = np.zeros(len(times), dtype=bool)
    for burn_rate, windows_seconds in WINDOWS_BY_BURN_RATE.items():
        limit = burn_rate * model.failure_ratio
        if limit >= 1:
            continue
        is_pair_firing = np.ones(len(times), dtype=bool)
        for window_seconds in windows_seconds:
            failures, successes = (
                count_results(results, model.start_timestamp + times, window_seconds)
                + _count_past_orders(model, traffic, outcome_index, times - window_seconds)
                for outcome_index, results in results_by_outcome.items()
            )
            is_pair_firing &= failures > limit * (failures + successes)
        is_firing |= is_pair_firing
    edges = np.flatnonzero(np.diff(is_firing, prepend=False, append=False)) * EVALUATION_INTERVAL_SECONDS
    return [(start, end) for start, end in edges.reshape(-1, 2).tolist()]


def _count_past_orders(model: ChannelModel, traffic: Traffic, outcome_index: int, window_starts: np.ndarray) -> Floats:
    """Returns the history's orders after each of `window_starts`, taken as uniform within an hour."""
    hourly_counts = traffic.history.get(Series(traffic.results.channel), {})
    newest_first = [counts[outcome_index] for counts in reversed(hourly_counts.values())]
    return np.interp(-window_starts, np.arange(model.history_hours + 1) * HOUR, np.cumsum([0, *newest_first]))
