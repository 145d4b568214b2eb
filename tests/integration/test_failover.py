"""Failovers from alert to push: proposals, the guard, decisions, deliveries and recovery."""

import asyncio
import getpass
import itertools
import json
import os
import re
import signal
import threading
import time
from dataclasses import replace
from urllib.parse import parse_qs

import pytest
import yaml

from exporter.config.loader import ConfigError
from exporter.domain.durations import DAY, HOUR
from exporter.domain.series import Series
from exporter.features.baselines.training import train_baselines
from exporter.features.failover.cli import get_os_user
from exporter.features.failover.decisions import Decision, FailoverDecisionError
from exporter.features.failover.delivery_client import send_delivery_request
from exporter.features.failover.factory import build_failover_services
from exporter.features.failover.guard import compute_restore_threshold, evaluate_backup
from exporter.features.failover.guard_models import ChannelStats, GuardContext, WindowCounts
from exporter.features.failover.guard_reader import GuardReader
from exporter.features.failover.guard_traffic import estimate_load, estimate_traffic_to_move
from exporter.features.failover.models import Failover, WeightChange
from exporter.features.failover.recovery import RecoveryCache
from exporter.features.failover.repository import FailoverRepository
from exporter.features.maintenance.models import MaintenanceWindow
from exporter.features.maintenance.repository import MaintenanceRepository
from tests.support.harness import START_TIME, load_config_text, make_event
from tests.support.http_client import send_request
from tests.support.incidents import deliver_alerts, list_stored_incidents, make_alert, make_expired_alert, make_webhook
from tests.support.ledger import import_hours
from tests.support.mock_http import MockHttpServer
from tests.support.paths import REPOSITORY_ROOT
from tests.support.polling import wait_until
from tests.support.servers import Etcd

pytestmark = pytest.mark.topologies("standalone", "sentinel", "cluster")
CHANNELS = {"a": {"backups": ["b"], "weight": 200}, "b": {"backups": ["a"], "capacity": 5}, "c": {"backups": ["b"]}}
GUARD_THRESHOLD = 0.92
BLOCKED_RESPONSE_TIMEOUT_SECONDS = 30


def make_events(channel, now, orders_per_second, failure_ratio=0.0, duration_seconds=300):
    """Returns orders and failures that are evenly spread over the `duration_seconds` up to `now`."""
    order_count = int(orders_per_second * duration_seconds)
    events = []
    for index in range(order_count):
        is_failure = int((index + 1) * failure_ratio) > int(index * failure_ratio)
        event_time = now - index * duration_seconds // order_count
        events.append(make_event(f"{now}-{index}", "fail" if is_failure else "success", event_time, channel=channel))
    return events


def mark_covered(redis_client, now):
    """Makes every window around `now` complete."""
    redis_client.zadd("pay:seconds:http", {second: second for second in range(now - 400, now + 60)})


def load_documented_config(heading, url):
    """Returns the `failover` section of the guide's example under `heading`, with its requests sent to `url`."""
    guide = (REPOSITORY_ROOT / "docs" / "guides" / "failover.md").read_text()
    section = guide.partition(f"### {heading}\n")[2]
    example = section.split("```")[1].removeprefix("yaml")
    return yaml.safe_load(re.sub(r"http://\w+\.example:\d+", url, example))["failover"]


def make_push_config(receiver):
    return {"url": receiver.url + "/{channel}", "body": {"weight": "{weight}"}}


def make_channel_stats(
    channel="b", window=(294, 6), last_minute=(59, 1), last_15_seconds=(15, 0), completeness=1, **fields
):
    """Each window is a count of successes and a count of failures."""
    counts_by_seconds = {300: window, 60: last_minute, 15: last_15_seconds}
    windows = [
        WindowCounts(window_seconds, *counts, sum(counts), completeness)
        for window_seconds, counts in counts_by_seconds.items()
    ]
    return ChannelStats(channel, *windows, **fields)


