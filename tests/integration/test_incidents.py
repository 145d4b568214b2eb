"""Incidents: the Alertmanager webhook, their evidence and time series, and `payrate incidents`."""

import asyncio
import itertools
import json
import subprocess
import time

import aiohttp
import pytest
import yaml

from exporter.counting.models import ReasonCount
from exporter.counting.reasons import ReasonRepository
from exporter.counting.retention import RetentionRepository
from exporter.counting.time_series import TimeSeriesRepository
from exporter.domain.durations import DAY, HOUR
from exporter.domain.outcomes import FAIL
from exporter.domain.series import Series
from exporter.features.baselines.training import train_baselines
from exporter.features.incidents.models import SampledOrder
from exporter.features.incidents.repository import IncidentRepository
from exporter.features.incidents.service import update_incidents
from exporter.generate.alertmanager import build_alertmanager_config
from tests.support.commands import run_payrate
from tests.support.harness import START_TIME, load_config_text, make_event
from tests.support.http_client import send_request
from tests.support.incidents import (
    DEGRADED_ALERT,
    deliver_alerts,
    list_stored_incidents,
    make_alert,
    make_expired_alert,
    make_webhook,
)
from tests.support.ledger import import_hours
from tests.support.polling import wait_until
from tests.support.servers import Redis

pytestmark = pytest.mark.topologies("standalone", "sentinel", "cluster")


def list_incident_ranges(harness):
    """Returns each incident's state, and its start and end relative to START_TIME."""
    return [
        (incident.state, incident.started - START_TIME, incident.ended and incident.ended - START_TIME)
        for incident in list_stored_incidents(harness)
    ]


def get_details(harness, incident):
    return harness.run_coroutine(IncidentRepository(harness.storage).get_details(incident.id))


def drop_zero_counts(counts):
    return {outcome: count for outcome, count in counts.items() if count}


def test_time_series_count_each_order_in_one_step(harness):
    ages = [0, 9, 10, 29, 30]
    harness.send_events(
        *(
            make_event(f"{age}", "success", START_TIME - age, channel=f"c{index}")
            for age in ages
            for index in range(150)
        )
    )
    all_series = [Series(f"c{index}") for index in range(151)]
    all_time_series = harness.run_coroutine(
        TimeSeriesRepository(harness.storage).read_time_series(all_series, START_TIME, 10, 3)
    )
    assert [all_time_series[series].counts["success"] for series in all_series] == [[1, 1, 2]] * 150 + [[0, 0, 0]]
    assert harness.run_coroutine(TimeSeriesRepository(harness.storage).read_time_series([], START_TIME, 10, 3)) == {}


@pytest.mark.topologies("standalone")  # uses a standalone key name
def test_reasons_are_counted_once_at_their_event_time_are_bounded_and_outlive_their_orders(make_harness):
    harness = make_harness("limits: {labels: 2}\ntimezone: Asia/Kolkata")
    for _ in range(2):
        harness.send_events(
            make_event("1", "fail", START_TIME - 1200, reason="OLD"),
            *(make_event(order_id, "fail", reason="a:b") for order_id in "234"),
        )
    for order_id, reason in [("5", "OLD"), ("6", "X"), ("7", "Y")]:
        harness.send_events(make_event(order_id, "fail", reason=reason, subchannel="s"))
    repository = TimeSeriesRepository(harness.storage)
    assert harness.run_coroutine(repository.read_top_reasons("c", START_TIME - 300, START_TIME, FAIL)) == [
        ReasonCount("a:b", 3),
        ReasonCount("(other)", 2),
        ReasonCount("OLD", 1),
    ]
    utc_offset_seconds = 19800
    day = START_TIME - (START_TIME + utc_offset_seconds) % DAY
    for harness.now in (START_TIME, START_TIME + DAY, START_TIME + DAY):
        harness.run_coroutine(RetentionRepository(harness.storage).archive_ledgers())
        assert harness.run_coroutine(ReasonRepository(harness.storage).read_days("c", day, day + DAY)) == [
            ReasonCount("a:b", 3),
            ReasonCount("(other)", 2),
            ReasonCount("OLD", 2),
        ]
        assert harness.run_coroutine(ReasonRepository(harness.storage).read_days("c", day - DAY, day)) == []
    assert harness.run_coroutine(harness.storage.client.execute_command("HKEYS", "pay:reasons:c")) == [f"d{day}"]


