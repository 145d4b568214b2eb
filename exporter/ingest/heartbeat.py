"""Twice a second: checks Redis, synchronizes the clock, and reports coverage and rejections."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable

from exporter.counting.coverage import CoverageRepository
from exporter.counting.rejections import RejectionRepository
from exporter.ingest.clock import SidecarClock
from exporter.ingest.coverage import CoverageReporter
from exporter.ingest.health import HealthChecker, StorageHealth, WriteLosses
from exporter.ingest.rejections import RejectionBuffer
from exporter.jobs.failures import JobFailures
from exporter.storage.context import StorageContext
from exporter.storage.errors import ShardUnavailableError, StorageUnavailableError

log = logging.getLogger(__name__)
_PERIOD_SECONDS = 0.5


class Heartbeat:
    def __init__(self, storage: StorageContext, restore_lost_writes: Callable[[], Awaitable[None]]) -> None:
        self._storage = storage
        self._restore_lost_writes = restore_lost_writes
        self.pending_counters: Counter[str] = Counter()  # increments of the sidecars' counters in Redis
        self.clock = SidecarClock(storage.clock.simulated_time)
        self.health = StorageHealth()
        self.write_losses = WriteLosses()
        self.coverage = CoverageReporter(self.pending_counters, self.clock)
        self.rejections = RejectionBuffer(self.pending_counters, self.clock)
        self._health_checker = HealthChecker(self.health, self.write_losses, self.clock)

    def apply_config(self, storage: StorageContext) -> None:
        self._storage = storage

    async def run(self, job_failures: JobFailures) -> None:
        logged_error = ""
        while True:
            with job_failures.catch("heartbeat"):
                await self.send_heartbeat()
            error = str(self.health.last_error or self.health.shard_error or "")
            if error and error != logged_error:
                log.error("cannot count %s: %s", "events" if self.health.last_error else "some channels", error)
            elif logged_error and not error:
                log.info("Redis is back")
            logged_error = error
            await asyncio.sleep(_PERIOD_SECONDS)

    async def send_heartbeat(self) -> None:
        try:
            shard_error = await self._health_checker.check_storage(self._storage) or self.health.slot_migration_error
            try:
                await self._write_report(is_covered=shard_error is None)
            except ShardUnavailableError as error:
                shard_error = error
        except StorageUnavailableError as error:
            self.coverage.mark_gap()
            self.health.last_error = error
            raise
        if shard_error:
            self.coverage.mark_gap()
        self.health.last_error = None
        self.health.shard_error = shard_error

    async def _write_report(self, *, is_covered: bool) -> None:
        coverage_repository = CoverageRepository(self._storage)
        lost_since = self.write_losses.unhandled_since
        if lost_since is not None:
            await self.coverage.invalidate_since(coverage_repository, lost_since)
            await self._restore_lost_writes()
            self.write_losses.mark_handled(lost_since)
            self.coverage.invalidate_current_second()
        await self.coverage.report_coverage(coverage_repository, is_covered=is_covered)
        await self.rejections.flush_samples(RejectionRepository(self._storage))
