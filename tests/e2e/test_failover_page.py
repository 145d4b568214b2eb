"""Deciding on a failover, in Chromium and over HTTP."""

import asyncio
import time
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from exporter.config.loader import load_config
from exporter.demo.seed_data import replay_recent_orders
from exporter.demo.sender import send_traffic
from exporter.demo.traffic import CHANNELS, TrafficGenerator
from exporter.domain.events import Event
from exporter.storage.context import open_storage
from tests.support import browser as chromium
from tests.support.browser import refresh_until
from tests.support.http_client import send_request
from tests.support.mock_http import MockHttpServer
from tests.support.polling import wait_until
from tests.support.servers import Redis

pytestmark = pytest.mark.xdist_group("browser")
browser = chromium.browser
page = chromium.page

UNSAFE_CHANNEL_NAME = "<img src=x onerror=alert(1)>\"'&a=b#/{{7*7}}%41+支付" + "w" * 40
SEND_HEADERS = {"Authorization": "Bearer send-secret"}
ORDERS_PER_SECOND = 10
REPLAY_SECONDS = 70


class ConstantTraffic:
    def __init__(self, success_ratios):
        self.success_ratios = success_ratios

    def generate_events(self, second):
        return [
            Event(f"{second}-{index}", channel, "success" if index < ORDERS_PER_SECOND * ratio else "fail", time=second)
            for channel, ratio in self.success_ratios.items()
            for index in range(ORDERS_PER_SECOND)
        ]


@pytest.fixture
def start_outage(start_payrate, redis):
    """Starts a server at which PaymentChannelDegraded fires for `channel`.

    `backup_ratios` has each backup's success ratio, or None for an idle backup.
    """

    def start_server(backup_ratios=None, channel="main", failover_config=None, read_credentials=()):
        backup_ratios = backup_ratios or {"spare": 1}
        config = {
            "channels": {channel: {"backups": list(backup_ratios)}} | {backup: {} for backup in backup_ratios},
            "credentials": {"read": list(read_credentials), "operate": "operate-secret"},
            "failover": {"window": "1m", **(failover_config or {})},
            "links": {"payrate": "https://ops.example"},
        }
        server = start_payrate(config)

        async def replay_traffic():
            success_ratios = {channel: 0.5} | {backup: ratio for backup, ratio in backup_ratios.items() if ratio}
            async with open_storage(redis.url, load_config(server.config_file)) as storage:
                await replay_recent_orders(storage, ConstantTraffic(success_ratios), REPLAY_SECONDS)

        run_in_thread(replay_traffic())
        alert = {
            "status": "firing",
            "labels": {"alertname": "PaymentChannelDegraded", "channel": channel, "severity": "critical"},
            "startsAt": datetime.now(UTC).isoformat(),
        }
        assert send_request(f"{server.url}/api/v1/alerts", {"alerts": [alert]}, SEND_HEADERS).status == 200
        server.failover_url = f"{server.url}/failover?{urlencode({'channel': channel})}"
        return server

    return start_server


def run_in_thread(coroutine):
    """Playwright occupies this thread's event loop."""
    with ThreadPoolExecutor() as executor:
        return executor.submit(asyncio.run, coroutine).result()


def post_decision(server, action, headers=None, **fields):
    return send_request(f"{server.url}/api/v1/failovers/main/{action}", fields, headers)


def read_weight(server, channel="main"):
    return send_request(f"{server.url}/api/v1/weights").json()["weights"][channel]


def submit_form(page, button_label, **fields):
    button = page.get_by_role("button", name=button_label)
    for field_name, text in {"by": "on-call", **fields}.items():
        page.locator("form", has=button).locator(f"[name={field_name}]").fill(text)
    refresh_until(page, button.is_enabled)
    with page.expect_navigation():
        button.click()