@pytest.mark.topologies("standalone")  # uses a standalone key name
def test_captured_evidence_is_unchanged_by_corrections_and_retention(harness):
    harness.advance_clock(150)
    harness.send_events(*(make_event(f"ok{index}", "success", harness.now - 600) for index in range(50)))
    harness.send_events(*(make_event(f"f{index}", "fail", reason="TIMEOUT", subchannel="bad") for index in range(30)))
    harness.send_events(*(make_event(f"s{index}", "success", subchannel="good") for index in range(10)))
    [incident] = deliver_alerts(harness, make_alert(harness.now - 5))
    _, evidence, time_series = get_details(harness, incident)
    assert {name: drop_zero_counts(counts) for name, counts in evidence.counts_by_window.items()} == {
        "1m": {"success": 10, "fail": 30},
        "5m": {"success": 10, "fail": 30},
        "1h": {"success": 60, "fail": 30},
    }
    assert evidence.completeness_by_window == pytest.approx({"1m": 1, "5m": 0.5, "1h": 0.04}, abs=0.01)
    assert evidence.reasons == [ReasonCount("TIMEOUT", 30)]
    assert [(name, drop_zero_counts(counts)) for name, counts in evidence.counts_by_subchannel.items()] == [
        ("bad", {"fail": 30}),
        ("good", {"success": 10}),
    ]
    assert [order.order_id[0] for order in evidence.orders] == ["f"] * 20
    assert [drop_zero_counts(point.counts) for point in time_series if drop_zero_counts(point.counts)] == [
        {"success": 50},
        drop_zero_counts(evidence.counts_by_window["1m"]),
    ]

    harness.send_events(*(make_event(f"f{index}", "success", subchannel="bad") for index in range(30)))
    harness.now += 100
    deliver_alerts(harness, make_alert(incident.started, harness.now))
    harness.now += 30 * DAY - 1
    harness.run_coroutine(RetentionRepository(harness.storage).delete_expired())
    harness.run_coroutine(update_incidents(harness.storage))
    later_details = get_details(harness, incident)
    assert (later_details.evidence, later_details.time_series[: len(time_series)], later_details.incident.state) == (
        evidence,
        time_series,
        "resolved",
    )
    harness.now += 1
    harness.run_coroutine(update_incidents(harness.storage))
    assert get_details(harness, incident) is None
    assert harness.run_coroutine(harness.storage.client.execute_command("KEYS", "pay:incident*")) == []


@pytest.mark.parametrize(
    ("name", "outcome"),
    [("PaymentOrdersStuck", "pending"), ("PaymentUnknownSurge", "unknown"), ("PaymentDeclineSurge", "declined")],
)
def test_the_sample_is_of_the_outcome_that_the_alert_is_about(harness, name, outcome):
    harness.send_events(
        *(
            make_event(status, status, START_TIME - 900, attempt_id="2")
            for status in ("fail", "pending", "unknown", "declined")
        )
    )
    [incident] = deliver_alerts(harness, make_alert(START_TIME, name=name))
    assert get_details(harness, incident).evidence.orders == [SampledOrder(outcome, "2", START_TIME - 900)]


def test_a_surge_in_a_subchannel_samples_only_that_subchannel(harness):
    harness.send_events(*(make_event(bank, "pending", START_TIME, subchannel=bank) for bank in ("icbc", "ccb")))
    [incident] = deliver_alerts(harness, make_alert(START_TIME, name="PaymentOrdersStuck", subchannel="icbc"))
    evidence = get_details(harness, incident).evidence
    assert incident.subchannel == "icbc"
    assert evidence.orders == [SampledOrder("icbc", None, START_TIME)]
    assert evidence.counts_by_window["5m"]["pending"] == 1


