"""Sums the increments of one channel's counters by time."""

from array import array
from collections import Counter

import numpy as np

from exporter.counting.reasons import OVERFLOW_REASON
from exporter.features.backtest.counted_results import CounterIncrements

# A field's increments are merged by time when they have grown by this many.
_MERGE_INTERVAL = 500_000


class CounterTotals:
    def __init__(self, max_labels: int) -> None:
        self._max_labels = max_labels
        self._label_counts = Counter[str]()  # by kind
        self._times_and_counts: dict[str, tuple[array[int], array[int]]] = {}
        self._unmerged_count = 0

    def add_increment(self, field: str, time: int, count: int) -> None:
        times, counts = self._times_and_counts.get(field) or self._add_field(field)
        times.append(time)
        counts.append(count)
        self._unmerged_count += 1
        if self._unmerged_count >= _MERGE_INTERVAL:
            self._unmerged_count = 0
            for merged_field, increments in self.build_increments().items():
                self._times_and_counts[merged_field] = (
                    array("q", increments.times.tobytes()),
                    array("q", increments.counts.tobytes()),
                )

    def build_increments(self) -> dict[str, CounterIncrements]:
        increments = {}
        for field, (times, counts) in self._times_and_counts.items():
            unique_times, indexes = np.unique(times, return_inverse=True)
            increments[field] = CounterIncrements(unique_times, np.bincount(indexes, counts).astype(np.int64))
        return increments

    def _add_field(self, field: str) -> tuple[array[int], array[int]]:
        """A field of the form `kind:label` is subject to `limits.labels`, as in increment_counters.lua."""
        kind, colon, _label = field.partition(":")
        if colon and self._label_counts[kind] >= self._max_labels:
            field = f"{kind}:{OVERFLOW_REASON}"
        self._label_counts[kind] += 1
        return self._times_and_counts.setdefault(field, (array("q"), array("q")))
