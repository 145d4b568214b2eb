"""Times the status page and the analysis commands at a typical size and at ten times that, and verifies the results.

Usage: python -m bench.scaling [BENCHMARK...]
"""

import json
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from bench.datasets import (
    TODAY,
    fill_ledger,
    is_declining_channel,
    is_degraded_channel,
    read_imported_counts,
    write_degradation_events,
    write_orders_csv,
)
from bench.harness import run_servers, select_benchmarks
from exporter.domain.durations import DAY, HOUR
from tests.support.commands import PAYRATE_COMMAND
from tests.support.harness import make_event
from tests.support.http_client import send_request
from tests.support.servers import Payrate, Redis

type Timings = Iterator[tuple[str, float]]  # a label and its duration in seconds
type ScalingBenchmark = Callable[[Path, int], Timings]

LARGE_SCALE = 10

# The typical sizes, which `scale` multiplies.
CHANNEL_COUNT = 300
LEARN_CHANNEL_COUNT = 30
BACKTEST_CHANNEL_COUNT = 10
ORDER_COUNT = 100_000
SINGLE_CHANNEL_SECONDS = DAY // 10
SINGLE_CHANNEL_EVENT_COUNT = 86_400

EVENT_AGES_SECONDS = range(0, 1800, 90)
FAILURE_INTERVAL = 7
TAB_COUNT = 50
TAB_REFRESH_SECONDS = 5
POST_INTERVAL_SECONDS = 0.01
REPORT_DAYS = 31
LEARN_DAYS = 29


class TimedOutput(NamedTuple):
    text: str
    seconds: float