@pytest.mark.parametrize(
    ("name", "closed_count", "sampled_outcome", "reason_outcome", "reason"),
    [
        (DEGRADED_ALERT, 0, "fail", "fail", "TIMEOUT"),
        ("PaymentDeclineSurge", 0, "declined", "declined", "05"),
        ("PaymentDeclineSurge", 2, "closed", "declined", "05"),
        ("PaymentOverallRatioLow", 0, "declined", "declined", "05"),
    ],
)
@pytest.mark.topologies("standalone")
def test_reasons_are_of_the_orders_still_in_the_outcome_that_the_alert_is_about(
    harness, name, closed_count, sampled_outcome, reason_outcome, reason
):
    harness.send_events(make_event("f", "fail", reason="TIMEOUT"), make_event("d", "declined", reason="05"))
    for status in (reason_outcome, "success"):
        harness.send_events(*(make_event(index, status, reason="RETRIED") for index in range(3)))
    harness.send_events(*(make_event(f"c{index}", "closed") for index in range(closed_count)))
    [incident] = deliver_alerts(harness, make_alert(START_TIME, name=name))
    evidence = get_details(harness, incident).evidence
    assert (evidence.sampled_outcome, evidence.reason_outcome) == (sampled_outcome, reason_outcome)
    assert evidence.reasons == [ReasonCount(reason, 1)]


@pytest.mark.topologies("standalone")  # slow
def test_time_series_of_an_outage_longer_than_hold_counts_every_order_once(harness):
    [incident] = deliver_alerts(harness, make_alert(START_TIME))
    for minute in range(1, 161):
        harness.now = START_TIME + 60 * minute
        harness.send_events(make_event(f"{minute}", "fail" if minute <= 150 else "success"))
        if minute <= 150:
            deliver_alerts(harness, make_alert(START_TIME, harness.now if minute == 150 else None))
        harness.run_coroutine(update_incidents(harness.storage))
        harness.run_coroutine(RetentionRepository(harness.storage).delete_expired())
    time_series = get_details(harness, incident).time_series
    assert all(previous.time == point.time - point.seconds for previous, point in itertools.pairwise(time_series))
    assert [sum(point.counts[outcome] for point in time_series) for outcome in ("fail", "success")] == [150, 5]
    assert len(time_series) < 230


@pytest.mark.topologies("standalone")  # slow
def test_time_series_is_bounded_but_includes_the_resolve(harness):
    [incident] = deliver_alerts(harness, make_alert(START_TIME))
    for harness.now in range(START_TIME, START_TIME + 9 * DAY, 1800):
        deliver_alerts(harness, make_alert(START_TIME))
    harness.send_events(make_event("last", "success"))
    deliver_alerts(harness, make_alert(START_TIME, harness.now))
    time_series = get_details(harness, incident).time_series
    assert len(time_series) < 800
    assert drop_zero_counts(time_series[-1].counts) == {"success": 1}


def test_expired_orders_are_not_shown_as_zero_counts(harness):
    [incident] = deliver_alerts(harness, make_alert(START_TIME - 3 * HOUR, START_TIME - 2 * HOUR))
    _, evidence, time_series = get_details(harness, incident)
    assert (evidence.counts_by_window, time_series) == ({}, [])


@pytest.mark.topologies("standalone")  # slow
def test_any_order_of_notifications_gives_the_same_incidents(harness, redis):
    first_firing = [
        make_alert(START_TIME - 900),
        make_alert(START_TIME - 896, replica="b"),
        make_alert(START_TIME - 900, START_TIME - 600),
        make_alert(START_TIME - 896, START_TIME - 600),
    ]
    for alerts in itertools.permutations([*first_firing, make_alert(START_TIME - 300)]):
        redis.client.flushall()
        for alert in (*alerts, alerts[0]):
            deliver_alerts(harness, alert)
        assert list_incident_ranges(harness) in (
            [("firing", -300, None), ("resolved", started, -600)] for started in (-900, -896)
        )


def test_a_new_firing_seconds_after_a_resolve_is_a_new_incident(harness):
    deliver_alerts(
        harness, make_alert(START_TIME - 20), make_alert(START_TIME - 20, START_TIME - 10), make_alert(START_TIME - 9)
    )
    assert list_incident_ranges(harness) == [("firing", -9, None), ("resolved", -20, -10)]


