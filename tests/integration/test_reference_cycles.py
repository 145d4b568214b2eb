"""Without its garbage collector, `serve` frees a request only if no reference cycle holds it."""

import json
import os
import socket
import struct
from contextlib import ExitStack, suppress

import pytest

from tests.support.harness import make_event
from tests.support.memory import MIB, get_peak_memory
from tests.support.polling import wait_until
from tests.support.servers import Redis

CONNECTION_COUNT = 20
WARM_UP_ROUND_COUNT = 3
# A leak of every request would add 120 MiB or more in these rounds.
MEASURED_ROUND_COUNT = 12
MAX_GROWTH_BYTES = 25 * MIB

EVENT_BODY = json.dumps(make_event("A", "success"))
LARGE_HEADERS = "".join(f"X-{index}: {'a' * 8000}\r\n" for index in range(60))
# With a linger time of 0, close() resets the connection.
RESET_ON_CLOSE = struct.pack("ii", 1, 0)


def build_request(headers="", body="", *, target="POST /api/v1/events", content_length=None):
    content_length = content_length or len(body)
    return f"{target} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {content_length}\r\n{headers}\r\n{body}".encode()


SMALL_REQUEST = build_request(body=EVENT_BODY)
LARGE_REQUEST = build_request(LARGE_HEADERS, EVENT_BODY)
MALFORMED_REQUEST = build_request(f"{LARGE_HEADERS}no colon\r\n")


@pytest.fixture
def start_without_collector(start_payrate, tmp_path):
    def start_server(**options):
        (tmp_path / "sitecustomize.py").write_text("import gc\ngc.disable()\nprint('gc is disabled', flush=True)\n")
        python_path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
        server = start_payrate(flags=["--role=ingest"], env={"PYTHONPATH": python_path}, **options)
        assert "gc is disabled" in server.log_file.read_text()
        return server

    return start_server


def send_and_reset(server, request, expected_status=None):
    """Sends `request` on each of several connections, and resets them. Reads a response if one is expected."""
    with ExitStack() as exit_stack:
        connections = []
        for _ in range(CONNECTION_COUNT):
            connection = exit_stack.enter_context(socket.create_connection(("127.0.0.1", server.port), timeout=30))
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
            with suppress(ConnectionError):
                connection.sendall(request)
            connections.append(connection)
        wait_until(server.is_up)  # lets the server read what was sent
        if expected_status:
            for connection in connections:
                assert connection.recv(100).split()[1] == str(expected_status).encode()


def assert_memory_is_stable(server, run_round):
    for _ in range(WARM_UP_ROUND_COUNT):
        run_round()
    peak_before = get_peak_memory(server.process.pid)
    for _ in range(MEASURED_ROUND_COUNT):
        run_round()
    growth_bytes = get_peak_memory(server.process.pid) - peak_before
    print(f"the peak grew by {growth_bytes // MIB} MiB")
    assert growth_bytes < MAX_GROWTH_BYTES
    assert "Traceback" not in server.log_file.read_text()


def test_bodies_are_freed_while_redis_is_down(start_without_collector, exit_stack, tmp_path):
    redis = exit_stack.enter_context(Redis(tmp_path))
    server = start_without_collector(redis_url=redis.url)
    request = build_request(body=json.dumps([make_event(index, "success", note="x" * 200) for index in range(2000)]))
    redis.kill()
    assert_memory_is_stable(server, lambda: send_and_reset(server, request, 503))


@pytest.mark.parametrize(
    ("raw_request", "expected_status"),
    [
        pytest.param(LARGE_REQUEST, 200, id="accepted"),
        pytest.param(build_request(LARGE_HEADERS)[:-2], None, id="truncated headers"),
        pytest.param(build_request(LARGE_HEADERS, content_length=10), None, id="truncated body"),
        pytest.param(build_request(f"{LARGE_HEADERS}Origin: null\r\n"), 403, id="forbidden"),
        pytest.param(build_request(LARGE_HEADERS, content_length=10**11), 413, id="too large"),
        pytest.param(build_request(LARGE_HEADERS, target="GET /missing"), 404, id="no route"),
        pytest.param(MALFORMED_REQUEST, 400, id="malformed"),
    ],
)
def test_large_headers_are_freed(start_without_collector, raw_request, expected_status):
    server = start_without_collector()
    assert_memory_is_stable(server, lambda: send_and_reset(server, raw_request, expected_status))


@pytest.mark.parametrize(
    "last_request",
    [LARGE_REQUEST, MALFORMED_REQUEST, build_request(LARGE_HEADERS, target="GET /missing")],
    ids=["valid", "malformed", "no route"],
)
def test_unanswered_pipelined_requests_are_freed(start_without_collector, exit_stack, tmp_path, last_request):
    """The first request waits for Redis until its connection is reset, so the others are never handled."""
    redis = exit_stack.enter_context(Redis(tmp_path))
    server = start_without_collector(redis_url=redis.url)

    def run_round():
        redis.client.client_pause(60_000, all=False)
        send_and_reset(server, SMALL_REQUEST + LARGE_REQUEST + last_request)
        redis.client.client_unpause()
        wait_until(lambda: server.post_events(make_event("B", "success")).status == 200)

    assert_memory_is_stable(server, run_round)
