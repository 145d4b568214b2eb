"""Counts one channel's chunks by dimension value in every window, incrementally. No I/O."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial
from operator import itemgetter

from exporter.domain.outcomes import OUTCOMES
from exporter.features.slices.changes import ADDED, REMOVED, TIME_COLUMN, Row, find_detail_column
from exporter.features.slices.chunks import Chunk, RowKind, select_rows


class WindowCounts:
    """Keeps the chunks compressed, and decodes only the rows that enter or leave a window."""

    def __init__(self, dimensions: Sequence[str], windows_seconds: Sequence[int], now: int) -> None:
        self.now = now
        # By dimension, then by window, then by outcome index, then by value.
        self.counts: dict[str, list[list[Counter[str]]]] = {
            dimension: [[Counter() for _ in OUTCOMES] for _ in windows_seconds] for dimension in dimensions
        }
        self._windows_seconds = windows_seconds
        self._chunks: list[Chunk] = []
        self._tail_chunks: Sequence[Chunk] = ()

    def add_chunks(self, chunks: Sequence[Chunk]) -> None:
        self._count_in_windows(chunks, ADDED)
        self._chunks += chunks

    def replace_tail(self, tail_chunks: Sequence[Chunk]) -> None:
        """`tail_chunks` have the changes that are in no stored chunk yet."""
        self._count_in_windows(self._tail_chunks, REMOVED)
        self._count_in_windows(tail_chunks, ADDED)
        self._tail_chunks = tail_chunks

    def advance_time(self, now: int) -> None:
        """Also removes the tail. `now` must not be before `self.now`."""
        self.replace_tail(())
        select_range = cache(partial(select_rows, self._chunks))
        for window_index, window_seconds in enumerate(self._windows_seconds):
            old_start, new_start = self.now - window_seconds, now - window_seconds
            self._count_rows(select_range(old_start, min(new_start, self.now)), window_index, REMOVED)
            self._count_rows(select_range(max(new_start, self.now), now), window_index, ADDED)
        self.now = now
        self._chunks = [chunk for chunk in self._chunks if chunk.end_time > now - self._windows_seconds[-1]]

    def _count_in_windows(self, chunks: Sequence[Chunk], sign: int) -> None:
        rows_by_kind = select_rows(chunks, self.now - self._windows_seconds[-1], self.now)
        for window_index in reversed(range(len(self._windows_seconds))):
            start_time = self.now - self._windows_seconds[window_index]
            rows_by_kind = {
                kind: [row for row in rows if row[TIME_COLUMN] > start_time] for kind, rows in rows_by_kind.items()
            }
            self._count_rows(rows_by_kind, window_index, sign)

    def _count_rows(self, rows_by_kind: Mapping[RowKind, Sequence[Row]], window_index: int, sign: int) -> None:
        # The increments are first, because only a decrement deletes a value whose count is 0.
        for is_increment in (True, False):
            for (detail_names, outcome_index, row_sign), rows in rows_by_kind.items():
                if not rows or (row_sign == sign) != is_increment:
                    continue
                for dimension, counts_by_window in self.counts.items():
                    if column := find_detail_column(detail_names, dimension):
                        update_counts = Counter.update if is_increment else _decrement_counts
                        values = filter(None, map(itemgetter(column), rows))
                        update_counts(counts_by_window[window_index][outcome_index], values)


def _decrement_counts(counts: Counter[str], values: Iterable[str]) -> None:
    for value in values:
        if count := counts.pop(value, 0) - 1:
            counts[value] = count
