"""The typed wrappers of the scripts that read the windows. A channel's are ZSets, and a subchannel's are pages."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched, groupby
from operator import attrgetter
from typing import Any

import msgspec

from exporter.counting.models import RangeQuery, RecordUsage, SeriesCounts
from exporter.counting.script_batching import Operation, build_script_calls
from exporter.domain.counter_fields import EVICTED_UNTIL_FIELD
from exporter.domain.durations import MINUTE
from exporter.domain.series import Series, WindowSpec
from exporter.domain.times import floor_to_hour
from exporter.storage.context import StorageContext
from exporter.storage.scripts import ScriptCall

# A series with this many successes and failures in this window is judged by its ratio, and needs no streak.
STREAK_MAX_RESULTS = 100
STREAK_WINDOW_SECONDS = 5 * MINUTE
# The costs in the unit of MAX_CALL_WEIGHT.
_SNAPSHOT_SERIES_WEIGHT = 30
_SUBCHANNELS_PER_JOB = 30
_COUNTS_PER_WEIGHT = 2

_ITEMS_PER_CHANNEL = 4
_ITEMS_PER_SUBCHANNEL = 2
# Counters whose names start with these are bookkeeping, and are not exported.
_INTERNAL_COUNTER_PREFIXES = "#~"
_STEP_COUNTS_DECODER = msgspec.json.Decoder(list[list[int]])


def _build_snapshot_arguments(window_spec: WindowSpec) -> dict[str, Any]:
    return {
        "windows_seconds": window_spec.windows_seconds,
        "retention_seconds": window_spec.retention_seconds,
        "streak_window_index": window_spec.windows_seconds.index(STREAK_WINDOW_SECONDS) + 1,
        "streak_max_results": STREAK_MAX_RESULTS,
    }


def build_read_snapshot_calls(storage: StorageContext, channels: Iterable[str], now: int) -> list[ScriptCall]:
    """Each job is the name of a channel."""
    operations = []
    for channel in channels:
        keys = storage.keys.get_channel_keys(channel)
        script_keys = (*keys.windows, keys.counters, keys.records)
        operations.append(Operation(channel, _SNAPSHOT_SERIES_WEIGHT, script_keys, channel))
    arguments = _build_snapshot_arguments(storage.window_spec)
    return build_script_calls(storage, "read_snapshot", operations, arguments, now=now)


def parse_read_snapshot_reply(
    reply: Sequence[Any], *, outcome_count: int, mask_label: Callable[[str], str]
) -> Iterator[tuple[SeriesCounts, RecordUsage]]:
    for counts, names_and_values, streak, record_count in batched(reply, _ITEMS_PER_CHANNEL):
        counters: dict[str, int] = {}
        evicted_until = 0
        for name, value in batched(names_and_values, 2):
            if name[0] not in _INTERNAL_COUNTER_PREFIXES:
                kind, colon, label = name.partition(":")
                masked_name = f"{kind}:{mask_label(label)}" if colon else name
                counters[masked_name] = counters.get(masked_name, 0) + int(value)
            elif name == EVICTED_UNTIL_FIELD:
                evicted_until = int(value)
        series_counts = SeriesCounts(_split_by_window(counts, outcome_count), counters, streak)
        yield series_counts, RecordUsage(record_count, evicted_until)


def build_read_subchannel_snapshot_calls(
    storage: StorageContext, all_series: Iterable[Series], now: int
) -> list[ScriptCall]:
    """`all_series` are subchannels, in sorted order. Each job is a channel and some of its subchannels."""
    start_time = floor_to_hour(now - storage.window_spec.retention_seconds, 0)
    operations = []
    for channel, channel_series in groupby(all_series, attrgetter("channel")):
        keys = storage.keys.get_channel_keys(channel).list_pages_keys(start_time, now)
        for names in batched((series.subchannel for series in channel_series), _SUBCHANNELS_PER_JOB):
            operations.append(Operation(channel, _SNAPSHOT_SERIES_WEIGHT * len(names), keys, (channel, names)))
    arguments = _build_snapshot_arguments(storage.window_spec) | {"start_time": start_time}
    return build_script_calls(storage, "read_subchannel_snapshot", operations, arguments, now=now)


def parse_read_subchannel_snapshot_reply(reply: Sequence[Any], *, outcome_count: int) -> Iterator[SeriesCounts]:
    for counts, streak in batched(reply, _ITEMS_PER_SUBCHANNEL):
        yield SeriesCounts(_split_by_window(counts, outcome_count), streak=streak)


def _split_by_window(counts: list[int], outcome_count: int) -> list[list[int]]:
    return [counts[start : start + outcome_count] for start in range(0, len(counts), outcome_count)]


def build_read_time_series_calls(
    storage: StorageContext, queries: Iterable[RangeQuery], outcome_indexes: Sequence[int]
) -> list[ScriptCall]:
    """`queries` are of whole channels."""
    operations = []
    for (channel, _), *time_range in queries:
        windows = storage.keys.get_channel_keys(channel).windows
        # For each outcome, a query counts its total and its steps.
        weight = len(outcome_indexes) * (time_range[-1] + 1) // _COUNTS_PER_WEIGHT
        operations.append(Operation(channel, weight, [windows[index] for index in outcome_indexes], time_range))
    return build_script_calls(storage, "read_time_series", operations)


def build_read_subchannel_time_series_calls(
    storage: StorageContext, queries: Iterable[RangeQuery], outcome_indexes: Sequence[int]
) -> list[ScriptCall]:
    operations = []
    for (channel, subchannel), start, step_seconds, step_count in queries:
        keys = storage.keys.get_channel_keys(channel).list_pages_keys(start, start + step_seconds * step_count)
        payload = subchannel, start, step_seconds, step_count
        operations.append(Operation(channel, len(keys) + 2 * (step_count + 1), keys, payload))
    return build_script_calls(storage, "read_subchannel_time_series", operations, {"outcomes": outcome_indexes})


def parse_read_time_series_reply(reply: str, *, outcomes: Sequence[str]) -> list[dict[str, list[int]]]:
    """Parses the reply of either script. Returns the step counts of each query, by outcome."""
    all_step_counts = _STEP_COUNTS_DECODER.decode(reply)
    return [dict(zip(outcomes, step_counts, strict=True)) for step_counts in batched(all_step_counts, len(outcomes))]
