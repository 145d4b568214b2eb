"""The health of Redis as Prometheus metrics."""

from collections.abc import Iterator

from prometheus_client import Metric

from exporter.counting.snapshot import CountsSnapshot
from exporter.domain.metric_families import MetricFamilyBuilder
from exporter.storage.health import RedisHealth


def build_redis_metrics(health: RedisHealth | None) -> Iterator[Metric]:
    """`health` is None if Redis could not be read."""
    yield MetricFamilyBuilder("redis_up", "1 if this scrape could read Redis.").add_value(health is not None)
    if health is None:
        return
    memory = MetricFamilyBuilder("redis_memory_bytes", "Memory that Redis uses.")
    yield memory.add_value(health.memory_bytes)
    memory_limit = MetricFamilyBuilder("redis_memory_limit_bytes", "Redis's maxmemory; 0 for none.")
    yield memory_limit.add_value(health.memory_limit_bytes)
    # A sum without one shard would look like a counter reset, and the shard's return like new evictions.
    if not health.shard_errors:
        evicted_keys = MetricFamilyBuilder("redis_evicted_keys_total", "Keys that Redis has evicted.")
        yield evicted_keys.add_value(health.evicted_keys)


def build_cluster_metrics(health: RedisHealth, snapshot: CountsSnapshot) -> Iterator[Metric]:
    shards_down = MetricFamilyBuilder("redis_shards_down", "Primaries of the cluster that do not answer.")
    yield shards_down.add_value(len(health.shard_errors))
    unreadable_channels = MetricFamilyBuilder("redis_unreadable_channels", "Channels whose counts this scrape lacks.")
    yield unreadable_channels.add_value(len(snapshot.unreadable_channels))
