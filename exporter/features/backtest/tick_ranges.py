"""Sets of ticks, as sorted lists of disjoint ranges."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from exporter.generate.parameters import EVALUATION_INTERVAL_SECONDS


def convert_to_ticks(seconds: int) -> int:
    """Rounds up."""
    return -(-seconds // EVALUATION_INTERVAL_SECONDS)


def merge_ranges(tick_ranges: Iterable[range], max_gap_ticks: int = 0) -> list[range]:
    merged_ranges: list[range] = []
    for ticks in sorted(filter(None, tick_ranges), key=lambda ticks: ticks.start):
        if merged_ranges and ticks.start <= merged_ranges[-1].stop + max_gap_ticks:
            previous = merged_ranges[-1]
            merged_ranges[-1] = range(previous.start, max(previous.stop, ticks.stop))
        else:
            merged_ranges.append(ticks)
    return merged_ranges


def clip_ranges(tick_ranges: Iterable[range], start_tick: int, stop_tick: int) -> list[range]:
    return [
        clipped for ticks in tick_ranges if (clipped := range(max(ticks.start, start_tick), min(ticks.stop, stop_tick)))
    ]


def find_true_ranges(mask: NDArray[np.bool_], steps: range) -> list[range]:
    """`mask` has one item per tick of `steps`, which applies until the next step."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)) * steps.step + steps.start
    return [range(start_tick, stop_tick) for start_tick, stop_tick in edges.reshape(-1, 2).tolist()]