class FailoverDriver:
    """Runs the failover services of one process synchronously. The default channel is `a`."""

    def __init__(self, harness, redis):
        self.harness = harness
        self.redis = redis
        self.storage = harness.storage
        self.repository = FailoverRepository(self.storage)
        self.recovery_cache = RecoveryCache()
        self.services = build_failover_services(self.storage, self.recovery_cache)
        harness.advance_clock(1)
        self.alert_start = harness.now

    def run_coroutine(self, coroutine):
        return self.harness.run_coroutine(coroutine)

    def simulate_traffic(self, duration_seconds, **traffic_by_channel):
        """Advances the clock. Each channel's traffic is its orders per second and its failure ratio."""
        self.harness.now += duration_seconds
        now = self.harness.now
        mark_covered(self.redis.client, now)
        for channel, (orders_per_second, failure_ratio) in traffic_by_channel.items():
            self.harness.send_events(*make_events(channel, now, orders_per_second, failure_ratio, duration_seconds))

    def report_alert(self, channel="a", ended_at=None, started_at=None, **labels):
        """Returns the channel's latest failover."""
        alert = make_alert(started_at or self.alert_start, ended_at, channel=channel, **labels)
        self.evaluate_failovers(deliver_alerts(self.harness, alert))
        return self.find_failover(channel)

    def evaluate_failovers(self, incidents=None):
        self.run_coroutine(self.services.proposals.evaluate_failovers(incidents))

    def find_failover(self, id_or_channel="a"):
        return self.run_coroutine(self.repository.find_failover(id_or_channel))

    def apply_decision(self, action, id_or_channel="a", **fields):
        decision = Decision(action, id_or_channel, "tester", **fields)
        return self.run_coroutine(self.services.decisions.apply_decision(decision))

    def restore_fully(self):
        for target_percent in (5, 25, 100):
            self.apply_decision("restore", target_percent=target_percent, reason="the provider confirms")

    def deliver_if_due(self, kind="push"):
        """Returns the latest failover."""
        self.run_coroutine(self.services.delivery.deliver_if_due("a", kind))
        return self.find_failover()

    def read_audit_log(self):
        return self.run_coroutine(self.repository.read_audit_log(self.find_failover().id))

    def read_audit_actions(self):
        return [entry.action for entry in self.read_audit_log()]

    def read_weight(self):
        """Also recovers lost decisions, as /api/v1/weights does."""
        return self.run_coroutine(self.services.queries.read_weights())["a"]

    def scrape_value(self, metric_name, **labels):
        return self.harness.scrape_metrics().get_value(metric_name, **labels)


@pytest.fixture
def start_process(make_harness, redis):
    def start_driver(**failover_config):
        config_text = yaml.safe_dump({"channels": CHANNELS, "failover": failover_config})
        return FailoverDriver(make_harness(config_text), redis)

    return start_driver


@pytest.fixture
def start_outage(start_process):
    """`a` and `c` have been failing for 5 minutes at 2 orders/s. `b` has the capacity for one of them."""

    def start_failing_channels(backup_traffic=(2, 0.02), **failover_config):
        driver = start_process(**failover_config)
        traffic_by_channel = {"a": (2, 0.5), "c": (2, 0.5)}
        if backup_traffic:
            traffic_by_channel["b"] = backup_traffic
        driver.simulate_traffic(300, **traffic_by_channel)
        driver.alert_start = driver.harness.now
        return driver

    return start_failing_channels


@pytest.fixture
def receiver(exit_stack):
    """The routing system or the ticket system."""
    return exit_stack.enter_context(MockHttpServer())


@pytest.mark.parametrize(
    ("backup_fields", "expected_status", "expected_cause"),
    [
        ({}, "ok", ""),
        ({"window": (94, 0)}, "ok", ""),
        ({"window": (93, 0)}, "unverified", "unsure"),
        ({"window": (279, 21)}, "unverified", "unsure"),
        ({"window": (9200, 800)}, "refused", "sick"),
        ({"window": (0, 0), "last_minute": (0, 0), "last_15_seconds": (0, 0)}, "unverified", "idle"),
        ({"last_minute": (0, 0), "last_15_seconds": (0, 0)}, "unverified", "idle"),
        ({"window": (2950, 50), "last_minute": (550, 50)}, "refused", "sick"),
        ({"window": (2960, 40), "last_minute": (560, 40), "last_15_seconds": (110, 40)}, "refused", "sick"),
        ({"completeness": 0.89}, "unverified", "incomplete"),
        ({"completeness": 0.5, "window": (100, 100)}, "refused", "sick"),
        ({"critical_alerts": ["PaymentOrdersStuck"]}, "refused", "paging"),
        ({"is_in_maintenance": True}, "refused", "maintenance"),
        ({"capacity": 2}, "ok", ""),
        ({"capacity": 1.9}, "refused", "full"),
    ],
)
def test_guard_evaluates_backup(backup_fields, expected_status, expected_cause):
    stats_by_channel = {"a": make_channel_stats("a"), "b": make_channel_stats("b", **backup_fields)}
    result = evaluate_backup(GuardContext(START_TIME, GUARD_THRESHOLD, stats_by_channel, {}), "a", "b")
    assert (result.status, result.cause) == (expected_status, expected_cause)