def test_an_alert_with_no_resolve_is_no_longer_reported(harness):
    deliver_alerts(harness, make_alert(START_TIME))
    harness.now += 301
    assert (list_incident_ranges(harness), list_stored_incidents(harness, open_only=True)) == (
        [("unreported", 0, None)],
        [],
    )
    deliver_alerts(harness, make_alert(START_TIME))
    assert list_incident_ranges(harness) == [("firing", 0, None)]
    harness.now += 100
    deliver_alerts(harness, make_alert(harness.now))
    assert list_incident_ranges(harness) == [("firing", 401, None), ("unreported", 0, None)]


def test_an_alert_that_keeps_firing_after_its_resolve_reopens_the_incident(harness):
    deliver_alerts(harness, make_alert(START_TIME - 60, START_TIME))
    for harness.now, state in ((START_TIME + 60, "resolved"), (START_TIME + 180, "firing")):
        deliver_alerts(harness, make_alert(START_TIME - 58))
        assert [incident.state for incident in list_stored_incidents(harness)] == [state]


def test_an_expired_alert_is_not_resolved_and_resumes_its_incident(harness):
    [incident] = deliver_alerts(harness, make_alert(START_TIME))
    harness.now += 300
    expired_alert = make_expired_alert(START_TIME, harness.now)
    deliver_alerts(harness, expired_alert)
    assert list_incident_ranges(harness) == [("unreported", 0, None)]

    harness.now += 3000
    resumed_at = harness.now
    for alert in (make_alert(resumed_at), expired_alert):
        assert [(item.id, item.state) for item in deliver_alerts(harness, alert)] == [(incident.id, "firing")]
    harness.now += 100
    deliver_alerts(harness, make_alert(resumed_at, harness.now), expired_alert)
    assert list_incident_ranges(harness) == [("resolved", 0, 3400)]


@pytest.mark.topologies("standalone")
def test_an_alert_that_fires_over_an_hour_after_its_expiry_is_a_new_incident(harness):
    deliver_alerts(harness, make_expired_alert(START_TIME - 300, START_TIME))
    harness.now += HOUR + 1
    deliver_alerts(harness, make_alert(harness.now))
    assert list_incident_ranges(harness) == [("firing", HOUR + 1, None), ("unreported", -300, None)]


@pytest.mark.topologies("standalone")
def test_an_incident_keeps_firing_if_one_prometheus_replica_stops(harness):
    deliver_alerts(
        harness,
        make_alert(START_TIME - 900, replica="a"),
        make_expired_alert(START_TIME - 896, START_TIME, replica="b"),
    )
    assert [incident.state for incident in list_stored_incidents(harness)] == ["firing"]


@pytest.mark.topologies("standalone")
@pytest.mark.parametrize("configured_owner", ["new", "o"], ids=["reloaded", "not-yet-reloaded"])
def test_an_incident_continues_under_a_new_owner(make_harness, redis, configured_owner):
    harness = make_harness(f"owners: {{o: {{}}, new: {{}}}}\ndefault_owner: {configured_owner}")
    changed_at = START_TIME + 200
    alerts = [make_alert(START_TIME, changed_at), make_alert(changed_at + 5, owner="new"), make_alert(START_TIME)]
    for ordered_alerts in itertools.permutations(alerts):
        redis.client.flushall()
        harness.now = START_TIME
        [incident] = deliver_alerts(harness, make_alert(START_TIME))
        harness.now = changed_at + 10
        states = [deliver_alerts(harness, alert)[0].state for alert in ordered_alerts]
        assert "resolved" not in states or configured_owner == "o"
        assert [(item.id, item.state, item.owner) for item in list_stored_incidents(harness)] == [
            (incident.id, "firing", "new")
        ]
    if configured_owner == "new":
        deliver_alerts(harness, make_alert(changed_at + 5, harness.now, owner="new"))
        assert list_incident_ranges(harness) == [("resolved", 0, 210)]


