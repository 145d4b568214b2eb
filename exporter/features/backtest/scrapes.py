"""The samples that Prometheus would have scraped, one channel at a time. A tick is the index of a scrape."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from exporter.generate.parameters import EVALUATION_INTERVAL_SECONDS


class SampleSeries(NamedTuple):
    """`values` has one item per tick, and NaN where there is no sample. An empty label equals a missing one."""

    name: str
    labels: dict[str, str]
    values: NDArray[np.float64]


class ChannelScrapes(Protocol):
    @property
    def channel(self) -> str: ...

    @property
    def tick_count(self) -> int: ...

    def read_series(self, start_tick: int, stop_tick: int) -> list[SampleSeries]:
        """Returns the ticks in [start_tick, stop_tick), which lies within [0, tick_count).

        A tick's samples must not depend on the range that is read. A series with no sample in the range may be omitted.
        The result includes the series without a `channel` label that the rules read. Callers do not modify it.
        """
        ...


class Timeline:
    """Converts between ticks and Unix seconds. Ticks are consecutive across a gap, so the rules keep their state."""

    def __init__(self, time_ranges: Iterable[tuple[int, int]]) -> None:
        """Each (start, end) of `time_ranges` is scraped at every interval from `start` to `end`, inclusive."""
        self._first_ticks: list[int] = []
        self._first_timestamps: list[int] = []
        self.tick_count = 0
        for start, end in time_ranges:
            self._first_ticks.append(self.tick_count)
            self._first_timestamps.append(start)
            self.tick_count += (end - start) // EVALUATION_INTERVAL_SECONDS + 1

    @classmethod
    def from_tick_count(cls, start: int, tick_count: int) -> Timeline:
        return cls([(start, start + (tick_count - 1) * EVALUATION_INTERVAL_SECONDS)])

    @property
    def start(self) -> int:
        return self._first_timestamps[0]

    @property
    def end(self) -> int:
        return self.get_timestamp(self.tick_count - 1)

    def get_timestamp(self, tick: int) -> int:
        index = bisect_right(self._first_ticks, max(tick, 0)) - 1
        return self._first_timestamps[index] + (tick - self._first_ticks[index]) * EVALUATION_INTERVAL_SECONDS

    def compute_timestamps(self, start_tick: int, stop_tick: int) -> NDArray[np.int64]:
        """Returns the timestamp of each tick in [start_tick, stop_tick)."""
        ticks = np.arange(start_tick, stop_tick, dtype=np.int64)
        indexes = np.searchsorted(self._first_ticks, np.maximum(ticks, 0), side="right") - 1
        ticks -= np.array(self._first_ticks)[indexes]
        return np.array(self._first_timestamps, dtype=np.int64)[indexes] + ticks * EVALUATION_INTERVAL_SECONDS

    def find_tick(self, timestamp: int) -> int:
        """Returns the first tick at or after `timestamp`, or `tick_count` if there is none."""
        return bisect_left(range(self.tick_count), timestamp, key=self.get_timestamp)
