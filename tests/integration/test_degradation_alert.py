"""The degradation alerts on simulated orders, through a real Redis, the collector and promtool."""

import random
from collections import defaultdict
from contextlib import closing
from typing import NamedTuple

import pytest

from tests.support.harness import START_TIME, PipelineHarness, load_config_text, make_event
from tests.support.recorded_metrics import RecordedMetrics, evaluate_recording
from tests.support.servers import Redis

pytestmark = pytest.mark.integration
uses_shared_simulation = pytest.mark.xdist_group("page")

CHANNEL_ALERT = "PaymentChannelDegraded"
SUBCHANNEL_ALERT = "PaymentSubchannelDegraded"
FIELD_ALERT = "PaymentFieldOnlyOnFailures"

# Seconds from START_TIME.
OUTAGE_START = 420
OUTAGE_END = 720
SIMULATION_END = 1320

SCRAPE_INTERVAL_SECONDS = 5
HEALTHY_RATIO = 0.96
SUBCHANNEL_ORDER_RATE = 2
RETRY_DELAY_SECONDS = 30
RETRIED_ORDER_INTERVAL = 4


class Alert(NamedTuple):
    """Times are seconds from START_TIME."""

    name: str
    subchannel: str
    start: int
    end: int | None  # None if it still fires at SIMULATION_END


# A profile is a function from the second to the success ratio. Traffic is an iterable of (arrival second, event).


def make_constant_profile(ratio):
    return lambda second: ratio


def make_outage_profile(start, end, outage_ratio, normal_ratio=HEALTHY_RATIO):
    return lambda second: outage_ratio if start <= second < end else normal_ratio


def get_flapping_ratio(second):
    return 0.2 if OUTAGE_START <= second < 900 and second % 180 < 90 else HEALTHY_RATIO


def get_worsening_ratio(second):
    if second < OUTAGE_START:
        return 0.97
    return 0.6 if second < OUTAGE_END else 0


def generate_traffic(
    channel, order_rate, profile, subchannel=None, lag_seconds=0, success_lag_seconds=0, end=SIMULATION_END
):
    """Orders are evenly spaced at `order_rate` per second. `channel` and `subchannel` seed their random results."""
    rng = random.Random(f"{channel}/{subchannel}")
    for index in range(int(end * order_rate)):
        second = int(index / order_rate)
        is_paid = rng.random() < profile(second)
        status = "success" if is_paid else "fail"
        arrival = second + lag_seconds + (success_lag_seconds if is_paid else 0)
        yield arrival, make_event(f"{subchannel}{index}", status, START_TIME + second, channel, subchannel=subchannel)


def generate_subchannel_traffic(channel, *profiles):
    """Each profile gets a subchannel: a, b, c and so on."""
    for subchannel, profile in zip("abcdefgh", profiles, strict=False):
        yield from generate_traffic(channel, SUBCHANNEL_ORDER_RATE, profile, subchannel)


def generate_retried_traffic(channel, profile):
    """Some successful orders have a failure RETRY_DELAY_SECONDS earlier."""
    for index, (arrival, event) in enumerate(generate_traffic(channel, 10, profile)):
        yield arrival, event
        failure_second = arrival - RETRY_DELAY_SECONDS
        if index % RETRIED_ORDER_INTERVAL == 0 and failure_second >= 0 and event["status"] == "success":
            yield failure_second, event | {"status": "fail", "time": START_TIME + failure_second}


def generate_failure_only_traffic(channel, order_rate, profile, field="subchannel", paid_retry_interval=None):
    """Only failures have `field`. One in `paid_retry_interval` is then paid, by an event without it."""
    failure_count = 0
    for arrival, event in generate_traffic(channel, order_rate, profile):
        if event["status"] == "success":
            yield arrival, event
            continue
        yield arrival, event | {field: "bank"}
        if paid_retry_interval and failure_count % paid_retry_interval == 0:
            retry_second = arrival + RETRY_DELAY_SECONDS
            yield retry_second, event | {"status": "success", "time": START_TIME + retry_second}
        failure_count += 1


