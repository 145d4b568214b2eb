"""The status page, in Chromium."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from exporter.counting.models import Point
from exporter.features.status.models import WindowStatus
from exporter.web.cache import SingleFlightCache
from exporter.web.charts import OrderChart
from tests.support import browser as chromium
from tests.support.browser import refresh_until
from tests.support.harness import make_event
from tests.support.http_client import send_request
from tests.support.polling import wait_until
from tests.support.servers import Redis

pytestmark = pytest.mark.xdist_group("browser")
browser = chromium.browser
page = chromium.page

MARKUP_CHANNEL = "<img src=x onerror=alert(1)>\"'&a=b#/../{{7*7}}%41+支付" + "w" * 40
MARKUP_ORDER_ID = "</code><script>alert(2)</script>&id=*"


def make_events(channel, success_count, failure_count):
    statuses = ["success"] * success_count + ["fail"] * failure_count
    return [make_event(index, status, channel=channel) for index, status in enumerate(statuses)]


def fire_alert(server, channel, summary="It fails"):
    alert = {
        "status": "firing",
        "labels": {"alertname": "PaymentChannelDegraded", "channel": channel, "severity": "critical"},
        "annotations": {"summary": summary, "description": summary},
        "startsAt": datetime.now(UTC).isoformat(),
    }
    return send_request(f"{server.url}/api/v1/alerts", {"alerts": [alert]}).json()["incidents"][0]


def get_row_names(page):
    return page.locator(".name").all_inner_texts()


def test_channels_are_ranked_and_a_refresh_preserves_focus_scroll_and_selection(start_payrate, page):
    server = start_payrate({"channels": {"idle": {}}})
    server.post_events(make_events("outage", 170, 30) + make_events("one", 0, 1) + make_events("alerted", 50, 0))
    server.post_events([event for index in range(20) for event in make_events(f"healthy{index:02}", 30, 0)])
    fire_alert(server, "alerted")
    page.goto(server.url)
    assert (get_row_names(page)[:3], get_row_names(page)[-1]) == (["alerted", "outage", "one"], "idle")
    rows = page.locator("tbody tr").all_inner_texts()
    assert "ChannelDegraded" in rows[0] and "85.0%" in rows[1]
    assert "few orders" in rows[2] and "0 of 1" in rows[2] and "%" not in rows[-1]
    assert page.locator(".spark").count() == 23

    page.get_by_role("link", name="healthy19").focus()
    scroll_position = page.evaluate("scrollY")
    server.post_events([make_event(f"x{index}", "fail", channel="healthy19") for index in range(70)])
    refresh_until(page, lambda: get_row_names(page)[1] == "healthy19")
    assert page.evaluate("document.activeElement.textContent") == "healthy19"
    assert scroll_position > 0 and abs(page.evaluate("scrollY") - scroll_position) < 30

    page.keyboard.type("/OUT")
    expect(page.locator(".name")).to_have_text(["outage"])
    server.post_events([make_event(f"x{index}", "fail", channel="outage") for index in range(140)])
    refresh_until(page, lambda: "50.0%" in page.inner_text("tbody"))
    page.keyboard.type("age")
    assert page.input_value("#filter") == "OUTage"
    page.wait_for_url(re.compile("q=OUTage"))

    page.locator("tbody b").first.click(click_count=3)
    server.post_events([make_event(f"y{index}", "fail", channel="outage") for index in range(340)])
    refresh_until(page, lambda: "Paused while text is selected" in page.inner_text("#stale"))
    assert "50.0%" in page.evaluate("getSelection().toString()")
    page.evaluate("getSelection().empty()")
    refresh_until(page, lambda: "25.0%" in page.inner_text("tbody") and not page.inner_text("#stale"))


def test_pages_show_reasons_order_fields_and_uncounted_data(start_payrate, page):
    server = start_payrate({"dimensions": ["issuer"], "amounts": {"currency": "USD"}})
    fields = {"subchannel": "bank", "issuer": "<i>hdfc", "amount": "12.50", "latency_ms": 840}
    server.post_events([make_event(index, "fail", reason="RETRIED") for index in range(3)])
    server.post_events(
        [
            *make_events("c", 3, 0),
            make_event("A", "declined", reason="NO_FUNDS", **fields),
            make_event("B", "success", latency_ms="slow"),
            make_event("C", "success", "2020-01-01T00:00:00Z", "stale"),
        ]
    )

    def get_card_text(heading):
        return " ".join(page.locator(".card", has=page.get_by_role("heading", name=heading)).inner_text().split())

    page.goto(f"{server.url}/channel?name=c")
    assert "No order of the last hour is failed" in get_card_text("Failure reasons")
    assert "NO_FUNDS 1 1" in get_card_text("Decline reasons")

    page.goto(f"{server.url}/order?id=A")
    [row_text] = page.locator("tbody tr").all_inner_texts()
    for text in ("c / bank", "declined NO_FUNDS", "amount 12.5 USD", "latency 840 ms", "issuer <i>hdfc"):
        assert text in row_text

    page.goto(f"{server.url}/pipeline")
    assert "stale 1" in get_card_text("Events too old to count")
    assert "latency_ms c 1" in get_card_text("Unusable fields")
    assert "as configured Records 5 " in get_card_text("Order records")


def test_markup_is_escaped_on_every_page_under_a_path_prefix(start_payrate, page):
    server = start_payrate({"channels": {MARKUP_CHANNEL: {"backups": ["spare"], "threshold": 0.9}, "spare": {}}})
    failed_event = make_event(MARKUP_ORDER_ID, "fail", channel=MARKUP_CHANNEL, subchannel="<b>bank", reason="<i>why")
    server.post_events(
        [failed_event, make_event("B", "<u>new", channel=MARKUP_CHANNEL), {"<s>": 1}, *make_events("spare", 40, 0)]
    )
    assert server.run_command("maintenance", "add", "spare", "--for=1h", "--reason=<em>planned").returncode == 0
    fire_alert(server, MARKUP_CHANNEL, MARKUP_CHANNEL)
    prefix = f"{server.url}/ops/payrate/"
    unprefixed_urls = []

    def proxy_request(route):
        if not route.request.url.startswith(prefix):
            unprefixed_urls.append(route.request.url)
            return route.abort()
        return route.fulfill(response=route.fetch(url=route.request.url.replace("/ops/payrate", "", 1)))

    def assert_page_shows(*texts):
        for text in texts:
            expect(page.locator("main")).to_contain_text(text)
        page.wait_for_load_state()
        assert page.locator("main :is(img, script, i, u, s, em)").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 360

    def click_link(name):
        page.get_by_role("link", name=name, exact=True).first.click()

    page.route("**/*", proxy_request)
    page.goto(prefix)
    assert_page_shows(MARKUP_CHANNEL, "maintenance")
    click_link(MARKUP_CHANNEL)
    assert_page_shows("<b>bank", "<i>why", "firing for", "configured threshold")
    assert page.url == f"{prefix}channel?{urlencode({'name': MARKUP_CHANNEL})}"
    click_link("spare")
    assert_page_shows("<em>planned")
    click_link("Incidents")
    click_link("Evidence")
    assert_page_shows("captured at", MARKUP_CHANNEL, "<b>bank", "<i>why", MARKUP_ORDER_ID)
    click_link(MARKUP_ORDER_ID)
    assert_page_shows("Counted under", MARKUP_ORDER_ID, "<b>bank")
    page.get_by_label("Order id").fill("<u>none")
    page.keyboard.press("Enter")
    assert_page_shows("<u>none was not found")
    wait_until(lambda: "malformed" in send_request(f"{server.url}/pipeline").text)
    click_link("Pipeline")
    assert_page_shows("<u>new", "malformed", "http")
    click_link("Channels")
    click_link("Runbook")
    assert_page_shows("Look at")
    assert (page.inner_text("h1"), unprefixed_urls) == ("PaymentChannelDegraded", [])


def test_page_reports_when_redis_or_payrate_is_down(start_payrate, page, exit_stack, tmp_path):
    redis = exit_stack.enter_context(Redis(tmp_path))
    server = start_payrate(redis_url=redis.url)
    page.goto(server.url)
    assert "No channels yet" in page.inner_text("main")
    redis.stop()
    refresh_until(page, lambda: "Redis is down" in page.inner_text("#stale"))
    assert (page.reload().status, page.inner_text("h1")) == (503, "Redis is down")
    redis.start()
    wait_until(lambda: server.post_events(make_event("A", "success")).status == 200)
    refresh_until(page, lambda: get_row_names(page) == ["c"])
    assert page.inner_text("#stale") == ""
    server.stop()
    refresh_until(page, lambda: "payrate does not answer" in page.inner_text("#stale"))


def test_a_browser_signs_in_once_and_a_page_goes_stale_when_its_credential_is_revoked(start_payrate, browser):
    server = start_payrate({"credentials": {"read": ["reader-token"]}})
    server.post_events(make_event("ORDER-77", "fail", reason="TIMEOUT"))
    incident_url = f"{server.url}/incident?id={fire_alert(server, 'c')}"
    response = send_request(incident_url)
    assert (response.status, "TIMEOUT" in response.text) == (401, False)
    with browser.new_context(http_credentials={"username": "", "password": "reader-token"}) as context:
        page = context.new_page()
        page.clock.install()
        assert "default-src 'none'" in page.goto(incident_url).headers["content-security-policy"]
        assert "ORDER-77" in page.inner_text("main")
        server.write_config({"credentials": {"read": ["another-token"]}})
        assert send_request(f"{server.url}/-/reload", b"").status == 200
        refresh_until(page, lambda: "The server answers 401" in page.inner_text("#stale"))


def test_pages_are_forbidden_by_default_on_a_non_loopback_address(start_payrate):
    start_payrate().post_events(make_event("ORDER-77", "fail"))
    server = start_payrate(host="0.0.0.0", flags=["--role=export"])
    responses = [send_request(server.url + path) for path in ("/", "/channel?name=c", "/order?id=ORDER-77")]
    assert {(response.status, "set credentials.read" in response.text) for response in responses} == {(403, True)}
    assert "credentials.read is not set" in server.log_file.read_text()


def test_channels_are_paginated_and_invalid_urls_get_a_page(start_payrate):
    server = start_payrate()
    server.post_events([make_event("A", "success", channel=f"c{index:03}") for index in range(320)])
    with ThreadPoolExecutor() as pool:
        pages = pool.map(lambda query: send_request(f"{server.url}/?{query}").text, ["", "from=300", "q=c31"])
    assert [text.count('class="name"') for text in pages] == [300, 20, 10]
    expected = {
        "/?from=-x&window=9y&q=%ff%00": 200,
        "/incidents?before=%C2%B2": 200,
        "/order?id=%ff": 200,
        "/channel": 404,
        "/incident?id=x": 404,
        "/static/none.js": 404,
        "/runbooks/None.md": 404,
    }
    assert {path: send_request(server.url + path).status for path in expected} == expected


def test_concurrent_requests_share_one_read():
    reads = []

    async def count_read():
        reads.append(1)
        await asyncio.sleep(0)
        return len(reads)

    async def read_concurrently():
        cache = SingleFlightCache()
        return [
            *await asyncio.gather(*(cache.get_or_compute("a", count_read, 60) for _ in range(50))),
            await cache.get_or_compute("a", count_read),
        ]

    with ThreadPoolExecutor() as pool:  # Playwright has this thread's event loop.
        assert pool.submit(asyncio.run, read_concurrently()).result() == [1] * 51


@pytest.mark.parametrize(
    ("success", "pending", "completeness", "expected"),
    [
        (0, 0, 0, ["no data"]),
        (0, 0, 1, ["no traffic"]),
        (0, 90, 1, ["no results"]),
        (19, 0, 0.5, ["few orders", "incomplete"]),
        (20, 0, 1, []),
    ],
)
def test_low_volume_or_incomplete_counts_have_a_caveat(success, pending, completeness, expected):
    status = WindowStatus("c", "", "o", {"success": success, "fail": 0, "pending": pending}, completeness)
    assert status.list_caveats() == expected


def test_chart_line_has_gaps_where_there_are_no_results():
    counts_by_time = {10: (1, 0), 20: (0, 0), 30: (1, 1), 50: (0, 1)}
    chart = OrderChart(
        [Point(time, 10, {"success": success, "fail": fail}) for time, (success, fail) in counts_by_time.items()]
    )
    assert chart.build_ratio_paths("realtime").line == "M100,0h0M500,50h0M900,100h0"
