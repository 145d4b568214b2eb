"""The typed wrappers of the counting scripts. The header of each lua/NAME.lua describes its keys and arguments."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from exporter.counting.models import HeartbeatReply, Ledger
from exporter.counting.overlay import OverlayEntry
from exporter.domain.series import Series
from exporter.storage.keys import KeySchema
from exporter.storage.scripts import ScriptCall
from exporter.storage.store_format import STORE_FORMAT

_MICROSECONDS_PER_SECOND = 1e6

_LEDGER_DECODER = msgspec.json.Decoder(tuple[Ledger, dict[int, OverlayEntry]])


class SeriesRegistration(NamedTuple):
    series_name: str
    channel_name: str
    is_exempt: bool  # from the series limit
    feed_member: str | None


def _omit_none(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A script tests an optional argument for nil. JSON's null would be decoded as a value that is true."""
    return {name: value for name, value in arguments.items() if value is not None}


def build_register_series_call(
    keys: KeySchema, *, registrations: Sequence[SeriesRegistration], max_series: int, idle_seconds: int
) -> ScriptCall:
    arguments = {"registrations": registrations, "max_series": max_series, "idle_seconds": idle_seconds}
    return ScriptCall("register_series", [keys.registry, keys.feeds], arguments)


def parse_register_series_reply(reply: Sequence[int], *, all_series: Sequence[Series]) -> list[Series]:
    """Returns the series that were refused. `all_series` has the order of the call's registrations."""
    return [all_series[index] for index in reply]


def build_record_heartbeat_call(
    keys: KeySchema,
    *,
    source_name: str,
    lag_seconds: float | None,
    max_lag_seconds: int,
    is_covered: bool,
    continuous_since: int | None,
    deadline: int,
    retention_seconds: int,
    hour_offset_seconds: int,
    counter_increments: Mapping[str, int],
) -> ScriptCall:
    script_keys = [
        keys.metadata,
        keys.sources,
        keys.sidecar_counters,
        keys.get_covered_seconds_key(source_name),
        keys.get_covered_hours_key(source_name),
    ]
    arguments = {
        "store_format": STORE_FORMAT,
        "source_name": source_name,
        "lag_seconds": lag_seconds,
        "max_lag_seconds": max_lag_seconds,
        "is_covered": is_covered,
        "continuous_since": continuous_since,
        "deadline": deadline,
        "retention_seconds": retention_seconds,
        "hour_offset_seconds": hour_offset_seconds,
        "counter_increments": counter_increments,
    }
    return ScriptCall("record_heartbeat", script_keys, _omit_none(arguments))


def parse_record_heartbeat_reply(reply: Sequence[str]) -> HeartbeatReply:
    seconds, microseconds, store_created_at = reply
    return HeartbeatReply(int(seconds) + int(microseconds) / _MICROSECONDS_PER_SECOND, store_created_at)


def build_invalidate_coverage_call(
    keys: KeySchema, *, source_name: str, since: int, hour_offset_seconds: int
) -> ScriptCall:
    script_keys = [keys.get_covered_seconds_key(source_name), keys.get_covered_hours_key(source_name)]
    return ScriptCall("invalidate_coverage", script_keys, {"since": since, "hour_offset_seconds": hour_offset_seconds})


def build_read_ledger_call(keys: KeySchema, *, series: Series, start_time: int, end_time: int) -> ScriptCall:
    script_keys = [keys.get_series_key(kind, series) for kind in ("ledger", "daily", "filed", "overlay")]
    return ScriptCall("read_ledger", script_keys, {"start_time": start_time, "end_time": end_time})


def parse_read_ledger_reply(reply: str) -> tuple[Ledger, dict[int, OverlayEntry]]:
    """Returns the ledger without its overlay, and the overlay."""
    return _LEDGER_DECODER.decode(reply)


def build_replace_overlay_entry_call(
    keys: KeySchema, *, series: Series, hour: int, expected: OverlayEntry, entry: OverlayEntry
) -> ScriptCall:
    expected_json, entry_json = (msgspec.json.encode(value).decode() for value in (expected, entry))
    arguments = {"hour": hour, "expected": expected_json, "entry": entry_json}
    return ScriptCall("replace_overlay_entry", [keys.get_series_key("overlay", series)], arguments)


def build_roll_up_hours_call(
    keys: KeySchema,
    *,
    series: Series,
    roll_ups: Sequence[tuple[int, int] | tuple[int, int, Sequence[int]]],
    expired_days: Sequence[int],
    ttl_seconds: int,
) -> ScriptCall:
    script_keys = [keys.get_series_key(kind, series) for kind in ("ledger", "daily", "overlay")]
    arguments = {"roll_ups": roll_ups, "expired_days": expired_days, "ttl_seconds": ttl_seconds}
    return ScriptCall("roll_up_hours", script_keys, arguments)


def build_roll_up_reasons_call(
    *,
    reasons_key: str,
    roll_ups: Sequence[tuple[str, str] | tuple[str, str, str]],
    expired_day_fields: Sequence[str],
    max_labels: int,
) -> ScriptCall:
    arguments = {"roll_ups": roll_ups, "expired_day_fields": expired_day_fields, "max_labels": max_labels}
    return ScriptCall("roll_up_reasons", [reasons_key], arguments)


def build_expire_labels_call(
    keys: KeySchema, *, channels: Iterable[str], max_labels: int, idle_seconds: int, idle_seconds_at_limit: int
) -> ScriptCall:
    arguments = {"max_labels": max_labels, "idle_seconds": idle_seconds, "idle_seconds_at_limit": idle_seconds_at_limit}
    return ScriptCall("expire_labels", [keys.get_channel_keys(channel).counters for channel in channels], arguments)