@pytest.mark.topologies("standalone")
def test_the_watchdog_is_no_incident(harness):
    assert deliver_alerts(harness, make_alert(START_TIME, name="PayrateWatchdog")) == []


def test_incident_list_is_filtered_and_bounded(make_harness):
    harness = make_harness("limits: {incidents: 4}")
    for index in range(5):
        harness.now = START_TIME + 100 * index
        deliver_alerts(harness, make_alert(harness.now - 50, harness.now if index < 4 else None, channel=f"c {index}"))
    deliver_alerts(
        harness, make_alert(harness.now, name="PayrateRedisNearlyFull"), make_alert(harness.now, name="DiskFull")
    )

    def list_channels(**options):
        return [incident.channel for incident in list_stored_incidents(harness, **options)]

    assert list_channels() == ["c 4", "c 3", "c 2"]
    assert list_channels(limit=1) == list_channels(open_only=True) == ["c 4"]
    assert list_channels(channels=["c 3"]) == list_channels(since=START_TIME + 201, until=START_TIME + 350) == ["c 3"]
    assert [
        incident.alert for incident in harness.run_coroutine(IncidentRepository(harness.storage).list_firing())
    ] == [
        "PayrateRedisNearlyFull",
        DEGRADED_ALERT,
    ]


@pytest.mark.parametrize(
    ("has_incident", "labels", "expected_hours"),
    [
        (lambda index: 50 <= index < 60, {}, 230),
        (lambda index: 50 <= index < 60, {"name": "PaymentEventsLate", "severity": "warning"}, 240),
        (lambda index: 50 <= index < 60, {"subchannel": "s"}, 240),
        (lambda index: True, {}, 240),
        (lambda index: index >= 160, {}, 240),
        (lambda index: index % 24 < 2 or index == 60, {}, 239),
    ],
    ids=["outage", "warning", "subchannel", "always", "last_three_days", "nightly"],
)
def test_baseline_excludes_hours_with_a_critical_incident_unless_they_recur(
    harness, has_incident, labels, expected_hours
):
    hours = range(START_TIME - 1800 - 242 * HOUR, START_TIME - 1800 - 2 * HOUR, HOUR)
    harness.send_events(make_event("1", "success", subchannel="s"))
    for series, counts in ((Series("c"), [880, 120]), (Series("c", "s"), [440, 60])):
        harness.run_coroutine(
            import_hours(harness.storage, series, {hour: [*counts, 0, 0, 0, 0] for hour in hours}, START_TIME)
        )
    deliver_alerts(
        harness,
        *(make_alert(hour + 60, hour + 600, **labels) for index, hour in enumerate(hours) if has_incident(index)),
    )
    baselines = harness.run_coroutine(train_baselines(harness.storage, ["c"]))
    assert baselines[Series("c")].hours == expected_hours
    assert baselines[Series("c", "s")].hours == (230 if "subchannel" in labels else expected_hours)


@pytest.mark.integration
def test_routes_reach_payrate_and_each_owner_once(tmp_path):
    text = "owners: {payrate: {}, rest: {}}\ndefault_owner: rest\ncredentials: {send: [first-secret, old-secret]}"
    routes = build_alertmanager_config(
        load_config_text(text + "\nstack: {payrate_urls: ['https://pay.test/x/']}", tmp_path)
    )
    [webhook_config] = routes["receivers"][-1]["webhook_configs"]
    assert webhook_config["url"] == "https://pay.test/x/api/v1/alerts"
    assert webhook_config["http_config"]["authorization"] == {"credentials": "first-secret"}
    (tmp_path / "routes.yml").write_text(yaml.safe_dump(routes))
    for labels, receivers in (
        (f"alertname={DEGRADED_ALERT} owner=payrate", "payrate_,payrate"),
        (f"alertname={DEGRADED_ALERT} owner=gone", "payrate_,rest"),
        ("alertname=PayrateRedisDown", "payrate_,rest"),
        ("alertname=DiskFull", "rest"),
    ):
        command = ["amtool", "config", "routes", "test", f"--config.file={tmp_path / 'routes.yml'}", *labels.split()]
        assert subprocess.run(command, capture_output=True, text=True).stdout.strip() == receivers


