"""An outage, its alert, a failover and the failback, with real Redis, Prometheus, Alertmanager, etcd and Chromium."""

import asyncio
import itertools
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
import yaml
from playwright.sync_api import expect

from exporter.demo.seed_data import replay_recent_orders
from exporter.domain.events import Event
from exporter.storage.context import open_storage
from tests.support import browser as chromium
from tests.support.harness import load_config_text
from tests.support.http_client import send_request
from tests.support.mock_http import MockHttpServer
from tests.support.polling import wait_until
from tests.support.ports import find_free_port
from tests.support.servers import Alertmanager, Etcd, Prometheus

pytestmark = pytest.mark.xdist_group("browser")
browser = chromium.browser

DEGRADED_ALERT = "PaymentChannelDegraded"
SEND_SECRET = "send-secret"
BACKUPS = {"alipay": "visa", "pix": "boleto"}


class Router(threading.Thread):
    """Sends 50 orders per channel and second, with the given `success_ratios`, routed by the weights in etcd."""

    def __init__(self, etcd, success_ratios):
        super().__init__(daemon=True)
        self.etcd = etcd
        self.success_ratios = success_ratios
        self.stop_event = threading.Event()
        self.server = None
        self.start_time = None  # set by replay_latest()
        self.weights = dict.fromkeys(success_ratios, 100)

    def generate_events(self, timestamp):
        order_counts = dict.fromkeys(self.success_ratios, 50)
        for channel, backup in BACKUPS.items():
            order_counts[channel] = round(self.weights[channel] / 2)
            order_counts[backup] += 50 - order_counts[channel]
        return [
            Event(
                f"{timestamp}-{index}",
                channel,
                "success" if index < count * ratio else "fail",
                reason="TIMEOUT",
                time=timestamp,
            )
            for (channel, count), ratio in zip(order_counts.items(), self.success_ratios.values(), strict=True)
            for index in range(count)
        ]

    def run(self):
        for timestamp in itertools.count(self.start_time):
            if self.stop_event.wait(timestamp - time.time()):
                return
            self.weights |= {channel: float(self.etcd.get_value(f"weights/{channel}") or 100) for channel in BACKUPS}
            self.server.post_events(
                msgspec.json.encode(self.generate_events(timestamp)), {"Authorization": f"Bearer {SEND_SECRET}"}
            )

    def close(self):
        self.stop_event.set()
        self.join()


async def seed_recent_orders(url, config, router):
    async with (storage := open_storage(url, config)):
        await replay_recent_orders(storage, router, 330)


