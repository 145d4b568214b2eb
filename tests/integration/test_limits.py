"""Floods a `serve` that has a memory limit, while one channel gets regular events. FLOOD sets the event count."""

import gzip
import json
import os
import re
import resource
import socket
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from http.client import HTTPResponse
from pathlib import Path

import pytest

from exporter.counting.deferred_totals import DeferredTotalsRepository
from tests.support.harness import make_event
from tests.support.http_client import HttpResponse, send_request
from tests.support.memory import MIB, get_peak_memory, reset_peak_memory
from tests.support.mock_http import MockHttpServer
from tests.support.polling import wait_until
from tests.support.servers import Payrate, Redis

MEMORY_LIMIT_BYTES = 512 * MIB
FLOOD_EVENT_COUNT = int(os.environ.get("FLOOD", 15_000))
EVENTS_PATH = "/api/v1/events"
ALERTS_PATH = "/api/v1/alerts"
CHAT_PATH = "/api/v1/chat?robot=o/wecom"
MAPPED_EVENTS_PATH = f"{EVENTS_PATH}/mapped"
DECISION_PATHS = ["/failover", "/api/v1/failovers/regular/approve"]
LARGE_BODY_PATHS = [EVENTS_PATH, MAPPED_EVENTS_PATH, ALERTS_PATH, CHAT_PATH]
LARGE_HEADERS = "\r\n".join(f"X-{index}: {'a' * 8000}" for index in range(60))


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="module")
def limited_server(tmp_path_factory, redis):
    with MockHttpServer(lambda _: (200, {"errcode": 0})) as chat_bot:
        config = {
            "channels": {"regular": {}, "flooded": {}},
            "sources": {"mapped": {"fields": {"order_id": "id"}}},
            "owners": {"o": {"wecom": {"url": chat_bot.url}}},
        }
        with Payrate(tmp_path_factory.mktemp("limits"), redis.url, config, ["--role=ingest"]) as server:
            resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
            server.config = config
            yield server


@pytest.fixture
def check_flood(limited_server, redis):
    redis.client.flushall()

    @contextmanager
    def run_flood(max_growth_bytes=100 * MIB, **limits):
        """Applies `limits`. Every regular event that is sent during the block must be accepted without a retry."""
        limited_server.write_config(limited_server.config | {"limits": limits})
        assert send_request(f"{limited_server.url}/-/reload", b"").status == 200
        reset_peak_memory(limited_server.process.pid)
        peak_before = get_peak_memory(limited_server.process.pid)
        stop_event = threading.Event()
        statuses = []

        def send_regular_events():
            while not stop_event.wait(0.05):
                statuses.append(
                    limited_server.post_events(make_event(len(statuses), "success", channel="regular")).status
                )

        with ThreadPoolExecutor() as pool:
            sender = pool.submit(send_regular_events)
            try:
                yield limited_server
                wait_until(lambda: statuses or sender.done())
            finally:
                stop_event.set()
        sender.result()
        assert (set(statuses), redis.client.zcard("pay:result:regular:success")) == ({200}, len(statuses))
        peak = get_peak_memory(limited_server.process.pid)
        print(f"the peak grew by {(peak - peak_before) // MIB} MiB, to {peak // MIB}")
        assert peak - peak_before < max_growth_bytes
        assert "Traceback" not in limited_server.log_file.read_text()

    return run_flood


def open_connection(server, initial_text=""):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=30)
    connection.sendall(initial_text.encode())
    return connection


def build_request_head(path, headers):
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n\r\n"


def read_response(connection):
    with connection, HTTPResponse(connection) as response:
        response.begin()
        return HttpResponse(response.status, response.headers, response.read())


def is_rejected(response, expected_status, expected_text):
    return response.status == expected_status and expected_text in response.text


def post_body(server, path, body, encoding="identity"):
    """Uses a keep-alive connection, so that an early rejection cannot interrupt the sending of `body`."""
    connection = open_connection(
        server, build_request_head(path, f"Content-Length: {len(body)}\r\nContent-Encoding: {encoding}")
    )
    connection.sendall(body)
    return read_response(connection)


def build_alerts_body(names, **labels):
    starts_at = datetime.now(UTC).isoformat()
    label_sets = ({"alertname": "PaymentChannelDegraded", "channel": f"c{name}", **labels} for name in names)
    return json.dumps(
        {"alerts": [{"status": "firing", "startsAt": starts_at, "labels": label_set} for label_set in label_sets]}
    ).encode()


