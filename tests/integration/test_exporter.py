"""The /metrics endpoint and its collector."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client import CollectorRegistry, generate_latest

from exporter.metrics.collector import RedisCollector
from tests.support.harness import START_TIME, make_event
from tests.support.http_client import send_request
from tests.support.load import drop_process_metrics
from tests.support.paths import FIXTURES_DIRECTORY
from tests.support.ports import find_free_port

SCRAPE_FIXTURE = FIXTURES_DIRECTORY / "scrape.prom"
SPECIAL_CHARACTERS = 'a"b\\c\n<d>{e="f"}'


def test_a_complete_scrape_equals_the_fixture(make_harness):
    """Set REWRITE=1 to regenerate the fixture, then review its diff."""
    harness = make_harness("owners: {cards: {}}\nchannels: {bank: {threshold: 0.8}}\nstatuses: {ignore: [refund]}")
    harness.advance_clock(31)
    harness.send_events(
        *(make_event(order_id, "success", START_TIME, channel="bank", subchannel="icbc") for order_id in (1, 1, 2, 3)),
        make_event(4, "fail", channel="bank", reason="TIMEOUT"),
        make_event(5, "NEW", START_TIME - 700, channel="bank"),
        make_event(6, "refund", channel="bank"),
    )
    registry = CollectorRegistry()
    registry.register(RedisCollector(harness.storage, harness.runner, 30))
    text = generate_latest(registry).decode()
    lint_result = subprocess.run(["promtool", "check", "metrics"], input=text, text=True, capture_output=True)
    assert (lint_result.returncode, lint_result.stdout + lint_result.stderr) == (0, "")
    deterministic_text = "".join(
        line for line in text.splitlines(keepends=True) if not line.startswith("payrate_redis_memory_bytes")
    )
    if os.environ.get("REWRITE"):
        SCRAPE_FIXTURE.write_text(deterministic_text)
    assert deterministic_text == SCRAPE_FIXTURE.read_text()


def test_an_empty_denominator_gives_no_ratio(make_harness):
    harness = make_harness("channels: {quiet: {}}")
    harness.send_events(make_event(1, "declined"))
    samples = harness.scrape_metrics()
    assert samples.get_value("payrate_orders", channel="quiet", window="5m", outcome="fail") == 0
    assert samples.find_all("payrate_success_ratio", window="5m") == [
        ({"channel": "c", "subchannel": "", "window": "5m", "caliber": "overall"}, 0)
    ]


def test_the_server_starts_without_redis_and_exports_no_counts(start_payrate):
    server = start_payrate(redis_url=f"redis://:hunter2@127.0.0.1:{find_free_port()}")
    assert drop_process_metrics(server.scrape_metrics()) == [("payrate_redis_up", {}, 0)]
    response = server.post_events(make_event(1, "success"))
    assert (response.status, response.headers["Retry-After"], send_request(f"{server.url}/-/ready").status) == (
        503,
        "1",
        503,
    )
    assert "hunter2" not in response.text + server.log_file.read_text()


def test_scrapes_are_consistent_while_channels_are_added(start_payrate):
    """Each scrape has the channels that were acknowledged before it began, with all their counts."""
    server = start_payrate()
    acknowledged_channels = set()
    with ThreadPoolExecutor() as pool:
        for round_number in range(10):
            new_channels = {f"c{round_number}-{index}" for index in range(20)}
            posts = [
                pool.submit(server.post_events, make_event(1, "fail", channel=name, subchannel="s"))
                for name in new_channels
            ]
            samples = server.scrape_metrics()
            scraped_channels = {labels["channel"] for labels, _ in samples.find_all("payrate_channel_info")}
            assert samples.get_value("payrate_redis_up") == 1
            assert acknowledged_channels <= scraped_channels <= acknowledged_channels | new_channels
            for name in acknowledged_channels:
                assert samples.get_order_counts(name, subchannel="s") == {"fail": 1}, name
            assert [post.result().json()["accepted"] for post in posts] == [1] * 20
            acknowledged_channels |= new_channels
    assert len(server.scrape_metrics().find_all("payrate_channel_info")) == 200


@pytest.mark.parametrize(
    ("accept", "content_type"),
    [
        ("text/plain;version=0.0.4", "text/plain; version=0.0.4"),
        ("application/openmetrics-text;version=1.0.0,text/plain;version=0.0.4;q=0.5", "application/openmetrics-text"),
        ("text/plain;version=1.0.0;escaping=allow-utf-8;q=0.4,*/*;q=0.2", "text/plain; version=1.0.0"),
    ],
)
def test_the_content_type_is_negotiated(start_payrate, accept, content_type):
    response = send_request(f"{start_payrate().url}/metrics", headers={"Accept": accept})
    assert response.headers["Content-Type"].startswith(content_type)


def test_special_characters_in_label_values_are_escaped(start_payrate):
    server = start_payrate()
    server.post_events(
        make_event(1, "fail", channel=SPECIAL_CHARACTERS, subchannel=SPECIAL_CHARACTERS, reason=SPECIAL_CHARACTERS)
    )
    assert server.scrape_metrics().get_order_counts(SPECIAL_CHARACTERS, subchannel=SPECIAL_CHARACTERS) == {"fail": 1}
    response = send_request(f"{server.url}/metrics")
    assert subprocess.run(["promtool", "check", "metrics"], input=response.body).returncode == 0
