"""The migration's reads and writes."""

import secrets
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import batched

import msgspec

from exporter.counting.ledger import LEDGER_TTL_SECONDS
from exporter.counting.script_batching import MAX_CALL_WEIGHT
from exporter.domain.durations import HOUR
from exporter.domain.outcomes import OUTCOMES
from exporter.domain.series import Series
from exporter.migration import scripts
from exporter.migration.changes import MigrationChanges
from exporter.migration.models import SOURCE_FORMAT, Progress, ProgressConflictError, RegisteredChannel, WindowEntry
from exporter.storage.context import StorageContext
from exporter.storage.keys import parse_series
from exporter.storage.repository import Repository
from exporter.storage.scripts import ScriptCall

_SERIES_PER_SCAN = 500
_COMMANDS_PER_PIPELINE = 500
_REVISION_BYTES = 8
# The reply of a step's script if the stored progress is not the expected one.
_CONFLICT_REPLY = None


class _SourceState(msgspec.Struct):
    lag_at: int  # at most 2 seconds before the source's last heartbeat
    read_at: int = 0


class StoreMigrationRepository(Repository):
    """The keys that belong to no channel. `storage` is that of payments or of a monitor."""

    async def replace_format(self, expected_format: str, new_format: str) -> bool:
        """Returns whether the store had `expected_format`."""
        call = scripts.build_replace_store_format_call(
            self._keys, expected_format=expected_format, new_format=new_format
        )
        [is_replaced] = await self._client.execute_pipeline([call], is_durable=True)
        return bool(is_replaced)

    async def mark_unversioned_store(self) -> None:
        """The release's `learn` stored no format. It stored no time zone either, unlike that of format 2."""
        if await self._client.execute_command("EXISTS", self._keys.metadata, self._keys.get_global_key("timezone")):
            return
        channels = await self.list_channels()
        keys = (self._keys.get_series_key("loaded", Series(channel.name)) for channel in channels)
        if any(await self._client.execute_pipeline(("EXISTS", key) for key in keys)):
            command = ("HSETNX", self._keys.metadata, "format", SOURCE_FORMAT)
            await self._client.execute_pipeline([command], is_durable=True)

    async def list_channels(self) -> list[RegisteredChannel]:
        times_by_channel: defaultdict[str, dict[str, int]] = defaultdict(dict)
        cursor = 0
        while True:
            cursor, scored_names = await self._client.execute_command(
                "ZSCAN", self._keys.registry, cursor, "COUNT", _SERIES_PER_SCAN
            )
            for name, score in scored_names:
                channel, subchannel = parse_series(name)
                times_by_channel[channel][subchannel] = int(score)
            if cursor == 0:
                return [
                    RegisteredChannel(channel, sorted(filter(None, times)), max(times.values()))
                    for channel, times in sorted(times_by_channel.items())
                ]

    async def read_last_heartbeat_time(self) -> int:
        """Returns 0 if no sidecar has sent one."""
        last_time = 0
        for state_json in (await self._client.execute_command("HGETALL", self._keys.sources)).values():
            with suppress(msgspec.DecodeError):
                state = msgspec.json.decode(state_json, type=_SourceState)
                last_time = max(last_time, state.lag_at, state.read_at)
        return last_time

    async def delete_unused_monitor_keys(self) -> None:
        all_series = [Series(channel.name) for channel in await self.list_channels()]
        keys = [self._keys.get_channel_keys(series.channel).counters for series in all_series]
        keys += [scripts.get_confirmed_key(self._keys, series) for series in all_series]
        for batch in batched(keys, _COMMANDS_PER_PIPELINE):
            await self._client.execute_pipeline([("UNLINK", key) for key in batch], is_durable=True)


