"""Measures the cost of an order and of a series in Redis, on one server and on a cluster: python -m bench.sizing"""

import json
import tempfile
import time
from contextlib import closing
from pathlib import Path

from bench.workloads import Event
from exporter.config.schema import Config
from exporter.ingest.decoding import decode_events
from tests.support.harness import START_TIME, PipelineHarness, make_event
from tests.support.servers import Redis
from tests.support.topologies import ClusterTopology, RedisNode

type RedisServers = list[Redis] | list[RedisNode]

ORDER_COUNT = 100_000
BATCH_SIZE = 5000
CHANNEL_COUNT = 20
SUBCHANNEL_COUNTS = (0, 10)
FAILURE_INTERVAL = 23
TIME_RANGE_SECONDS = 3000


def sum_used_memory(servers: RedisServers) -> int:
    return sum(server.client.info("memory")["used_memory"] for server in servers)


def sum_cpu_seconds(servers: RedisServers) -> float:
    fields = ("used_cpu_user", "used_cpu_sys")
    return float(sum(server.client.info("cpu")[field] for server in servers for field in fields))


def generate_bodies(subchannel_count: int) -> list[bytes]:
    events: list[Event] = [
        make_event(
            f"order-{index:018}",
            "success" if index % FAILURE_INTERVAL else "fail",
            START_TIME - TIME_RANGE_SECONDS + index * TIME_RANGE_SECONDS // ORDER_COUNT,
            f"channel{index % CHANNEL_COUNT}",
            subchannel=f"bank{index // CHANNEL_COUNT % subchannel_count}" if subchannel_count else None,
        )
        for index in range(ORDER_COUNT)
    ]
    return [json.dumps(events[start : start + BATCH_SIZE]).encode() for start in range(0, ORDER_COUNT, BATCH_SIZE)]


def measure_costs(topology_name: str, redis_url: str, servers: RedisServers, subchannel_count: int) -> None:
    for server in servers:
        server.client.flushall()
    bodies = generate_bodies(subchannel_count)
    with closing(PipelineHarness(redis_url, Config())) as harness:
        harness.advance_clock(1)
        initial_bytes = sum_used_memory(servers)
        initial_redis_seconds = sum_cpu_seconds(servers)
        initial_sidecar_seconds = time.process_time()
        for body in bodies:
            harness.run_coroutine(harness.pipeline.submit_events(harness.source, decode_events(body)))
        sidecar_seconds = time.process_time() - initial_sidecar_seconds
        redis_seconds = sum_cpu_seconds(servers) - initial_redis_seconds
        added_bytes = sum_used_memory(servers) - initial_bytes

        # A warm-up scrape, which loads the scripts.
        harness.scrape_metrics()
        initial_redis_seconds = sum_cpu_seconds(servers)
        sample_count = len(harness.scrape_metrics())
        scrape_seconds = sum_cpu_seconds(servers) - initial_redis_seconds
    print(
        f"{topology_name}, {CHANNEL_COUNT * (1 + subchannel_count)} series: "
        f"an order takes {added_bytes / ORDER_COUNT:.0f} bytes, {redis_seconds / ORDER_COUNT * 1e6:.1f} µs in Redis "
        f"and {sidecar_seconds / ORDER_COUNT * 1e6:.1f} µs in the sidecar; "
        f"a scrape has {sample_count} samples and takes {scrape_seconds * 1000:.0f} ms in Redis"
    )


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as directory,
        Redis(Path(directory)) as redis,
        ClusterTopology(Path(directory)) as cluster,
    ):
        for subchannel_count in SUBCHANNEL_COUNTS:
            measure_costs("one server", redis.url, [redis], subchannel_count)
            measure_costs("3 shards", cluster.url, cluster.nodes, subchannel_count)


if __name__ == "__main__":
    main()
