"""Sums the moves of a channel's orders into changes to its windows and to its totals. No I/O."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping

import msgspec

from exporter.counting.record_changes import Move
from exporter.domain.counter_fields import (
    DECLINE_FIELD_PREFIX,
    LATENCY_BUCKETS,
    LATENCY_SUM_FIELD,
    REASON_FIELD_PREFIX,
    RESULT_FIELDS,
)
from exporter.domain.durations import MINUTE
from exporter.domain.orders import LATENCY_FIELD, Result
from exporter.domain.outcomes import FAIL, PENDING

_LATENCY_FIELDS = tuple(LATENCY_BUCKETS)
_LATENCY_BOUNDS = tuple(LATENCY_BUCKETS.values())

# By outcome index, then by member: the member's new score, or None if it leaves that outcome's ZSet.
type WindowChanges = dict[int, dict[str, int | None]]


class TotalsSettings(msgspec.Struct, array_like=True, frozen=True):
    """The writer's, as the process that applies the totals may be a command that has no config."""

    hour_offset_seconds: int
    window_retention_seconds: int
    ttl_seconds: int
    max_labels: int


class Totals(msgspec.Struct, array_like=True, gc=False):
    """Changes to a channel's ledgers, pages, reasons and counters. Deferred totals store the fields in this order."""

    settings: TotalsSettings
    counters: dict[str, int]
    cells: dict[tuple[str, int, int], int]  # by subchannel, which may be empty, second and outcome index
    reasons: dict[tuple[int, int, str], int]  # by outcome index, minute and reason
    too_old_counts: dict[int, int]  # by hour

    @property
    def delta_count(self) -> int:
        return len(self.counters) + len(self.cells) + len(self.reasons) + len(self.too_old_counts)

    def add_totals(self, other: Totals) -> None:
        _add_deltas(self.counters, other.counters)
        _add_deltas(self.cells, other.cells)
        _add_deltas(self.reasons, other.reasons)
        _add_deltas(self.too_old_counts, other.too_old_counts)


def _add_deltas[K](deltas: dict[K, int], other_deltas: Mapping[K, int]) -> None:
    for key, delta in other_deltas.items():
        deltas[key] = deltas.get(key, 0) + delta


def sum_moves(
    moves: Iterable[Move], counter_increments: Mapping[str, int], settings: TotalsSettings
) -> tuple[WindowChanges, Totals]:
    """The totals include `counter_increments`."""
    windows: WindowChanges = defaultdict(dict)
    cells: dict[tuple[str, int, int], int] = {}
    totals = Totals(settings, dict(counter_increments), cells, {}, {})
    result_counts = [0] * len(RESULT_FIELDS)
    for old_member, old, new_member, new in moves:
        if old is not None:
            windows[old.outcome_index][old_member] = None
            cell = old.subchannel, old.time, old.outcome_index
            cells[cell] = cells.get(cell, 0) - 1
            if old.outcome_index != PENDING:
                _subtract_final_result(totals, old, new)
        if new is not None:
            outcome_index = new.outcome_index
            windows[outcome_index][new_member] = new.time
            cell = new.subchannel, new.time, outcome_index
            cells[cell] = cells.get(cell, 0) + 1
            if old is None or old.outcome_index != outcome_index:
                result_counts[outcome_index] += 1
            if new.reason:
                _add_reason(totals, old, new)
            if new.details and LATENCY_FIELD in new.details:
                _add_latency(totals, old, new, int(new.details[LATENCY_FIELD]))
    for outcome_index in windows:
        if result_counts[outcome_index]:
            totals.counters[RESULT_FIELDS[outcome_index]] = result_counts[outcome_index]
    return windows, totals


def is_correction(old: Result, new: Result | None) -> bool:
    return new is not None and old.outcome_index not in (PENDING, new.outcome_index)


def _increment[K](deltas: dict[K, int], key: K, delta: int = 1) -> None:
    deltas[key] = deltas.get(key, 0) + delta


def _get_reason_key(result: Result) -> tuple[int, int, str]:
    return result.outcome_index, result.time - result.time % MINUTE, result.reason


def _subtract_final_result(totals: Totals, old: Result, new: Result | None) -> None:
    if old.reason:
        _increment(totals.reasons, _get_reason_key(old), -1)
    if is_correction(old, new):
        _increment(totals.counters, "corrections")


def _add_reason(totals: Totals, old: Result | None, new: Result) -> None:
    if old is not None and not old.reason and old.outcome_index == new.outcome_index == FAIL:
        return  # a migrated failure: its reason is counted, although its record lacks it
    _increment(totals.reasons, _get_reason_key(new))
    if old is None or old.outcome_index != new.outcome_index:
        prefix = REASON_FIELD_PREFIX if new.outcome_index == FAIL else DECLINE_FIELD_PREFIX
        _increment(totals.counters, prefix + new.reason)


def _add_latency(totals: Totals, old: Result | None, new: Result, latency_ms: int) -> None:
    """A histogram cannot decrease. It gets one observation for each result of an order, other than `pending`."""
    was_observed = old and old.outcome_index == new.outcome_index and LATENCY_FIELD in (old.details or ())
    if new.outcome_index != PENDING and not was_observed:
        _increment(totals.counters, _LATENCY_FIELDS[bisect_left(_LATENCY_BOUNDS, latency_ms)])
        _increment(totals.counters, LATENCY_SUM_FIELD, latency_ms)
