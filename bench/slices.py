"""Measures slices with an hour of 200 orders a second on 40 channels: python -m bench.slices

Of the 4 dimensions, one has 100,000 values. It runs in one process on a simulated clock, and reports CPU time.
"""

import gc
import random
import time
import tracemalloc
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from statistics import median

from bench.harness import run_benchmarks
from bench.workloads import OUTCOME_WEIGHTS, Event, choose_skewed, list_names
from exporter.domain.durations import HOUR
from exporter.features.slices.jobs import FOLD_PERIOD_SECONDS
from exporter.features.slices.recent_orders import read_recent_orders
from exporter.features.slices.repository import SliceRepository
from tests.support.harness import PipelineHarness, load_config_text
from tests.support.samples import Samples
from tests.support.servers import Redis
from tests.support.slices import create_scraper, run_fold_job

CONFIG = "dimensions: [merchant, issuer, method, country]\namounts: {currency: USD}"
CHANNELS = list_names("channel", 40)
SKEWED_CARDINALITIES = frozendict(issuer=318, method=5, country=20)
MERCHANT_COUNT = 100_000
ORDERS_PER_SECOND = 200
STEADY_SCRAPE_COUNT = 8
# Long enough to load the whole view in one scrape.
SCRAPE_TIMEOUT_SECONDS = 600
MEBIBYTE = 1024 * 1024


class Traffic:
    """Each order has a pending event. Unless it stays pending, its result follows in the next fold period."""

    def __init__(self, harness: PipelineHarness) -> None:
        self.event_count = 0
        self._harness = harness
        self._rng = random.Random(0)
        self._results: list[Event] = []

    def send_period(self) -> None:
        rng = self._rng
        self._harness.now += FOLD_PERIOD_SECONDS
        order_count = ORDERS_PER_SECOND * FOLD_PERIOD_SECONDS
        orders: list[Event] = [
            {
                "order_id": rng.randbytes(16).hex(),
                "status": "pending",
                "time": self._harness.now - rng.randrange(FOLD_PERIOD_SECONDS),
                "channel": channel,
                "merchant": f"merchant_{rng.randrange(MERCHANT_COUNT)}",
                "amount": f"{rng.uniform(1, 500):.2f}",
            }
            for channel in choose_skewed(rng, CHANNELS, order_count)
        ]
        for dimension, cardinality in SKEWED_CARDINALITIES.items():
            values = choose_skewed(rng, list_names(dimension, cardinality), order_count)
            for order, value in zip(orders, values, strict=True):
                order[dimension] = value
        self._harness.run_coroutine(self._harness.pipeline.heartbeat.send_heartbeat())
        self.event_count += self._harness.send_events(*self._results, *orders).accepted
        outcomes = rng.choices(list(OUTCOME_WEIGHTS), list(OUTCOME_WEIGHTS.values()), k=order_count)
        self._results = [
            order | {"status": outcome, "time": order["time"] + FOLD_PERIOD_SECONDS}
            for order, outcome in zip(orders, outcomes, strict=True)
            if outcome != "pending"
        ]


def measure_cpu_seconds[T](operation: Callable[[], T]) -> tuple[float, T]:
    """Like a scrape worker, it runs no automatic garbage collection."""
    gc.disable()
    started_at = time.process_time()
    result = operation()
    elapsed_seconds = time.process_time() - started_at
    gc.enable()
    return elapsed_seconds, result


def list_exported_slices(samples: Samples) -> set[tuple[str, str, str]]:
    matches = samples.find_all("payrate_slice_orders")
    return {(labels["channel"], labels["dimension"], labels["value"]) for labels, _ in matches}


def measure_scrapes(harness: PipelineHarness, traffic: Traffic) -> None:
    scrape = create_scraper(harness, SCRAPE_TIMEOUT_SECONDS)
    cold_seconds, samples = measure_cpu_seconds(scrape)
    print(f"First scrape of a worker: {cold_seconds:.2f} s")
    steady_seconds = []
    replaced_ratios = []
    for _ in range(STEADY_SCRAPE_COUNT):
        previous_slices = list_exported_slices(samples)
        run_fold_job(harness)
        traffic.send_period()
        seconds, samples = measure_cpu_seconds(scrape)
        steady_seconds.append(seconds)
        replaced_ratios.append(len(list_exported_slices(samples) - previous_slices) / len(previous_slices))
    print(f"Later scrapes: {median(steady_seconds):.2f} s, {len(samples.find_all('payrate_slice_orders')):,} samples")
    print(f"Slices: {len(previous_slices):,}, of which {median(replaced_ratios):.1%} are new in each scrape")

    tracemalloc.start()
    scrape = create_scraper(harness, SCRAPE_TIMEOUT_SECONDS)
    scrape()
    print(f"A worker's view: {tracemalloc.get_traced_memory()[0] / MEBIBYTE:.0f} MiB")
    tracemalloc.stop()


def measure_slices(directory: Path) -> None:
    with Redis(directory) as redis, closing(PipelineHarness(redis.url, load_config_text(CONFIG, directory))) as harness:
        traffic = Traffic(harness)
        fold_seconds = 0.0
        for _ in range(HOUR // FOLD_PERIOD_SECONDS):
            traffic.send_period()
            fold_seconds += measure_cpu_seconds(lambda: run_fold_job(harness))[0]
        event_microseconds = fold_seconds / traffic.event_count * 1e6
        print(f"The fold job: {fold_seconds:.1f} s for an hour, {event_microseconds:.1f} µs an event")
        for kind in ("chunks", "slices"):
            byte_count = sum(redis.client.memory_usage(key, samples=0) for key in redis.client.keys(f"pay:{kind}:*"))
            print(f"Redis memory of pay:{kind}: {byte_count / MEBIBYTE:.1f} MiB")

        read_seconds, orders = measure_cpu_seconds(
            lambda: harness.run_coroutine(read_recent_orders(SliceRepository(harness.storage), CHANNELS, harness.now))
        )
        order_count = sum(len(rows) for outcome_rows in orders.rows_by_channel.values() for rows in outcome_rows)
        print(f"Reading the last hour's {order_count:,} orders: {read_seconds:.2f} s")
        del orders
        measure_scrapes(harness, traffic)


if __name__ == "__main__":
    run_benchmarks([measure_slices])
