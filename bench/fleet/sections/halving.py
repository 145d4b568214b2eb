"""Measures the pages of a quiet channel whose success ratio halves for 14 hours."""

from itertools import product
from statistics import fmean
from typing import NamedTuple

from bench.fleet.alerts import ChannelAlerts, Rule
from bench.fleet.model import ChannelModel, Incident
from bench.fleet.population import SHORT_HISTORY_HOURS
from bench.fleet.runner import Runner
from bench.fleet.scenarios import WARM_UP_SECONDS
from bench.fleet.tables import format_median_delay, print_table
from exporter.domain.durations import HOUR, MINUTE

_SUCCESS_RATIOS = (0.35, 0.45, 0.55, 0.63, 0.75, 0.9, 0.99)
_DRIFTS = (0.1, 0.3)
_HISTORY_HOURS = (0, SHORT_HISTORY_HOURS, 30 * 24)
_ORDERS_PER_HOUR = 200
_OUTAGE_END = WARM_UP_SECONDS + 14 * HOUR
_RUN_COUNT = 10


class _Case(NamedTuple):
    history_hours: int
    drift: float
    success_ratio: float


def measure_halving(runner: Runner) -> None:
    cases = map(_Case._make, product(_HISTORY_HOURS, _DRIFTS, _SUCCESS_RATIOS))
    results = runner.evaluate_cases(cases, _build_model, _RUN_COUNT)
    print_table(
        f"A ratio that halves at {_ORDERS_PER_HOUR} orders an hour: paged within the hour / median minutes / pages",
        ("History, h", "Drift", "Normal ratio", *Rule),
        (
            (case.history_hours, case.drift, f"{case.success_ratio:.0%}", *(_format_cell(runs, rule) for rule in Rule))
            for case, runs in results.items()
        ),
    )


def _build_model(case: _Case, seed: int) -> ChannelModel:
    return ChannelModel(
        seed=seed,
        duration_seconds=_OUTAGE_END,
        history_hours=case.history_hours,
        order_rate=_ORDERS_PER_HOUR / HOUR,
        success_ratio=case.success_ratio,
        drift=case.drift,
        incidents=(Incident(WARM_UP_SECONDS, _OUTAGE_END, success_factor=0.5),),
    )


def _format_cell(runs: list[ChannelAlerts], rule: Rule) -> str:
    if 2 * sum(run.is_firing_before_incident(rule) for run in runs) > len(runs):
        return "already firing"
    delays = [run.find_delay(rule) for run in runs]
    timely_ratio = fmean(delay is not None and delay <= HOUR for delay in delays)
    mean_page_count = fmean(len(run.list_incident_pages(rule)) for run in runs)
    return f"{timely_ratio:.0%} / {format_median_delay(delays, MINUTE)} / {mean_page_count:.1f}"