@pytest.mark.parametrize("seconds_since_drain", [0, 30, 60, 150, 300, 900])
def test_diverted_traffic_is_counted_once_while_it_enters_backup_windows(seconds_since_drain):
    failover = Failover(
        id="1",
        channel="a",
        backup="b",
        incident_ids=[],
        opened_at=0,
        changed_at=0,
        orders_per_second=10,
        decided_percent=0,
        weight_changes=[WeightChange(START_TIME - seconds_since_drain, 0)],
    )
    source_windows = []
    backup_windows = []
    for window_seconds in (300, 60):
        diverted_count = 10 * min(seconds_since_drain, window_seconds)
        source_windows.append((0, 10 * window_seconds - diverted_count))
        backup_windows.append((3 * window_seconds + diverted_count, 0))
    stats_by_channel = {"a": make_channel_stats("a", *source_windows), "b": make_channel_stats("b", *backup_windows)}
    context = GuardContext(START_TIME, GUARD_THRESHOLD, stats_by_channel, {"a": failover})
    assert estimate_load(context, "b") == estimate_traffic_to_move(context, "b") == pytest.approx(13)


def test_repeated_alerts_create_one_proposal_and_one_ticket(start_outage, receiver):
    driver = start_outage(ticket={"url": receiver.url, "body": {"title": "{summary}", "link": "{url}"}})
    assert driver.report_alert(name="PaymentOrdersStuck") is None
    incidents = deliver_alerts(
        driver.harness,
        make_alert(driver.alert_start, channel="a"),
        make_alert(driver.alert_start, channel="a", cluster="two"),
    )

    async def run_replicas(replica_count):
        await asyncio.gather(*(driver.services.proposals.evaluate_failovers(incidents) for _ in range(replica_count)))
        await asyncio.gather(*(driver.services.delivery.deliver_if_due("a", "ticket") for _ in range(replica_count)))

    driver.run_coroutine(run_replicas(8))
    proposal = driver.find_failover()
    assert (proposal.state, proposal.backup, driver.read_weight()) == ("proposed", "b", 200)

    driver.apply_decision("reject", proposal.id, reason="a known transient spike")
    assert driver.report_alert().id == proposal.id
    assert driver.deliver_if_due("ticket").state == "rejected"
    assert driver.apply_decision("propose").state == "proposed"
    assert driver.deliver_if_due("ticket").id == proposal.id
    assert driver.read_audit_actions() == ["proposed", "ticket filed", "rejected", "reopened", "proposed"]
    [ticket] = receiver.requests
    assert ticket.json()["link"] == "http://127.0.0.1:9810/failover?channel=a"
    assert ticket.headers["Idempotency-Key"] == f"{proposal.id}-ticket"


def test_unhealthy_backup_blocks_until_it_recovers_and_cannot_be_overridden(start_outage, receiver):
    driver = start_outage(backup_traffic=(2, 0.2), ticket={"url": receiver.url})
    assert driver.report_alert().state == "blocked"
    assert driver.deliver_if_due("ticket").blocking_causes == {"b": "sick"}
    assert receiver.requests == []
    assert driver.scrape_value("payrate_failover_obstacle_info", channel="a", backup="b", cause="sick") == 1
    with pytest.raises(FailoverDecisionError, match=r"80\.0% of 600 orders in the last 5m, not over 92%"):
        driver.apply_decision("approve", reason="I insist")

    driver.simulate_traffic(300, b=(2, 0))
    driver.evaluate_failovers()
    assert driver.deliver_if_due("ticket").state == "proposed"
    assert len(receiver.requests) == 1
    assert driver.read_weight() == 200


