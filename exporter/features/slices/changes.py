"""Turns entries of the change log into rows, grouped by minute and outcome. No I/O."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

from exporter.counting.change_log import split_entry
from exporter.domain.durations import MINUTE
from exporter.domain.orders import Details, Result
from exporter.features.slices.encoded_rows import cancel_pairs, join_into_array
from exporter.features.slices.models import SUBCHANNEL_DIMENSION

FIXED_COLUMN_NAMES = ("time", SUBCHANNEL_DIMENSION, "reason")
TIME_COLUMN = 0
ADDED = 1
REMOVED = -1
_NO_DETAILS: Details = {}
_decode_results = msgspec.msgpack.Decoder(list[Result]).decode
_get_outcome_index = attrgetter("outcome_index")
_get_time = attrgetter("time")

# One order: the fixed columns, then a value or None for each detail name.
type Row = tuple[Any, ...]


class Block(NamedTuple):
    minute: int  # the start of the minute of every row's time
    outcome_index: int
    sign: int  # ADDED or REMOVED
    rows: list[Row]  # sorted by time


class OrderChanges(NamedTuple):
    # Taken from the orders and not from the config, so that a reload changes nothing in how a removal is counted.
    detail_names: tuple[str, ...]
    blocks: list[Block]


def find_detail_column(detail_names: Sequence[str], name: str) -> int | None:
    return len(FIXED_COLUMN_NAMES) + detail_names.index(name) if name in detail_names else None


def merge_entries(entries: Iterable[bytes]) -> OrderChanges:
    """Returns the net changes: an addition and a removal of equal results cancel out."""
    encoded_added: list[bytes] = []
    encoded_removed: list[bytes] = []
    for entry_added, entry_removed in map(split_entry, entries):
        encoded_added += entry_added
        encoded_removed += entry_removed
    added, removed = map(_decode_results, map(join_into_array, cancel_pairs(encoded_added, encoded_removed)))
    all_details = [result.details for result in added + removed if result.details]
    detail_names = tuple(sorted(set().union(*all_details)))
    blocks = [*_build_blocks(added, ADDED, detail_names), *_build_blocks(removed, REMOVED, detail_names)]
    return OrderChanges(detail_names, blocks)


def _build_blocks(results: Iterable[Result], sign: int, detail_names: Sequence[str]) -> Iterator[Block]:
    for outcome_index, outcome_results in groupby(sorted(results, key=_get_outcome_index), _get_outcome_index):
        sorted_results = sorted(outcome_results, key=_get_time)
        rows = [
            (result.time, result.subchannel, result.reason, *map((result.details or _NO_DETAILS).get, detail_names))
            for result in sorted_results
        ]
        start_index = 0
        while start_index < len(rows):
            minute = sorted_results[start_index].time // MINUTE * MINUTE
            end_index = bisect_left(sorted_results, minute + MINUTE, start_index, key=_get_time)
            yield Block(minute, outcome_index, sign, rows[start_index:end_index])
            start_index = end_index
