"""Compares payrate with its alternatives, in one run on a real Redis: python -m bench.speed [BENCHMARK...]"""

import asyncio
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median, quantiles

from prometheus_client import Metric, generate_latest

from bench import alternatives
from bench.harness import (
    NO_ALERTMANAGER_CONFIG,
    assert_order_counts,
    get_used_memory,
    measure_alternately,
    measure_seconds,
    request_metrics,
    run_benchmarks,
    run_servers,
)
from bench.load_client import DEFAULT_CONNECTION_COUNT, post_bodies
from bench.workloads import Event, Workload, encode_batches, generate_event_per_channel, generate_events
from exporter.config.schema import REQUIRED_WINDOWS_SECONDS, Config
from exporter.counting.retention import RetentionRepository
from exporter.domain.outcomes import OUTCOMES
from exporter.features.system_snapshot.repository import SystemSnapshotRepository
from exporter.metrics.collector import RedisCollector
from exporter.storage.context import open_storage
from tests.support.commands import create_state_directory, run_payrate
from tests.support.harness import COLLECT_TIMEOUT_SECONDS
from tests.support.http_client import send_request
from tests.support.memory import MIB, get_peak_memory
from tests.support.servers import Payrate, Prometheus, Redis

MAX_SERIES = 6000
# The time that the sidecar needs to detect a flushed Redis.
FLUSH_DETECTION_SECONDS = 1

SMALL_CHANNEL_COUNT = 30
MEDIUM_CHANNEL_COUNT = 300
LARGE_CHANNEL_COUNT = 5000

BATCH_SIZE = 1000
BATCHED_EVENT_COUNT = 200_000
BATCHED_REFERENCE_EVENT_COUNT = 20_000
MTAIL_EVENT_COUNT = 300_000
COUNTER_EVENT_COUNT = 100_000

SINGLE_EVENT_COUNT = 30_000
SINGLE_REFERENCE_EVENT_COUNT = 10_000
SINGLE_CONNECTION_COUNT = 64
SINGLE_ROUND_COUNT = 9
IDLE_REQUEST_COUNT = 1000

SCRAPE_ORDER_COUNTS = (60_000, 600_000)
SCRAPE_ROUNDS_BY_CHANNEL_COUNT = frozendict({MEDIUM_CHANNEL_COUNT: 21, LARGE_CHANNEL_COUNT: 7})
SNAPSHOT_ROUND_COUNT = 21
SLOWLOG_READ_COUNT = 9
SLOWLOG_THRESHOLD_MICROSECONDS = 100
SLOWLOG_LENGTH = 128

INTERFERENCE_EVENT_COUNT = 400_000
LATENCY_EVENT_COUNT = 6000
LATENCY_BATCH_SIZE = 10
LATENCY_INTERVAL_SECONDS = 0.01
EXPIRED_ORDER_COUNT = 1_000_000
EXPIRED_ORDER_AGE_SECONDS = 1800
# At this offset, orders of EXPIRED_ORDER_AGE_SECONDS have expired and new orders have not.
RETENTION_CLOCK_OFFSET_SECONDS = 3000

MEMORY_ORDER_COUNT = 500_000

RULE_LOAD_SECONDS = 75
RULE_EVENTS_PER_SECOND = 2000

HELP_REPETITION_COUNT = 5
GENERATE_REPETITION_COUNT = 3
GENERATE_CHANNEL_COUNTS = (300, 3000)


@dataclass(frozen=True)
class StaticCollector:
    families: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


def run_large_servers(directory: Path) -> AbstractContextManager[tuple[Redis, Payrate]]:
    return run_servers(directory, limits={"series": MAX_SERIES})


def measure_throughput(
    server: Payrate, events: list[Event], batch_size: int = BATCH_SIZE, connection_count: int = DEFAULT_CONNECTION_COUNT
) -> float:
    """Posts `events`, and returns events per second."""
    bodies = encode_batches(events, batch_size)
    return len(events) / measure_seconds(lambda: post_bodies(server.port, bodies, connection_count))


def measure_verified_throughput(
    redis: Redis, server: Payrate, events: list[Event], batch_size: int, connection_count: int
) -> float:
    """Starts from an empty Redis, and verifies the counts afterwards."""
    redis.client.flushall()
    time.sleep(FLUSH_DETECTION_SECONDS)
    throughput = measure_throughput(server, events, batch_size, connection_count)
    assert_order_counts(server, events)
    return throughput