def test_idle_backup_requires_an_audited_override(start_outage):
    driver = start_outage(backup_traffic=None)
    assert driver.report_alert().blocking_causes == {"b": "idle"}
    for reason in ("", " "):
        with pytest.raises(FailoverDecisionError):
            driver.apply_decision("approve", reason=reason)
    failover = driver.apply_decision("approve", reason="a test payment went through")
    assert (failover.state, failover.push.state, driver.read_weight()) == ("drained", "none", 0)
    audit_entry = driver.read_audit_log()[-1]
    assert (audit_entry.actor, audit_entry.override_reason) == ("tester", "a test payment went through")


@pytest.mark.parametrize("backup_change", ["failures", "critical alert", "P1 alert", "maintenance"])
def test_approval_reevaluates_guard(start_outage, backup_change):
    driver = start_outage()
    assert driver.report_alert().state == "proposed"
    if backup_change == "failures":
        driver.simulate_traffic(10, b=(2, 1))
    elif backup_change == "critical alert":
        deliver_alerts(driver.harness, make_alert(driver.alert_start, channel="b", name="PaymentUnknownSurge"))
    elif backup_change == "P1 alert":
        deliver_alerts(driver.harness, make_alert(driver.alert_start, channel="b", severity="P1"))
    else:
        window = MaintenanceWindow("w", Series("b"), START_TIME, START_TIME + 900)
        driver.run_coroutine(MaintenanceRepository(driver.storage).save_window(window))
    with pytest.raises(FailoverDecisionError, match="the guard refuses b"):
        driver.apply_decision("approve", reason="even so")
    assert driver.read_weight() == 200
    assert driver.read_audit_actions()[-1] == "refused"


def test_failover_alerts_create_no_incidents(start_outage):
    driver = start_outage()
    deliver_alerts(driver.harness, make_alert(driver.alert_start, channel="b", name="PaymentFailoverBackupDegraded"))
    assert list_stored_incidents(driver.harness) == []
    assert driver.report_alert().state == "proposed"


@pytest.mark.parametrize(("channels", "expected_message"), [("ac", "no room"), ("aa", "nothing to approve")])
def test_only_one_of_two_conflicting_approvals_succeeds(start_outage, monkeypatch, channels, expected_message):
    driver = start_outage()
    assert [driver.report_alert(channel).state for channel in "ac"] == ["proposed"] * 2
    barrier = asyncio.Barrier(len(channels))
    read_counter = itertools.count()
    read_guard_context = GuardReader.read_guard_context

    async def read_and_synchronize(*arguments):
        """Makes both approvals read before either writes."""
        context = await read_guard_context(*arguments)
        if next(read_counter) < barrier.parties:
            await barrier.wait()
        return context

    async def approve_concurrently():
        decisions = [Decision("approve", channel, "tester") for channel in channels]
        return await asyncio.gather(*map(driver.services.decisions.apply_decision, decisions), return_exceptions=True)

    monkeypatch.setattr(GuardReader, "read_guard_context", read_and_synchronize)
    [error] = [result for result in driver.run_coroutine(approve_concurrently()) if not isinstance(result, Failover)]
    assert expected_message in str(error)
    assert sorted(driver.find_failover(channel).state for channel in "ac") == ["drained", "proposed"]


def test_mutual_backups_are_never_both_drained(start_outage):
    driver = start_outage()
    driver.report_alert()
    driver.apply_decision("approve")
    driver.report_alert(ended_at=driver.harness.now)
    driver.simulate_traffic(300, b=(4, 0.5))
    assert driver.report_alert("b", started_at=driver.harness.now).blocking_causes == {"a": "drained"}
    with pytest.raises(FailoverDecisionError, match="it is drained"):
        driver.apply_decision("approve", "b", reason="anything")


def test_capacity_check_uses_traffic_before_outage(start_outage):
    driver = start_outage()
    driver.harness.send_events(*make_events("a", driver.harness.now - 300, 4))
    assert driver.report_alert().blocking_causes == {"b": "full"}