def test_oversized_and_unbounded_bodies_are_rejected(check_flood):
    with check_flood() as server:
        for path in LARGE_BODY_PATHS + DECISION_PATHS:
            expected_text = "limits.body_bytes" if path in LARGE_BODY_PATHS else "the maximum for a decision"
            connection = open_connection(server, build_request_head(path, "Content-Length: 99999999999"))
            assert is_rejected(read_response(connection), 413, expected_text), path
            connection = open_connection(server, build_request_head(path, "Transfer-Encoding: chunked"))
            for _ in range(200 if path == EVENTS_PATH else 17):
                connection.sendall(b"100000\r\n" + b" " * MIB + b"\r\n")
            assert is_rejected(read_response(connection), 413, expected_text), path
        assert (
            read_response(
                open_connection(
                    server, build_request_head(EVENTS_PATH, "\r\n".join(f"X-{index}: 1" for index in range(65)))
                )
            ).status
            == 400
        )


def test_decompression_bombs_are_rejected(check_flood):
    def build_bomb(wbits):
        """4 GiB of spaces: after a full flush, a block can be repeated."""
        compressor = zlib.compressobj(wbits=wbits)
        first_block, block = (compressor.compress(b" " * MIB) + compressor.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
        return first_block + block * 4096

    bombs = {"gzip": build_bomb(31), "deflate": build_bomb(15)}
    with check_flood() as server:
        for path in LARGE_BODY_PATHS + DECISION_PATHS:
            for encoding, body in bombs.items():
                assert is_rejected(post_body(server, path, body, encoding), 413, "the body is over"), path
            for encoding in ("br", "zstd", "gzip, gzip"):
                assert is_rejected(post_body(server, path, bombs["gzip"][:1000], encoding), 415, "gzip or deflate")
        assert is_rejected(post_body(server, EVENTS_PATH, gzip.compress(b"") * 500_000, "gzip"), 413, "1000 gzip files")


def test_deeply_nested_and_dense_json_is_rejected(check_flood):
    with check_flood() as server:
        for path in LARGE_BODY_PATHS + DECISION_PATHS:
            for prefix in (b"", b'{"received":', b'{"alerts":[],"x":'):
                for opening in (b"[", b'{"a":'):
                    assert post_body(server, path, prefix + opening * 12_000).status == 400, path
        for path in (EVENTS_PATH, MAPPED_EVENTS_PATH):
            for dense_body in (b"[" * 16_000_000, b'{"received":[' + b"{}," * 5_000_000 + b"{}]}"):
                assert is_rejected(post_body(server, path, dense_body), 413, "objects and arrays")
        assert is_rejected(
            post_body(server, CHAT_PATH, build_alerts_body([1], long="x" * MIB)), 400, "labels and links"
        )


def test_slow_clients_time_out(check_flood):
    with check_flood(request_time="1s") as server:
        body_connections = [
            open_connection(server, build_request_head(path, "Content-Length: 1000") + "[")
            for path in LARGE_BODY_PATHS + DECISION_PATHS
        ]
        idle_connection = open_connection(server)
        slow_connection = open_connection(server, "GET / HTTP/1.1\r\nX: ")
        reused_connection = open_connection(server, "GET /-/healthy HTTP/1.1\r\nHost: localhost\r\n\r\n")
        wait_until(lambda: reused_connection.recv(1000).endswith(b"running.\n"))
        reused_connection.sendall(b"GET /")

        def has_response():
            slow_connection.sendall(b"x")
            return slow_connection.recv(1, socket.MSG_PEEK)

        slow_connection.settimeout(0.1)
        wait_until(has_response, interval_seconds=0)
        for connection in (*body_connections, idle_connection, slow_connection, reused_connection):
            assert is_rejected(read_response(connection), 408, "limits.request_time")


def test_a_client_that_reads_no_responses_is_disconnected(check_flood):
    with check_flood(request_time="1s") as server, open_connection(server) as connection:
        connection.sendall(b"GET /static/page.css HTTP/1.1\r\nHost: localhost\r\n\r\n" * 3000)
        with pytest.raises(ConnectionError):
            for _ in range(300):
                connection.sendall(b"\r\n")
                time.sleep(0.1)


def test_idle_and_slow_connections_are_evicted(check_flood, exit_stack):
    with check_flood(connections=200) as server:
        request_prefixes = ["", "GET /", build_request_head(EVENTS_PATH, "Content-Length: 1000") + "["]
        connections = [
            exit_stack.enter_context(open_connection(server, request_prefixes[index % 3])) for index in range(300)
        ]
        for connection in connections[:100]:
            # A connection that is closed before its first bytes are read gets a reset.
            with suppress(ConnectionResetError):
                assert is_rejected(read_response(connection), 503, "limits.connections")
        assert len(list(Path(f"/proc/{server.process.pid}/fd").iterdir())) < 250


def test_a_client_that_disconnects_after_a_rejection_frees_its_connection(check_flood):
    with check_flood(connections=50) as server:
        for _ in range(200):
            assert (
                read_response(
                    open_connection(server, build_request_head(EVENTS_PATH, "Content-Length: 99999999999") + "[")
                ).status
                == 413
            )


@pytest.mark.parametrize(
    "request_text",
    [
        build_request_head(EVENTS_PATH, f"Content-Length: 10\r\n{LARGE_HEADERS}"),
        build_request_head(EVENTS_PATH, LARGE_HEADERS).removesuffix("\r\n"),
        build_request_head(EVENTS_PATH, LARGE_HEADERS),
    ],
    ids=["body missing", "headers incomplete", "answered and idle"],
)
def test_the_total_size_of_headers_is_bounded(start_payrate, request_text):
    server = start_payrate(flags=["--role=ingest"])
    peak_before = get_peak_memory(server.process.pid)
    for _ in range(3):
        with ExitStack() as connections:
            for _ in range(500):
                with suppress(ConnectionError):
                    connections.enter_context(open_connection(server)).sendall(request_text.encode())
            assert server.post_events(make_event("A", "success")).status == 200
    assert get_peak_memory(server.process.pid) - peak_before < 300 * MIB
    assert "Traceback" not in server.log_file.read_text()


def test_the_total_size_of_pipelined_requests_is_bounded(start_payrate, exit_stack, tmp_path):
    """The first request of each connection waits for Redis, and the others queue up behind it."""
    redis = exit_stack.enter_context(Redis(tmp_path))
    server = start_payrate(redis_url=redis.url, flags=["--role=ingest"])
    body = json.dumps(make_event("A", "success"))
    requests = (
        build_request_head(EVENTS_PATH, f"Content-Length: {len(body)}")
        + body
        + build_request_head(EVENTS_PATH, LARGE_HEADERS) * 30
    ).encode()
    peak_before = get_peak_memory(server.process.pid)
    redis.client.client_pause(60_000, all=False)
    for _ in range(30):
        with suppress(ConnectionError):
            exit_stack.enter_context(open_connection(server)).sendall(requests)
    redis.client.client_unpause()
    assert get_peak_memory(server.process.pid) - peak_before < 220 * MIB
    wait_until(lambda: server.post_events(make_event("B", "success")).status == 200)


def test_the_total_size_of_concurrent_bodies_is_bounded(check_flood):
    with check_flood(max_growth_bytes=200 * MIB) as server:
        connections = [
            open_connection(server, build_request_head(LARGE_BODY_PATHS[index % 4], f"Content-Length: {15 * MIB + 1}"))
            for index in range(48)
        ]
        for connection in connections:
            connection.sendall(b" " * 15 * MIB)
        for connection in connections:
            connection.sendall(b" ")
        responses = [read_response(connection) for connection in connections]
        assert sum(is_rejected(response, 503, "limits.buffered_bytes") for response in responses) >= 40
        assert {response.status for response in responses} == {400, 503}
        assert (
            post_body(server, EVENTS_PATH, json.dumps(make_event("A", "success")).encode() + b" " * 15 * MIB).status
            == 200
        )


def test_large_bodies_are_parsed_sequentially(check_flood):
    body = json.dumps(make_event("A", "success", received=["ab"] * 1_300_000)).encode()
    with check_flood(max_growth_bytes=200 * MIB) as server, ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda _: post_body(server, EVENTS_PATH, body).status, range(6))) == [200] * 6


