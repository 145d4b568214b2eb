"""Typed calls of the Lua scripts that write a file's counts to the ledger."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from exporter.storage.scripts import ScriptCall


class HashUpdate(NamedTuple):
    key: str
    values_by_time: Mapping[int, object]  # each is stored as JSON; None deletes the field
    ttl_seconds: int
    field_prefix: str = ""


def build_update_ledger_fields_call(updates: Sequence[HashUpdate], times: Sequence[int]) -> ScriptCall:
    """Applies the part of `updates` that is at `times`."""
    arguments = []
    for _, values_by_time, ttl_seconds, prefix in updates:
        fields_and_values: list[str] = []
        deleted_fields = []
        for time in times:
            if (value := values_by_time.get(time)) is not None:
                fields_and_values += [f"{prefix}{time}", msgspec.json.encode(value).decode()]
            elif time in values_by_time:
                deleted_fields.append(f"{prefix}{time}")
        arguments.append((fields_and_values, deleted_fields, ttl_seconds))
    return ScriptCall("update_ledger_fields", [update.key for update in updates], {"updates": arguments})