def time_command(*arguments: object) -> TimedOutput:
    """The duration includes the command's startup."""
    started_at = time.perf_counter()
    result = subprocess.run([*PAYRATE_COMMAND, *map(str, arguments)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return TimedOutput(result.stdout, time.perf_counter() - started_at)


def time_request(url: str, body: object = None) -> TimedOutput:
    started_at = time.perf_counter()
    response = send_request(url, body)
    assert response.status == 200, response.text
    return TimedOutput(response.text, time.perf_counter() - started_at)


def time_concurrent_posts(server: Payrate, background_tasks: list[Future[Any]], label: str) -> Timings:
    """Posts single events, at least one, until all `background_tasks` are done."""
    latencies: list[float] = []
    while not latencies or not all(task.done() for task in background_tasks):
        event = make_event(len(latencies), "success", channel="c1")
        latencies.append(time_request(f"{server.url}/api/v1/events", event).seconds)
        time.sleep(POST_INTERVAL_SECONDS)
    for task in background_tasks:
        task.result()
    yield f"  an event {label}, median", median(latencies)
    yield f"  an event {label}, maximum", max(latencies)


def post_recent_events(server: Payrate, channel_count: int, now: int) -> None:
    for age_seconds in EVENT_AGES_SECONDS:
        events = []
        for index in range(channel_count):
            status = "success" if (index + age_seconds) % FAILURE_INTERVAL else "fail"
            events.append(make_event(f"A{index}-{age_seconds}", status, now - age_seconds, f"c{index}"))
        server.post_events(events)


def refresh_tab(server: Payrate, tab_index: int) -> None:
    time.sleep(TAB_REFRESH_SECONDS * tab_index / TAB_COUNT)
    assert send_request(server.url, headers={"Accept-Encoding": "gzip"}).status == 200


def measure_status_page(directory: Path, scale: int) -> Timings:
    channel_count = CHANNEL_COUNT * scale
    now = int(time.time())
    expected_texts = {"/": f"{channel_count:,} channels", "/channel?name=c1": "c1", "/order?id=A7-90": "name=c7"}
    with run_servers(directory) as (_, server):
        post_recent_events(server, channel_count, now)
        # A warm-up request, which compiles the templates.
        time_request(f"{server.url}/incidents")
        for path, expected_text in expected_texts.items():
            page = time_request(server.url + path)
            assert expected_text in page.text, path
            yield f"{path}, {CHANNEL_COUNT} channels", page.seconds

        with ThreadPoolExecutor(TAB_COUNT) as executor:
            tab_refreshes = [executor.submit(refresh_tab, server, index) for index in range(TAB_COUNT)]
            yield from time_concurrent_posts(server, tab_refreshes, f"with {TAB_COUNT} tabs open")


def measure_report(directory: Path, scale: int) -> Timings:
    channel_count = CHANNEL_COUNT * scale
    first_day = time.strftime("%Y-%m-%d", time.gmtime(TODAY - REPORT_DAYS * DAY))
    declining_channels = {f"c{index}" for index in range(channel_count) if is_declining_channel(index)}
    with run_servers(directory) as (redis, server):
        fill_ledger(redis, channel_count)
        json_report = time_command("report", f"--from={first_day}", "--format=json", *server.flags)
        rows = json.loads(json_report.text)["channels"]
        assert len(rows) == channel_count
        assert {row["channel"] for row in rows if row["trend"]} == declining_channels
        yield f"report as JSON, {REPORT_DAYS} days of {CHANNEL_COUNT} channels", json_report.seconds

        html_report = time_command("report", f"--from={first_day}", "--format=html", *server.flags)
        assert html_report.text.count('class="card stack detail"') == channel_count
        yield "report as HTML", html_report.seconds

        with ThreadPoolExecutor() as executor:
            page_request = executor.submit(time_request, f"{server.url}/report?from={first_day}")
            post_timings = list(time_concurrent_posts(server, [page_request], "during the report"))
        page = page_request.result()
        assert f"Declining: {len(declining_channels)} of" in page.text
        yield "/report", page.seconds
        yield from post_timings


def read_success_count(redis: Redis, channel: str) -> int:
    return sum(counts[0] or 0 for counts in read_imported_counts(redis, channel))


def measure_learn(directory: Path, scale: int) -> Timings:
    channel_count = LEARN_CHANNEL_COUNT * scale
    hours = range(TODAY - LEARN_DAYS * DAY, TODAY, HOUR)
    hours_file = directory / "hours.csv"
    rows = (f"{hour},c{index},{960 - hour // HOUR % 3},40\n" for index in range(channel_count) for hour in hours)
    hours_file.write_text("hour,channel,success,fail\n" + "".join(rows))
    orders_file = directory / "orders.csv"
    success_counts = write_orders_csv(orders_file, ORDER_COUNT * scale, day_count=7)
    with Redis(directory) as redis:
        output = time_command("learn", hours_file, "--format=json", f"--redis.url={redis.url}")
        baselines = [(row["hours"], round(row["mean"], 2)) for row in json.loads(output.text)["channels"]]
        assert baselines == [(len(hours), 0.96)] * channel_count
        yield f"learn, {LEARN_DAYS} days' hourly counts of {LEARN_CHANNEL_COUNT} channels", output.seconds

        redis.client.flushall()
        output = time_command("learn", orders_file, f"--redis.url={redis.url}")
        assert success_counts == {channel: read_success_count(redis, channel) for channel in success_counts}
        yield f"learn, a week of {ORDER_COUNT:,} orders", output.seconds


def measure_reconcile(directory: Path, scale: int) -> Timings:
    orders_file = directory / "orders.csv"
    success_counts = write_orders_csv(orders_file, ORDER_COUNT * scale, day_count=1)
    with Redis(directory) as redis:
        output = time_command("reconcile", orders_file, "--repair", "--format=json", "--redis.url", redis.url)
    channel_rows = [row for row in json.loads(output.text)["channels"] if not row["subchannel"]]
    assert success_counts == {row["channel"]: row["file"]["success"] for row in channel_rows}
    yield f"reconcile --repair, a day of {ORDER_COUNT:,} orders", output.seconds


def time_backtest(directory: Path, channel_count: int, duration_seconds: int, event_count: int) -> float:
    events_file = directory / "events.jsonl"
    write_degradation_events(events_file, channel_count, duration_seconds, event_count)
    output = time_command("backtest", events_file, "--format=json", "--html", directory / "backtest.html")
    result = json.loads(output.text)
    degraded_channels = sorted(f"c{index}" for index in range(channel_count) if is_degraded_channel(index))
    assert result["events"] == event_count
    assert sorted(alert["channel"] for alert in result["alerts"]) == degraded_channels, result["alerts"]
    return output.seconds


def measure_backtest(directory: Path, scale: int) -> Timings:
    seconds = time_backtest(directory, BACKTEST_CHANNEL_COUNT * scale, HOUR, ORDER_COUNT * scale)
    yield f"backtest, an hour of {BACKTEST_CHANNEL_COUNT} channels, {ORDER_COUNT:,} events", seconds
    seconds = time_backtest(directory, 1, SINGLE_CHANNEL_SECONDS * scale, SINGLE_CHANNEL_EVENT_COUNT * scale)
    hours = SINGLE_CHANNEL_SECONDS / HOUR
    yield f"backtest, {hours:.1f} hours of one channel, {SINGLE_CHANNEL_EVENT_COUNT:,} events", seconds


BENCHMARKS = (measure_status_page, measure_report, measure_learn, measure_reconcile, measure_backtest)


def collect_timings(benchmark: ScalingBenchmark, scale: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as directory:
        return dict(benchmark(Path(directory), scale))


def main() -> None:
    benchmarks = select_benchmarks(BENCHMARKS)
    print(f"{'':52}{'typical':>10}{'ten times':>12}{'ratio':>7}")
    for benchmark in benchmarks:
        typical_timings = collect_timings(benchmark, scale=1)
        large_timings = collect_timings(benchmark, LARGE_SCALE)
        for label, typical_seconds in typical_timings.items():
            large_seconds = large_timings[label]
            ratio = large_seconds / typical_seconds
            print(f"{label:52}{typical_seconds:8.3f} s{large_seconds:10.3f} s{ratio:7.1f}", flush=True)


if __name__ == "__main__":
    main()
