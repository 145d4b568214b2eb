"""Evaluates the shipped rules on simulated channels whose outages leave the realtime ratio high or absent."""

from dataclasses import replace

import pytest

from bench.fleet.alerts import Rule
from bench.fleet.evaluation import evaluate_channels
from bench.fleet.model import Incident, Subchannel
from bench.fleet.scenarios import BLIND_SPOT_CHANNEL, VOLUME_HISTORY_HOURS
from exporter.domain.durations import DAY, HOUR

pytestmark = [pytest.mark.integration, pytest.mark.xdist_group("blind spots")]

# Seconds from the start of the simulation.
OUTAGE_START = 1200
OUTAGE_END = 2100
SIMULATION_END = 3900
OUTAGE = (OUTAGE_START, OUTAGE_END)
PERMANENT_OUTAGE = (OUTAGE_START, SIMULATION_END)
TRANSIENT_OUTAGE = (OUTAGE_START, OUTAGE_START + 15)

# Fields of an Incident.
NO_TRAFFIC = frozendict(volume_factor=0)
ALL_PENDING = frozendict(outcome_ratios={"pending": 1})
ALL_UNKNOWN = frozendict(outcome_ratios={"unknown": 1})
ALL_DECLINED = frozendict(outcome_ratios={"declined": 1})

# Fields of a ChannelModel.
LEARNED = frozendict(history_hours=VOLUME_HISTORY_HOURS)
LARGE_SUBCHANNEL = frozendict(subchannels=(Subchannel("bank", 0.9), Subchannel("", 0.1)), maintenance_subchannel="bank")
NIGHTLY_CLOSURES = tuple(
    Incident(start, start + 8 * HOUR, **NO_TRAFFIC) for start in range(OUTAGE_START, -VOLUME_HISTORY_HOURS * HOUR, -DAY)
)


def build_channel(order_rate, *incidents, **fields):
    return replace(
        BLIND_SPOT_CHANNEL, duration_seconds=SIMULATION_END, order_rate=order_rate, incidents=incidents, **fields
    )


