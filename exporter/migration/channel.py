"""Migrates one channel in atomic steps. Any process can continue after any step."""

from collections.abc import Callable, Sequence

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from exporter.counting.ledger import HOURLY_RETENTION_SECONDS, LedgerRepository
from exporter.counting.records import RecordRepository, compute_digests, decode_record
from exporter.domain.durations import HOUR
from exporter.domain.orders import OrderRecord
from exporter.domain.outcomes import OUTCOMES
from exporter.domain.series import Series
from exporter.migration.changes import MigrationChanges, list_record_ids
from exporter.migration.models import Progress, RegisteredChannel, Stage, WindowEntry
from exporter.migration.repository import ChannelMigrationRepository
from exporter.storage.context import StorageContext
from exporter.storage.errors import ShardUnavailableError

# The release kept every order for at least this long.
_MIN_HOLD_SECONDS = HOUR
# While a channel had events, the release registered it again at this interval.
_REGISTRATION_PERIOD_SECONDS = 30


def estimate_last_write_time(channel: RegisteredChannel, last_heartbeat_time: int) -> int:
    """Returns an upper bound. A sidecar stops writing within a second of its last heartbeat."""
    last_time = channel.registered_at + _REGISTRATION_PERIOD_SECONDS
    stop_time = last_heartbeat_time + 1
    # A later registration is that of a command, which sends no heartbeat.
    return min(last_time, stop_time) if channel.registered_at <= stop_time else last_time


class ChannelMigration:
    def __init__(self, storage: StorageContext, channel: RegisteredChannel, last_heartbeat_time: int) -> None:
        self._channel = channel
        self._last_write_time = estimate_last_write_time(channel, last_heartbeat_time)
        self._clock = storage.clock
        self._repository = ChannelMigrationRepository(storage, channel.name)
        self._ledger_repository = LedgerRepository(storage)
        self._record_repository = RecordRepository(storage)
        self._initial_progress = Progress(xxh3_64_hexdigest(msgspec.json.encode(channel.subchannels)))
        self._now = 0
        self._hour_offset_seconds = 0

    async def read_progress(self) -> Progress:
        """The channel starts again if the release has registered another subchannel. Every stage is idempotent."""
        progress = await self._repository.read_progress()
        if progress and progress.subchannels_digest == self._initial_progress.subchannels_digest:
            return progress
        return self._initial_progress

    async def migrate_channel(self) -> None:
        """Raises ProgressConflictError if another process takes a step."""
        progress = await self.read_progress()
        if progress.stage is Stage.DONE:
            return
        if progress.stage is Stage.FENCE:
            await self._repository.extend_window_ttls(self._channel.subchannels)
            await self._repository.fence_series("", progress)
            progress = replace(progress, stage=Stage.RECORDS)

        self._now = await self._clock.get_time()
        # The stored hours decide, because the config's time zone may have changed with the upgrade.
        self._hour_offset_seconds = max(await self._read_ledger(), default=0) % HOUR
        if progress.stage is Stage.RECORDS:
            await self._build_records(progress)
            progress = replace(self._initial_progress, stage=Stage.SUBCHANNELS)
            await self._repository.set_horizon(await self._compute_horizon(), progress)
        for index in range(progress.index, len(self._channel.subchannels)):
            await self._convert_subchannel(replace(progress, index=index))
        await self._try_write_changes(MigrationChanges(), replace(self._initial_progress, stage=Stage.DONE))

    async def _build_records(self, progress: Progress) -> None:
        while progress.index < len(OUTCOMES):
            entries = await self._repository.read_entries("", progress.index, progress.offset)
            if entries:
                progress = await self._write_channel_entries(entries, progress)
            else:
                progress = replace(progress, index=progress.index + 1, offset=0)

    async def _write_channel_entries(self, entries: Sequence[WindowEntry], progress: Progress) -> Progress:
        records, _horizon = await self._read_records(entries)

        def plan_step(step_entries: Sequence[WindowEntry]) -> tuple[MigrationChanges, Progress]:
            changes = MigrationChanges(records)
            for entry in step_entries:
                changes.add_channel_entry(entry)
            removed_count = len(changes.removed_members.get(("", progress.index), ()))
            return changes, replace(progress, offset=max(progress.offset + len(step_entries) - removed_count, 0))

        return await self._write_step(entries, plan_step)

    async def _convert_subchannel(self, progress: Progress) -> None:
        subchannel = self._channel.subchannels[progress.index]
        await self._repository.fence_series(subchannel, progress)
        for outcome_index in await self._repository.list_nonempty_outcomes(subchannel):
            while entries := await self._repository.read_entries(subchannel, outcome_index):
                await self._write_subchannel_entries(subchannel, entries, progress)
        await self._repository.delete_confirmed_copy(subchannel)

    async def _write_subchannel_entries(
        self, subchannel: str, entries: Sequence[WindowEntry], progress: Progress
    ) -> None:
        records, horizon = await self._read_records(entries)

        def plan_step(step_entries: Sequence[WindowEntry]) -> tuple[MigrationChanges, Progress]:
            changes = MigrationChanges(records)
            for entry in step_entries:
                changes.add_subchannel_entry(subchannel, entry, horizon)
            return changes, progress

        await self._write_step(entries, plan_step)

    async def _write_step(
        self,
        entries: Sequence[WindowEntry],
        plan_step: Callable[[Sequence[WindowEntry]], tuple[MigrationChanges, Progress]],
    ) -> Progress:
        """Writes as many of the first `entries` as fit in one script call, and returns the new progress."""
        while True:
            changes, progress = plan_step(entries)
            if await self._try_write_changes(changes, progress):
                return progress
            entries = entries[: len(entries) // 2]

    async def _try_write_changes(self, changes: MigrationChanges, progress: Progress) -> bool:
        return await self._repository.try_write_changes(
            changes, progress, now=self._now, hour_offset_seconds=self._hour_offset_seconds
        )

    async def _read_records(self, entries: Sequence[WindowEntry]) -> tuple[dict[str, OrderRecord], int]:
        """Returns the records that exist by order id, and the channel's horizon."""
        record_ids = list_record_ids(entries)
        ids_by_digest = dict(zip(compute_digests(record_ids), record_ids, strict=True))
        [stored] = await self._record_repository.read_encoded_records([(self._channel.name, list(ids_by_digest))])
        if isinstance(stored, ShardUnavailableError):
            raise stored
        records = {ids_by_digest[digest]: decode_record(value) for digest, value in stored.encoded_by_digest.items()}
        return records, stored.horizon

    async def _read_ledger(self) -> dict[int, list[int]]:
        return await self._ledger_repository.read_hours(Series(self._channel.name))

    async def _compute_horizon(self) -> int:
        """Returns the latest time at which the ledger may count an order that is in no ZSet, and so has no record."""
        max_horizon = min(self._last_write_time, await self._clock.get_time() - _MIN_HOLD_SECONDS)
        for hour, ledger_counts in sorted((await self._read_ledger()).items(), reverse=True):
            if hour <= max_horizon:
                window_counts = await self._repository.count_window_orders(hour)
                if any(map(int.__gt__, ledger_counts, window_counts, strict=False)):
                    return min(hour + HOUR - 1, max_horizon)
        # Earlier hours have been rolled up into days.
        return min(self._now - HOURLY_RETENTION_SECONDS, max_horizon)
