"""The daily report, from the periodic job through Alertmanager to an owner's receiver."""

import asyncio
from datetime import UTC, datetime, time, timedelta

import pytest
import yaml

from exporter.config.loader import ConfigError
from exporter.domain.durations import DAY, MINUTE
from exporter.features.reports import daily_report
from exporter.features.reports.daily_report import send_daily_reports
from exporter.generate.alertmanager import build_alertmanager_config
from tests.support.harness import START_TIME, load_config_text, make_event
from tests.support.http_client import send_request
from tests.support.mock_chat_bot import MockChatBot
from tests.support.mock_http import MockHttpServer
from tests.support.polling import wait_until
from tests.support.ports import find_free_port
from tests.support.servers import Alertmanager

# 2027-01-16 09:00:00 UTC.
DUE_TIME = START_TIME + DAY + 30 * MINUTE


def run_report_jobs(replicas, now):
    """Runs the job three times concurrently on each replica."""

    async def run_concurrently(storage):
        await asyncio.gather(*(send_daily_reports(storage) for _ in range(3)))

    for replica in replicas:
        replica.now = now
        replica.run_coroutine(run_concurrently(replica.storage))


def wait_for_reports_to_end(alertmanager, webhook_server):
    """Waits for the resolved notification of an alert that ends after the reports, and so would follow theirs."""
    alert = {"labels": {"alertname": "Later"}, "endsAt": (datetime.now(UTC) + timedelta(seconds=10)).isoformat()}
    response = send_request(f"{alertmanager.url}/api/v2/alerts", [alert], {"Content-Type": "application/json"})
    assert response.status == 200
    wait_until(lambda: any(alert["status"] == "resolved" for alert in webhook_server.get_alerts("/rest", "Later")))


def test_daily_report_accepts_a_boolean_or_a_time_of_day(tmp_path):
    expected_times = {"true": time(9), "off": None, "8:30": time(8, 30), "6 PM": time(18), "0:00": time()}
    for text, expected in expected_times.items():
        assert load_config_text(f"owners:\n a:\n  daily_report: {text}", tmp_path).owners["a"].daily_report == expected
    with pytest.raises(ConfigError, match="like 09:00"):
        load_config_text("owners: {a: {daily_report: '25:00'}}", tmp_path)


def test_each_owner_receives_its_channels_once_and_no_resolved_notification(
    make_harness, start_payrate, exit_stack, tmp_path, monkeypatch, caplog
):
    webhook_server = exit_stack.enter_context(MockHttpServer())
    chat_bot = exit_stack.enter_context(MockChatBot("wecom"))
    exporter_port = find_free_port()
    alertmanager_port = find_free_port()
    config = {
        "owners": {
            "{cards}": {"webhook_configs": [{"url": f"{webhook_server.url}/cards"}]},
            "wallets": {"wecom": chat_bot.settings | {"language": "zh", "mentions": ["all"]}},
            "rest": {"webhook_configs": [{"url": f"{webhook_server.url}/rest"}]},
        },
        "default_owner": "rest",
        "channels": {"visa": {"owner": "{cards}"}, "alipay": {"owner": "wallets"}},
        "stack": {"exporters": [f"127.0.0.1:{exporter_port}"], "alertmanagers": [f"127.0.0.1:{alertmanager_port}"]},
    }
    # The server only relays chat messages. This process sends the reports, on the simulated clock.
    server = start_payrate(config | {"key_prefix": "relay"}, port=exporter_port)
    for owner in ("{cards}", "wallets"):
        config["owners"][owner]["daily_report"] = "09:00"
    replicas = [make_harness(yaml.safe_dump(config)) for _ in range(2)]
    harness = replicas[0]
    events = [
        make_event(index, "success" if index else "fail", channel=channel)
        for channel in ("visa", "alipay")
        for index in range(4)
    ]
    harness.send_events(*events)

    run_report_jobs(replicas, DUE_TIME - 1)
    assert not caplog.records
    run_report_jobs(replicas, DUE_TIME)
    assert "no daily report for wallets" in caplog.text

    alertmanager_config = build_alertmanager_config(harness.storage.config)
    alertmanager_config["route"] |= {"group_wait": "0s", "group_interval": "1s"}
    (tmp_path / "alertmanager.yml").write_text(yaml.safe_dump(alertmanager_config))
    alertmanager = exit_stack.enter_context(Alertmanager(tmp_path, alertmanager_port))
    monkeypatch.setattr(daily_report, "DELIVERY_TIMEOUT", timedelta(seconds=4))
    run_report_jobs(replicas, DUE_TIME + MINUTE)
    run_report_jobs(replicas, DUE_TIME + 2 * MINUTE)
    assert len(send_request(f"{alertmanager.url}/api/v2/silences").json()) == 2
    wait_for_reports_to_end(alertmanager, webhook_server)

    [report_alert] = webhook_server.get_alerts("/cards", "DailyReport")
    annotations = report_alert["annotations"]
    assert annotations["description"] == (
        "Channels: 1. Declining: 0.\nvisa: Overall 75.0% of 4 orders. Realtime 75.0%. Only 0.0% of the day is covered."
    )
    assert annotations["report_url"].endswith("/report?from=2027-01-15&to=2027-01-15&owner=%7Bcards%7D")
    [chat_text] = chat_bot.texts
    assert chat_text.startswith(
        "【日报】支付成功率日报：wallets 2027-01-15\n共 1 个渠道，0 个持续下滑。\nalipay: 4 笔订单，"
    )
    assert "visa" not in chat_text
    assert b"@all" not in chat_bot.requests[0].body
    assert webhook_server.get_alerts("/rest", "DailyReport") == []
    assert "No incident has been reported" in send_request(f"{server.url}/incidents").text

    run_report_jobs(replicas, DUE_TIME + DAY)
    wait_until(lambda: len(webhook_server.get_alerts("/cards", "DailyReport")) > 1)
    reported_days = [alert["labels"]["day"] for alert in webhook_server.get_alerts("/cards", "DailyReport")]
    assert reported_days == ["2027-01-15", "2027-01-16"]


def test_no_report_is_posted_if_alertmanager_would_not_route_it_to_its_owner(make_harness, exit_stack, caplog):
    replies = {"/api/v2/receivers": [{"name": "payrate/a"}], "/api/v2/status": {"config": {"original": "PageTest"}}}
    alertmanager = exit_stack.enter_context(MockHttpServer(lambda request: (200, replies[request.path])))
    config = {
        "owners": {owner: {"daily_report": True} for owner in "ab"},
        "default_owner": "a",
        "stack": {"alertmanagers": [alertmanager.url.removeprefix("http://")]},
    }
    harness = make_harness(yaml.safe_dump(config))
    harness.now = DUE_TIME
    harness.run_coroutine(send_daily_reports(harness.storage))
    assert {request.method for request in alertmanager.requests} == {"GET"}
    assert "to somebody else" in caplog.text
    assert "no receiver for this owner" in caplog.text
