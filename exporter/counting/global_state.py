"""What a scrape needs from the keys that belong to no channel. On a cluster, every shard keeps a backup copy."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from exporter.counting.registry import SeriesRepository
from exporter.storage.context import StorageContext
from exporter.storage.errors import StorageUnavailableError
from exporter.storage.nodes import Command
from exporter.storage.repository import Repository

_BACKUP_PERIOD_SECONDS = 10
# The fields of a stored backup, beside one for each feature's read.
_TIME_FIELD = "time"
_SERIES_NAMES_FIELD = "names"


class GlobalState(NamedTuple):
    series_names: list[str]
    feature_replies: dict[str, Any]  # by the name of the read; absent if no backup has it
    # A backup has none of these, so it proves the coverage of no second.
    scored_feeds: list[str]
    sources: dict[str, str]
    sidecar_counters: dict[str, str]


class GlobalStateRepository(Repository):
    def __init__(self, storage: StorageContext) -> None:
        super().__init__(storage)
        # The period and the series count for which the backups were last written.
        self._backup_version: tuple[int, int] | None = None

    async def read_global_state(
        self, now: int, feature_reads: Mapping[str, Command], timeout_seconds: float
    ) -> GlobalState:
        """The names in `feature_reads` are fields of the stored backup, and must not change."""
        commands: list[Command] = [
            SeriesRepository(self._storage).build_list_names_command(now - self._config.limits.idle),
            *self._build_source_reads(now),
            ("HGETALL", self._keys.sidecar_counters),
            *feature_reads.values(),
        ]
        replies, errors = await self._client.execute_pipeline_partial(commands, timeout_seconds=timeout_seconds)
        if errors:
            return await self._read_newest_backup(timeout_seconds)

        series_names, scored_feeds, sources, sidecar_counters, *feature_replies = replies
        replies_by_name = dict(zip(feature_reads, feature_replies, strict=True))
        state = GlobalState(series_names, replies_by_name, scored_feeds, sources, sidecar_counters)
        if self._client.is_cluster:
            await self._write_backups_if_due(state, now, timeout_seconds)
        return state

    async def read_partial_state(self, now: int, feature_reads: Mapping[str, Command]) -> GlobalState:
        """Omits the series and the sidecars' counters, and neither reads nor writes a backup."""
        commands = [*self._build_source_reads(now), *feature_reads.values()]
        scored_feeds, sources, *feature_replies = await self._client.execute_pipeline(commands)
        return GlobalState([], dict(zip(feature_reads, feature_replies, strict=True)), scored_feeds, sources, {})

    def _build_source_reads(self, now: int) -> list[Command]:
        return [
            ("ZRANGEBYSCORE", self._keys.feeds, now - self._config.limits.idle, "+inf", "WITHSCORES"),
            ("HGETALL", self._keys.sources),
        ]

    def _list_backup_keys(self) -> list[str]:
        return [self._keys.get_shard_key("spare", shard_tag) for shard_tag in self._client.shard_tags]

    async def _write_backups_if_due(self, state: GlobalState, now: int, timeout_seconds: float) -> None:
        version = now // _BACKUP_PERIOD_SECONDS, len(state.series_names)
        if version == self._backup_version:
            return
        self._backup_version = version
        backup = msgspec.json.encode(
            {_TIME_FIELD: now, _SERIES_NAMES_FIELD: state.series_names} | state.feature_replies
        )
        commands = [("SET", key, backup, "EX", self._config.limits.idle) for key in self._list_backup_keys()]
        with suppress(StorageUnavailableError):  # a full Redis can still be scraped
            await self._client.execute_pipeline_partial(commands, timeout_seconds=timeout_seconds)

    async def _read_newest_backup(self, timeout_seconds: float) -> GlobalState:
        commands = [("GET", key) for key in self._list_backup_keys()]
        result = await self._client.execute_pipeline_partial(commands, timeout_seconds=timeout_seconds)
        if len(result.errors) == len(commands):
            result.raise_first_error()
        backups = [msgspec.json.decode(reply, type=dict[str, Any]) for reply in result.replies if reply]
        newest = max(backups, key=lambda backup: backup[_TIME_FIELD], default={})
        return GlobalState(
            newest.get(_SERIES_NAMES_FIELD, []), newest, scored_feeds=[], sources={}, sidecar_counters={}
        )
