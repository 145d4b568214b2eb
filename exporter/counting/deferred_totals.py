"""Applies the changes to a channel's totals that the writes have deferred.

Updating a subchannel's ledger and pages costs Redis as much as several events, and a batch has few events for each
subchannel. So a write only appends its changes, and the sum of many is applied later. Whatever reads or replaces a
channel's ledgers, pages, reasons or counters applies them first.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import batched
from typing import NamedTuple

import msgspec

from exporter.counting.script_batching import Operation, build_script_calls, get_jobs
from exporter.counting.totals import Totals
from exporter.counting.totals_jobs import EntrySum, build_totals_job
from exporter.storage.errors import RedisCommandError, WriteRefusedError
from exporter.storage.nodes import REDIS_TIMEOUT_SECONDS, BinaryCommand
from exporter.storage.repository import Repository

# These bound the memory of one round trip, and the duration of one job.
_ENTRIES_PER_READ = 200
_MAX_ENTRIES_PER_PIPELINE = 1000
_MAX_DELTAS_PER_JOB = 500

_decode_totals = msgspec.msgpack.Decoder(Totals).decode


class _EntryRange(NamedTuple):
    channel: str
    sequence_numbers: Sequence[int]


def _group_into_pipelines(entry_ranges: Iterable[_EntryRange]) -> Iterator[list[_EntryRange]]:
    group: list[_EntryRange] = []
    entry_count = 0
    for channel, sequence_numbers in entry_ranges:
        for numbers in batched(sequence_numbers, _ENTRIES_PER_READ):
            group.append(_EntryRange(channel, numbers))
            entry_count += len(numbers)
            if entry_count >= _MAX_ENTRIES_PER_PIPELINE:
                yield group
                group = []
                entry_count = 0
    if group:
        yield group


def _extract_entries(key: str, sequence_numbers: Sequence[int], reply: Sequence[bytes | None]) -> list[bytes | None]:
    """Raises if the queue lacks an entry that it should have, as no retry would apply the later ones."""
    applied, last, *entries = reply
    for sequence_number, entry in zip(sequence_numbers, entries, strict=True):
        if not entry and int(applied or 0) < sequence_number <= int(last or 0):
            raise RedisCommandError(f"Redis: {key} lacks its entry {sequence_number}; delete the key")
    return entries


def _sum_entries(first: int, entries: Iterable[bytes]) -> Iterator[EntrySum]:
    """`first` is the sequence number of the first entry."""
    totals = None
    last_entry = b""
    for sequence_number, entry in enumerate(entries, first):
        entry_totals = _decode_totals(entry)
        if totals and (totals.delta_count >= _MAX_DELTAS_PER_JOB or entry_totals.settings != totals.settings):
            yield EntrySum(range(first, sequence_number), last_entry, totals)
            totals = None
        if totals:
            totals.add_totals(entry_totals)
        else:
            first, totals = sequence_number, entry_totals
        last_entry = entry
    if totals:
        yield EntrySum(range(first, sequence_number + 1), last_entry, totals)


class DeferredTotalsRepository(Repository):
    async def apply_totals(self, channels: Collection[str], timeout_seconds: float = REDIS_TIMEOUT_SECONDS) -> bool:
        """Applies at least what was written before the call. Skips the channels whose shard is unavailable.

        Returns False if Redis allows only reads. It then acknowledges no event, and the totals lack the last seconds.
        """
        try:
            await self._apply_current_entries(channels, timeout_seconds)
        except WriteRefusedError:
            return False
        return True

    async def read_totals(self, channels: Collection[str], timeout_seconds: float) -> list[tuple[str, Totals]]:
        """Returns the entries that have not been applied, each with its channel."""
        entry_ranges = await self._find_entries(channels, timeout_seconds)
        return [
            (channel, _decode_totals(entry))
            for group in _group_into_pipelines(entry_ranges)
            for (channel, _), entries in zip(group, await self._read_entries(group, timeout_seconds), strict=True)
            for entry in entries or ()
            if entry
        ]

    async def _apply_current_entries(self, channels: Collection[str], timeout_seconds: float) -> None:
        entry_ranges = await self._find_entries(channels, timeout_seconds)
        last_numbers = {channel: numbers[-1] for channel, numbers in entry_ranges}
        while entry_ranges:
            for group in _group_into_pipelines(entry_ranges):
                for channel in await self._apply_entries(group, timeout_seconds):
                    last_numbers.pop(channel, None)
            # Redis skips a job if another process has applied some of its entries. Only a retry applies the others.
            entry_ranges = [
                _EntryRange(channel, numbers)
                for channel, numbers in await self._find_entries(last_numbers, timeout_seconds)
                if numbers[0] <= last_numbers[channel]
            ]

    async def _find_entries(self, channels: Iterable[str], timeout_seconds: float) -> list[_EntryRange]:
        operations = (
            Operation(channel, 1, [self._keys.get_channel_keys(channel).deferred_totals], channel)
            for channel in dict.fromkeys(channels)
        )
        calls = build_script_calls(self._storage, "read_deferred_ranges", operations)
        if not calls:
            return []
        replies, _errors = await self._client.execute_pipeline_partial(calls, timeout_seconds=timeout_seconds)
        return [
            _EntryRange(get_jobs(call)[job_index], range(first, last + 1))
            for call, reply in zip(calls, replies, strict=True)
            for job_index, first, last in reply or ()
        ]

    async def _read_entries(
        self, entry_ranges: Sequence[_EntryRange], timeout_seconds: float
    ) -> list[list[bytes | None] | None]:
        """A range is None if its shard is unavailable, and an entry is None if it has since been applied or lost."""
        keys = [self._keys.get_channel_keys(channel).deferred_totals for channel, _ in entry_ranges]
        commands = [
            BinaryCommand(("HMGET", key, "applied", "last", *sequence_numbers))
            for key, (_, sequence_numbers) in zip(keys, entry_ranges, strict=True)
        ]
        replies, _errors = await self._client.execute_pipeline_partial(commands, timeout_seconds=timeout_seconds)
        return [
            reply and _extract_entries(key, sequence_numbers, reply)
            for key, (_, sequence_numbers), reply in zip(keys, entry_ranges, replies, strict=True)
        ]

    async def _apply_entries(self, entry_ranges: Sequence[_EntryRange], timeout_seconds: float) -> set[str]:
        """Returns the channels whose shard is unavailable."""
        now = await self._clock.get_time()
        ranges_and_entries = list(
            zip(entry_ranges, await self._read_entries(entry_ranges, timeout_seconds), strict=True)
        )
        operations = [
            build_totals_job(self._keys, channel, entry_sum, now)
            for (channel, sequence_numbers), entries in ranges_and_entries
            if entries and all(entries)
            for entry_sum in _sum_entries(sequence_numbers[0], filter(None, entries))
        ]
        calls = build_script_calls(self._storage, "apply_totals", operations, is_binary=True, is_write=True)
        _replies, errors = await self._client.execute_pipeline_partial(calls, timeout_seconds=timeout_seconds)
        unread_channels = {channel for (channel, _), entries in ranges_and_entries if entries is None}
        return unread_channels | {get_jobs(calls[index])[0]["channel"] for index in errors}
