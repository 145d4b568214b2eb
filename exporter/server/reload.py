"""Reloads the config, on SIGHUP or by HTTP."""

import asyncio
import logging
from collections.abc import Sequence
from typing import Protocol

from exporter.config.loader import load_config
from exporter.counting.timezone import TimezoneRepository
from exporter.domain.errors import PayrateError
from exporter.ingest.consumers.queues import QueueRegistry, create_queues
from exporter.metrics.process import ProcessMetrics
from exporter.server.certificates import TlsCertificate
from exporter.server.settings import ServerSettings
from exporter.storage.context import StorageContext

log = logging.getLogger(__name__)


class Reloadable(Protocol):
    async def apply_config(self, storage: StorageContext) -> None:
        """`storage` carries the new config, which has been validated."""


class ConfigReloader:
    def __init__(
        self,
        settings: ServerSettings,
        storage: StorageContext,
        certificate: TlsCertificate,
        queue_registry: QueueRegistry,
        reloadables: Sequence[Reloadable],
        process_metrics: ProcessMetrics,
    ) -> None:
        self._settings = settings
        self._storage = storage
        self._certificate = certificate
        self._queue_registry = queue_registry
        self._reloadables = reloadables
        self._process_metrics = process_metrics
        self._lock = asyncio.Lock()
        self._reload_requested = asyncio.Event()

    def request_reload(self) -> None:
        """For a signal handler. run() does the work."""
        self._reload_requested.set()

    async def run(self) -> None:
        while True:
            await self._reload_requested.wait()
            self._reload_requested.clear()
            try:
                await self.reload_config()
            except Exception:  # a reload must never stop the server
                log.exception("the reload failed")

    async def reload_config(self) -> str | None:
        """Returns the error in the config file, if there is one. The old config then stays in force."""
        async with self._lock:
            try:
                config = await asyncio.to_thread(load_config, self._settings.config_file)
                tls_context = self._certificate.load_replacement(config)
                queues = await asyncio.to_thread(create_queues, config) if self._settings.is_sidecar else {}
                if config.timezone != self._storage.config.timezone:
                    await TimezoneRepository(self._storage.with_config(config)).publish_settings()
            except PayrateError as error:
                log.error("keeping the old config: %s", error)
                self._process_metrics.record_reload(is_successful=False)
                return str(error)

            self._storage = self._storage.with_config(config)
            self._certificate.install_replacement(tls_context)
            self._queue_registry.queues = queues
            for reloadable in self._reloadables:
                await reloadable.apply_config(self._storage)
            log.info("config reloaded")
            self._process_metrics.record_reload(is_successful=True)
            return None
