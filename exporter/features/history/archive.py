"""Rolls up old hours in the required order: imported tables depend on overlay entries, which the ledger deletes."""

from collections.abc import Iterable

from exporter.counting.ledger import LEDGER_TTL_SECONDS
from exporter.counting.registry import SeriesRepository
from exporter.counting.retention import RetentionRepository
from exporter.domain.series import Series
from exporter.features.slices.imported_tables import ImportedTableWriter
from exporter.features.slices.repository import SliceRepository
from exporter.storage.context import StorageContext


class HistoryArchiver:
    def __init__(self, storage: StorageContext) -> None:
        self._clock = storage.clock
        self._series_repository = SeriesRepository(storage)
        self._retention_repository = RetentionRepository(storage)
        self._table_writer = ImportedTableWriter(SliceRepository(storage), storage.config.timezone)

    async def archive_ledgers(self) -> None:
        """The periodic job."""
        now = await self._clock.get_time()
        await self._roll_up_tables(await self._series_repository.list_series_since(now - LEDGER_TTL_SECONDS), now)
        await self._retention_repository.archive_ledgers(now)

    async def archive_series(self, all_series: Iterable[Series], now: int) -> None:
        for series in all_series:
            await self._roll_up_tables([series], now)
            await self._retention_repository.archive_series(series, now)

    async def _roll_up_tables(self, all_series: Iterable[Series], now: int) -> None:
        for series in all_series:
            if not series.subchannel:
                await self._table_writer.roll_up_hours(series.channel, now)