def test_an_outage_pages_its_owner_and_fails_over_only_to_a_healthy_backup(
    start_payrate, redis, exit_stack, tmp_path, browser
):
    pager = exit_stack.enter_context(MockHttpServer())
    tickets = exit_stack.enter_context(MockHttpServer())
    etcd = exit_stack.enter_context(Etcd(tmp_path))
    ports = [find_free_port(), find_free_port()]
    alertmanager_port = find_free_port()
    owners = ("wallets", "cards", "banks")
    config = {
        "owners": {name: {"webhook_configs": [{"url": f"{pager.url}/{name}"}]} for name in owners},
        "credentials": {"send": SEND_SECRET},
        "default_owner": "cards",
        "channels": {
            "alipay": {"owner": "wallets", "backups": ["visa"]},
            "visa": {"owner": "cards", "capacity": 150},
            "pix": {"owner": "banks", "backups": ["boleto"]},
            # Its success ratio is too low for a backup, but above this alert threshold.
            "boleto": {"owner": "cards", "threshold": 0.6},
        },
        "failover": {
            "approvers": {"on-call": "approve-secret"},
            "ticket": {"url": tickets.url, "body": {"channel": "{channel}"}},
            "push": {
                "url": f"{etcd.url}/v3/kv/put",
                "body": {"key": {"$base64": "weights/{channel}"}, "value": {"$base64": "{weight}"}},
            },
        },
        "stack": {
            "exporters": [f"127.0.0.1:{port}" for port in ports],
            "alertmanagers": [f"127.0.0.1:{alertmanager_port}"],
        },
        "links": {"payrate": f"http://127.0.0.1:{ports[1]}"},
    }
    replica = start_payrate(config, port=ports[1], flags=["--role=export"])
    assert replica.run_command("generate", "--out", tmp_path / "out").returncode == 0
    exit_stack.enter_context(Alertmanager(tmp_path / "out", alertmanager_port))
    router = Router(etcd, {"alipay": 0.98, "visa": 0.98, "pix": 0.98, "boleto": 0.88})
    with ThreadPoolExecutor() as pool:  # Playwright uses this thread's event loop
        seed_coroutine = seed_recent_orders(redis.url, load_config_text(yaml.safe_dump(config), tmp_path), router)
        pool.submit(asyncio.run, seed_coroutine).result()
    server = router.server = start_payrate(config, port=ports[0])
    router.start()
    exit_stack.callback(router.close)
    prometheus = exit_stack.enter_context(Prometheus(tmp_path / "out"))
    wait_until(
        lambda: len(prometheus.run_query('payrate_window_completeness_ratio{window="1m"} > 0.6')) == 8,
        timeout_seconds=90,
        interval_seconds=1,
    )
    assert not pager.requests

    router.success_ratios |= {"alipay": 0.70, "pix": 0.70}
    outage_started_at = time.time()
    [alert] = wait_until(
        lambda: pager.get_alerts("/wallets", DEGRADED_ALERT), timeout_seconds=150, interval_seconds=0.5
    )
    paged_at = next(request.time for request in pager.requests if request.path == "/wallets")
    assert alert["labels"] == {
        "alertname": DEGRADED_ALERT,
        "severity": "critical",
        "channel": "alipay",
        "owner": "wallets",
        "job": "payrate",
    }

    def query_incidents(*arguments):
        return json.loads(server.run_command("incidents", *arguments, "--format=json").stdout)

    [incident_summary] = wait_until(
        lambda: [
            summary for summary in query_incidents()["incidents"] if summary["drawn"] and summary["channel"] == "alipay"
        ]
    )
    incident = query_incidents(incident_summary["id"])
    assert [incident[key] for key in ("alert", "channel", "owner", "state")] == [
        DEGRADED_ALERT,
        "alipay",
        "wallets",
        "firing",
    ]
    assert "orders failed" in incident["description"]
    assert [reason["reason"] for reason in incident["evidence"]["reasons"]] == ["TIMEOUT"]
    assert len(incident["evidence"]["orders"]) == 20
    assert incident["curve"][-1]["counts"]["fail"] > 100

    [proposal] = wait_until(lambda: pager.get_alerts("/wallets", "PaymentFailoverProposed"), timeout_seconds=60)
    assert etcd.get_value("weights/alipay") is None
    approver_context = browser.new_context(http_credentials={"username": "", "password": "approve-secret"})
    page = exit_stack.enter_context(approver_context).new_page()
    page.goto(proposal["annotations"]["failover_url"])
    page.get_by_role("button", name="Approve: move all traffic to visa").click()
    wait_until(lambda: etcd.get_value("weights/alipay") == "0")
    failover_seconds = time.time() - paged_at
    print(f"paged after {paged_at - outage_started_at:.0f} s, and weight 0 in etcd {failover_seconds:.0f} s later")
    assert failover_seconds < 60
    expect(page.locator("#decide")).to_contain_text("The routing system accepted weight 0")
    router.success_ratios["alipay"] = 0.98

    for weight in (5, 25, 100):
        page.get_by_role("button", name=f"Restore alipay to {weight}%").click(timeout=120_000)
        wait_until(
            lambda weight=weight: etcd.get_value("weights/alipay") == str(weight) and router.weights["alipay"] == weight
        )
    expect(page.locator("#decide")).to_contain_text("Fully restored")
    audit_log = page.inner_text(".log")
    for action in ("approved", "restored to 5%", "restored to 25%", "restored to 100%"):
        assert audit_log.count(f"{action} by on-call (own credential)") == 1
    assert "override" not in audit_log

    [blocked_alert] = wait_until(lambda: pager.get_alerts("/banks", "PaymentFailoverBlocked"))
    assert "boleto is failing too" in blocked_alert["annotations"]["description"]
    page.goto(blocked_alert["annotations"]["failover_url"])
    assert "boleto: 88.0%" in page.inner_text("#decide") and page.locator("button").count() == 0
    failovers = send_request(f"{server.url}/api/v1/failovers").json()["failovers"]
    assert [failover["channel"] for failover in failovers] == ["alipay"]
    assert [ticket.json() for ticket in tickets.requests] == [{"channel": "alipay"}]
    assert etcd.get_value("weights/pix") is None
    assert send_request(f"{server.url}/api/v1/weights").json() == {"weights": dict.fromkeys(router.success_ratios, 100)}

    critical_alerts = [
        (request.path, alert["labels"]["alertname"], alert["labels"]["channel"])
        for request in pager.requests
        for alert in request.json()["alerts"]
        if alert["status"] == "firing" and alert["labels"]["severity"] == "critical"
    ]
    assert sorted(critical_alerts) == [("/banks", DEGRADED_ALERT, "pix"), ("/wallets", DEGRADED_ALERT, "alipay")]
    assert {request.path for request in pager.requests} == {"/wallets", "/banks"}
    assert not pager.get_alerts("/banks", "PaymentFailoverProposed")
    assert prometheus.get_rule_errors() == []
