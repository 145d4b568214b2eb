"""Evaluates the shipped rules on outages that follow another disturbance, which the reference must not absorb."""

from dataclasses import replace

import pytest

from bench.fleet.alerts import Rule
from bench.fleet.evaluation import evaluate_channels
from bench.fleet.model import ChannelModel, Incident, Subchannel
from exporter.domain.durations import HOUR, MINUTE

pytestmark = [pytest.mark.integration, pytest.mark.xdist_group("outage sequences")]

OUTAGE_START = 3 * HOUR
END = OUTAGE_START + 30 * MINUTE
MAX_DELAY_SECONDS = 8 * MINUTE
CHANNEL = ChannelModel(seed=1, duration_seconds=END, history_hours=96, order_rate=2, declined_ratio=0.05)
HALVING = Incident(OUTAGE_START, END, success_factor=0.5)
DECLINE_SURGE = Incident(OUTAGE_START, END, outcome_ratios={"declined": 0.5})
CARD_TESTING = Incident(HOUR, HOUR + 30 * MINUTE, volume_factor=5, outcome_ratios={"declined": 0.8})

# Each case is a channel, and the only alert that starts after OUTAGE_START.
CASES = {
    "declines after card testing": (replace(CHANNEL, incidents=(CARD_TESTING, DECLINE_SURGE)), "PaymentDeclineSurge"),
    "an outage as a long maintenance ends": (
        replace(
            CHANNEL,
            success_ratio=0.7,
            maintenance=(HOUR, OUTAGE_START),
            incidents=(replace(HALVING, success_factor=0.3),),
        ),
        "PaymentChannelDegraded",
    ),
    "a halving of a channel that started in an outage": (
        replace(CHANNEL, history_hours=0, incidents=(Incident(0, 15 * MINUTE, success_factor=0), HALVING)),
        "PaymentChannelDegraded",
    ),
    "declines across a gap in the scrapes": (
        replace(CHANNEL, incidents=(DECLINE_SURGE,), scrape_outage=(END - 20 * MINUTE, END - 14 * MINUTE)),
        "PaymentDeclineSurge",
    ),
    "a good subchannel of a weak channel": (
        replace(
            CHANNEL,
            success_ratio=0.4,
            subchannels=(Subchannel("good", 0.45, -5), Subchannel("weak", 0.55)),
            incidents=(replace(HALVING, subchannel="good"),),
        ),
        "PaymentSubchannelDegraded",
    ),
    "a subchannel with over half of the orders": (
        replace(
            CHANNEL,
            subchannels=(Subchannel("broken", 0.52), Subchannel("healthy", 0.48)),
            incidents=(replace(HALVING, subchannel="broken", success_factor=0),),
        ),
        "PaymentSubchannelDegraded",
    ),
}


@pytest.fixture(scope="module")
def alerts_by_case():
    return dict(zip(CASES, evaluate_channels([model for model, _ in CASES.values()]), strict=True))


@pytest.mark.parametrize("name", CASES)
def test_the_outage_pages_once_and_does_not_resolve(alerts_by_case, name):
    _, expected_alert = CASES[name]
    pages = [page for page in alerts_by_case[name].pages[Rule.PAYRATE] if page.end > HOUR]
    assert [page.name for page in pages] == [expected_alert]
    [page] = pages
    assert OUTAGE_START < page.start <= OUTAGE_START + MAX_DELAY_SECONDS
    assert page.end == END
