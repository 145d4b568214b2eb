"""Reads of a store at its limit of 5,000 series, against a `serve` whose peak memory is measured."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection, HTTPResponse, IncompleteRead

import pytest

from exporter.features.reports.routes import MAX_REPORTS_IN_PROGRESS, MAX_ROWS_IN_MEMORY
from tests.support.harness import make_event
from tests.support.http_client import send_request
from tests.support.memory import MIB, get_peak_memory, reset_peak_memory
from tests.support.polling import wait_until


def build_long_report_path():
    """Selects 399 days by their dates. The limit is 400, so the period is still valid after the next midnight."""
    last_day = datetime.now(UTC).date()
    return f"/report?from={last_day - timedelta(days=398)}&to={last_day}&format=json"


def start_with_series(start_payrate, channel_count, subchannel_count, config=None):
    server = start_payrate(config)
    names = [(f"c{channel}", f"s{index}") for channel in range(channel_count) for index in range(subchannel_count)]
    response = server.post_events(
        [make_event(subchannel, "fail", channel=channel, subchannel=subchannel) for channel, subchannel in names]
    )
    assert response.json()["accepted"] == len(names)
    return server


@contextmanager
def assert_memory_growth(server, max_bytes):
    reset_peak_memory(server.process.pid)
    peak_before = get_peak_memory(server.process.pid)
    yield
    growth_bytes = get_peak_memory(server.process.pid) - peak_before
    print(f"the peak grew by {growth_bytes // MIB} MiB")
    assert growth_bytes < max_bytes
    assert "Traceback" not in server.log_file.read_text()


def count_downloaded_days(server):
    connection = HTTPConnection("127.0.0.1", server.port, timeout=300)
    connection.request("GET", build_long_report_path())
    with connection.getresponse() as response:
        assert (response.status, response.headers["Transfer-Encoding"]) == (200, "chunked")
        return sum(line.count(b'"start"') for line in response)


def test_two_reports_of_399_days_are_streamed_in_bounded_memory(start_payrate):
    server = start_with_series(start_payrate, 500, 9)
    with assert_memory_growth(server, 120 * MIB), ThreadPoolExecutor() as pool:
        assert list(pool.map(count_downloaded_days, [server] * 2)) == [5000 * 399] * 2


def test_the_ingest_role_serves_no_report(start_payrate):
    server = start_payrate(flags=["--role=ingest"])
    responses = [send_request(f"{server.url}/report?format={name}") for name in ("", "json", "csv")]
    assert {(response.status, "--role export" in response.text) for response in responses} == {(404, True)}


def test_a_report_with_too_many_rows_is_rejected_before_it_is_read(start_payrate, redis):
    server = start_payrate(flags=["--role=export"])
    redis.client.zadd("pay:series", {f"c{index}": time.time() for index in range(MAX_ROWS_IN_MEMORY + 1)})
    response = send_request(f"{server.url}/report?format=json")
    assert (response.status, "choose an owner or a channel" in response.text) == (400, True)
    assert len(send_request(f"{server.url}/report?format=json&channel=c7").json()["channels"]) == 1


def test_a_stalled_download_is_aborted_and_releases_its_slot(start_payrate, exit_stack):
    server = start_with_series(start_payrate, 50, 4, {"limits": {"request_time": "15s"}})
    stalled_responses = []
    for _ in range(MAX_REPORTS_IN_PROGRESS):
        connection = exit_stack.enter_context(socket.create_connection(("127.0.0.1", server.port), timeout=60))
        connection.sendall(f"GET {build_long_report_path()} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        stalled_responses.append(exit_stack.enter_context(HTTPResponse(connection)))
        stalled_responses[-1].begin()
    assert send_request(f"{server.url}/report?format=csv").status == 503
    wait_until(
        lambda: send_request(f"{server.url}/report?format=csv").status == 200, timeout_seconds=60, interval_seconds=0.5
    )
    with pytest.raises((IncompleteRead, ConnectionError)):
        stalled_responses[0].read()
    head_response = send_request(f"{server.url}/report?format=json", method="HEAD")
    assert (head_response.status, head_response.body) == (200, b"")


def test_idle_connections_do_not_keep_their_last_response(start_payrate, exit_stack):
    server = start_with_series(start_payrate, 50, 9)
    total_bytes = 0
    with assert_memory_growth(server, 30 * MIB):
        while total_bytes < 60 * MIB:
            connection = exit_stack.enter_context(closing(HTTPConnection("127.0.0.1", server.port, timeout=60)))
            connection.request("GET", "/metrics")
            total_bytes += len(connection.getresponse().read())


def test_concurrent_distinct_reads_use_bounded_memory(start_payrate):
    server = start_with_series(start_payrate, 500, 9)
    paths = [f"/order?id={index}" for index in range(60)]
    with assert_memory_growth(server, 250 * MIB), ThreadPoolExecutor(len(paths)) as pool:
        statuses = set(pool.map(lambda path: send_request(server.url + path).status, paths))
    assert statuses <= {200, 503}
    assert send_request(f"{server.url}/order?id=s0").status == 200


def test_evidence_of_many_subchannel_incidents_uses_bounded_memory(start_payrate):
    server = start_with_series(start_payrate, 1, 4999)
    now = datetime.now(UTC)
    alerts = [
        {
            "status": "resolved",
            "labels": {"alertname": "PaymentSubchannelDegraded", "channel": "c0", "subchannel": f"s{index}"},
            "startsAt": (now - timedelta(seconds=70 + index)).isoformat(),
            "endsAt": now.isoformat(),
        }
        for index in range(30)
    ]
    with assert_memory_growth(server, 100 * MIB):
        response = send_request(f"{server.url}/api/v1/alerts", json.dumps({"alerts": alerts}).encode())
    assert len(response.json()["incidents"]) == 30