def test_proposal_lapses_on_recovery_or_expiry_but_not_when_silenced(start_outage):
    driver = start_outage(lifetime="10m")
    first_failover = driver.report_alert()
    driver.simulate_traffic(400, b=(2, 0))
    driver.evaluate_failovers()
    assert driver.find_failover().state == "proposed"

    driver.simulate_traffic(200, b=(2, 0))
    with pytest.raises(FailoverDecisionError, match="lapsed"):
        driver.apply_decision("approve")
    assert driver.report_alert().state == "lapsed"
    assert driver.find_failover().id == first_failover.id
    driver.report_alert(ended_at=driver.harness.now)
    with pytest.raises(FailoverDecisionError, match="its page has ended"):
        driver.apply_decision("propose")

    driver.simulate_traffic(100, b=(2, 0))
    now = driver.harness.now
    assert driver.report_alert(started_at=now).state == "proposed"
    with pytest.raises(FailoverDecisionError, match="has a newer one"):
        driver.apply_decision("approve", first_failover.id)
    assert driver.report_alert(started_at=now, ended_at=now).state == "lapsed"
    assert len(driver.run_coroutine(driver.repository.list_failovers())) == 2


@pytest.mark.topologies("standalone")
@pytest.mark.parametrize(
    ("failure_ratio", "expected_detail"),
    [(0, "the channel recovered"), (0.5, "its page ended, with 50.0% of 120 orders in the last 1m")],
)
def test_only_the_counts_confirm_a_recovery(start_outage, failure_ratio, expected_detail):
    driver = start_outage()
    driver.report_alert()
    driver.simulate_traffic(60, a=(2, failure_ratio))
    assert driver.report_alert(ended_at=driver.harness.now).state == "lapsed"
    assert driver.read_audit_log()[-1].detail == expected_detail


@pytest.mark.topologies("standalone")
@pytest.mark.parametrize(("downtime_seconds", "expected_failover_count"), [(120, 1), (900, 2)])
def test_a_proposal_waits_when_its_expired_alert_returns(start_outage, downtime_seconds, expected_failover_count):
    driver = start_outage(lifetime="10m")
    first_failover = driver.report_alert()
    driver.simulate_traffic(240, b=(2, 0))
    driver.evaluate_failovers(
        deliver_alerts(driver.harness, make_expired_alert(driver.alert_start, driver.harness.now, channel="a"))
    )
    assert driver.find_failover().state == "proposed"

    driver.simulate_traffic(downtime_seconds, b=(2, 0))
    driver.evaluate_failovers()
    driver.simulate_traffic(5, b=(2, 0))
    failover = driver.report_alert(started_at=driver.harness.now)
    assert (failover.state, failover.incident_ids) == ("proposed", first_failover.incident_ids)
    assert len(driver.run_coroutine(driver.repository.list_failovers())) == expected_failover_count


@pytest.mark.parametrize("response", [(500, {}), (302, {}), (200, False), (200, {"code": 0, "data": False})])
def test_failed_push_is_reported_and_retried(start_outage, receiver, response):
    driver = start_outage(push=make_push_config(receiver))
    receiver.handle_request = lambda _request: response
    driver.report_alert()
    assert driver.apply_decision("approve").state == "pushing"
    assert driver.deliver_if_due().state == "push_failed"
    assert driver.scrape_value("payrate_failover_request_info", request="push", state="failed") == 1
    assert driver.scrape_value("payrate_failover_weight_ratio") is None

    receiver.handle_request = lambda _request: (200, True)
    driver.simulate_traffic(2)
    assert driver.deliver_if_due().state == "drained"
    assert driver.scrape_value("payrate_failover_weight_ratio") == 0
    assert [request.body for request in receiver.requests] == [b'{"weight": 0}'] * 2
    assert len({request.headers["Idempotency-Key"] for request in receiver.requests}) == 1


