"""Runs periodic jobs. Of the sidecars on one Redis, one runs each job in each period."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from exporter.counting.timezone import TimezoneRepository
from exporter.jobs.failures import JobFailures
from exporter.jobs.repository import JobLeaseRepository
from exporter.storage.context import StorageContext
from exporter.storage.health import check_store_format

_LEASE_POLL_SECONDS = 5


class PeriodicJob(NamedTuple):
    name: str  # a label value, and part of the lease's key
    run: Callable[[StorageContext], Awaitable[object]]
    period_seconds: int


class Scheduler:
    def __init__(self, storage: StorageContext, jobs: Sequence[PeriodicJob], job_failures: JobFailures) -> None:
        self._storage = storage
        self._jobs = jobs
        self._job_failures = job_failures

    async def apply_config(self, storage: StorageContext) -> None:
        self._storage = storage

    async def run(self) -> None:
        """Each job has its own task, so a slow one delays no other."""
        async with asyncio.TaskGroup() as tasks:
            for job in self._jobs:
                tasks.create_task(self._run_periodically(job))

    async def _run_periodically(self, job: PeriodicJob) -> None:
        lease_seconds = job.period_seconds - _LEASE_POLL_SECONDS
        while True:
            with self._job_failures.catch(job.name):
                storage = self._storage
                await check_store_format(storage)
                await TimezoneRepository(storage).validate_timezone()
                if await JobLeaseRepository(storage).try_acquire_lease(job.name, lease_seconds):
                    await job.run(storage)
            await asyncio.sleep(_LEASE_POLL_SECONDS)
