"""The servers, timers and command line that the benchmarks share."""

import io
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

from bench.workloads import Event
from tests.support.http_client import send_request
from tests.support.servers import Payrate, Redis

type Benchmark = Callable[[Path], None]

NO_ALERTMANAGER_CONFIG: frozendict[str, Any] = frozendict(stack={"alertmanagers": []})
DEFAULT_ROUND_COUNT = 5
PROMETHEUS_HEADERS = frozendict({"Accept": "application/openmetrics-text;version=1.0.0", "Accept-Encoding": "gzip"})


@contextmanager
def run_servers(directory: Path, *flags: str, **config: Any) -> Iterator[tuple[Redis, Payrate]]:
    """Starts Redis and `payrate serve`. Each keyword argument is a top-level config key."""
    with (
        Redis(directory) as redis,
        Payrate(directory, redis.url, {**NO_ALERTMANAGER_CONFIG, **config}, flags) as server,
    ):
        yield redis, server


def request_metrics(server: Payrate) -> None:
    send_request(f"{server.url}/metrics", headers=PROMETHEUS_HEADERS)


def assert_order_counts(server: Payrate, events: list[Event]) -> None:
    """Compares the 1h window of each channel and subchannel with `events`. An order's last event must be its result."""
    final_events = {(event["channel"], event["order_id"]): event for event in events}
    expected = Counter(
        (event["channel"], subchannel, event["status"])
        for event in final_events.values()
        for subchannel in {"", event.get("subchannel", "")}
    )
    samples = server.scrape_metrics().find_all("payrate_orders", window="1h")
    actual = {(labels["channel"], labels["subchannel"], labels["outcome"]): value for labels, value in samples if value}
    assert actual == expected, f"payrate_orders of {server.url} differs from the posted events"


def get_used_memory(redis: Redis) -> int:
    """Returns bytes."""
    return int(redis.client.info("memory")["used_memory"])


def list_child_ids(process_id: int) -> list[int]:
    children_files = Path(f"/proc/{process_id}/task").glob("*/children")
    return [int(child_id) for file in children_files for child_id in file.read_text().split()]


def measure_seconds(operation: Callable[[], object], repetition_count: int = 1) -> float:
    """Returns the median duration of `repetition_count` calls."""
    durations = []
    for _ in range(repetition_count):
        started_at = time.perf_counter()
        operation()
        durations.append(time.perf_counter() - started_at)
    return median(durations)


def measure_alternately(
    measure_first: Callable[[], float], measure_second: Callable[[], float], round_count: int = DEFAULT_ROUND_COUNT
) -> tuple[float, float]:
    """Returns the median of each measurement. Alternating them cancels drift in the machine's speed."""
    first_results = []
    second_results = []
    for _ in range(round_count):
        first_results.append(measure_first())
        second_results.append(measure_second())
    return median(first_results), median(second_results)


def select_benchmarks[Function: Callable[..., object]](benchmarks: Iterable[Function]) -> list[Function]:
    """Returns the functions that the command line names, or all of them if it names none."""
    benchmarks_by_name = {benchmark.__name__: benchmark for benchmark in benchmarks}
    names = sys.argv[1:] or list(benchmarks_by_name)
    if unknown_names := set(names) - benchmarks_by_name.keys():
        sys.exit(f"unknown benchmark {min(unknown_names)}; expected some of: {', '.join(benchmarks_by_name)}")
    return [benchmarks_by_name[name] for name in names]


def run_benchmarks(benchmarks: Iterable[Benchmark]) -> None:
    """Calls each selected benchmark with a new temporary directory."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    for benchmark in select_benchmarks(benchmarks):
        with tempfile.TemporaryDirectory() as directory:
            benchmark(Path(directory))