def test_newer_weight_waits_for_push_in_flight(start_outage, receiver):
    driver = start_outage(push=make_push_config(receiver))
    may_respond = threading.Event()
    receiver.handle_request = lambda _request: (200, may_respond.wait(BLOCKED_RESPONSE_TIMEOUT_SECONDS))
    driver.report_alert()
    services = driver.services

    async def restore_during_push(approved_failover):
        slow_push = asyncio.create_task(services.delivery.push_weight(approved_failover))
        await asyncio.to_thread(wait_until, lambda: receiver.requests)
        decision = Decision("restore", "a", "tester", target_percent=5, reason="urgent")
        restored_failover = await services.delivery.push_weight(await services.decisions.apply_decision(decision))
        assert (restored_failover.state, len(receiver.requests)) == ("pushing", 1)
        may_respond.set()
        assert (await slow_push).state == "pushing"

    driver.run_coroutine(restore_during_push(driver.apply_decision("approve")))
    assert driver.deliver_if_due().state == "restoring"
    assert [request.json()["weight"] for request in receiver.requests] == [0, 10]


@pytest.mark.topologies("standalone")  # slow
def test_push_is_repeated_once_after_an_unanswered_attempt(start_outage, receiver):
    driver = start_outage(push={**make_push_config(receiver), "timeout": "1s"})
    may_respond = threading.Event()
    receiver.handle_request = lambda _request: (200, may_respond.wait(BLOCKED_RESPONSE_TIMEOUT_SECONDS))
    driver.report_alert()
    driver.apply_decision("approve")
    assert driver.deliver_if_due().push.error == "no reply within 1 s"
    may_respond.set()
    for _ in range(4):
        driver.simulate_traffic(60)
        assert driver.deliver_if_due().state == "drained"
    assert len(receiver.requests) == 3


@pytest.mark.topologies("standalone")  # slow
def test_failback_with_real_etcd(start_outage, exit_stack, tmp_path):
    etcd = exit_stack.enter_context(Etcd(tmp_path))
    driver = start_outage(**load_documented_config("etcd", etcd.url))

    def apply_and_push(action, **fields):
        driver.apply_decision(action, **fields)
        return driver.deliver_if_due().state, etcd.get_value("/routing/weights/a")

    driver.report_alert()
    assert apply_and_push("approve") == ("drained", "0")
    outdated_failover = driver.find_failover()
    assert apply_and_push("restore", target_percent=5) == ("restoring", "10")
    for target_percent, expected_message in ((5, "next step is 25%"), (100, "next step is 25%"), (25, "no results")):
        with pytest.raises(FailoverDecisionError, match=expected_message):
            driver.apply_decision("restore", target_percent=target_percent)

    driver.simulate_traffic(60, a=(0.5, 0.5), b=(4, 0))
    with pytest.raises(FailoverDecisionError, match=r"50\.0% of 30 orders in the last 1m"):
        driver.apply_decision("restore", target_percent=25)
    assert apply_and_push("drain") == ("drained", "0")

    driver.simulate_traffic(60)
    assert apply_and_push("restore", target_percent=5) == ("restoring", "10")
    driver.simulate_traffic(60, a=(0.5, 0))
    assert apply_and_push("restore", target_percent=25) == ("restoring", "50")
    assert apply_and_push("restore", target_percent=100, reason="the provider confirms") == ("restored", "200")

    # A delayed request with an older sequence succeeds, but changes nothing.
    driver.run_coroutine(send_delivery_request(driver.storage.config, outdated_failover, "push"))
    assert (etcd.get_value("/routing/weights/a"), driver.read_weight()) == ("200", 200)
    assert driver.harness.scrape_metrics().find_all("payrate_failover_info") == []


def test_documented_consul_and_nacos_configs(start_outage, receiver, monkeypatch, tmp_path):
    monkeypatch.setenv("CONSUL_TOKEN", "one")
    (tmp_path / "nacos-token").write_text("two")
    driver = start_outage()
    driver.report_alert()
    failover = driver.apply_decision("approve")
    for heading in ("Consul", "Nacos"):
        config = load_config_text(yaml.safe_dump({"failover": load_documented_config(heading, receiver.url)}), tmp_path)
        driver.run_coroutine(send_delivery_request(config, failover, "push"))
    consul, nacos = receiver.requests
    assert (consul.method, consul.path, consul.body) == ("PUT", "/v1/kv/routing/weights/a", b"0")
    assert parse_qs(nacos.body.decode()) == {"dataId": ["weight.a"], "groupName": ["ROUTING"], "content": ["0"]}
    assert (consul.headers["X-Consul-Token"], nacos.headers["accessToken"]) == ("one", "two")