def test_a_body_over_the_queue_limit_does_not_block_small_ones(check_flood):
    with check_flood(queued_events=10_000) as server:
        response = server.post_events([make_event(index, "success") for index in range(30_000)])
        assert response.json()["accepted"] == 30_000


@pytest.mark.parametrize("field", ["channel", "subchannel", "status", "reason"])
def test_distinct_names_are_bounded(check_flood, harness, redis, field):
    """All events have the same order ID, so only the names could make Redis grow."""
    with check_flood(series=100) as server:
        redis_bytes_before = redis.client.info("memory")["used_memory"]
        errors = set()
        for first_index in range(0, FLOOD_EVENT_COUNT, 5000):
            names = (f"name-{index}" for index in range(first_index, first_index + 5000))
            response = server.post_events(
                [make_event("A", "fail", channel="flooded") | {field: name} for name in names]
            ).json()
            errors |= {rejection["error"].partition(";")[0] for rejection in response["rejected"]}
        assert errors == ({"more than 100 channels and subchannels (limits.series)"} if field == "channel" else set())
        assert redis.client.zcard("pay:series") <= 102
        harness.run_coroutine(DeferredTotalsRepository(harness.storage).apply_totals(["flooded"]))
        counters = redis.client.hgetall("pay:counters:flooded")
        assert len(counters) < 70
        if overflow := {"subchannel": "overflow", "status": "status:(other)"}.get(field):
            assert int(counters[overflow]) >= FLOOD_EVENT_COUNT - 100
        assert len(set(re.findall(r"name-\d+", " ".join(redis.client.keys())))) <= 100
        assert redis.client.info("memory")["used_memory"] - redis_bytes_before < 5 * MIB


