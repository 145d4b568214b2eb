"""A ResultStore in a temporary file, partitioned by the hour of the result."""

from array import array
from bisect import bisect_left
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from exporter.domain.durations import HOUR
from exporter.domain.orders import Result
from exporter.features.backtest.counted_results import CountedResults, CounterIncrements
from exporter.features.history.spill_file import SpillFile

MAX_BUFFERED_ROWS = 200_000

# The columns of a table. Rows that are equal in all but the last are merged.
_RESULT_TIME, _ADDED_AT, _REMOVED_AT, _OUTCOME, _SUBCHANNEL, _DIMENSION_MASK, _COUNT = range(7)
_COLUMN_COUNT = _COUNT + 1

type _Table = NDArray[np.int64]


# Holds the results of every channel, so that each needs no file descriptor. The key is a channel and an hour.
type SharedResultFile = SpillFile[tuple[str, int], bytes]


class ResultFile:
    """An hour is counted from the Unix epoch."""

    def __init__(self, channel: str, dimensions: Sequence[str], shared_file: SharedResultFile) -> None:
        self._channel = channel
        self._bits_by_dimension = {dimension: 1 << index for index, dimension in enumerate(dimensions)}
        self._indexes_by_subchannel = {"": 0}
        self._counters: Mapping[str, CounterIncrements] = {}
        self._buffered_values = array("q")
        self._unmerged_file = SpillFile[int, bytes](bytes)  # by hour
        self._shared_file = shared_file
        self._hours: list[int] = []

    def add_result(self, result: Result, added_at: int, removed_at: int) -> None:
        subchannel_index = self._indexes_by_subchannel.setdefault(result.subchannel, len(self._indexes_by_subchannel))
        dimension_mask = 0
        if result.details:
            for name in result.details:
                dimension_mask |= self._bits_by_dimension.get(name, 0)
        values = self._buffered_values
        values.extend((result.time, added_at, removed_at, result.outcome_index, subchannel_index, dimension_mask, 1))
        if len(values) >= MAX_BUFFERED_ROWS * _COLUMN_COUNT:
            self._spill_rows()

    def finish_writing(self, counters: Mapping[str, CounterIncrements]) -> None:
        """Call it once, before any read. It rewrites each hour as one sorted table."""
        self._spill_rows()
        self._counters = counters
        self._hours = sorted(self._unmerged_file.list_partitions())
        with self._unmerged_file:
            for hour in self._hours:
                table = _merge_tables(_read_tables(self._unmerged_file, hour))
                self._shared_file.write_rows((self._channel, hour), [table.tobytes()])

    def read_results(self, start_time: int, stop_time: int) -> CountedResults:
        hours = self._hours[bisect_left(self._hours, start_time // HOUR) : bisect_left(self._hours, stop_time / HOUR)]
        tables = [table for hour in hours for table in _read_tables(self._shared_file, (self._channel, hour))]
        table = np.concatenate(tables) if tables else np.empty((0, _COLUMN_COUNT), np.int64)
        start_index, stop_index = np.searchsorted(table[:, _RESULT_TIME], [start_time, stop_time])
        columns = np.ascontiguousarray(table[start_index:stop_index].T)
        return CountedResults(
            channel=self._channel,
            result_time=columns[_RESULT_TIME],
            added_at=columns[_ADDED_AT],
            removed_at=columns[_REMOVED_AT],
            outcome_index=columns[_OUTCOME],
            subchannel_index=columns[_SUBCHANNEL],
            count=columns[_COUNT],
            subchannels=tuple(self._indexes_by_subchannel),
            dimension_mask=columns[_DIMENSION_MASK] if self._bits_by_dimension else None,
            counters=self._counters,
        )

    def iterate_results(self) -> Iterator[CountedResults]:
        return (self.read_results(hour * HOUR, (hour + 1) * HOUR) for hour in self._hours)

    def _spill_rows(self) -> None:
        if not self._buffered_values:
            return
        table = _merge_rows(np.array(self._buffered_values).reshape(-1, _COLUMN_COUNT))
        del self._buffered_values[:]
        hours, start_indexes = np.unique(table[:, _RESULT_TIME] // HOUR, return_index=True)
        for hour, hour_table in zip(hours.tolist(), np.split(table, start_indexes[1:]), strict=True):
            self._unmerged_file.write_rows(hour, [hour_table.tobytes()])


def _read_tables[KeyT: Hashable](spill_file: SpillFile[KeyT, bytes], key: KeyT) -> Iterator[_Table]:
    return (np.frombuffer(data, np.int64).reshape(-1, _COLUMN_COUNT) for [data] in spill_file.read_batches(key))


def _merge_tables(tables: Iterable[_Table]) -> _Table:
    """Merges as it reads, so that its memory depends on the number of distinct rows."""
    pending_tables: list[_Table] = []
    unmerged_row_count = 0
    for table in tables:
        pending_tables.append(table)
        unmerged_row_count += len(table)
        if unmerged_row_count >= max(MAX_BUFFERED_ROWS, 2 * len(pending_tables[0])):
            pending_tables = [_merge_rows(np.concatenate(pending_tables))]
            unmerged_row_count = 0
    return pending_tables[0] if len(pending_tables) == 1 else _merge_rows(np.concatenate(pending_tables))


def _merge_rows(table: _Table) -> _Table:
    """Returns the distinct rows, sorted by result time. `table` must not be empty."""
    table = table[np.lexsort(table.T[:_COUNT][::-1])]
    is_new_row = np.concatenate([[True], (table[1:, :_COUNT] != table[:-1, :_COUNT]).any(axis=1)])
    start_indexes = np.flatnonzero(is_new_row)
    merged_table = table[start_indexes]
    merged_table[:, _COUNT] = np.add.reduceat(table[:, _COUNT], start_indexes)
    return merged_table
