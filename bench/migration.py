"""Measures the migration from store format 1: python -m bench.migration"""

import asyncio
import random
import resource
import time
from pathlib import Path
from statistics import quantiles

from redis.client import NEVER_DECODE

from bench.harness import get_used_memory, run_benchmarks
from exporter.config.schema import Config
from exporter.domain.outcomes import OUTCOMES
from exporter.jobs.failures import JobFailures
from exporter.migration.component import MigrationComponent
from exporter.storage.context import open_storage
from tests.support.servers import Redis

ORDER_COUNT = 1_000_000
CHANNEL_COUNT = 30
SUBCHANNEL_COUNT = 9
ORDERS_PER_PIPELINE = 1000
OUTCOME_WEIGHTS = (85, 6, 4, 2, 1, 2)
CONFIRMED_RATIO = 0.1
SPAN_SECONDS = 3500
MAX_SCRIPT_MICROSECONDS = 5000


def write_released_store(redis: Redis) -> None:
    """The sizes of channels and of subchannels follow Zipf's law, so some subchannels are dense and some sparse."""
    rng = random.Random(1)
    now = int(time.time())
    all_series = [(channel, index) for channel in range(CHANNEL_COUNT) for index in range(SUBCHANNEL_COUNT)]
    weights = [1 / (channel + 1) / (index + 1) for channel, index in all_series]
    for _ in range(ORDER_COUNT // ORDERS_PER_PIPELINE):
        pipeline = redis.client.pipeline(transaction=False)
        for channel, index in rng.choices(all_series, weights, k=ORDERS_PER_PIPELINE):
            [outcome] = rng.choices(OUTCOMES, OUTCOME_WEIGHTS)
            entry = {f"{rng.getrandbits(80):020x}": now - rng.randrange(SPAN_SECONDS)}
            is_confirmed = outcome == "success" and rng.random() < CONFIRMED_RATIO
            for name in (f"c{channel}", f"c{channel}/s{index}"):
                pipeline.zadd(f"pay:result:{name}:{outcome}", entry)
                if is_confirmed:
                    pipeline.zadd(f"pay:confirmed:{name}", entry)
        pipeline.execute()
    redis.client.zadd("pay:series", {f"c{channel}/s{index}": now for channel, index in all_series})
    redis.client.hset("pay:facts", "format", "1")


async def migrate_store(redis_url: str) -> None:
    async with open_storage(redis_url, Config()) as storage:
        await MigrationComponent(storage, JobFailures()).migrate_store()


def get_cpu_seconds(redis: Redis) -> float:
    info = redis.client.info("cpu")
    return float(info["used_cpu_user"] + info["used_cpu_sys"])


def measure_migration(directory: Path) -> None:
    with Redis(directory, "--slowlog-log-slower-than", "200", "--slowlog-max-len", "100000") as redis:
        write_released_store(redis)
        redis.client.slowlog_reset()
        initial_bytes, initial_redis_seconds = get_used_memory(redis), get_cpu_seconds(redis)
        started_at, initial_cpu_seconds = time.perf_counter(), time.process_time()
        asyncio.run(migrate_store(redis.url))
        print(f"{ORDER_COUNT:,} orders: {time.perf_counter() - started_at:.1f} s")
        print(f"payrate: {time.process_time() - initial_cpu_seconds:.1f} s of CPU, ", end="")
        print(f"at most {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MiB")
        print(f"Redis: {get_cpu_seconds(redis) - initial_redis_seconds:.1f} s of CPU")
        peak_bytes = redis.client.info("memory")["used_memory_peak"]
        print(f"Redis's bytes: {initial_bytes:,} before, {peak_bytes:,} at the peak, {get_used_memory(redis):,} after")
        assert redis.client.hget("pay:facts", "format") == "2"
        assert sum(redis.client.hlen(key) for key in redis.client.scan_iter("pay:records:*")) == ORDER_COUNT

        log_entries = redis.client.execute_command("SLOWLOG", "GET", "100000", **{NEVER_DECODE: True})
        durations = [duration for _id, _time, duration, command, *_ in log_entries if b"EVAL" in command[0]]
        percentiles = quantiles(durations, n=100)
        slow_count = sum(duration > MAX_SCRIPT_MICROSECONDS for duration in durations)
        print(f"Scripts over 0.2 ms: median {percentiles[49]:.0f} µs, P99 {percentiles[98]:.0f} µs, ", end="")
        print(f"maximum {max(durations)} µs; {slow_count} of {len(durations)} over 5 ms")


if __name__ == "__main__":
    run_benchmarks([measure_migration])