def test_distinct_reasons_of_distinct_orders_are_bounded(check_flood, harness, redis):
    with check_flood() as server:
        server.post_events([make_event(index, "fail", channel="flooded", reason=f"r{index}") for index in range(5000)])
        harness.run_coroutine(DeferredTotalsRepository(harness.storage).apply_totals(["flooded"]))
        assert redis.client.hget("pay:counters:flooded", "reason:(other)") == str(5000 - 25)
        assert all(len(json.loads(minute)) <= 26 for minute in redis.client.hvals("pay:reasons:flooded"))


def test_distinct_alerts_are_bounded(check_flood, redis):
    with check_flood(incidents=50) as server:
        assert post_body(server, ALERTS_PATH, build_alerts_body(range(300))).status == 200
        assert redis.client.zcard("pay:incident_ids") == 50
        for path in (ALERTS_PATH, CHAT_PATH):
            assert is_rejected(post_body(server, path, build_alerts_body(range(20_001))), 400, "20000")


def test_senders_faster_than_redis_get_backpressure(start_payrate, exit_stack, tmp_path):
    redis = exit_stack.enter_context(Redis(tmp_path))
    server = start_payrate({"limits": {"queued_events": 2000}}, redis.url, flags=["--role=ingest"])
    resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
    batches = [
        json.dumps([make_event(f"{batch}-{index}", "success") for index in range(500)]).encode() for batch in range(20)
    ]
    server.post_events(make_event("first", "success"))
    redis.client.client_pause(60_000, all=False)
    with ThreadPoolExecutor(len(batches)) as pool:
        futures = [pool.submit(server.post_events, batch) for batch in batches]
        wait_until(lambda: sum(future.done() for future in futures) >= 16)
        early_responses = [future.result() for future in futures if future.done()]
        redis.client.client_unpause()
    assert (
        sum(
            is_rejected(response, 503, "limits.queued_events") and "Retry-After" in response.headers
            for response in early_responses
        )
        == 16
    )
    for batch, future in zip(batches, futures, strict=True):
        assert future.result().status == 200 or server.post_events(batch).status == 200
    assert redis.client.zcard("pay:result:c:success") == 1 + 20 * 500


def test_bodies_that_cannot_be_written_are_freed(start_payrate, exit_stack, tmp_path):
    redis = exit_stack.enter_context(Redis(tmp_path))
    server = start_payrate(redis_url=redis.url)
    body = json.dumps([make_event(index, "success", note="x" * 200) for index in range(3000)]).encode()
    assert server.post_events(body).status == 200
    peak_before = get_peak_memory(server.process.pid)
    redis.kill()
    assert {server.post_events(body).status for _ in range(300)} == {503}
    assert get_peak_memory(server.process.pid) - peak_before < 100 * MIB