def measure_idle_latency_ms(server: Payrate) -> float:
    bodies = encode_batches(generate_events(IDLE_REQUEST_COUNT, SMALL_CHANNEL_COUNT), batch_size=1)
    return median(post_bodies(server.port, bodies, connection_count=1)) * 1000


def measure_p99_latency_ms(server: Payrate) -> float:
    bodies = encode_batches(generate_events(LATENCY_EVENT_COUNT, SMALL_CHANNEL_COUNT), LATENCY_BATCH_SIZE)
    latencies = post_bodies(server.port, bodies, interval_seconds=LATENCY_INTERVAL_SECONDS)
    return quantiles(latencies, n=100)[-1] * 1000


def compare_batch_throughput(
    redis: Redis, server: Payrate, channel_count: int, workload: Workload
) -> tuple[float, float]:
    """Returns the events per second of payrate and of the pipelined reference implementation."""

    def measure_payrate() -> float:
        events = generate_events(BATCHED_EVENT_COUNT, channel_count, workload)
        return measure_verified_throughput(redis, server, events, BATCH_SIZE, DEFAULT_CONNECTION_COUNT)

    def measure_reference() -> float:
        events = generate_events(BATCHED_REFERENCE_EVENT_COUNT, channel_count, workload)
        return alternatives.measure_reference(redis.client, events, BATCH_SIZE)

    return measure_alternately(measure_payrate, measure_reference)


def measure_batches(directory: Path) -> None:
    mtail_throughput, counter_throughput = measure_alternately(
        lambda: alternatives.measure_mtail(directory, generate_events(MTAIL_EVENT_COUNT, SMALL_CHANNEL_COUNT)),
        lambda: alternatives.measure_counter(generate_events(COUNTER_EVENT_COUNT, SMALL_CHANNEL_COUNT)),
    )
    print(f"mtail: {mtail_throughput:,.0f}/s. An in-process Counter: {counter_throughput:,.0f}/s.")
    with run_large_servers(directory) as (redis, server):
        for channel_count, workload in product((SMALL_CHANNEL_COUNT, MEDIUM_CHANNEL_COUNT), Workload):
            throughput, reference_throughput = compare_batch_throughput(redis, server, channel_count, workload)
            print(
                f"Batches, {channel_count} channels, {workload}: {throughput:,.0f}/s, "
                f"{throughput / reference_throughput:.1f}× the pipelined reference ({reference_throughput:,.0f}/s), "
                f"{throughput / mtail_throughput:.2f}× mtail"
            )


def measure_single_events(directory: Path) -> None:
    with run_large_servers(directory) as (redis, server):

        def measure_payrate() -> float:
            events = generate_events(SINGLE_EVENT_COUNT, SMALL_CHANNEL_COUNT)
            return measure_verified_throughput(
                redis, server, events, batch_size=1, connection_count=SINGLE_CONNECTION_COUNT
            )

        def measure_reference() -> float:
            events = generate_events(SINGLE_REFERENCE_EVENT_COUNT, SMALL_CHANNEL_COUNT)
            return alternatives.measure_reference(redis.client, events)

        throughput, reference_throughput = measure_alternately(measure_payrate, measure_reference, SINGLE_ROUND_COUNT)
        idle_latency_ms = measure_idle_latency_ms(server)
        print(
            f"One event per request: {throughput:,.0f}/s, "
            f"{throughput / reference_throughput:.1f}× the reference ({reference_throughput:,.0f}/s)"
        )
        print(f"One request when idle: {idle_latency_ms:.2f} ms")


def measure_embedded_redis(directory: Path) -> None:
    """The embedded Redis calls fsync on each write."""
    with create_state_directory() as env, Payrate(directory, config=dict(NO_ALERTMANAGER_CONFIG), env=env) as server:
        batched_events = generate_events(BATCHED_EVENT_COUNT, SMALL_CHANNEL_COUNT)
        single_events = generate_events(SINGLE_EVENT_COUNT, SMALL_CHANNEL_COUNT)
        batched_throughput = measure_throughput(server, batched_events)
        single_throughput = measure_throughput(
            server, single_events, batch_size=1, connection_count=SINGLE_CONNECTION_COUNT
        )
        assert_order_counts(server, batched_events + single_events)
        idle_latency_ms = measure_idle_latency_ms(server)
        print(
            f"The embedded Redis: batches {batched_throughput:,.0f}/s, single events {single_throughput:,.0f}/s, "
            f"idle {idle_latency_ms:.2f} ms"
        )


