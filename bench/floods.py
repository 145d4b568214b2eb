"""Measures the peak memory of `payrate serve` under floods of requests: python -m bench.floods [BENCHMARK...]

Each benchmark has a new process, and a store at the default limits of channels and failure reasons.
"""

import resource
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from bench.harness import list_child_ids, run_benchmarks, run_servers
from tests.support.harness import make_event
from tests.support.http_client import send_request
from tests.support.memory import MIB, get_peak_memory, reset_peak_memory
from tests.support.servers import Payrate

CHANNEL_COUNT = 5000
REASON_COUNT = 25
CONNECTION_COUNT = 900
SOCKET_TIMEOUT_SECONDS = 120
REPORT_DAYS = 399
SCRAPE_COUNT = 20
BODY_COUNT = 200
# About 1 MB.
LARGE_BODY = "[" + '"aaaaaaaaaaaaa",' * 62_000 + "1]"
# About 0.5 MiB.
LARGE_HEADERS = "".join(f"X-{index}: {'a' * 8100}\r\n" for index in range(60))
HEADER_ROUND_COUNT = 3


def build_request(method: str, path: str, headers: str = "", body: str = "") -> bytes:
    head = f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n{headers}"
    return f"{head}\r\n{body}".encode()


@contextmanager
def measure_memory(directory: Path, title: str) -> Iterator[Payrate]:
    with run_servers(directory) as (_, server):
        for reason_index in range(REASON_COUNT):
            events = [
                make_event(reason_index, "fail", channel=f"c{channel_index}", reason=f"E{reason_index}")
                for channel_index in range(CHANNEL_COUNT)
            ]
            server.post_events(events)
        process_id = server.process.pid
        reset_peak_memory(process_id)
        yield server
        children_bytes = sum(map(get_peak_memory, list_child_ids(process_id)))
        print(f"{title}: {get_peak_memory(process_id) // MIB} MiB; child processes {children_bytes // MIB} MiB")


def send_concurrently(server: Payrate, requests: list[bytes]) -> None:
    """Opens a connection per request, reads one byte of each response, and only then closes the connections."""
    with ExitStack() as exit_stack:
        connections = []
        for request in requests:
            connection = socket.create_connection(("127.0.0.1", server.port), timeout=SOCKET_TIMEOUT_SECONDS)
            connections.append(exit_stack.enter_context(connection))
            with suppress(ConnectionError):
                connection.sendall(request)
        for connection in connections:
            with suppress(ConnectionError):
                connection.recv(1)


def flood_reports(directory: Path) -> None:
    first_day = datetime.now(UTC).date() - timedelta(days=REPORT_DAYS - 1)
    title = f"Two JSON reports of {REPORT_DAYS} days"
    with measure_memory(directory, title) as server, ThreadPoolExecutor() as executor:
        urls = [f"{server.url}/report?from={first_day}&to={day}&format=json" for day in ("today", "yesterday")]
        assert list(executor.map(lambda url: send_request(url).status, urls)) == [200, 200]


def flood_pages(directory: Path) -> None:
    with measure_memory(directory, f"{CONNECTION_COUNT} order searches") as server:
        send_concurrently(server, [build_request("GET", f"/order?id={index}") for index in range(CONNECTION_COUNT)])


def flood_scrapes(directory: Path) -> None:
    with measure_memory(directory, f"{SCRAPE_COUNT} scrapes that are not read") as server:
        send_concurrently(server, [build_request("GET", "/metrics")] * SCRAPE_COUNT)


def flood_bodies(directory: Path) -> None:
    with measure_memory(directory, f"{BODY_COUNT} bodies of 1 MB of short values") as server:
        send_concurrently(server, [build_request("POST", "/api/v1/events", body=LARGE_BODY)] * BODY_COUNT)


def flood_headers(directory: Path) -> None:
    with measure_memory(directory, f"{CONNECTION_COUNT} requests with 0.5 MiB of headers, three times") as server:
        for _ in range(HEADER_ROUND_COUNT):
            send_concurrently(server, [build_request("GET", "/order?id=1", LARGE_HEADERS)] * CONNECTION_COUNT)


def raise_open_file_limit() -> None:
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))


BENCHMARKS = (flood_reports, flood_pages, flood_scrapes, flood_bodies, flood_headers)

if __name__ == "__main__":
    raise_open_file_limit()
    run_benchmarks(BENCHMARKS)