class ChannelMigrationRepository(Repository):
    """A method that takes a progress stores it, or raises ProgressConflictError if the last one is no longer stored.

    An empty `subchannel` selects the channel.
    """

    def __init__(self, storage: StorageContext, channel: str) -> None:
        super().__init__(storage)
        self._channel = channel
        self._progress_json = ""

    async def read_progress(self) -> Progress | None:
        key = scripts.get_progress_key(self._keys, self._channel)
        self._progress_json = await self._client.execute_command("GET", key) or ""
        return msgspec.json.decode(self._progress_json, type=Progress) if self._progress_json else None

    async def extend_window_ttls(self, subchannels: Sequence[str]) -> None:
        """Gives the TTL of format 2 to the ZSets of the channel and of `subchannels`."""
        keys = (key for subchannel in ("", *subchannels) for key in self._list_window_keys(subchannel))
        for batch in batched(keys, _COMMANDS_PER_PIPELINE):
            await self._client.execute_pipeline(("EXPIRE", key, LEDGER_TTL_SECONDS) for key in batch)

    async def read_entries(self, subchannel: str, outcome_index: int, offset: int = 0) -> list[WindowEntry]:
        """Reads from the newest, as the release's retention job may still delete the oldest and shift their ranks."""
        key = self._list_window_keys(subchannel)[outcome_index]
        last_rank = offset + scripts.MAX_ENTRIES_PER_STEP - 1
        reply = await self._client.execute_command("ZRANGE", key, offset, last_rank, "REV", "WITHSCORES")
        if not reply:
            return []
        confirmed_times = await self._client.execute_command("ZMSCORE", self._get_copy_key(subchannel), *reply[::2])
        return [
            WindowEntry(member, outcome_index, int(float(score)), is_confirmed=confirmed_time == float(score))
            for (member, score), confirmed_time in zip(batched(reply, 2, strict=True), confirmed_times, strict=True)
        ]

    async def list_nonempty_outcomes(self, subchannel: str) -> list[int]:
        sizes = await self._client.execute_pipeline(("ZCARD", key) for key in self._list_window_keys(subchannel))
        return [outcome_index for outcome_index, size in enumerate(sizes) if size]

    async def delete_confirmed_copy(self, subchannel: str) -> None:
        await self._client.execute_command("UNLINK", self._get_copy_key(subchannel))

    async def count_window_orders(self, hour: int) -> list[int]:
        """Returns the number of members of each of the channel's ZSets in the hour that starts at `hour`."""
        return await self._client.execute_pipeline(
            ("ZCOUNT", key, hour, f"({hour + HOUR}") for key in self._list_window_keys("")
        )

    async def fence_series(self, subchannel: str, progress: Progress) -> None:
        """Makes the release's writes to the series fail. Must precede `read_entries`."""
        is_fenced = 0
        while not is_fenced:
            update = self._build_update(progress)
            call = scripts.build_fence_series_call(self._storage, update, subchannel)
            is_fenced = await self._execute_step(call, update)

    async def set_horizon(self, horizon: int, progress: Progress) -> None:
        update = self._build_update(progress)
        await self._execute_step(scripts.build_set_migration_horizon_call(self._storage, update, horizon), update)

    async def try_write_changes(
        self, changes: MigrationChanges, progress: Progress, *, now: int, hour_offset_seconds: int
    ) -> bool:
        """Writes nothing and returns False if `changes` would block Redis for too long. One entry's never do."""
        update = self._build_update(progress)
        call, weight = scripts.build_write_migration_changes_call(
            self._storage, update, changes, now=now, hour_offset_seconds=hour_offset_seconds
        )
        if weight > MAX_CALL_WEIGHT:
            return False
        await self._execute_step(call, update)
        return True

    def _get_copy_key(self, subchannel: str) -> str:
        return scripts.get_confirmed_copy_key(self._keys, Series(self._channel, subchannel))

    def _list_window_keys(self, subchannel: str) -> list[str]:
        series = Series(self._channel, subchannel)
        return [scripts.get_window_key(self._keys, series, outcome_index) for outcome_index in range(len(OUTCOMES))]

    def _build_update(self, progress: Progress) -> scripts.ProgressUpdate:
        new_progress = msgspec.structs.replace(progress, revision=secrets.token_hex(_REVISION_BYTES))
        return scripts.ProgressUpdate(self._channel, self._progress_json, msgspec.json.encode(new_progress).decode())

    async def _execute_step(self, call: ScriptCall, update: scripts.ProgressUpdate) -> int:
        [reply] = await self._client.execute_pipeline([call], is_durable=True)
        if reply is _CONFLICT_REPLY:
            raise ProgressConflictError
        self._progress_json = update.new
        return int(reply)
