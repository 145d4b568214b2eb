"""Deletes and rolls up old data, in calls short enough for writes and scrapes to run between them. Idempotent."""

from collections.abc import Iterable
from itertools import batched

from exporter.counting import scripts
from exporter.counting.coverage import CoverageRepository
from exporter.counting.deferred_totals import DeferredTotalsRepository
from exporter.counting.ledger import HOURLY_RETENTION_SECONDS, LEDGER_TTL_SECONDS, LedgerRepository
from exporter.counting.reasons import ReasonRepository
from exporter.counting.record_retention import RecordRetentionRepository
from exporter.counting.registry import SeriesRepository
from exporter.counting.window_retention import WindowRetentionRepository
from exporter.domain.durations import DAY, HOUR
from exporter.domain.outcomes import OUTCOMES_WITH_REASONS
from exporter.domain.series import Series
from exporter.storage.context import StorageContext
from exporter.storage.repository import Repository

_CHANNELS_PER_CALL = 20
_LABEL_IDLE_SECONDS = DAY
_LABEL_IDLE_SECONDS_AT_LIMIT = HOUR
# The archive job still includes a series for this long after its newest hour became due.
_ARCHIVE_MARGIN_SECONDS = 2 * DAY


def _select_channels(all_series: Iterable[Series]) -> list[str]:
    return [series.channel for series in all_series if not series.subchannel]


class RetentionRepository(Repository):
    def __init__(self, storage: StorageContext) -> None:
        super().__init__(storage)
        self._series_repository = SeriesRepository(storage)
        self._ledger_repository = LedgerRepository(storage)
        self._reason_repository = ReasonRepository(storage)
        self._coverage_repository = CoverageRepository(storage)
        self._window_retention = WindowRetentionRepository(storage)
        self._record_retention = RecordRetentionRepository(storage)

    async def delete_expired(self) -> None:
        """Deletes expired orders, records and pages, and idle labels. Runs every minute."""
        now = await self._clock.get_time()
        all_series = await self._list_series_with_records(now)
        channels = _select_channels(all_series)
        await self._window_retention.trim_windows(channels)
        await DeferredTotalsRepository(self._storage).apply_totals(channels)
        await self._window_retention.delete_expired_pages(all_series, now)
        await self._record_retention.delete_oldest_records(channels, now)
        await self._expire_labels(channels)

    async def apply_deferred_totals(self) -> None:
        """Reads apply them too. This bounds their memory when nothing reads."""
        channels = _select_channels(await self._list_series_with_records(await self._clock.get_time()))
        await DeferredTotalsRepository(self._storage).apply_totals(channels)

    async def free_memory(self) -> None:
        """Deletes the oldest records if Redis is near its memory limit. Runs more often than `delete_expired`."""
        if await self._record_retention.list_full_shards():
            now = await self._clock.get_time()
            channels = _select_channels(await self._list_series_with_records(now))
            await self._window_retention.trim_windows(channels)
            await self._record_retention.delete_oldest_records(channels, now)

    async def _list_series_with_records(self, now: int) -> list[Series]:
        """Looks back far enough to find the records that expired while no sidecar was running."""
        lookback_seconds = self._config.order_retention_seconds + HOURLY_RETENTION_SECONDS
        return await self._series_repository.list_series_since(now - lookback_seconds)

    async def archive_ledgers(self, now: int | None = None) -> None:
        """Rolls up old hours and reasons into days, and deletes data older than the ledger. Runs a few times a day."""
        now = now or await self._clock.get_time()
        await self.apply_deferred_totals()
        since = now - HOURLY_RETENTION_SECONDS - _ARCHIVE_MARGIN_SECONDS
        for series in await self._series_repository.list_series_since(since):
            await self.archive_series(series, now)
        await self.delete_expired_series()

    async def archive_series(self, series: Series, now: int) -> None:
        if not series.subchannel:
            await self._ledger_repository.delete_expired_too_old_counts(series.channel, now)
            for outcome_index in OUTCOMES_WITH_REASONS:
                await self._reason_repository.roll_up_reasons(series.channel, outcome_index, now)
        await self._ledger_repository.roll_up_hours(series, now)

    async def delete_expired_series(self) -> None:
        """Deletes the registrations and the coverage that are older than the ledger."""
        cutoff_time = await self._clock.get_time() - LEDGER_TTL_SECONDS
        await self._series_repository.delete_series_until(cutoff_time)
        await self._coverage_repository.delete_hours_before(cutoff_time)

    async def _expire_labels(self, channels: Iterable[str]) -> None:
        # On a cluster, each channel's keys are in a different slot.
        batch_size = 1 if self._client.is_cluster else _CHANNELS_PER_CALL
        for batch in batched(channels, batch_size):
            call = scripts.build_expire_labels_call(
                self._keys,
                channels=batch,
                max_labels=self._config.limits.labels,
                idle_seconds=_LABEL_IDLE_SECONDS,
                idle_seconds_at_limit=_LABEL_IDLE_SECONDS_AT_LIMIT,
            )
            await self._client.execute_pipeline_partial([call])
