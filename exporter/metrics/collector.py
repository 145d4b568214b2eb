"""The Prometheus Collector, which reads Redis at each scrape."""

import asyncio
import logging
import time
from collections.abc import Iterator, Sequence

from prometheus_client import Metric
from prometheus_client.registry import Collector

from exporter.features.monitors.metrics import build_monitor_metrics, read_monitors
from exporter.features.slices.live_view import LiveSliceView
from exporter.features.slices.metrics import collect_slice_metrics
from exporter.features.system_snapshot.metrics import build_snapshot_metrics
from exporter.features.system_snapshot.models import SystemSnapshot
from exporter.features.system_snapshot.repository import SystemSnapshotRepository
from exporter.metrics.redis_metrics import build_cluster_metrics, build_redis_metrics
from exporter.storage.context import StorageContext
from exporter.storage.errors import StorageUnavailableError
from exporter.storage.health import HEALTH_CHECK_TIMEOUT_SECONDS, RedisHealth, check_redis_health

log = logging.getLogger(__name__)
# The fractions of a scrape's timeout that a cluster's shard may take.
_HEALTH_CHECK_TIME_FRACTION = 1 / 3
_SNAPSHOT_TIME_FRACTION = 1 / 2
# The fraction of the time after the other reads that the slices may take. Selecting them takes some of the rest.
_SLICE_TIME_FRACTION = 1 / 3


class StaticCollector(Collector):
    def __init__(self, metrics: Sequence[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> Sequence[Metric]:
        return self._metrics


class RedisCollector(Collector):
    def __init__(self, storage: StorageContext, runner: asyncio.Runner, timeout_seconds: float) -> None:
        self.timeout_seconds = timeout_seconds
        self.slice_view = LiveSliceView(storage)
        self._storage = storage
        self._runner = runner
        self._snapshot_repository = SystemSnapshotRepository(storage)

    def describe(self) -> list[Metric]:
        """Keeps a registry from reading Redis at registration."""
        return []

    def collect(self) -> Iterator[Metric]:
        config = self._storage.config
        deadline = time.monotonic() + self.timeout_seconds
        monitor_counts = {}
        try:
            health, snapshot = self._runner.run(asyncio.wait_for(self._read_redis(), self.timeout_seconds))
        except (StorageUnavailableError, TimeoutError) as error:
            log.warning("scrape without counts: %s", str(error) or f"Redis took over {self.timeout_seconds:.1f} s")
            yield from build_redis_metrics(None)
        except ValueError:
            log.exception("scrape without counts: Redis holds a malformed value")
            yield from build_redis_metrics(None)
        else:
            if config.monitors:
                # Payments come first, and the other monitors get the remaining time.
                remaining_seconds = max(deadline - time.monotonic(), 0)
                monitor_counts = self._runner.run(read_monitors(self._storage, remaining_seconds))
            slice_seconds = max(deadline - time.monotonic(), 0) * _SLICE_TIME_FRACTION
            slice_metrics = self._runner.run(collect_slice_metrics(self.slice_view, snapshot, config, slice_seconds))
            yield from build_snapshot_metrics(snapshot, config)
            yield from slice_metrics
            yield from build_redis_metrics(health)
            if self._storage.client.is_cluster:
                yield from build_cluster_metrics(health, snapshot)
        if config.monitors:
            yield from build_monitor_metrics(config, monitor_counts)

    async def _read_redis(self) -> tuple[RedisHealth, SystemSnapshot]:
        """The health check detects a shard that hangs, and the snapshot then skips it."""
        health = await check_redis_health(
            self._storage, min(HEALTH_CHECK_TIMEOUT_SECONDS, self.timeout_seconds * _HEALTH_CHECK_TIME_FRACTION)
        )
        return health, await self._snapshot_repository.read_snapshot(self.timeout_seconds * _SNAPSHOT_TIME_FRACTION)