def measure_scrapes(directory: Path) -> None:
    for channel_count, order_count in product(SCRAPE_ROUNDS_BY_CHANNEL_COUNT, SCRAPE_ORDER_COUNTS):
        measure_scrape(directory, channel_count, order_count)


def measure_scrape(directory: Path, channel_count: int, order_count: int) -> None:
    with run_large_servers(directory) as (redis, server), asyncio.Runner() as runner:
        initial_events = generate_event_per_channel(channel_count)
        measure_throughput(server, initial_events + generate_events(order_count, channel_count))
        storage = open_storage(redis.url, Config())
        collector = StaticCollector(list(RedisCollector(storage, runner, COLLECT_TIMEOUT_SECONDS).collect()))
        scrape_seconds, serialization_seconds = measure_alternately(
            lambda: measure_seconds(lambda: request_metrics(server)),
            lambda: measure_seconds(lambda: generate_latest(collector)),
            SCRAPE_ROUNDS_BY_CHANNEL_COUNT[channel_count],
        )
        print(
            f"A scrape of {channel_count:,} channels and {order_count:,} orders: {scrape_seconds * 1000:,.0f} ms, "
            f"{scrape_seconds / serialization_seconds:.2f}× prometheus-client's serialization "
            f"({serialization_seconds * 1000:,.0f} ms)"
        )
        if channel_count == MEDIUM_CHANNEL_COUNT and order_count == max(SCRAPE_ORDER_COUNTS):
            # Runner.run would also compute the result's repr, when it restores the SIGINT handler.
            measure_snapshot_read(
                redis, lambda: runner.get_loop().run_until_complete(SystemSnapshotRepository(storage).read_snapshot())
            )
        runner.run(storage.close())


def count_windows_with_zcount(redis: Redis) -> None:
    pipeline = redis.client.pipeline(transaction=False)
    now = int(time.time())
    for channel_index in range(MEDIUM_CHANNEL_COUNT):
        for outcome in OUTCOMES:
            key = f"pay:result:channel_{channel_index}:{outcome}"
            for window_seconds in REQUIRED_WINDOWS_SECONDS:
                pipeline.zcount(key, f"({now - window_seconds}", now)
    pipeline.execute()


def measure_snapshot_read(redis: Redis, read_snapshot: Callable[[], object]) -> None:
    snapshot_seconds, zcount_seconds = measure_alternately(
        lambda: measure_seconds(read_snapshot),
        lambda: measure_seconds(lambda: count_windows_with_zcount(redis)),
        SNAPSHOT_ROUND_COUNT,
    )
    redis.client.config_set("slowlog-log-slower-than", SLOWLOG_THRESHOLD_MICROSECONDS)
    redis.client.slowlog_reset()
    measure_seconds(read_snapshot, SLOWLOG_READ_COUNT)
    longest_call_ms = max(entry["duration"] for entry in redis.client.slowlog_get(SLOWLOG_LENGTH)) / 1000
    print(
        f"{MEDIUM_CHANNEL_COUNT} channels read: {snapshot_seconds * 1000:.0f} ms, "
        f"{zcount_seconds / snapshot_seconds:.1f}× plain ZCOUNTs; longest call {longest_call_ms:.1f} ms"
    )


@contextmanager
def repeat_in_background(operation: Callable[[], object]) -> Iterator[None]:
    stop_requested = threading.Event()

    def repeat_operation() -> None:
        while not stop_requested.is_set():
            operation()

    thread = threading.Thread(target=repeat_operation)
    thread.start()
    try:
        yield
    finally:
        stop_requested.set()
        thread.join()


async def delete_expired_orders(redis_url: str) -> None:
    async with open_storage(redis_url, Config(), lambda: int(time.time()) + RETENTION_CLOCK_OFFSET_SECONDS) as storage:
        await RetentionRepository(storage).delete_expired()


