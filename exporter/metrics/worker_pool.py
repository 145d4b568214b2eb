"""Serves scrapes from child processes. In a thread, a large scrape would hold the GIL and stall ingestion."""

import asyncio
import multiprocessing
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from prometheus_client import Metric

from exporter.config.schema import Config
from exporter.metrics.encoding import ScrapeRequest, ScrapeResponse
from exporter.metrics.worker import initialize_worker, run_scrape
from exporter.storage.context import StorageContext

_WORKER_COUNT = 2
# The fraction of a scrape's timeout that Redis gets. The rest is for encoding and sending the samples.
_REDIS_TIME_FRACTION = 0.6


class ScrapeWorkerPool:
    def __init__(self, redis_url: str, config: Config, set_up_logging: Callable[[], None]) -> None:
        self._redis_url = redis_url
        self._config = config
        self._set_up_logging = set_up_logging
        self._executor = self._create_executor(config)

    def _create_executor(self, config: Config) -> ProcessPoolExecutor:
        initializer_arguments = self._redis_url, config, self._set_up_logging
        context = multiprocessing.get_context("spawn")
        return ProcessPoolExecutor(_WORKER_COUNT, context, initialize_worker, initializer_arguments)

    async def start(self) -> None:
        await _wait_for_first_worker(self._executor)

    async def apply_config(self, storage: StorageContext) -> None:
        """The old workers serve scrapes until a new one is ready."""
        new_executor = self._create_executor(storage.config)
        await _wait_for_first_worker(new_executor)
        old_executor = self._executor
        self._executor = new_executor
        self._config = storage.config
        await asyncio.to_thread(old_executor.shutdown)

    async def scrape(self, request: ScrapeRequest, process_metrics: Sequence[Metric]) -> ScrapeResponse:
        redis_deadline = time.monotonic() + request.timeout_seconds * _REDIS_TIME_FRACTION
        arguments = request, redis_deadline, process_metrics
        executor = self._executor
        try:
            return await asyncio.wrap_future(executor.submit(run_scrape, *arguments))
        except BrokenProcessPool:
            if executor is self._executor:  # no other scrape has replaced it yet
                self._executor = self._create_executor(self._config)
            return await asyncio.wrap_future(self._executor.submit(run_scrape, *arguments))

    async def close(self) -> None:
        await asyncio.to_thread(self._executor.shutdown)


async def _wait_for_first_worker(executor: ProcessPoolExecutor) -> None:
    """An executor starts a process only when it has a task."""
    await asyncio.wrap_future(executor.submit(int))
