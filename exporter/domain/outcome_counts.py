"""Adds outcome counts: sequences with one count for each entry of OUTCOMES, in that order."""

from collections.abc import Iterable, Mapping, Sequence
from operator import add

from exporter.domain.outcomes import OUTCOMES

ZERO_COUNTS = (0,) * len(OUTCOMES)


def sum_counts(rows: Iterable[Sequence[int]]) -> list[int]:
    return list(map(sum, zip(ZERO_COUNTS, *rows, strict=True)))


def sum_counts_by_time(all_counts: Iterable[Mapping[int, Sequence[int]]]) -> dict[int, list[int]]:
    """Adds the counts of several series. Each mapping's keys are the start times of hours or days."""
    totals: dict[int, list[int]] = {}
    for counts_by_time in all_counts:
        for time, counts in counts_by_time.items():
            totals[time] = sum_counts([totals[time], counts]) if time in totals else list(counts)
    return totals


def add_counts_in_place(counts: list[int], increments: list[int]) -> None:
    counts[:] = map(add, counts, increments, strict=True)
