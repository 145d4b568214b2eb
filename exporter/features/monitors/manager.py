"""Starts, reconfigures and stops the monitors of a sidecar. Each has its own pipeline."""

import asyncio

from exporter.counting.retention import RetentionRepository
from exporter.domain.durations import HOUR, MINUTE
from exporter.features.monitors.models import Monitor, MonitorEvent, resolve_monitor
from exporter.features.monitors.pipeline import build_monitor_spec
from exporter.features.monitors.repository import MonitorEventRepository, MonitorRepository, build_monitor_storage
from exporter.ingest.consumers.queues import QueueRegistry
from exporter.ingest.pipeline import PipelineSpec, WriteObserver
from exporter.ingest.service import IngestService
from exporter.jobs.failures import JobFailures
from exporter.jobs.scheduler import PeriodicJob, Scheduler
from exporter.storage.context import StorageContext

# Bounds the number of expired hits that a scrape has to delete.
_RETENTION_JOBS = (
    PeriodicJob("trim", lambda storage: MonitorEventRepository(storage).delete_expired_events(), MINUTE),
    PeriodicJob("archive", lambda storage: RetentionRepository(storage).delete_expired_series(), 6 * HOUR),
)
_HIT_EXPIRY_PERIOD_SECONDS = 1


class MonitorWorker:
    def __init__(
        self,
        storage: StorageContext,
        monitor: Monitor,
        queue_registry: QueueRegistry,
        job_failures: JobFailures,
        observe_write: WriteObserver,
    ) -> None:
        self.monitor = monitor
        self.ingest = IngestService(
            storage, self._build_spec, queue_registry, job_failures, observe_write, has_default_source=False
        )
        self._repository = MonitorRepository(storage, monitor)
        self._scheduler = Scheduler(build_monitor_storage(storage, monitor), _RETENTION_JOBS, job_failures)
        self._job_failures = job_failures
        self._task = asyncio.create_task(self._run())

    async def apply_config(self, storage: StorageContext, monitor: Monitor) -> None:
        """`monitor` must have the same window spec as before."""
        self.monitor = monitor
        self._repository = MonitorRepository(storage, monitor)
        await self._scheduler.apply_config(build_monitor_storage(storage, monitor))
        await self.ingest.apply_config(storage)

    def _build_spec(self, storage: StorageContext) -> PipelineSpec[MonitorEvent]:
        return build_monitor_spec(storage, self.monitor)

    async def _run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.ingest.run())
            if self.monitor.window_spec.is_keyed:
                # The retention jobs would delete a top monitor's hits without decrementing their counts.
                tasks.create_task(self._expire_hits())
            else:
                tasks.create_task(self._scheduler.run())

    async def _expire_hits(self) -> None:
        while True:
            with self._job_failures.catch("trim"):
                await self._repository.expire_hits()
            await asyncio.sleep(_HIT_EXPIRY_PERIOD_SECONDS)

    async def stop(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])
        await self.ingest.flush_rejections()


class MonitorManager:
    def __init__(
        self,
        storage: StorageContext,
        queue_registry: QueueRegistry,
        job_failures: JobFailures,
        observe_write: WriteObserver,
    ) -> None:
        self.workers: dict[str, MonitorWorker] = {}
        self._storage = storage
        self._queue_registry = queue_registry
        self._job_failures = job_failures
        self._observe_write = observe_write
        self._workers_lock = asyncio.Lock()
        self._is_running = False

    @property
    def queued_event_count(self) -> int:
        return sum(worker.ingest.pipeline.queued_event_count for worker in self.workers.values())

    async def apply_config(self, storage: StorageContext) -> None:
        self._storage = storage
        if self._is_running:
            await self._update_workers()

    async def run(self) -> None:
        self._is_running = True
        try:
            await self._update_workers()
            await asyncio.Event().wait()
        finally:
            self._is_running = False
            async with self._workers_lock:
                await asyncio.gather(*(worker.stop() for worker in self.workers.values()))

    async def _update_workers(self) -> None:
        async with self._workers_lock:
            storage = self._storage  # a reload may replace it meanwhile
            monitors = {name: resolve_monitor(storage.config, name) for name in storage.config.monitors}
            for name, worker in list(self.workers.items()):
                if name not in monitors or monitors[name].window_spec != worker.monitor.window_spec:
                    await worker.stop()
                    del self.workers[name]
            for name, monitor in monitors.items():
                if name in self.workers:
                    await self.workers[name].apply_config(storage, monitor)
                else:
                    self.workers[name] = MonitorWorker(
                        storage, monitor, self._queue_registry, self._job_failures, self._observe_write
                    )
