"""Applies the counting rules to one channel's events in the order of their arrival, in bounded memory."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import batched, chain
from math import ceil

from exporter.config.schema import Config
from exporter.counting.models import EventRow
from exporter.counting.record_changes import Move, RecordChanges
from exporter.counting.totals import is_correction
from exporter.domain.counter_fields import TOO_OLD_FIELD
from exporter.domain.orders import Result, get_results
from exporter.features.backtest.classified_events import Arrival
from exporter.features.backtest.counted_results import NEVER_REMOVED
from exporter.features.backtest.counter_totals import CounterTotals
from exporter.features.backtest.result_file import ResultFile
from exporter.features.history.spill_file import SpillFile

# A channel with more events is partitioned by a hash of the order id.
MAX_ROWS_IN_MEMORY = 200_000

# An arrival time, and an event.
type _TimedRow = tuple[int, EventRow]


def replay_orders(arrivals: Iterable[Arrival], row_count: int, config: Config, result_file: ResultFile) -> None:
    """Fills `result_file`. `row_count` is the number of rows in `arrivals`."""
    counter_totals = CounterTotals(config.limits.labels)
    for partition in _partition_by_order(_iterate_rows(arrivals, counter_totals), ceil(row_count / MAX_ROWS_IN_MEMORY)):
        _PartitionReplay(config.order_retention_seconds, result_file, counter_totals).replay_rows(partition)
    result_file.finish_writing(counter_totals.build_increments())


def _iterate_rows(arrivals: Iterable[Arrival], counter_totals: CounterTotals) -> Iterator[_TimedRow]:
    """Also adds the classifier's increments to `counter_totals`."""
    for arrival in arrivals:
        time = arrival.time
        for field, count in arrival.counter_increments.items():
            counter_totals.add_increment(field, time, count)
        for row in arrival.rows:
            yield time, row


def _partition_by_order(timed_rows: Iterable[_TimedRow], partition_count: int) -> Iterator[Iterable[_TimedRow]]:
    """Each partition keeps the order of `timed_rows`."""
    if partition_count <= 1:
        yield timed_rows
        return
    with SpillFile[int, _TimedRow](_TimedRow) as spill_file:
        for batch in batched(timed_rows, MAX_ROWS_IN_MEMORY):
            rows_by_partition = defaultdict(list)
            for timed_row in batch:
                rows_by_partition[hash(timed_row[1][0]) % partition_count].append(timed_row)
            for partition_index, rows in rows_by_partition.items():
                spill_file.write_rows(partition_index, rows)
        for partition_index in spill_file.list_partitions():
            yield chain.from_iterable(spill_file.read_batches(partition_index))


class _PartitionReplay:
    def __init__(self, retention_seconds: int, result_file: ResultFile, counter_totals: CounterTotals) -> None:
        self._retention_seconds = retention_seconds
        self._result_file = result_file
        self._counter_totals = counter_totals
        # Its `changed_records` has every record. An order's encoded id serves as its digest.
        self._changes = RecordChanges({})
        # By member: each result that is counted, and since when.
        self._counted_results: dict[str, tuple[Result, int]] = {}

    def replay_rows(self, timed_rows: Iterable[_TimedRow]) -> None:
        for now, row in timed_rows:
            self._apply_row(now, row)
        for result, added_at in self._counted_results.values():
            self._result_file.add_result(result, added_at, NEVER_REMOVED)

    def _apply_row(self, now: int, row: EventRow) -> None:
        changes = self._changes
        expired_time = now - self._retention_seconds
        digest = row[0].encode()
        if digest in changes.changed_records:
            self._delete_if_expired(digest, expired_time)
        changes.apply_rows((row,), (digest,), expired_time, expired_time)
        if changes.moves:
            for move in changes.moves:
                self._apply_move(now, move)
            changes.moves.clear()
        elif changes.duplicate_count:
            changes.duplicate_count = 0
            self._counter_totals.add_increment("duplicates", now, 1)
        elif changes.too_old_rows:
            changes.too_old_rows.clear()
            self._counter_totals.add_increment(TOO_OLD_FIELD, now, 1)
        elif changes.overflow_rows:
            self._apply_row(now, changes.overflow_rows.pop())

    def _apply_move(self, now: int, move: Move) -> None:
        old_member, old_result, new_member, new_result = move
        if old_result is not None:
            self._result_file.add_result(*self._counted_results.pop(old_member), now)
            if is_correction(old_result, new_result):
                self._counter_totals.add_increment("corrections", now, 1)
        if new_result is not None:
            if new_member in self._counted_results:
                # The result belongs to a record that has expired, so it stays counted.
                self._result_file.add_result(*self._counted_results[new_member], NEVER_REMOVED)
            self._counted_results[new_member] = new_result, now

    def _delete_if_expired(self, digest: bytes, expired_time: int) -> None:
        results = get_results(self._changes.changed_records[digest]).values()
        if all(result.time <= expired_time for result in results):
            del self._changes.changed_records[digest]
