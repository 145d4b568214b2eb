"""The typed wrappers of the migration's scripts, and the keys that only the migration uses."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from exporter.counting.ledger import LEDGER_TTL_SECONDS
from exporter.counting.records import compute_digests, encode_records
from exporter.counting.script_batching import Operation, build_script_calls
from exporter.counting.totals_jobs import compute_page_ttl_seconds
from exporter.domain.durations import DAY, HOUR, MINUTE
from exporter.domain.outcomes import OUTCOMES
from exporter.domain.series import Series
from exporter.domain.times import floor_to_hour
from exporter.migration.changes import Cell, MigrationChanges
from exporter.storage.context import StorageContext
from exporter.storage.keys import KeySchema
from exporter.storage.scripts import ScriptCall

MAX_ENTRIES_PER_STEP = 200
# Of a channel's progress and of its fences. Without its progress a channel is migrated again, which changes nothing.
_TEMPORARY_KEY_TTL_SECONDS = DAY
# The costs in the unit of MAX_CALL_WEIGHT.
_RECORD_WEIGHT = 2
_PAGE_WEIGHT = 30
_LEDGER_HOUR_WEIGHT = 5


class ProgressUpdate(NamedTuple):
    """Both values are JSON."""

    channel: str
    expected: str  # empty if no progress is stored
    new: str


def get_progress_key(keys: KeySchema, channel: str) -> str:
    return keys.get_series_key("migration", Series(channel))


def get_confirmed_key(keys: KeySchema, series: Series) -> str:
    return keys.get_series_key("confirmed", series)


def get_confirmed_copy_key(keys: KeySchema, series: Series) -> str:
    return keys.get_series_key("migration_confirmed", series)


def get_window_key(keys: KeySchema, series: Series, outcome_index: int) -> str:
    """Only format 1 has such keys for a subchannel."""
    return f"{keys.get_series_key('result', series)}:{OUTCOMES[outcome_index]}"


def build_replace_store_format_call(keys: KeySchema, *, expected_format: str, new_format: str) -> ScriptCall:
    arguments = {"expected_format": expected_format, "new_format": new_format}
    return ScriptCall("replace_store_format", [keys.metadata], arguments)


def build_fence_series_call(storage: StorageContext, update: ProgressUpdate, subchannel: str) -> ScriptCall:
    """`subchannel` is empty for the channel."""
    series = Series(update.channel, subchannel)
    keys = [get_confirmed_key(storage.keys, series), get_confirmed_copy_key(storage.keys, series)]
    return _build_step_call(storage, "fence_series", update, keys, {"max_members": MAX_ENTRIES_PER_STEP})


def build_set_migration_horizon_call(storage: StorageContext, update: ProgressUpdate, horizon: int) -> ScriptCall:
    keys = [
        storage.keys.get_channel_keys(update.channel).counters,
        get_confirmed_copy_key(storage.keys, Series(update.channel)),
    ]
    return _build_step_call(storage, "set_migration_horizon", update, keys, {"horizon": horizon})


def build_write_migration_changes_call(
    storage: StorageContext, update: ProgressUpdate, changes: MigrationChanges, *, now: int, hour_offset_seconds: int
) -> tuple[ScriptCall, int]:
    """Returns the call and its weight."""
    channel_keys = storage.keys.get_channel_keys(update.channel)
    # The script refers to a key by its number in KEYS, in which the progress is first.
    key_numbers = {channel_keys.records: 2}

    def add_key(key: str) -> int:
        return key_numbers.setdefault(key, len(key_numbers) + 2)

    records: list[bytes] = []
    digests = compute_digests(changes.changed_records)
    for digest_and_record in zip(digests, encode_records(changes.changed_records.values()), strict=True):
        records += digest_and_record
    removals = [
        (add_key(get_window_key(storage.keys, Series(update.channel, subchannel), outcome_index)), members)
        for (subchannel, outcome_index), members in changes.removed_members.items()
    ]
    ledger_hours = [
        (add_key(storage.keys.get_series_key("ledger", Series(update.channel, subchannel))), hour, deltas)
        for (subchannel, hour), deltas in _sum_by_hour(changes.ledger_deltas, hour_offset_seconds).items()
    ]
    retention_seconds = storage.window_spec.retention_seconds
    cells_by_page = _group_by_page(changes.page_deltas, first_hour=floor_to_hour(now - retention_seconds, 0))
    pages = [
        (add_key(channel_keys.get_pages_key(floor_to_hour(start_time, 0))), subchannel, start_time, step_seconds, cells)
        for (subchannel, start_time, step_seconds), cells in cells_by_page.items()
    ]
    arguments = {
        "records": records,
        "removals": removals,
        "ledger_hours": ledger_hours,
        "pages": pages,
        "page_ttl_seconds": compute_page_ttl_seconds(retention_seconds),
    }
    weight = _RECORD_WEIGHT * len(digests) + _PAGE_WEIGHT * len(pages) + _LEDGER_HOUR_WEIGHT * len(ledger_hours)
    return _build_step_call(storage, "write_migration_changes", update, list(key_numbers), arguments), weight


def _build_step_call(
    storage: StorageContext, script_name: str, update: ProgressUpdate, keys: list[str], arguments: Mapping[str, Any]
) -> ScriptCall:
    operation = Operation(update.channel, 0, [get_progress_key(storage.keys, update.channel), *keys])
    common_arguments = {
        "expected_progress": update.expected,
        "new_progress": update.new,
        "temporary_ttl_seconds": _TEMPORARY_KEY_TTL_SECONDS,
        "ttl_seconds": LEDGER_TTL_SECONDS,
    }
    [call] = build_script_calls(
        storage, script_name, [operation], {**common_arguments, **arguments}, is_binary=True, is_write=True
    )
    return call


def _sum_by_hour(deltas: Mapping[Cell, int], hour_offset_seconds: int) -> dict[tuple[str, int], list[int]]:
    """Returns each outcome's delta by subchannel and hour. Omits the hours that do not change."""
    deltas_by_hour: defaultdict[tuple[str, int], list[int]] = defaultdict(lambda: [0] * len(OUTCOMES))
    for (subchannel, time, outcome_index), delta in deltas.items():
        if delta:
            deltas_by_hour[subchannel, floor_to_hour(time, hour_offset_seconds)][outcome_index] += delta
    return {key: hour_deltas for key, hour_deltas in deltas_by_hour.items() if any(hour_deltas)}


def _group_by_page(deltas: Mapping[Cell, int], first_hour: int) -> dict[tuple[str, int, int], dict[str, list[int]]]:
    """Returns the columns that add_to_page takes, by each page's subchannel, `start_time` and `step_seconds`."""
    cells_by_page: defaultdict[tuple[str, int, int], dict[str, list[int]]] = defaultdict(
        lambda: {"times": [], "outcomes": [], "deltas": []}
    )
    for (subchannel, time, outcome_index), delta in sorted(deltas.items()):
        if delta and time >= first_hour:
            for page_seconds, step_seconds in ((HOUR, MINUTE), (MINUTE, 1)):
                cells = cells_by_page[subchannel, time - time % page_seconds, step_seconds]
                cells["times"].append(time)
                cells["outcomes"].append(outcome_index)
                cells["deltas"].append(delta)
    return cells_by_page