def test_drain_is_recovered_after_redis_flush(start_outage, redis):
    driver = start_outage()
    driver.report_alert()
    failover = driver.apply_decision("approve")
    assert driver.read_weight() == 0
    redis.client.flushall()
    assert driver.read_weight() == 0
    assert driver.find_failover().id == failover.id
    assert driver.read_audit_actions() == ["put back"]
    assert driver.scrape_value("payrate_failover_weight_ratio", channel="a") == 0

    driver.restore_fully()
    assert driver.read_weight() == 200
    redis.client.flushall()
    assert driver.read_weight() == 200
    assert driver.find_failover() is None


def test_restore_step_is_recovered_after_replica_promotion(start_outage):
    driver = start_outage()
    driver.report_alert()
    driver.apply_decision("approve")
    latest_key = driver.storage.keys.failovers[0]
    replicated_json = driver.run_coroutine(driver.storage.client.execute_command("HGET", latest_key, "a"))
    driver.apply_decision("restore", target_percent=5)
    assert driver.read_weight() == 10
    driver.run_coroutine(driver.storage.client.execute_command("HSET", latest_key, "a", replicated_json))
    assert driver.read_weight() == 10
    assert driver.find_failover().state == "restoring"


def test_recovery_cache_outlives_reload_and_is_separate_per_key_prefix(start_outage, redis):
    driver = start_outage()
    driver.report_alert()
    driver.apply_decision("approve")
    redis.client.flushall()

    def reload_and_read_weight(key_prefix):
        storage = driver.storage.with_config(replace(driver.storage.config, key_prefix=key_prefix))
        driver.services = build_failover_services(storage, driver.recovery_cache)
        return driver.read_weight()

    # The Redis user of the replicated topologies may access only keys that start with `pay:`.
    assert reload_and_read_weight("pay:other") == 200
    assert reload_and_read_weight("pay") == 0


def test_decision_is_cached_before_next_read(start_outage, redis):
    driver = start_outage()
    driver.report_alert()
    driver.apply_decision("approve")
    assert driver.read_weight() == 0
    driver.restore_fully()
    redis.client.flushall()
    assert driver.read_weight() == 200


def test_stale_process_does_not_replace_new_proposal_with_old_drain(start_outage, start_process, redis):
    driver = start_outage()
    stale_driver = start_process()
    driver.report_alert()
    driver.apply_decision("approve")
    assert stale_driver.read_weight() == 0
    driver.restore_fully()
    assert driver.read_weight() == 200
    redis.client.flushall()
    assert driver.report_alert().is_waiting
    assert [driver.read_weight(), stale_driver.read_weight(), driver.read_weight()] == [200] * 3


def test_latest_weight_is_pushed_after_stale_process_pushes_old_drain(start_outage, start_process, redis, receiver):
    driver = start_outage(push=make_push_config(receiver))
    stale_driver = start_process(push=make_push_config(receiver))
    driver.report_alert()
    driver.apply_decision("approve")
    assert stale_driver.read_weight() == 0
    driver.restore_fully()
    driver.deliver_if_due()
    assert driver.read_weight() == 200
    redis.client.flushall()
    for process in (stale_driver, driver):
        process.harness.now = driver.harness.now
        process.read_weight()
        process.deliver_if_due()
    assert [request.json()["weight"] for request in receiver.requests] == [200, 0, 200]
    assert stale_driver.read_weight() == 200
    assert driver.find_failover().state == "restored"


@pytest.mark.parametrize(("mean_ratio", "expected_threshold"), [(None, 0.9), (0.99, 0.9), (0.35, 0.3), (0.1, 0.2)])
def test_a_channel_can_be_restored_at_its_normal_level(mean_ratio, expected_threshold):
    assert compute_restore_threshold(0.9, mean_ratio) == pytest.approx(expected_threshold)


def test_drained_hours_are_excluded_from_expected_volume(start_outage):
    driver = start_outage()
    drain_hour = START_TIME - START_TIME % HOUR
    driver.report_alert()
    driver.apply_decision("approve")
    driver.harness.now += 14 * DAY
    counts_by_hour = {
        hour: [1000 if hour < drain_hour else 1, 0, 0, 0, 0, 0]
        for hour in range(drain_hour - 14 * DAY, drain_hour + 14 * DAY, HOUR)
    }
    driver.run_coroutine(import_hours(driver.storage, Series("a"), counts_by_hour, driver.harness.now))
    driver.run_coroutine(train_baselines(driver.storage, ["a"]))
    assert driver.scrape_value("payrate_usual_orders_per_second", channel="a") == 1000 / HOUR