def measure_interference(directory: Path) -> None:
    with run_large_servers(directory) as (redis, server), asyncio.Runner() as runner:
        measure_throughput(server, generate_event_per_channel(LARGE_CHANNEL_COUNT))
        baseline = measure_throughput(server, generate_events(INTERFERENCE_EVENT_COUNT, SMALL_CHANNEL_COUNT))

        def describe_throughput(events: list[Event]) -> str:
            return f"{measure_throughput(server, events) / baseline:.0%} of the throughput"

        def describe_latency(_events: list[Event] | None = None) -> str:
            return f"p99 {measure_p99_latency_ms(server):.0f} ms"

        with repeat_in_background(lambda: request_metrics(server)):
            throughput_text = describe_throughput(generate_events(INTERFERENCE_EVENT_COUNT, SMALL_CHANNEL_COUNT))
            print(
                f"During back-to-back scrapes of {LARGE_CHANNEL_COUNT:,} channels: "
                f"{throughput_text}; {describe_latency()}"
            )

        for describe_measurement in (describe_throughput, describe_latency):
            redis.client.flushall()
            measure_throughput(
                server, generate_events(EXPIRED_ORDER_COUNT, SMALL_CHANNEL_COUNT, age_seconds=EXPIRED_ORDER_AGE_SECONDS)
            )
            # Generating the events takes seconds, so it must precede the retention job.
            events = generate_events(BATCHED_EVENT_COUNT, SMALL_CHANNEL_COUNT)
            retention_thread = threading.Thread(target=runner.run, args=[delete_expired_orders(redis.url)])
            retention_thread.start()
            print(f"While the retention job trims a million orders: {describe_measurement(events)}")
            retention_thread.join()


def measure_memory(directory: Path) -> None:
    for workload in (Workload.PLAIN, Workload.SUBCHANNELS):
        with run_large_servers(directory) as (redis, server):
            initial_bytes = get_used_memory(redis)
            measure_throughput(server, generate_events(MEMORY_ORDER_COUNT, SMALL_CHANNEL_COUNT, workload))
            bytes_per_order = (get_used_memory(redis) - initial_bytes) / MEMORY_ORDER_COUNT
            peak_mib = get_peak_memory(server.process.pid) / MIB
            print(
                f"Memory, {workload}: {bytes_per_order:.0f} bytes of Redis per order; "
                f"the sidecar's peak {peak_mib:.0f} MB"
            )


def measure_rule_evaluation(directory: Path) -> None:
    def generate_bodies() -> Iterator[bytes]:
        """Generates each body when it is due, so that its events have the current time."""
        for _ in range(RULE_LOAD_SECONDS):
            events = generate_events(RULE_EVENTS_PER_SECOND, MEDIUM_CHANNEL_COUNT)
            yield from encode_batches(events, RULE_EVENTS_PER_SECOND)

    output_directory = directory / "out"
    with run_large_servers(directory) as (_, server):
        server.write_config({"stack": {"exporters": [f"127.0.0.1:{server.port}"], "alertmanagers": []}})
        server.run_command("generate", "--out", output_directory)
        with Prometheus(output_directory) as prometheus:
            post_bodies(server.port, generate_bodies(), connection_count=1, interval_seconds=1)
            for group in send_request(f"{prometheus.url}/api/v1/rules").json()["data"]["groups"]:
                evaluation_seconds = group["evaluationTime"]
                interval_seconds = group["interval"]
                print(
                    f"{MEDIUM_CHANNEL_COUNT} channels, {group['name']}: {evaluation_seconds * 1000:.0f} ms, "
                    f"{evaluation_seconds / interval_seconds:.1%} of {interval_seconds} s"
                )


def measure_commands(directory: Path) -> None:
    help_seconds = measure_seconds(lambda: run_payrate("--help"), HELP_REPETITION_COUNT)
    print(f"--help: {help_seconds * 1000:.0f} ms")
    config_file = directory / "payrate.yml"
    run_generate = partial(
        run_payrate, "generate", "--config.file", config_file, "--out", directory / "out", check=True
    )
    for channel_count in GENERATE_CHANNEL_COUNTS:
        config_file.write_text("channels:\n" + "".join(f"  c{index}:\n" for index in range(channel_count)))
        generate_seconds = measure_seconds(run_generate, GENERATE_REPETITION_COUNT)
        print(f"generate, {channel_count:,} channels: {generate_seconds:.2f} s")


BENCHMARKS = (
    measure_batches,
    measure_single_events,
    measure_embedded_redis,
    measure_scrapes,
    measure_interference,
    measure_memory,
    measure_rule_evaluation,
    measure_commands,
)

if __name__ == "__main__":
    run_benchmarks(BENCHMARKS)
