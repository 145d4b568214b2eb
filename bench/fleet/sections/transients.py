"""Counts the pages for transient spikes and for late successes. None of them should page."""

from dataclasses import replace
from itertools import product

from bench.fleet.alerts import ChannelAlerts, Rule
from bench.fleet.model import SPIKE_SECONDS, ChannelModel, Incident
from bench.fleet.runner import Runner
from bench.fleet.sections.falls import ALL_CONDITIONS, Conditions, Fall, build_fall_model
from bench.fleet.tables import print_table
from exporter.domain.durations import DAY, HOUR, MINUTE

_SPIKES = tuple(map(Fall._make, product((50, 10), (0.7, 0.5, 0))))
_SPIKE_RUN_COUNT = 50
_SPIKE_OBSERVED_SECONDS = 10 * MINUTE

_SUCCESS_LAG_SECONDS = 20
_LAGGING_ORDER_RATES = (1, 10, 50)
_LAG_RUN_COUNT = 4


def measure_transients(runner: Runner) -> None:
    spikes = runner.evaluate_cases(_SPIKES, _build_spike, _SPIKE_RUN_COUNT)
    steady_lags = runner.evaluate_cases(_LAGGING_ORDER_RATES, _build_steady_lag, _LAG_RUN_COUNT)
    sudden_lags = runner.evaluate_cases(_LAGGING_ORDER_RATES, _build_sudden_lag, _LAG_RUN_COUNT)
    lag = f"Successes {_SUCCESS_LAG_SECONDS} s late"
    runs_by_name = {
        **{
            f"A spike of {SPIKE_SECONDS} s to {spike.success_ratio:.0%}, {spike.order_rate} orders/s": runs
            for spike, runs in spikes.items()
        },
        **{f"{lag} for a day, from the first order, {rate} orders/s": runs for rate, runs in steady_lags.items()},
        **{f"{lag} for an hour, suddenly, {rate} orders/s": runs for rate, runs in sudden_lags.items()},
    }
    print_table(
        "Pages for transients",
        ("Case", "Runs", *Rule),
        ((name, len(runs), *(_count_pages(runs, rule) for rule in Rule)) for name, runs in runs_by_name.items()),
    )
    print()
    for runs in runs_by_name.values():
        for run in runs:
            if pages := run.list_incident_pages(Rule.PAYRATE):
                print(f"- {'; '.join(map(str, pages))}. `{run.model}`")


def _count_pages(runs: list[ChannelAlerts], rule: Rule) -> int:
    return sum(len(run.list_incident_pages(rule)) for run in runs)


def _select_conditions(seed: int) -> Conditions:
    return ALL_CONDITIONS[seed % len(ALL_CONDITIONS)]


def _build_spike(spike: Fall, seed: int) -> ChannelModel:
    return build_fall_model(
        spike, _select_conditions(seed), seed, fall_seconds=SPIKE_SECONDS, observed_seconds=_SPIKE_OBSERVED_SECONDS
    )


def _build_sudden_lag(order_rate: float, seed: int) -> ChannelModel:
    model = build_fall_model(
        Fall(order_rate, 0), _select_conditions(seed), seed, fall_seconds=HOUR, observed_seconds=HOUR
    )
    [fall] = model.incidents
    return replace(model, incidents=(Incident(fall.start, fall.end, success_delay_seconds=_SUCCESS_LAG_SECONDS),))


def _build_steady_lag(order_rate: float, seed: int) -> ChannelModel:
    incident = Incident(0, DAY, success_delay_seconds=_SUCCESS_LAG_SECONDS)
    return replace(_build_sudden_lag(order_rate, seed), duration_seconds=DAY, incidents=(incident,))