def test_webhook_creates_incidents_that_the_command_shows(start_payrate):
    server = start_payrate({"credentials": {"send": "send-secret"}})
    now = int(time.time())
    url = f"{server.url}/api/v1/alerts"
    headers = {"Authorization": "Bearer send-secret"}
    server.post_events([make_event("A\x1b[2J", "fail", reason="TIMEOUT", subchannel="icbc")], headers)
    assert send_request(url, make_webhook(make_alert(now))).status == 401
    for body, expected_error in (
        (b"", "version 4"),
        (b'{"alerts": [{"status": "\xff"}]}', "version 4"),
        (b'{"x": ' + b"[" * 100_000, "version 4"),
        ({"version": "3", "alerts": []}, "$.version"),
        (make_webhook(make_alert(now), make_alert(now) | {"startsAt": "yesterday"}), "alerts[1].startsAt"),
        (make_webhook(make_alert(now) | {"startsAt": "0001-01-01T00:00:00Z"}), "alerts[0].startsAt"),
    ):
        response = send_request(url, body, headers)
        assert response.status == 400, response.text
        assert expected_error in response.json()["error"]
    assert "No incidents" in server.run_command("incidents").stdout

    [incident_id] = send_request(url, make_webhook(make_alert(now), make_alert(now, name="Other")), headers).json()[
        "incidents"
    ]
    assert incident_id in server.run_command("incidents", "list").stdout
    output = server.run_command("incidents", incident_id).stdout
    assert all(text in output for text in ("firing", "TIMEOUT", "icbc", "▁")) and "\x1b" not in output
    json_output = json.loads(server.run_command("incidents", "show", "--format=json", incident_id).stdout)
    assert json_output["evidence"]["orders"][0]["order_id"] == "A\x1b[2J"
    assert "there is no incident" in server.run_command("incidents", "nope").stderr

    async def post_duplicates_concurrently():
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=300), headers=headers) as session:
            posts = (
                session.post(url, json=make_webhook(make_alert(now, channel=f"c{index // 2}"))) for index in range(600)
            )
            return {response.status for response in await asyncio.gather(*posts)}

    assert asyncio.run(post_duplicates_concurrently()) == {200}
    assert len(json.loads(server.run_command("incidents", "--limit=1000", "--format=json").stdout)["incidents"]) == 301


def test_commands_without_a_config_use_the_timezone_of_serve(start_payrate, redis):
    server = start_payrate({"timezone": "Asia/Kolkata"})
    server.post_events(make_event("A", "fail"))
    [incident_id] = send_request(f"{server.url}/api/v1/alerts", make_webhook(make_alert(int(time.time())))).json()[
        "incidents"
    ]
    wait_until(lambda: redis.client.exists("pay:timezone"))
    for arguments in (["incidents"], ["incidents", incident_id], ["order", "A"]):
        assert "+05:30" in run_payrate(*arguments, f"--redis.url={redis.url}").stdout


def test_commands_list_a_firing_channel_first_and_measure_its_duration_until_now(start_payrate, harness):
    server = start_payrate()
    harness.now = int(time.time()) - 120
    server.post_events(
        [make_event(index, "fail", channel="usually_poor") for index in range(9)] + [make_event(1, "success")]
    )
    deliver_alerts(harness, make_alert(harness.now))
    statuses = json.loads(server.run_command("status", "--format=json").stdout)["channels"]
    assert [status["channel"] for status in statuses] == ["c", "usually_poor"]
    assert " 2m" in server.run_command("incidents").stdout


def test_webhook_returns_503_while_redis_is_down(start_payrate, exit_stack, tmp_path):
    redis = exit_stack.enter_context(Redis(tmp_path))
    server = start_payrate(redis_url=redis.url, flags=["--role=export"])
    body = make_webhook(make_alert(int(time.time())))
    redis.stop()
    assert send_request(f"{server.url}/api/v1/alerts", body).status == 503
    redis.start()
    assert len(send_request(f"{server.url}/api/v1/alerts", body).json()["incidents"]) == 1
