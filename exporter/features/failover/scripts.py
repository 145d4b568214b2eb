"""The typed wrapper of save_failovers.lua."""

from collections.abc import Sequence

import msgspec

from exporter.storage.keys import KeySchema
from exporter.storage.scripts import ScriptCall

_SAVED_REPLY = 1


class FailoverWrite(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    channel: str
    opened_at: int
    expected_json: str  # the channel's latest failover as it was read; empty if it had none
    new_json: str
    audit_log_lines: str  # JSON Lines to append


def build_save_failovers_call(
    keys: KeySchema, *, expected_version: str, new_version: str, writes: Sequence[FailoverWrite]
) -> ScriptCall:
    arguments = {"expected_version": expected_version, "new_version": new_version, "writes": writes}
    return ScriptCall("save_failovers", keys.failovers, arguments)


def parse_save_failovers_reply(reply: int) -> bool:
    """Returns False if a concurrent write prevented the save."""
    return reply == _SAVED_REPLY
