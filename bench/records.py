"""Measures the records of orders that have left the windows: python -m bench.records [BENCHMARK...]"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.harness import get_used_memory, run_benchmarks
from bench.workloads import Workload, encode_batches, generate_order_history
from exporter.config.schema import Config
from exporter.counting.retention import RetentionRepository
from exporter.domain.durations import DAY, HOUR
from exporter.ingest.decoding import decode_events
from exporter.ingest.pipeline import MAX_BATCH_EVENTS, Pipeline, build_payment_spec
from exporter.storage.context import open_storage
from tests.support.servers import Redis

CHANNEL_COUNT = 300
ORDER_COUNT = 1_000_000
# Redis rounds each value up to a multiple of 16 bytes, so the length of a subchannel's name matters.
SUBCHANNEL_PREFIXES = ("", "commercial_")
SLOWLOG_THRESHOLD_MICROSECONDS = 500
SLOWLOG_LENGTH = 100_000


class Store:
    """A Redis, and a clock that the benchmark advances."""

    def __init__(self, redis: Redis, runner: asyncio.Runner) -> None:
        self.redis = redis
        self.runner = runner
        self.now = int(time.time())
        self.storage = open_storage(redis.url, Config(), lambda: self.now)

    def load_day(self, subchannel_prefix: str) -> None:
        events = generate_order_history(ORDER_COUNT, CHANNEL_COUNT, Workload.SUBCHANNELS, DAY)
        for event in events:
            event["subchannel"] = subchannel_prefix + event["subchannel"]
        self.now = int(time.time())
        pipeline = Pipeline(build_payment_spec(self.storage))
        source = pipeline.add_source("http")
        for body in encode_batches(events, MAX_BATCH_EVENTS):
            self.runner.run(pipeline.submit_events(source, decode_events(body)))
        self.runner.run(RetentionRepository(self.storage).apply_deferred_totals())

    def run_retention_job(self, elapsed_seconds: int) -> str:
        """Advances the clock first. Returns a description of the job's cost."""
        self.now += elapsed_seconds
        client = self.redis.client
        client.config_set("slowlog-log-slower-than", SLOWLOG_THRESHOLD_MICROSECONDS)
        client.config_set("slowlog-max-len", SLOWLOG_LENGTH)
        client.slowlog_reset()
        client.config_resetstat()
        self.runner.run(RetentionRepository(self.storage).delete_expired())
        statistics = client.info("commandstats")["cmdstat_evalsha"]
        durations_ms = sorted(
            entry["duration"] / 1000
            for entry in client.slowlog_get(SLOWLOG_LENGTH)
            if entry["command"].startswith(b"EVAL")
        )
        return (
            f"{statistics['usec'] / ORDER_COUNT:.1f} µs of Redis per order, in {statistics['calls']:,} calls; "
            f"the longest {max(durations_ms, default=0):.1f} ms, and {sum(ms > 5 for ms in durations_ms)} over 5 ms"
        )

    def count_records(self) -> int:
        return sum(self.redis.client.hlen(key) for key in self.redis.client.scan_iter("pay:records:*"))

    def delete_pages(self) -> None:
        """Their TTL follows the real clock."""
        for key in self.redis.client.scan_iter("pay:pages:*"):
            self.redis.client.delete(key)


@contextmanager
def open_store(directory: Path) -> Iterator[Store]:
    with Redis(directory) as redis, asyncio.Runner() as runner:
        store = Store(redis, runner)
        yield store
        runner.run(store.storage.close())


def measure_retention(directory: Path) -> None:
    for subchannel_prefix in SUBCHANNEL_PREFIXES:
        with open_store(directory) as store:
            store.load_day(subchannel_prefix)
            print(f"A day of {ORDER_COUNT:,} orders, with subchannels such as {subchannel_prefix}bank_0")
            print(f"  Leaving the windows: {store.run_retention_job(2 * HOUR)}")
            store.delete_pages()
            assert store.count_records() == ORDER_COUNT
            bytes_with_records = get_used_memory(store.redis)
            print(f"  Deleting the records: {store.run_retention_job(3 * DAY)}")
            assert store.count_records() == 0
            bytes_per_order = (bytes_with_records - get_used_memory(store.redis)) / ORDER_COUNT
            print(f"  Memory past `hold`: {bytes_per_order:.0f} bytes per order, with the expiry index")


BENCHMARKS = (measure_retention,)

if __name__ == "__main__":
    run_benchmarks(BENCHMARKS)
