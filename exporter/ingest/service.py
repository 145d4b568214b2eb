"""A pipeline with its heartbeat and its sources, kept in step with the config."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from exporter.counting.coverage import CoverageRepository
from exporter.domain.durations import MINUTE
from exporter.ingest.consumers.manager import ConsumerManager
from exporter.ingest.consumers.queues import QueueRegistry
from exporter.ingest.messages import BodyDecoder, create_body_decoder
from exporter.ingest.pipeline import Pipeline, PipelineSpec, WriteObserver
from exporter.ingest.source import HTTP_SOURCE_NAME, Source
from exporter.jobs.failures import JobFailures
from exporter.storage.context import StorageContext
from exporter.storage.errors import StorageUnavailableError

log = logging.getLogger(__name__)
# Long enough for a rolling update to stop the last sidecar that has the old config.
_SOURCE_CLEANUP_SECONDS = 15 * MINUTE
_SOURCE_CLEANUP_PERIOD_SECONDS = 2


class IngestService[EventT]:
    def __init__(
        self,
        storage: StorageContext,
        build_spec: Callable[[StorageContext], PipelineSpec[EventT]],
        queue_registry: QueueRegistry,
        job_failures: JobFailures,
        observe_write: WriteObserver,
        *,
        has_default_source: bool = True,
    ) -> None:
        """The default source takes events that are posted without the name of a configured source."""
        self._spec = build_spec(storage)
        self.pipeline = Pipeline(self._spec, observe_write)
        self._build_spec = build_spec
        self._job_failures = job_failures
        self._default_source_names = [HTTP_SOURCE_NAME] if has_default_source else []
        self._consumers = ConsumerManager(self.pipeline, queue_registry)
        self._http_sources: dict[str, Source] = {}
        self._body_decoders: dict[str, BodyDecoder[EventT]] = {}
        self._sources_lock = asyncio.Lock()
        self._is_running = False
        self._source_cleanup_deadline = 0.0

    @property
    def storage(self) -> StorageContext:
        """The context that the pipeline writes to. Its config lists the sources of this service."""
        return self._spec.storage

    def get_http_source(self, name: str) -> Source:
        if name not in self._http_sources:
            self._http_sources[name] = Source(name)
        return self._http_sources[name]

    def get_body_decoder(self, source_name: str) -> BodyDecoder[EventT]:
        if source_name not in self._body_decoders:
            self._body_decoders[source_name] = create_body_decoder(self._spec.create_decoder(source_name))
        return self._body_decoders[source_name]

    async def apply_config(self, storage: StorageContext) -> None:
        self._spec = self._build_spec(storage)
        self._body_decoders = {}
        self.pipeline.apply_config(self._spec)
        if self._is_running:
            await self._update_sources()

    async def run(self) -> None:
        self._is_running = True
        await self._update_sources()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.pipeline.heartbeat.run(self._job_failures))
            if self._default_source_names:
                tasks.create_task(self._delete_removed_sources())
            try:
                await asyncio.Event().wait()
            finally:
                # The consumers need the heartbeat while they write their last batches.
                self._is_running = False
                async with self._sources_lock:
                    await self._consumers.stop_all()

    async def flush_rejections(self) -> None:
        """Writes what was rejected since the last heartbeat, without covering any more time."""
        heartbeat = self.pipeline.heartbeat
        heartbeat.coverage.sources = []
        if heartbeat.pending_counters and not heartbeat.health.last_error:
            with suppress(StorageUnavailableError):
                await heartbeat.send_heartbeat()

    async def _update_sources(self) -> None:
        async with self._sources_lock:
            config = self.storage.config
            queue_sources = await self._consumers.apply_config(config, self._spec.create_decoder)
            self.pipeline.heartbeat.coverage.sources = [
                queue_sources.get(name) or self.get_http_source(name)
                for name in dict.fromkeys([*self._default_source_names, *config.sources])
            ]
            self._source_cleanup_deadline = time.monotonic() + _SOURCE_CLEANUP_SECONDS

    async def _delete_removed_sources(self) -> None:
        """Only after a start or a reload. Later, a silent source is an outage, whichever config lists it."""
        while True:
            await asyncio.sleep(_SOURCE_CLEANUP_PERIOD_SECONDS)
            if time.monotonic() >= self._source_cleanup_deadline:
                continue
            source_names = {source.name for source in self.pipeline.heartbeat.coverage.sources}
            with self._job_failures.catch("sources"):
                for name in await CoverageRepository(self.storage).delete_removed_sources(source_names):
                    log.info("source %s is no longer configured, and is excluded from completeness", name)