@pytest.mark.parametrize(
    ("config_text", "expected_message"),
    [
        ("failover: {push: {url: 'http://r/{channel}'}}", r"failover.push: put \{channel\} and \{weight\}"),
        ("failover: {ticket: {url: 'http://r', text: '{weight}'}}", "failover.ticket.text: unknown placeholder"),
        ("failover: {ticket: {url: 'http://r', text: a, body: [b]}}", "keep one of"),
        ("failover: {approvers: {a: same-secret, b: same-secret}}", "of their own"),
        ("failover: {proxy: {header: X-User}}", "the proxy's own addresses"),
        ("failover: {proxy: {header: X-User, from: 0.0.0.0/0}}", "the proxy's own addresses"),
        ("channels: {a: {capacity: 0}}", "not a number above 0"),
    ],
)
def test_invalid_config_is_rejected(config_text, expected_message, tmp_path):
    with pytest.raises(ConfigError, match=expected_message):
        load_config_text(config_text, tmp_path)


def test_os_user_falls_back_to_user_id(monkeypatch):
    for variable_name in ("LOGNAME", "USER", "LNAME", "USERNAME"):
        monkeypatch.delenv(variable_name, raising=False)
    monkeypatch.setattr(os, "getuid", lambda: 1_000_123_456)
    assert get_os_user() == "1000123456"


def test_commands_and_push_retry_after_sigkill(start_payrate, redis, receiver):
    may_respond = threading.Event()
    receiver.handle_request = lambda request: (
        200,
        request.path == "/ticket" or may_respond.wait(BLOCKED_RESPONSE_TIMEOUT_SECONDS),
    )
    failover_config = {
        "push": {**make_push_config(receiver), "timeout": "2s"},
        "ticket": {"url": f"{receiver.url}/ticket"},
    }
    server = start_payrate({"channels": CHANNELS, "failover": failover_config})
    now = int(time.time())
    mark_covered(redis.client, now)
    server.post_events(make_events("a", now, 1, 0.5) + make_events("b", now, 2))
    assert send_request(f"{server.url}/api/v1/alerts", make_webhook(make_alert(now, channel="a"))).status == 200

    def read_stored_failover():
        return json.loads(redis.client.hget("pay:failovers", "a"))

    [proposal] = json.loads(server.run_command("failover", "list", "--format", "json").stdout)["failovers"]
    assert (proposal["channel"], proposal["backup"], proposal["state"]) == ("a", "b", "proposed")
    assert proposal["id"] in server.run_command("failover", "list", proposal["id"]).stdout
    assert "above 0" in server.run_command("failover", "list", "--limit=-1").stderr
    wait_until(lambda: read_stored_failover()["ticket"]["state"] == "done")

    server.kill()
    approval = server.run_command("failover", "approve", proposal["id"])
    assert approval.returncode == 1, approval.stderr
    assert "push_failed" in approval.stdout, approval.stderr
    server.start()
    wait_until(lambda: len(receiver.requests) >= 3)
    server.kill()
    may_respond.set()
    assert read_stored_failover()["push"]["state"] != "done"
    server.command.append("--role=export")
    server.start()
    wait_until(lambda: read_stored_failover()["push"]["state"] == "done")

    assert "restoring" in server.run_command("failover", "restore", "--by", "oncall", "a").stdout
    show_output = server.run_command("failover", "show", "a").stdout
    assert f"OS user {getpass.getuser()} (command line)" in show_output
    assert "oncall (command line" in show_output
    assert [request.path for request in receiver.requests].count("/ticket") == 1
    assert receiver.requests[-1].json() == {"weight": 10}

    # The worker recovers the decision from a cache that was filled before the reload.
    assert send_request(f"{server.url}/api/v1/weights").json()["weights"]["a"] == 10
    server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "config reloaded" in server.log_file.read_text())
    redis.client.flushall()
    wait_until(lambda: redis.client.hexists("pay:failovers", "a"))
    assert read_stored_failover()["percent"] == 5
