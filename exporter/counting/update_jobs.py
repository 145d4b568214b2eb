"""Builds the jobs of update_orders.lua, whose header describes them. No I/O."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from exporter.counting.change_log import encode_entry
from exporter.counting.ledger import LEDGER_TTL_SECONDS
from exporter.counting.lookup_candidates import select_lookups
from exporter.counting.models import EventRow
from exporter.counting.record_changes import RecordChanges
from exporter.counting.records import encode_records
from exporter.counting.script_batching import Operation, build_script_calls
from exporter.counting.totals import Totals, TotalsSettings, sum_moves
from exporter.domain.counter_fields import TOO_OLD_FIELD
from exporter.domain.outcomes import PENDING
from exporter.domain.series import TTL_MARGIN_SECONDS
from exporter.domain.times import MAX_CLOCK_SKEW_SECONDS, floor_to_hour, get_hour_offset_seconds
from exporter.storage.context import StorageContext
from exporter.storage.scripts import ScriptCall

# The fixed cost of one job, in the unit of MAX_CALL_WEIGHT.
_JOB_WEIGHT = 4
# The order service may send an event before the change is visible to its readers.
_LOOKUP_DELAY_SECONDS = 2

_encode = msgspec.msgpack.Encoder().encode


class EventChunk(msgspec.Struct, gc=False):
    """The events of one channel that are written together."""

    channel: str
    rows: Sequence[EventRow]
    digests: Sequence[bytes]  # of each row's order id
    counter_increments: Mapping[str, int]


class UpdateJob(msgspec.Struct, gc=False):
    chunk: EventChunk
    changes: RecordChanges
    encoded_records: list[bytes]  # of `changes.changed_records`
    changes_pending_orders: bool
    operation: Operation


class UpdateJobBuilder:
    """Holds what the jobs of one batch have in common."""

    def __init__(self, storage: StorageContext, now: int, *, is_lookup_response: bool) -> None:
        """The order service's responses add no order, count as no duplicate, and queue no lookup."""
        config = storage.config
        self._storage = storage
        self._now = now
        self._is_lookup_response = is_lookup_response
        self._should_queue_lookups = bool(config.order_lookup) and not is_lookup_response
        self._has_slices = config.has_slices
        self._expired_time = now - config.order_retention_seconds
        self._settings = TotalsSettings(
            hour_offset_seconds=get_hour_offset_seconds(config.timezone, now),
            window_retention_seconds=storage.window_spec.retention_seconds,
            ttl_seconds=LEDGER_TTL_SECONDS,
            max_labels=config.limits.labels,
        )

    def build_job(self, chunk: EventChunk, expected_by_digest: Mapping[bytes, bytes], horizon: int) -> UpdateJob:
        channel, rows, digests = chunk.channel, chunk.rows, chunk.digests
        if self._is_lookup_response:
            horizon = self._now + MAX_CLOCK_SKEW_SECONDS
        changes = RecordChanges(expected_by_digest)
        changes.apply_rows(rows, digests, self._expired_time, horizon)
        window_changes, totals = sum_moves(changes.moves, chunk.counter_increments, self._settings)
        if (changes.duplicate_count or changes.too_old_rows) and not self._is_lookup_response:
            self._count_unused_events(totals, changes)

        channel_keys = self._storage.keys.get_channel_keys(channel)
        keys = [channel_keys.records, channel_keys.deferred_totals]
        keys += map(channel_keys.windows.__getitem__, window_changes)
        # An expected record that no event changes is verified too: an event is a duplicate only if it exists.
        verified_digests = list(changes.changed_records)
        if changes.duplicate_count or changes.overflow_rows:
            verified_digests += expected_by_digest.keys() - changes.changed_records.keys()
        encoded_records = encode_records(changes.changed_records.values())
        job: dict[str, Any] = {
            "digests": verified_digests,
            "records": encoded_records,
            "windows": list(map(_build_window_arguments, window_changes.values())),
            "totals": _encode(totals),
        }
        if expected_by_digest:
            job["expected"] = [expected_by_digest.get(digest, False) for digest in verified_digests]
        if log_entry := encode_entry(changes.moves, has_slices=self._has_slices):
            job["change_log"] = log_entry
            keys += channel_keys.change_log, channel_keys.counters
        if self._should_queue_lookups:
            min_time = self._now - self._storage.window_spec.hold_seconds + 1
            job["lookups"] = select_lookups(rows, digests, changes, min_time)
            keys += channel_keys.lookup_queue, channel_keys.lookup_history, channel_keys.counters
        operation = Operation(channel, len(rows) + _JOB_WEIGHT, keys, job)
        return UpdateJob(chunk, changes, encoded_records, PENDING in window_changes, operation)

    def build_calls(self, jobs: Sequence[UpdateJob]) -> list[ScriptCall]:
        arguments: dict[str, Any] = {"ttl_seconds": LEDGER_TTL_SECONDS}
        if lookup_config := self._storage.config.order_lookup:
            arguments["lookup_policy"] = {
                "should_queue_all": lookup_config.when == "always",
                "max_queue_length": lookup_config.waiting,
                "delay_seconds": _LOOKUP_DELAY_SECONDS,
                "ttl_seconds": self._storage.window_spec.retention_seconds + TTL_MARGIN_SECONDS,
            }
        operations = [job.operation for job in jobs]
        return build_script_calls(self._storage, "update_orders", operations, arguments, is_binary=True, is_write=True)

    def _count_unused_events(self, totals: Totals, changes: RecordChanges) -> None:
        if changes.duplicate_count:
            totals.counters["duplicates"] = changes.duplicate_count
        if changes.too_old_rows:
            totals.counters[TOO_OLD_FIELD] = len(changes.too_old_rows)
        for _, _, result, _ in changes.too_old_rows:
            if result.time > self._now - LEDGER_TTL_SECONDS:
                hour = floor_to_hour(result.time, self._settings.hour_offset_seconds)
                totals.too_old_counts[hour] = totals.too_old_counts.get(hour, 0) + 1


def _build_window_arguments(times_by_member: Mapping[str, int | None]) -> tuple[list[str], list[str]]:
    """Returns the scores and members to add, and the members to remove."""
    additions: list[str] = []
    removals = []
    previous_time = None
    score = ""
    for member, time in times_by_member.items():
        if time is None:
            removals.append(member)
            continue
        if time != previous_time:
            # Lua converts a number to text more slowly.
            previous_time, score = time, str(time)
        additions.append(score)
        additions.append(member)
    return additions, removals
