"""Typed wrappers of the Lua scripts of slices."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from exporter.counting.change_log import ENTRY_ID_BYTES
from exporter.counting.ledger import LEDGER_TTL_SECONDS
from exporter.counting.script_batching import Operation, build_script_calls
from exporter.domain.series import TTL_MARGIN_SECONDS
from exporter.storage.context import StorageContext
from exporter.storage.scripts import ScriptCall


class LogCursor(NamedTuple):
    """Identifies the last member that has been read, of the change log or of the chunks."""

    offset: int
    member_id: bytes


class LogPage(NamedTuple):
    version: bytes  # of the channel's slice ledger; every fold changes it
    is_reset: bool  # the member at the requested cursor is gone, so this page is the first
    has_more: bool
    cursor: LogCursor | None  # None if the log is empty
    members: list[bytes]


class SliceUpdate(NamedTuple):
    expected_version: bytes
    written_fields: Mapping[str, bytes]
    deleted_fields: Sequence[str] = ()
    folded_until: LogCursor | None = None
    encoded_chunk: bytes | None = None


def build_read_log_call(log_key: str, ledger_key: str, cursor: LogCursor | None, max_bytes: int) -> ScriptCall:
    arguments = {"cursor": cursor, "max_bytes": max_bytes}
    return ScriptCall("read_slice_log", [log_key, ledger_key], arguments, is_binary=True)


def parse_read_log_reply(reply: Sequence[Any], cursor: LogCursor | None) -> LogPage:
    """`cursor` is that of the call."""
    version, is_reset, has_more, last_offset, members = reply
    if members:
        cursor = LogCursor(last_offset, members[-1][:ENTRY_ID_BYTES])
    elif is_reset:
        cursor = None
    return LogPage(version, bool(is_reset), bool(has_more), cursor, members)


def build_update_slices_call(
    storage: StorageContext, channel: str, update: SliceUpdate, chunk_retention_seconds: int
) -> ScriptCall:
    keys = storage.keys.get_channel_keys(channel)
    arguments = update._asdict() | {
        "new_version": os.urandom(ENTRY_ID_BYTES),
        "id_bytes": ENTRY_ID_BYTES,
        "ttl_seconds": LEDGER_TTL_SECONDS,
        "chunk_retention_seconds": chunk_retention_seconds,
        "chunk_ttl_seconds": chunk_retention_seconds + TTL_MARGIN_SECONDS,
    }
    operation = Operation(channel, 0, (keys.change_log, keys.order_chunks, keys.slice_ledger))
    [call] = build_script_calls(storage, "update_slices", [operation], arguments, is_binary=True, is_write=True)
    return call