def record_scrapes(harness, traffic, is_sidecar_up, is_scrape_successful, *, should_retry):
    events_by_arrival = defaultdict(list)
    for arrival, event in traffic:
        events_by_arrival[arrival].append(event)

    recording = RecordedMetrics(START_TIME + SCRAPE_INTERVAL_SECONDS)
    unsent_events = []
    for second in range(1, SIMULATION_END + 1):
        harness.now = START_TIME + second
        is_scrape_due = second % SCRAPE_INTERVAL_SECONDS == 0
        unsent_events += events_by_arrival[second]
        if is_sidecar_up(second):
            harness.run_coroutine(harness.pipeline.heartbeat.send_heartbeat())
            if unsent_events and (is_scrape_due or not is_sidecar_up(second + 1)):
                harness.send_events(*unsent_events)
                unsent_events = []
            if is_scrape_due:
                harness.update_profiles()
        else:
            harness.source.mark_gap()
            if not should_retry:
                unsent_events = []
        if is_scrape_due:
            is_successful = is_scrape_successful(second // SCRAPE_INTERVAL_SECONDS)
            recording.append_scrape(list(harness.collect_families()) if is_successful else [])
    return recording


def simulate_alerts(
    directory,
    traffic,
    config_text="",
    *,
    is_sidecar_up=lambda second: True,
    is_scrape_successful=lambda tick: True,
    should_retry=True,
):
    """Returns a list of Alert for each channel that has any."""
    config = load_config_text(config_text, directory)
    with Redis(directory) as redis, closing(PipelineHarness(redis.url, config)) as harness:
        recording = record_scrapes(harness, traffic, is_sidecar_up, is_scrape_successful, should_retry=should_retry)
    alerts = {}
    for firing in evaluate_recording(recording, config, file_names=["page.yml", "fields.yml"]):
        if firing.alert in (CHANNEL_ALERT, SUBCHANNEL_ALERT, FIELD_ALERT):
            end = firing.end - START_TIME if firing.end < START_TIME + SIMULATION_END else None
            alert = Alert(firing.alert, firing.subchannel, firing.start - START_TIME, end)
            alerts.setdefault(firing.channel, []).append(alert)
    return alerts


HEALTHY_PROFILE = make_constant_profile(HEALTHY_RATIO)
OUTAGE_PROFILE = make_outage_profile(OUTAGE_START, OUTAGE_END, 0.3)
NON_ALERTING_CHANNELS = (
    *(f"spike at {start}" for start in range(OUTAGE_START, OUTAGE_START + SCRAPE_INTERVAL_SECONDS)),
    "spike, arriving late",
    "slow successes",
)


def generate_shared_traffic():
    for ratio in (0.85, 0.7, 0.5, 0):
        yield from generate_traffic(f"falls to {ratio}", 15, make_outage_profile(OUTAGE_START, OUTAGE_END, ratio))
    for start in range(OUTAGE_START, OUTAGE_START + SCRAPE_INTERVAL_SECONDS):
        yield from generate_traffic(f"spike at {start}", 10, make_outage_profile(start, start + 15, 0))
    spike_profile = make_outage_profile(OUTAGE_START, OUTAGE_START + 15, 0)
    yield from generate_traffic("spike, arriving late", 10, spike_profile, lag_seconds=12)
    yield from generate_traffic("slow successes", 15, make_constant_profile(0.93), success_lag_seconds=20)
    yield from generate_traffic("low volume", 0.05, make_outage_profile(OUTAGE_START, SIMULATION_END, 0, 1))
    yield from generate_traffic("low volume, recovers", 0.1, make_outage_profile(OUTAGE_START, OUTAGE_END, 0, 1))
    yield from generate_traffic("flaps", 5, get_flapping_ratio)
    yield from generate_traffic("goes silent", 5, OUTAGE_PROFILE, end=OUTAGE_START + 90)
    yield from generate_traffic("90 s behind", 5, OUTAGE_PROFILE, lag_seconds=90)
    degraded_profile = make_outage_profile(OUTAGE_START, OUTAGE_END, 0.5, 0.99)
    yield from generate_subchannel_traffic("one bank", degraded_profile, *[make_constant_profile(0.99)] * 7)
    yield from generate_subchannel_traffic("bank, then total", get_worsening_ratio, *[HEALTHY_PROFILE] * 7)
    yield from generate_retried_traffic("retries", make_outage_profile(OUTAGE_START, OUTAGE_END, 0.3, 0.98))
    yield from generate_subchannel_traffic("every bank", *[OUTAGE_PROFILE] * 3)


@pytest.fixture(scope="module")
def alerts(tmp_path_factory):
    return simulate_alerts(tmp_path_factory.mktemp("page"), generate_shared_traffic())


@uses_shared_simulation
@pytest.mark.parametrize(("ratio", "max_delay_seconds"), [(0.85, 100), (0.7, 50), (0.5, 45), (0, 40)])
def test_outage_fires_one_prompt_alert_that_resolves_after_recovery(alerts, ratio, max_delay_seconds):
    [(alert_name, _, start, end)] = alerts[f"falls to {ratio}"]
    assert alert_name == CHANNEL_ALERT
    assert OUTAGE_START < start <= OUTAGE_START + max_delay_seconds
    assert OUTAGE_END < end <= OUTAGE_END + 330


@uses_shared_simulation
@pytest.mark.parametrize("name", NON_ALERTING_CHANNELS)
def test_transient_spikes_and_delayed_successes_do_not_alert(alerts, name):
    assert name not in alerts


@uses_shared_simulation
def test_low_volume_channel_alerts_after_a_few_failures(alerts):
    [(_, _, start, end)] = alerts["low volume"]
    # Its level rests on only 21 earlier orders.
    assert 4 <= (start - OUTAGE_START) * 0.05 <= 14
    assert end is None
    [(_, _, start, end)] = alerts["low volume, recovers"]
    assert (start - OUTAGE_START) * 0.1 <= 10
    assert end > OUTAGE_END + 100


@uses_shared_simulation
def test_intermittent_outage_fires_one_alert(alerts):
    assert len(alerts["flaps"]) == 1


@uses_shared_simulation
def test_end_of_traffic_does_not_resolve_the_alert(alerts):
    assert [alert.end for alert in alerts["goes silent"]] == [None]


@uses_shared_simulation
def test_outage_alerts_despite_90_seconds_of_lag(alerts):
    [(_, _, start, _)] = alerts["90 s behind"]
    assert start < OUTAGE_START + 90 + 90


@uses_shared_simulation
def test_subchannel_alerts_only_in_a_healthy_channel(alerts):
    assert [(alert.name, alert.subchannel) for alert in alerts["one bank"]] == [(SUBCHANNEL_ALERT, "a")]
    assert [alert.name for alert in alerts["every bank"]] == [CHANNEL_ALERT]


@uses_shared_simulation
def test_subchannel_outage_that_later_degrades_its_channel_fires_one_alert(alerts):
    assert [(alert.name, alert.subchannel) for alert in alerts["bank, then total"]] == [(SUBCHANNEL_ALERT, "a")]


@uses_shared_simulation
def test_successfully_retried_failures_neither_start_nor_prolong_an_alert(alerts):
    [(_, _, start, end)] = alerts["retries"]
    assert OUTAGE_START < start <= OUTAGE_START + 60
    assert OUTAGE_END < end <= OUTAGE_END + 360


def test_a_field_that_only_failures_carry_warns_and_real_outages_still_page(tmp_path):
    healthy_profile = make_constant_profile(0.99)
    total_outage_profile = make_outage_profile(OUTAGE_START, SIMULATION_END, 0, 1)
    traffic = [
        *generate_failure_only_traffic("busy", 5, HEALTHY_PROFILE),
        *generate_failure_only_traffic("dimension", 1, HEALTHY_PROFILE, field="issuer"),
        *((arrival, event | {"issuer": "x"}) for arrival, event in generate_traffic("issuers", 1, HEALTHY_PROFILE)),
        *generate_failure_only_traffic("quiet", 0.1, lambda second: second % 150 != 0),
        *generate_failure_only_traffic("some retries paid", 5, HEALTHY_PROFILE, paid_retry_interval=2),
        *generate_failure_only_traffic("all retries paid", 5, HEALTHY_PROFILE, paid_retry_interval=1),
        *generate_failure_only_traffic("channel outage", 5, OUTAGE_PROFILE),
        *generate_subchannel_traffic("bank never up", make_constant_profile(0), healthy_profile),
        *generate_traffic("bank never up", 15, make_constant_profile(1), "large"),
        *generate_subchannel_traffic("only bank", total_outage_profile),
        *generate_retried_traffic("few name a bank", healthy_profile),
        *generate_traffic("few name a bank", 0.2, total_outage_profile, "a"),
    ]
    alerts = simulate_alerts(tmp_path, traffic, "dimensions: [issuer]")
    assert {channel: [alert.name for alert in channel_alerts] for channel, channel_alerts in alerts.items()} == {
        "busy": [FIELD_ALERT],
        "dimension": [FIELD_ALERT],
        "quiet": [FIELD_ALERT],
        "some retries paid": [FIELD_ALERT],
        "all retries paid": [FIELD_ALERT],
        "channel outage": [FIELD_ALERT, CHANNEL_ALERT],
        "bank never up": [SUBCHANNEL_ALERT],
        "only bank": [CHANNEL_ALERT],
        "few name a bank": [SUBCHANNEL_ALERT],
    }
    assert alerts["few name a bank"][0].end is None


@pytest.mark.parametrize("should_retry", [True, False], ids=["senders retry", "events are lost"])
def test_crash_loop_hides_only_a_mild_degradation_and_resolves_no_alert(tmp_path, should_retry):
    traffic = [
        *generate_traffic("outage", 10, OUTAGE_PROFILE),
        *generate_traffic("dip", 10, make_outage_profile(OUTAGE_START, OUTAGE_END, 0.82)),
    ]
    alerts = simulate_alerts(
        tmp_path, traffic, is_sidecar_up=lambda second: second < 300 or second % 40 < 10, should_retry=should_retry
    )
    [(_, _, start, end)] = alerts.pop("outage")
    assert start < OUTAGE_END
    assert end is None
    assert not alerts


def test_source_failure_does_not_resolve_the_alert(tmp_path):
    alerts = simulate_alerts(
        tmp_path, generate_traffic("c", 5, OUTAGE_PROFILE), is_sidecar_up=lambda second: second < OUTAGE_START + 60
    )
    assert [alert.end for alert in alerts["c"]] == [None]


def test_fluctuating_channel_alerts_once_with_every_fourth_scrape_failing(tmp_path):
    traffic = generate_traffic("c", 5, lambda second: 0.4 if second % 120 < 60 else 0.6)
    config_text = "channels: {c: {threshold: 0.9}}"
    alerts = simulate_alerts(tmp_path, traffic, config_text, is_scrape_successful=lambda tick: tick % 4 != 0)
    [(_, _, start, end)] = alerts["c"]
    assert start < 90
    assert end is None


def test_maintenance_suppresses_alerts_until_it_ends(tmp_path):
    window = f"from: {START_TIME + OUTAGE_START}, to: {START_TIME + OUTAGE_END}"
    config_text = f"""
        channels:
          on time: {{maintenance: [{{{window}}}]}}
          low volume: {{maintenance: [{{{window}}}]}}
          overruns: {{maintenance: [{{{window}}}]}}
          big bank: {{maintenance: [{{{window}, subchannel: a}}]}}
          other bank: {{maintenance: [{{{window}, subchannel: a}}]}}
    """
    total_outage_profile = make_outage_profile(OUTAGE_START, OUTAGE_END, 0)
    traffic = [
        *generate_subchannel_traffic("on time", total_outage_profile, total_outage_profile),
        *generate_traffic("low volume", 0.1, total_outage_profile),
        *generate_traffic("overruns", 5, make_outage_profile(OUTAGE_START, SIMULATION_END, 0)),
        *generate_subchannel_traffic("big bank", total_outage_profile, HEALTHY_PROFILE),
        *generate_subchannel_traffic("other bank", total_outage_profile, total_outage_profile),
    ]
    alerts = simulate_alerts(tmp_path, traffic, config_text)
    assert alerts.keys() == {"overruns", "other bank"}
    [(_, _, start, _)] = alerts["overruns"]
    assert OUTAGE_END < start <= OUTAGE_END + 75
    assert [alert.name for alert in alerts["other bank"]] == [CHANNEL_ALERT]