SILENT_CASES = {
    "pending at creation, 40% abandoned": build_channel(5, payment_seconds=90, abandoned_ratio=0.4),
    "a surge of orders that start pending": build_channel(
        1, payment_seconds=120, volume_profile=((OUTAGE_START, 1), (OUTAGE_START + 5, 20))
    ),
    "a sale ends": build_channel(1, volume_profile=((1500, 1), (1505, 30), (2100, 30), (2105, 1))),
    "40% declines": build_channel(0.3, declined_ratio=0.4),
    "natural gaps": build_channel(0.02),
    "a transient spike of unknown codes": build_channel(20, Incident(*TRANSIENT_OUTAGE, **ALL_UNKNOWN)),
    "a transient traffic gap": build_channel(20, Incident(*TRANSIENT_OUTAGE, **NO_TRAFFIC)),
    "an evening decline to zero": build_channel(10, volume_profile=((OUTAGE_START, 1), (3300, 0))),
    "a learned nightly closure": build_channel(5, *NIGHTLY_CLOSURES, **LEARNED),
    "a source that is down": build_channel(5, payment_seconds=20, source_backlog=PERMANENT_OUTAGE, **LEARNED),
    "a backlog of 8 minutes": build_channel(5, payment_seconds=20, source_backlog=(OUTAGE_START, OUTAGE_START + 480)),
    "results 20 s late": build_channel(10, Incident(*PERMANENT_OUTAGE, delivery_delay_seconds=20), payment_seconds=5),
    "results 90 s late": build_channel(10, Incident(*PERMANENT_OUTAGE, delivery_delay_seconds=90), **LEARNED),
    "many resends": build_channel(5, resend_ratio=0.8),
    "maintenance": build_channel(5, Incident(*OUTAGE, **NO_TRAFFIC), maintenance=OUTAGE, **LEARNED),
    "a large subchannel has no traffic in maintenance": build_channel(
        10, Incident(*OUTAGE, subchannel="bank", **NO_TRAFFIC), maintenance=OUTAGE, **LARGE_SUBCHANNEL
    ),
    "a large subchannel has stuck orders in maintenance": build_channel(
        5, Incident(*OUTAGE, subchannel="bank", **ALL_PENDING), maintenance=OUTAGE, **LARGE_SUBCHANNEL
    ),
}
# Each case is a channel, the expected alert, and the maximum delay in seconds.
FIRING_CASES = {
    "stuck": (
        build_channel(2, Incident(*OUTAGE, **ALL_PENDING), payment_seconds=20, abandoned_ratio=0.2),
        "PaymentOrdersStuck",
        240,
    ),
    "stuck permanently": (
        build_channel(2, Incident(*PERMANENT_OUTAGE, **ALL_PENDING), has_flaky_scrapes=True),
        "PaymentOrdersStuck",
        240,
    ),
    "unknown": (
        build_channel(2, Incident(*OUTAGE, **ALL_UNKNOWN), has_flaky_scrapes=True),
        "PaymentUnknownSurge",
        180,
    ),
    "unknown, then no data": (
        build_channel(2, Incident(*PERMANENT_OUTAGE, **ALL_UNKNOWN), source_backlog=(1800, 2400)),
        "PaymentUnknownSurge",
        180,
    ),
    "declined": (
        build_channel(2, Incident(*OUTAGE, **ALL_DECLINED), declined_ratio=0.3),
        "PaymentDeclineSurge",
        270,
    ),
    "closed": (build_channel(2, Incident(*PERMANENT_OUTAGE, outcome_ratios={"closed": 1})), "PaymentDeclineSurge", 270),
    "two symptoms": (
        build_channel(5, Incident(*OUTAGE, outcome_ratios={"pending": 1, "unknown": 0.6})),
        "PaymentUnknownSurge",
        240,
    ),
    "overall ratio below the baseline": (
        build_channel(10, Incident(*OUTAGE, outcome_ratios={"declined": 0.22}), **LEARNED),
        "PaymentOverallRatioLow",
        540,
    ),
    "no traffic, without a baseline": (
        build_channel(5, Incident(*OUTAGE, **NO_TRAFFIC), has_flaky_scrapes=True),
        "PaymentTrafficLow",
        150,
    ),
    "no traffic permanently, with resends": (
        build_channel(5, Incident(*PERMANENT_OUTAGE, **NO_TRAFFIC), resend_ratio=0.5),
        "PaymentTrafficLow",
        150,
    ),
    "no traffic, then no scrapes": (
        build_channel(5, Incident(*PERMANENT_OUTAGE, **NO_TRAFFIC), scrape_outage=(1500, 2400)),
        "PaymentTrafficLow",
        150,
    ),
    "far below the expected volume": (
        build_channel(10, Incident(*OUTAGE, volume_factor=0.12), **LEARNED),
        "PaymentTrafficLow",
        180,
    ),
    "no traffic after maintenance ends": (
        build_channel(5, Incident(*PERMANENT_OUTAGE, **NO_TRAFFIC), maintenance=OUTAGE),
        "PaymentTrafficLow",
        900 + 180,
    ),
    "stuck after maintenance ends": (
        build_channel(2, Incident(*PERMANENT_OUTAGE, **ALL_PENDING), maintenance=(OUTAGE_START, 3300)),
        "PaymentOrdersStuck",
        2100 + 390,
    ),
    "no traffic during a subchannel's maintenance": (
        build_channel(
            20,
            Incident(*PERMANENT_OUTAGE, **NO_TRAFFIC),
            maintenance=(900, SIMULATION_END),
            **LARGE_SUBCHANNEL,
            **LEARNED,
        ),
        "PaymentTrafficLow",
        150,
    ),
    "a slow clock": (build_channel(5, Incident(*OUTAGE, clock_lag_seconds=360)), "PaymentEventsOld", 330),
    "a slow clock after pending": (
        build_channel(
            5, Incident(*PERMANENT_OUTAGE, clock_lag_seconds=360), payment_seconds=20, abandoned_ratio=0.2, **LEARNED
        ),
        "PaymentEventsOld",
        360,
    ),
}


@pytest.fixture(scope="module")
def firings_by_case():
    models = SILENT_CASES | {name: case[0] for name, case in FIRING_CASES.items()}
    seeded_models = [replace(model, seed=seed) for seed, model in enumerate(models.values())]
    results = evaluate_channels(seeded_models, ("blind_spots.yml",))
    return {name: alerts.pages[Rule.PAYRATE] + alerts.warnings for name, alerts in zip(models, results, strict=True)}


@pytest.mark.parametrize("name", SILENT_CASES)
def test_no_alert_fires_without_an_outage(firings_by_case, name):
    assert firings_by_case[name] == []


@pytest.mark.parametrize("name", FIRING_CASES)
def test_one_alert_lasts_as_long_as_the_outage(firings_by_case, name):
    channel, expected_alert, max_delay_seconds = FIRING_CASES[name]
    assert [firing.name for firing in firings_by_case[name]] == [expected_alert]
    [firing] = firings_by_case[name]
    [outage] = channel.incidents
    maintenance_end = 0 if channel.maintenance_subchannel else channel.maintenance[1]
    assert max(OUTAGE_START, maintenance_end) < firing.start <= OUTAGE_START + max_delay_seconds
    assert outage.end - 5 <= firing.end <= outage.end + 480
