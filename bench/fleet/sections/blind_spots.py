"""Measures the seconds to an alert for outages that leave the realtime ratio high or absent."""

from dataclasses import replace
from itertools import product

from bench.fleet.alerts import ChannelAlerts, Rule
from bench.fleet.model import ChannelModel, Incident
from bench.fleet.runner import Runner
from bench.fleet.scenarios import BLIND_SPOT_CHANNEL, VOLUME_HISTORY_HOURS
from bench.fleet.tables import format_median_delay, print_table
from exporter.domain.durations import HOUR, MINUTE

_ORDER_RATES = (0.03, 0.2, 1, 10)
_RUN_COUNT = 5
_OUTAGE = Incident(75 * MINUTE, 75 * MINUTE + HOUR)
_PENDING_CHANNEL = replace(BLIND_SPOT_CHANNEL, payment_seconds=20, abandoned_ratio=0.1)
_LEARNED_CHANNEL = replace(BLIND_SPOT_CHANNEL, history_hours=VOLUME_HISTORY_HOURS)
_OUTAGES = frozendict(
    {
        "All orders stuck": (_PENDING_CHANNEL, replace(_OUTAGE, outcome_ratios={"pending": 1})),
        "Half stuck": (_PENDING_CHANNEL, replace(_OUTAGE, outcome_ratios={"pending": 0.5})),
        "All unknown": (BLIND_SPOT_CHANNEL, replace(_OUTAGE, outcome_ratios={"unknown": 1})),
        "30% unknown": (BLIND_SPOT_CHANNEL, replace(_OUTAGE, outcome_ratios={"unknown": 0.3})),
        "All declined": (BLIND_SPOT_CHANNEL, replace(_OUTAGE, outcome_ratios={"declined": 1})),
        "Half declined": (BLIND_SPOT_CHANNEL, replace(_OUTAGE, outcome_ratios={"declined": 0.5})),
        "All traffic lost, no history": (BLIND_SPOT_CHANNEL, replace(_OUTAGE, volume_factor=0)),
        "All traffic lost, learned volume": (_LEARNED_CHANNEL, replace(_OUTAGE, volume_factor=0)),
        "90% of traffic lost, learned volume": (_LEARNED_CHANNEL, replace(_OUTAGE, volume_factor=0.1)),
        "Clock 6 minutes slow": (BLIND_SPOT_CHANNEL, replace(_OUTAGE, clock_lag_seconds=6 * MINUTE)),
    }
)


def measure_blind_spots(runner: Runner) -> None:
    results = runner.evaluate_cases(product(_OUTAGES, _ORDER_RATES), _build_model, _RUN_COUNT)
    rows = []
    for name in _OUTAGES:
        runs = [run for rate in _ORDER_RATES for run in results[name, rate]]
        alert_names = {page.name for run in runs for page in run.list_incident_pages(Rule.PAYRATE)}
        paged_counts = (
            f"{sum(run.find_delay(rule) is not None for run in runs)} of {len(runs)}"
            for rule in (Rule.PLAIN, Rule.BURN_RATE)
        )
        cells = (_format_cell(results[name, rate]) for rate in _ORDER_RATES)
        rows.append((name, *cells, ", ".join(sorted(alert_names)) or "-", *paged_counts))
    print_table(
        "Median seconds to payrate's page for a blind spot; a dash is none within the hour",
        (
            "Outage",
            *(f"{rate} orders/s" for rate in _ORDER_RATES),
            "Pages",
            *(f"{rule}: runs paged" for rule in (Rule.PLAIN, Rule.BURN_RATE)),
        ),
        rows,
    )


def _build_model(case: tuple[str, float], seed: int) -> ChannelModel:
    name, order_rate = case
    model, incident = _OUTAGES[name]
    return replace(model, seed=seed, duration_seconds=incident.end, order_rate=order_rate, incidents=(incident,))


def _format_cell(runs: list[ChannelAlerts]) -> str:
    """Falls back to the first warning, if most runs have no page."""
    page_delay = format_median_delay(run.find_delay(Rule.PAYRATE) for run in runs)
    warning_delay = format_median_delay(map(_find_warning_delay, runs))
    return f"{warning_delay} (warning)" if page_delay == "-" != warning_delay else page_delay


def _find_warning_delay(run: ChannelAlerts) -> int | None:
    delays = (warning.start - run.incident_start for warning in run.warnings)
    return next((delay for delay in delays if delay >= 0), None)
