"""What the sidecar counted for one channel, and when, as NumPy columns. All times are Unix seconds."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

# The `removed_at` of a result that nothing replaces.
NEVER_REMOVED = 2**62
_ROWS_PER_PART = 1_000_000

type IntegerArray = NDArray[np.integer]


class CounterIncrements(NamedTuple):
    """The increments of one counter, in any order."""

    times: IntegerArray
    counts: IntegerArray


@dataclass(frozen=True, kw_only=True)
class CountedResults:
    """One row for each period in which a result is counted. Rows may be in any order.

    A scrape at `now` counts a row in a window if `added_at <= now < removed_at` and
    `now - window_seconds < result_time <= now`. A correction or a change of subchannel ends a row and starts another.
    """

    channel: str
    result_time: IntegerArray
    added_at: IntegerArray
    removed_at: IntegerArray
    outcome_index: IntegerArray  # into OUTCOMES
    subchannel_index: IntegerArray  # into `subchannels`
    count: IntegerArray  # the number of equal results that the row represents
    # Index 0 is always "", for results without a subchannel. The channel's series has every row.
    subchannels: tuple[str, ...] = ("",)
    # Bit i is set if the result has a value of `config.dimensions[i]`. None omits `payrate_slice_orders`.
    dimension_mask: IntegerArray | None = None
    # By field of the channel's counter hash, as in `domain/counter_fields.py`. A missing field is never incremented.
    counters: Mapping[str, CounterIncrements] = frozendict()

    def select_rows(self, selection: slice | IntegerArray | NDArray[np.bool_]) -> Self:
        return replace(
            self,
            result_time=self.result_time[selection],
            added_at=self.added_at[selection],
            removed_at=self.removed_at[selection],
            outcome_index=self.outcome_index[selection],
            subchannel_index=self.subchannel_index[selection],
            count=self.count[selection],
            dimension_mask=None if self.dimension_mask is None else self.dimension_mask[selection],
        )


class ResultStore(Protocol):
    """One channel's results, which need not fit in memory. Every part has all the `subchannels` and `counters`."""

    def read_results(self, start_time: int, stop_time: int) -> CountedResults:
        """Returns the rows whose `result_time` is in [start_time, stop_time), sorted by it."""
        ...

    def iterate_results(self) -> Iterator[CountedResults]:
        """Yields every row once."""
        ...


class MemoryResultStore:
    def __init__(self, results: CountedResults) -> None:
        self._results = results.select_rows(np.argsort(results.result_time, kind="stable"))

    def read_results(self, start_time: int, stop_time: int) -> CountedResults:
        start_index, stop_index = np.searchsorted(self._results.result_time, [start_time, stop_time])
        return self._results.select_rows(slice(start_index, stop_index))

    def iterate_results(self) -> Iterator[CountedResults]:
        for start_index in range(0, len(self._results.count), _ROWS_PER_PART):
            yield self._results.select_rows(slice(start_index, start_index + _ROWS_PER_PART))