def test_approval_drains_channel_and_failed_push_is_shown_as_failed(start_outage, page, exit_stack):
    router = exit_stack.enter_context(MockHttpServer(lambda _: (500, {})))
    push = {"url": router.url, "body": {"set": "{channel}={weight}"}}
    server = start_outage({"unhealthy": 0.8, "spare": 1}, UNSAFE_CHANNEL_NAME, {"push": push})
    page.goto(server.url)
    page.get_by_role("link", name="Review the failover").click()
    unhealthy_card, spare_card = page.locator(".beside section").all_inner_texts()[1:]
    assert "does not qualify" in unhealthy_card
    assert "80.0%" in unhealthy_card
    assert "not over 92%" in unhealthy_card
    assert "qualifies" in spare_card
    assert "it is not paging" in spare_card
    assert page.get_by_role("button").all_inner_texts() == ["Approve: move all traffic to spare"]
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    assert "waits for approval" in send_request(server.url).text
    submit_form(page, "Approve", by="<b>night")
    assert "push of weight 0 failed" in send_request(server.url).text
    expect(page.locator("#decide")).to_contain_text("The push failed: HTTP 500")
    assert "drained" not in page.inner_text("#decide")
    assert page.get_by_role("button").count() == 0
    assert read_weight(server, UNSAFE_CHANNEL_NAME) == 0

    router.handle_request = lambda _: (200, {})
    refresh_until(page, lambda: "The routing system accepted weight 0" in page.inner_text("#decide"))
    for path in ("/", f"/channel?{urlencode({'name': UNSAFE_CHANNEL_NAME})}", "/channel?name=spare"):
        wait_until(lambda path=path: ": drained" in send_request(server.url + path).text)
    page.goto(f"{server.url}/failovers")
    assert UNSAFE_CHANNEL_NAME in page.inner_text("tbody")
    assert "approved by <b>night (unverified)" in page.inner_text(".log")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_unhealthy_backup_has_no_button_and_idle_backup_requires_override(start_outage, page):
    server = start_outage({"unhealthy": 0.8, "idle": None})
    page.goto(server.failover_url)
    assert "No backup can take" in page.inner_text("#decide")
    assert page.get_by_role("button").count() == 0
    assert page.locator("[name=backup]").evaluate_all("inputs => inputs.map(input => input.value)") == ["idle"]
    assert post_decision(server, "approve", by="me").status == 409
    assert post_decision(server, "approve", by="me", backup="unhealthy", override=True, reason="hope").status == 409
    assert post_decision(server, "approve", by="me", backup="idle", override=True, reason=" ").status == 400
    assert read_weight(server) == 100
    page.get_by_text("Override: use idle").click()
    submit_form(page, "Override", reason="The bank confirmed it")
    assert "override The bank confirmed it" in page.inner_text(".log")
    assert read_weight(server) == 0
    assert "Nothing was pushed" in page.inner_text("#decide")


def test_outdated_or_repeated_submission_is_refused(start_outage, page):
    server = start_outage()
    page.goto(server.failover_url)
    page.get_by_text("Reject it").click()
    submit_form(page, "Reject", reason="A test")
    page.get_by_text("propose it again").click()
    submit_form(page, "Propose again")

    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 3)
    form_fields = page.evaluate("Object.fromEntries(new FormData(document.forms[0]))") | {"by": "me"}
    form_body = urlencode(form_fields).encode()
    with ThreadPoolExecutor() as executor:
        responses = executor.map(send_request, [server.failover_url] * 2, [form_body] * 2)
    assert sorted(response.status for response in responses) == [200, 409]
    expect(page.get_by_role("button", name="Approve")).to_be_enabled()
    page.locator("[name=by]").first.fill("late")
    page.get_by_role("button", name="Approve").click()
    expect(page.locator("#refused")).to_contain_text("has changed since you saw it")
    # The button is disabled at first, as the second click of a slow double click would hit it.
    expect(page.get_by_role("button", name="to 5%")).to_be_disabled()
    page.clock.run_for(2100)
    expect(page.get_by_role("button", name="to 5%")).to_be_enabled()

    assert [post_decision(server, "restore", by="me", to=5).status for _ in range(2)] == [200, 409]
    assert post_decision(server, "drain", by="me").json()["weight"] == 0
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(page.get_by_role("button", name="to 5%")).to_be_disabled()
    assert read_weight(server) == 0
    assert page.locator("#refused").is_visible()


