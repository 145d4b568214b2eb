"""Measures the seconds from a fall of a 96% channel to its page."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from statistics import geometric_mean
from typing import NamedTuple

from bench.fleet.alerts import ChannelAlerts, Rule
from bench.fleet.model import ChannelModel, Clustering, Incident
from bench.fleet.population import SHORT_HISTORY_HOURS
from bench.fleet.runner import Runner
from bench.fleet.scenarios import WARM_UP_SECONDS
from bench.fleet.tables import print_table
from exporter.domain.durations import HOUR, MINUTE


class Fall(NamedTuple):
    order_rate: float
    success_ratio: float


class Conditions(NamedTuple):
    is_clustered: bool
    has_history: bool

    def __str__(self) -> str:
        history = f"{SHORT_HISTORY_HOURS} h of history" if self.has_history else "no history"
        return f"dispersion {3 if self.is_clustered else 1}, {history}"


ALL_CONDITIONS = tuple(
    Conditions(is_clustered=is_clustered, has_history=has_history)
    for is_clustered, has_history in product((False, True), (True, False))
)
_FIRST_DAY_WARM_UP_SECONDS = 20 * MINUTE
# Varies the start against the plain rule's polls and the profile's samples.
_START_JITTER_SECONDS = 5 * MINUTE
_JITTER_STEP_SECONDS = 37
_HIGH_ORDER_RATE = 10
_RUN_COUNT = 30

# The seconds to page of commit 62387ca, whose benchmark counted a run without a page as _SHORT_OUTAGE_SECONDS.
_RELEASED_DELAYS = frozendict(
    {
        **dict(zip((Fall(50, ratio) for ratio in (0.85, 0.7, 0.5, 0)), (51, 41, 37, 35), strict=True)),
        **dict(zip((Fall(10, ratio) for ratio in (0.85, 0.7, 0.5, 0)), (71, 44, 38, 36), strict=True)),
        Fall(1, 0.7): 88,
        Fall(1, 0.5): 49,
        Fall(1, 0): 38,
        Fall(0.1, 0.5): 289,
        Fall(0.1, 0): 75,
    }
)
_SHORT_OUTAGE_SECONDS = 10 * MINUTE


def build_fall_model(
    fall: Fall, conditions: Conditions, seed: int, *, fall_seconds: int, observed_seconds: int
) -> ChannelModel:
    """The channel ends `observed_seconds` after the start of the fall."""
    warm_up_seconds = WARM_UP_SECONDS if conditions.has_history else _FIRST_DAY_WARM_UP_SECONDS
    start = warm_up_seconds + seed * _JITTER_STEP_SECONDS % _START_JITTER_SECONDS
    clustering = (Clustering.BURSTS, Clustering.FLUCTUATIONS)[seed % 2]
    model = ChannelModel(
        seed=seed,
        duration_seconds=start + observed_seconds,
        history_hours=SHORT_HISTORY_HOURS if conditions.has_history else 0,
        order_rate=fall.order_rate,
        volume_drift=0,
        clustering=clustering if conditions.is_clustered else Clustering.NONE,
    )
    incident = Incident(start, start + fall_seconds, success_factor=fall.success_ratio / model.success_ratio)
    return replace(model, incidents=(incident,))


def measure_falls(runner: Runner) -> None:
    def build_model(case: tuple[Fall, Conditions], seed: int) -> ChannelModel:
        fall, conditions = case
        seconds = _SHORT_OUTAGE_SECONDS if fall.order_rate >= _HIGH_ORDER_RATE else HOUR
        return build_fall_model(fall, conditions, seed, fall_seconds=seconds, observed_seconds=seconds)

    for conditions in ALL_CONDITIONS:
        results = runner.evaluate_cases(product(_RELEASED_DELAYS, [conditions]), build_model, _RUN_COUNT)
        _print_delays(conditions, {fall: runs for (fall, _), runs in results.items()})
    print("\nA missed fall counts as its whole duration: 10 minutes from 10 orders/s up, and an hour below.")


def _print_delays(conditions: Conditions, runs_by_fall: Mapping[Fall, list[ChannelAlerts]]) -> None:
    print_table(
        f"Seconds to page, as a geometric mean: {conditions}",
        ("Orders/s", "Fall to", *Rule, "Released"),
        (
            (
                fall.order_rate,
                f"{fall.success_ratio:.0%}",
                *(_format_delay(runs, rule) for rule in Rule),
                _RELEASED_DELAYS[fall],
            )
            for fall, runs in runs_by_fall.items()
        ),
    )
    busy_runs = [run for fall, runs in runs_by_fall.items() if fall.order_rate >= _HIGH_ORDER_RATE for run in runs]
    print(f"\nAt {_HIGH_ORDER_RATE} orders/s or more:")
    for rule in (Rule.PLAIN, Rule.BURN_RATE):
        speedup = _compute_mean_delay(busy_runs, rule) / _compute_mean_delay(busy_runs, Rule.PAYRATE)
        print(f"- {rule} takes {speedup:.2f}× as long as payrate.")
    delay_ratio = geometric_mean(
        _compute_mean_delay(runs, Rule.PAYRATE, _SHORT_OUTAGE_SECONDS) / _RELEASED_DELAYS[fall]
        for fall, runs in runs_by_fall.items()
        if fall.order_rate < _HIGH_ORDER_RATE
    )
    print(f"\nBelow that, with delays capped at 10 minutes, payrate takes {delay_ratio:.2f}× as long as the release.")


def _list_armed_runs(runs: list[ChannelAlerts], rule: Rule) -> list[ChannelAlerts]:
    """A rule that is already firing falsely has no delay. All `runs` are kept if that leaves none."""
    return [run for run in runs if not run.is_firing_before_incident(rule)] or runs


def _compute_mean_delay(runs: list[ChannelAlerts], rule: Rule, max_seconds: int = HOUR) -> float:
    delays = []
    for run in _list_armed_runs(runs, rule):
        delay = run.find_delay(rule)
        if delay is None:
            delay = run.model.duration_seconds - run.incident_start
        delays.append(min(max(delay, 1), max_seconds))
    return geometric_mean(delays)


def _format_delay(runs: list[ChannelAlerts], rule: Rule) -> str:
    armed_runs = _list_armed_runs(runs, rule)
    missed_count = sum(run.find_delay(rule) is None for run in armed_runs)
    if missed_count == len(armed_runs):
        return "missed"
    notes = [f"{missed_count} missed"] if missed_count else []
    if len(armed_runs) < len(runs):
        notes.append(f"{len(runs) - len(armed_runs)} already firing")
    return f"{_compute_mean_delay(runs, rule):.0f}" + (f" ({', '.join(notes)})" if notes else "")
