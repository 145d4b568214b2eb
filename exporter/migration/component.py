"""Watches the store's format in every `serve` process, and migrates a store that has format 1."""

import asyncio
import logging
import random
from collections.abc import Iterator
from contextlib import suppress

from prometheus_client import Metric

from exporter.domain.metric_families import MetricFamilyBuilder
from exporter.features.monitors.models import resolve_monitor
from exporter.features.monitors.repository import build_monitor_storage
from exporter.jobs.failures import JobFailures
from exporter.migration.channel import ChannelMigration
from exporter.migration.models import INTERMEDIATE_FORMAT, SOURCE_FORMAT, ProgressConflictError, Stage
from exporter.migration.repository import StoreMigrationRepository
from exporter.storage.context import StorageContext
from exporter.storage.errors import RedisOutOfMemoryError, StorageUnavailableError
from exporter.storage.health import check_redis_health, read_store_format
from exporter.storage.store_format import STORE_FORMAT, MigrationPendingError

log = logging.getLogger(__name__)
_POLL_INTERVAL_SECONDS = 0.5
# A released sidecar checks the format twice a second. A fence stops any writer that takes longer.
_WRITER_STOP_SECONDS = 1.5


class MigrationComponent:
    def __init__(
        self, storage: StorageContext, job_failures: JobFailures, writer_stop_seconds: float = _WRITER_STOP_SECONDS
    ) -> None:
        self._storage = storage
        self._job_failures = job_failures
        self._writer_stop_seconds = writer_stop_seconds
        self._remaining_channel_count: int | None = None  # None unless payments are being migrated
        self._logged_error = ""

    async def apply_config(self, storage: StorageContext) -> None:
        self._storage = storage

    async def run(self) -> None:
        """Never ends, because a backup can be restored, and a reload can add a monitor that has old keys."""
        while True:
            with self._job_failures.catch("migration"):
                try:
                    await self.migrate_store()
                except StorageUnavailableError as error:
                    self._log_interruption(error)
                    raise
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)

    def collect_metrics(self) -> Iterator[Metric]:
        if self._remaining_channel_count is not None:
            metric = MetricFamilyBuilder("migration_remaining_channels", "Channels that have the old store format.")
            yield metric.add_value(self._remaining_channel_count)

    async def migrate_store(self) -> None:
        """Returns early if another process is migrating the remaining channels. Must then be called again."""
        payments = self._storage
        config = payments.config
        monitors = [build_monitor_storage(payments, resolve_monitor(config, name)) for name in config.monitors]
        outdated_storages = [
            storage
            for storage in (*monitors, payments)
            if await read_store_format(storage) in (SOURCE_FORMAT, INTERMEDIATE_FORMAT)
        ]
        if payments not in outdated_storages:
            self._remaining_channel_count = None
        if not outdated_storages:
            return

        with suppress(MigrationPendingError):
            await check_redis_health(payments)
        for storage in outdated_storages:
            if await StoreMigrationRepository(storage).replace_format(SOURCE_FORMAT, INTERMEDIATE_FORMAT):
                log.info("migrating the keys under %s to store format %s", storage.window_spec.key_prefix, STORE_FORMAT)
        if payments in outdated_storages:
            await self._list_remaining_channels(payments)
        await asyncio.sleep(self._writer_stop_seconds)

        for storage in outdated_storages:
            repository = StoreMigrationRepository(storage)
            if storage is not payments:
                await repository.delete_unused_monitor_keys()
            elif not await self._migrate_channels(payments):
                return
            if await repository.replace_format(INTERMEDIATE_FORMAT, STORE_FORMAT):
                log.info("migrated the keys under %s", storage.window_spec.key_prefix)
        self._remaining_channel_count = None

    async def _migrate_channels(self, storage: StorageContext) -> bool:
        """Returns whether every channel is migrated."""
        migrations = await self._list_remaining_channels(storage)
        # Concurrent processes then mostly work on different channels.
        random.shuffle(migrations)
        remaining_count = len(migrations)
        for migration in migrations:
            with suppress(ProgressConflictError):
                await migration.migrate_channel()
                remaining_count -= 1
                self._remaining_channel_count = remaining_count
        return not await self._list_remaining_channels(storage)

    async def _list_remaining_channels(self, storage: StorageContext) -> list[ChannelMigration]:
        repository = StoreMigrationRepository(storage)
        last_heartbeat_time = await repository.read_last_heartbeat_time()
        migrations = []
        for channel in await repository.list_channels():
            migration = ChannelMigration(storage, channel, last_heartbeat_time)
            if (await migration.read_progress()).stage is not Stage.DONE:
                migrations.append(migration)
        self._remaining_channel_count = len(migrations)
        return migrations

    def _log_interruption(self, error: StorageUnavailableError) -> None:
        # A full Redis may refuse the first write, before any channel is listed.
        is_full = isinstance(error, RedisOutOfMemoryError)
        if (is_full or self._remaining_channel_count is not None) and str(error) != self._logged_error:
            self._logged_error = str(error)
            cause = "Redis is full; raise its `maxmemory`" if is_full else error
            log.warning("the store's migration is interrupted, and will be retried: %s", cause)
