"""The typed call of the Lua script that stores drift."""

from collections.abc import Mapping
from datetime import date

from exporter.storage.scripts import ScriptCall


def build_record_drift_call(
    *, drift_key: str, summary_key: str, day: date, drift: Mapping[tuple[str, str], int], retention_seconds: int
) -> ScriptCall:
    entries = [(channel, outcome, order_count) for (channel, outcome), order_count in drift.items()]
    arguments = {"day": day, "entries": entries, "retention_seconds": retention_seconds}
    return ScriptCall("record_drift", [drift_key, summary_key], arguments)
