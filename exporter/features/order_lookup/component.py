"""Runs order lookups in the background, so that they never delay the writing of events."""

import asyncio

from exporter.counting.orders import OrderRepository
from exporter.counting.records import RecordRepository
from exporter.counting.registry import SeriesRepository
from exporter.features.order_lookup.repository import LookupRepository
from exporter.features.order_lookup.service import LookupService
from exporter.features.order_lookup.worker import POLL_INTERVAL_SECONDS, LookupWorker
from exporter.http_client import open_session
from exporter.ingest.heartbeat import Heartbeat
from exporter.jobs.failures import JobFailures
from exporter.storage.context import StorageContext


def build_lookup_service(storage: StorageContext, heartbeat: Heartbeat) -> LookupService | None:
    """Returns None if the config has no `order_lookup` section."""
    lookup_config = storage.config.order_lookup
    if lookup_config is None:
        return None
    return LookupService(
        lookup_repository=LookupRepository(storage),
        order_repository=OrderRepository(storage),
        record_repository=RecordRepository(storage),
        series_repository=SeriesRepository(storage),
        pending_counters=heartbeat.pending_counters,
        clock=heartbeat.clock,
        config=storage.config,
        lookup_config=lookup_config,
    )


class LookupComponent:
    def __init__(self, storage: StorageContext, heartbeat: Heartbeat, job_failures: JobFailures) -> None:
        self._heartbeat = heartbeat
        self._job_failures = job_failures
        self._service = build_lookup_service(storage, heartbeat)

    async def apply_config(self, storage: StorageContext) -> None:
        self._service = build_lookup_service(storage, self._heartbeat)

    async def run(self) -> None:
        async with open_session() as session:
            worker = LookupWorker(session)
            try:
                while True:
                    is_busy = False
                    if self._service and not self._heartbeat.health.last_error:
                        with self._job_failures.catch("lookups"):
                            is_busy = await worker.run_step(self._service)
                    if not is_busy:
                        await asyncio.sleep(POLL_INTERVAL_SECONDS)
            finally:
                await worker.cancel_requests()
