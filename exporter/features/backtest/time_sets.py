"""Sets of seconds, such as those that were covered or in maintenance, with queries for many times at once."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from exporter.features.backtest.window_counts import Counts, Times


class TimeSet:
    def __init__(self, time_ranges: Iterable[tuple[int, int]]) -> None:
        """Each range includes its start and excludes its end. Ranges may overlap, and be in any order."""
        bounds = [0, 0]
        for start, end in sorted(time_ranges):
            if start <= bounds[-1]:
                bounds[-1] = max(bounds[-1], end)
            else:
                bounds += start, end
        # The start and the end of each range alternate.
        self._bounds = np.array(bounds, np.int64)
        increments = np.diff(self._bounds, prepend=0)
        increments[::2] = 0
        self._cumulative_seconds = increments.cumsum()

    def contains_times(self, times: Times) -> NDArray[np.bool_]:
        return np.searchsorted(self._bounds, times, side="right") % 2 != 0

    def count_seconds(self, starts: Times, ends: Times) -> Counts:
        """Returns how many seconds of each [start, end) are in the set."""
        return self._count_seconds_before(ends) - self._count_seconds_before(starts)

    def _count_seconds_before(self, times: Times) -> Counts:
        return np.interp(times, self._bounds, self._cumulative_seconds)