def test_decisions_require_an_approver_credential(start_outage):
    proxy = {"header": "X-User", "from": ["192.0.2.0/24"]}
    approvers = {"day": "day-secret", "night": "night-secret"}
    server = start_outage(failover_config={"approvers": approvers, "proxy": proxy}, read_credentials=["read-secret"])
    approver_headers = {"Authorization": f"Basic {b64encode(b'day:night-secret').decode()}"}
    role_headers = [{"Authorization": f"Bearer {role}-secret"} for role in ("send", "read", "operate", "")]
    for headers in ({}, {"X-User": "boss", "X-Forwarded-For": "192.0.2.1"}, *role_headers):
        assert post_decision(server, "approve", headers, by="me").status == 401
    form_body = b"action=approve&id=main&seen=proposed-0"
    form_response = send_request(server.failover_url, form_body)
    assert form_response.status == 401
    assert form_response.headers["WWW-Authenticate"].startswith("Basic")
    for cross_site_headers in (
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
    ):
        assert post_decision(server, "approve", approver_headers | cross_site_headers).status == 403
        assert send_request(server.failover_url, form_body, approver_headers | cross_site_headers).status == 403
    assert send_request(f"{server.url}/api/v1/failovers/main/approve", headers=approver_headers).status == 405
    page_response = send_request(
        f"{server.failover_url}&action=approve&id=main&seen=proposed-0", headers=approver_headers
    )
    assert "frame-ancestors 'none'" in page_response.headers["Content-Security-Policy"]
    assert 'name="by"' not in page_response.text
    assert "-secret" not in page_response.text
    for body in (b"[]", b"{", b"\xff", b'{"overide": true}', b'{"to": 5}', b'{"backup": []}'):
        assert send_request(f"{server.url}/api/v1/failovers/main/approve", body, approver_headers).status == 400
    assert post_decision(server, "restore", approver_headers).status == 400
    assert send_request(f"{server.url}/api/v1/failovers/nothing/approve", b"", approver_headers).status == 404
    [proposal] = send_request(f"{server.url}/api/v1/failovers", headers=approver_headers).json()["failovers"]
    assert (proposal["state"], read_weight(server)) == ("proposed", 100)

    approved_failover = send_request(
        f"{server.url}/api/v1/failovers/{proposal['id']}/approve", {"by": "boss"}, approver_headers
    ).json()
    assert (approved_failover["approver"], read_weight(server)) == ("night (own credential)", 0)


def test_approver_authenticates_once_from_alert_link(start_outage, browser):
    server = start_outage(failover_config={"approvers": {"night": "night-secret"}}, read_credentials=["read-secret"])
    with browser.new_context(http_credentials={"username": "", "password": "night-secret"}) as context:
        page = context.new_page()
        page.goto(server.failover_url)
        page.get_by_role("button", name="Approve").click()
        expect(page.locator(".log")).to_contain_text("approved by night (own credential)")
    assert read_weight(server) == 0


def test_proxy_identifies_approvers_and_unverified_names_require_loopback(start_outage, start_payrate):
    server = start_outage(failover_config={"proxy": {"header": "X-User", "from": ["127.0.0.1"]}})
    assert post_decision(server, "approve", by="me").status == 403
    assert post_decision(server, "approve", {"X-User": "night"}).json()["approver"] == "night (proxy)"

    config = {"channels": {"main": {"backups": ["spare"]}, "spare": {}}, "links": {"payrate": "https://ops.example"}}
    assert post_decision(start_payrate(config, host="0.0.0.0"), "restore", by="me", to=5).status == 403
    loopback_server = start_payrate(config)
    for proxied_headers in ({"Host": "ops.example"}, {"X-Forwarded-For": "192.0.2.1"}):
        assert post_decision(loopback_server, "restore", proxied_headers, by="me", to=5).status == 403
    assert post_decision(loopback_server, "restore", to=5).status == 400
    assert read_weight(loopback_server) == 0


def test_endpoints_return_503_without_redis(start_payrate, exit_stack, tmp_path):
    dedicated_redis = exit_stack.enter_context(Redis(tmp_path))
    server = start_payrate({"channels": {"main": {"weight": 40}}}, dedicated_redis.url)
    assert read_weight(server) == 40
    dedicated_redis.stop()
    responses = [
        send_request(server.url + path) for path in ("/api/v1/weights", "/api/v1/failovers", "/failover?channel=main")
    ]
    assert [response.status for response in (*responses, post_decision(server, "approve", by="me"))] == [503] * 4


def test_demo_traffic_follows_weights(exit_stack, capsys):
    weights = {"alipay_online": 0, "wechat_pay": 100}
    sidecar = exit_stack.enter_context(MockHttpServer(lambda _: (200, {"weights": weights})))
    traffic = TrafficGenerator(int(time.time()) - 3, CHANNELS[:2])

    async def send_several_batches():
        sender_task = asyncio.create_task(send_traffic(traffic, sidecar.url))
        await asyncio.to_thread(wait_until, lambda: len(sidecar.requests) > 5)
        sender_task.cancel()

    run_in_thread(send_several_batches())
    channels_by_batch = [{event["channel"] for event in request.json()} for request in sidecar.requests if request.body]
    assert channels_by_batch[:2] == [set(weights), {"wechat_pay"}]
    assert "alipay_online has weight 0" in capsys.readouterr().out
