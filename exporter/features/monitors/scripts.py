"""The typed wrappers of the monitors' scripts."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import batched
from operator import itemgetter
from typing import Any, NamedTuple

from exporter.counting.script_batching import MAX_CALL_WEIGHT, Operation, build_script_calls
from exporter.domain.series import TTL_MARGIN_SECONDS
from exporter.features.monitors.models import MonitorRow
from exporter.storage.context import StorageContext
from exporter.storage.scripts import ScriptCall

MAX_DELETIONS_PER_CALL = 2000
# The cost of one series in each script, in the unit of MAX_CALL_WEIGHT.
_RECORD_SERIES_WEIGHT = 4
_DELETE_SERIES_WEIGHT = 10


class TopKeys(NamedTuple):
    hit_count: int  # of all keys
    key_count: int
    hit_counts_by_key: dict[str, int]  # of the requested keys, in descending order


def build_record_monitor_events_calls(
    storage: StorageContext, rows_by_series_name: Mapping[str, Sequence[MonitorRow]]
) -> list[ScriptCall]:
    operations = []
    for series_name, rows in rows_by_series_name.items():
        keys = storage.keys.get_channel_keys(series_name)
        script_keys = (*keys.windows, keys.counts_by_monitor_key)
        for chunk in batched(sorted(rows, key=itemgetter(0)), MAX_CALL_WEIGHT):
            # Lua decodes three columns faster than one table for each event.
            columns = tuple(zip(*chunk, strict=True))
            operations.append(Operation(series_name, len(chunk) + _RECORD_SERIES_WEIGHT, script_keys, columns))
    window_spec = storage.window_spec
    arguments = {
        "outcome_count": len(window_spec.outcomes),
        "hold_seconds": window_spec.hold_seconds,
        "ttl_seconds": window_spec.retention_seconds + TTL_MARGIN_SECONDS,
        "is_keyed": window_spec.is_keyed,
    }
    return build_script_calls(storage, "record_monitor_events", operations, arguments, is_write=True)


def build_delete_monitor_events_calls(storage: StorageContext, series_names: Iterable[str]) -> list[ScriptCall]:
    """A call must be repeated while its reply is 1."""
    operations = (
        Operation(name, _DELETE_SERIES_WEIGHT, storage.keys.get_channel_keys(name).windows) for name in series_names
    )
    arguments = {"retention_seconds": storage.window_spec.retention_seconds, "max_deletions": MAX_DELETIONS_PER_CALL}
    return build_script_calls(storage, "delete_monitor_events", operations, arguments)


def build_read_top_keys_call(
    *,
    hits_key: str,
    counts_key: str,
    absent_key: str | None,
    window_seconds: int,
    max_deletions: int,
    max_keys: int,
    monitor_key: str | None,
) -> ScriptCall:
    """With `monitor_key`, the script reads that key in place of the `max_keys` highest."""
    keys = [hits_key, counts_key]
    if absent_key is not None:
        keys.append(absent_key)
    arguments: dict[str, Any] = {"window_seconds": window_seconds, "max_deletions": max_deletions, "max_keys": max_keys}
    if monitor_key is not None:
        arguments["monitor_key"] = monitor_key
    return ScriptCall("read_top_keys", keys, arguments)


def parse_top_keys_reply(reply: Any) -> TopKeys | None:
    """Returns None if expired hits may remain, and the call must be repeated."""
    if not reply:
        return None
    hit_count, key_count, keys_and_counts = reply
    return TopKeys(hit_count, key_count, {key: int(count) for key, count in batched(keys_and_counts, 2, strict=True)})
