"""Builds the jobs of apply_totals.lua, whose header describes them. No I/O."""

from collections import defaultdict
from typing import Any, NamedTuple

from exporter.counting.script_batching import Operation
from exporter.counting.totals import Totals
from exporter.domain.durations import HOUR
from exporter.domain.series import TTL_MARGIN_SECONDS, Series
from exporter.domain.times import floor_to_hour
from exporter.storage.keys import ChannelKeys, KeySchema

# The costs in the unit of MAX_CALL_WEIGHT, in which a delta is 1.
_JOB_WEIGHT = 15
_SUBCHANNEL_WEIGHT = 8
_NO_CELL_COLUMNS = ((), (), ())


class EntrySum(NamedTuple):
    """The sum of consecutive entries of a channel's deferred totals."""

    sequence_numbers: range
    last_entry: bytes
    totals: Totals


def compute_page_ttl_seconds(window_retention_seconds: int) -> int:
    return HOUR + window_retention_seconds + TTL_MARGIN_SECONDS


class _KeyList(list[str]):
    def add_key(self, key: str) -> int:
        """Returns the number by which the job refers to `key`."""
        self.append(key)
        return len(self)


def build_totals_job(key_schema: KeySchema, channel: str, entry_sum: EntrySum, now: int) -> Operation:
    sequence_numbers, last_entry, totals = entry_sum
    channel_keys = key_schema.get_channel_keys(channel)
    keys = _KeyList((channel_keys.deferred_totals, channel_keys.counters, channel_keys.ledger))
    settings = totals.settings
    cells = sorted(filter(totals.cells.get, totals.cells))
    subchannels, times, outcomes = zip(*cells, strict=True) if cells else _NO_CELL_COLUMNS
    ledger_keys = {
        subchannel: keys.add_key(key_schema.get_series_key("ledger", Series(channel, subchannel)))
        for subchannel in set(subchannels) - {""}
    }
    first_page_hour = floor_to_hour(now - settings.window_retention_seconds, 0)
    page_hours = {time - time % HOUR for time in times if time >= first_page_hour} if ledger_keys else ()
    written_keys = [
        channel_keys.deferred_totals,
        channel_keys.counters,
        *(channel_keys.windows[outcome_index] for outcome_index in {cell[2] for cell in totals.cells}),
    ]
    job: dict[str, Any] = {
        "channel": channel,
        "settings": {
            "hour_offset_seconds": settings.hour_offset_seconds,
            "ttl_seconds": settings.ttl_seconds,
            "page_ttl_seconds": compute_page_ttl_seconds(settings.window_retention_seconds),
            "max_labels": settings.max_labels,
        },
        "first": sequence_numbers[0],
        "last": sequence_numbers[-1],
        "last_entry": last_entry,
        "cells": {
            "subchannels": subchannels,
            "times": times,
            "outcomes": outcomes,
            "deltas": list(map(totals.cells.get, cells)),
        },
        "ledger_keys": ledger_keys,
        "page_keys": {hour: keys.add_key(channel_keys.get_pages_key(hour)) for hour in page_hours},
        "counters": totals.counters,
        "reasons": _build_reasons(totals, channel_keys, keys),
        "written_keys": list(map(keys.add_key, written_keys)),
    }
    if totals.too_old_counts:
        job["too_old"] = keys.add_key(channel_keys.too_old_counts), totals.too_old_counts
    job["key_count"] = len(keys)
    weight = _JOB_WEIGHT + len(sequence_numbers) + totals.delta_count + _SUBCHANNEL_WEIGHT * len(ledger_keys)
    return Operation(channel, weight, keys, job)


def _build_reasons(
    totals: Totals, channel_keys: ChannelKeys, keys: _KeyList
) -> list[tuple[int, dict[int, dict[str, int]]]]:
    deltas_by_outcome: defaultdict[int, dict[int, dict[str, int]]] = defaultdict(dict)
    for (outcome_index, minute, reason), delta in totals.reasons.items():
        if delta:
            deltas_by_outcome[outcome_index].setdefault(minute, {})[reason] = delta
    return [
        (keys.add_key(channel_keys.get_reasons_key(outcome_index)), deltas_by_minute)
        for outcome_index, deltas_by_minute in deltas_by_outcome.items()
    ]
