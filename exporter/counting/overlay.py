"""Combines a file's counts of an hour with the live counts, which may or may not be of the same orders. No I/O.

Live events never change an overlay entry. Readers add to the live counts only what those still lack, so a backlog or a
resend of the file's orders counts once. docs/design/history.md has examples.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import msgspec

from exporter.domain.outcome_counts import ZERO_COUNTS
from exporter.domain.outcomes import UNKNOWN


class OverlayEntry(msgspec.Struct, array_like=True, omit_defaults=True, frozen=True, gc=False):
    """One hour of one series. The fields are stored in this order."""

    file_counts: Sequence[int | None]  # None for an outcome that the file does not list
    initial_live_counts: Sequence[int]  # when the file was stored, without `later_counts`
    is_repair: bool = False  # `learn` does not replace it
    file_end_time: int | None = None  # set if the file ends within the hour
    later_counts: Sequence[int] = ZERO_COUNTS  # the live orders after `file_end_time`, which the file cannot have


class FileShare(NamedTuple):
    """The orders of an overlay entry, by outcome."""

    file_counts: Sequence[int | None]
    file_only_counts: Sequence[int]  # those that live events have not counted


def _clamp_to_initial(difference: int, initial_difference: int) -> int:
    """Returns the value nearest to `difference` that is between 0 and `initial_difference`."""
    return sorted((0, difference, initial_difference))[1]


def compute_adjustments(entry: OverlayEntry, live_counts: Sequence[int]) -> list[int]:
    """Returns what to add to `live_counts`, by outcome.

    An adjustment starts as the difference between the file and the live counts. It shrinks as the live counts approach
    the file's, and never grows or changes sign, so any other live change applies in full.
    """
    adjustments = [0] * len(live_counts)
    minimums = [0] * len(live_counts)
    total_difference = total_initial_difference = initial_missing_count = 0
    for index, file_count in enumerate(entry.file_counts):
        if file_count is None:
            continue
        difference = file_count + entry.later_counts[index] - live_counts[index]
        initial_difference = file_count - entry.initial_live_counts[index]
        total_difference += difference
        total_initial_difference += initial_difference
        initial_missing_count += max(initial_difference, 0)
        adjustments[index] = _clamp_to_initial(difference, initial_difference)
        # A backlog has an order as pending or unknown before it has the result that is in the file.
        minimum = min(0, initial_difference, difference if index >= UNKNOWN else 0)
        minimums[index] = max(minimum, -live_counts[index])

    # An order that has one outcome in the file and another in the live counts must not count under both.
    max_total = min(max(total_difference, min(total_initial_difference, 0)), initial_missing_count)
    surplus = sum(adjustments) - max_total
    for index in reversed(range(len(adjustments))):
        if surplus <= 0:
            break
        reduction = min(surplus, max(adjustments[index] - minimums[index], 0))
        adjustments[index] -= reduction
        surplus -= reduction
    return adjustments


def apply_entry(entry: OverlayEntry, live_counts: Sequence[int]) -> list[int]:
    if live_counts == entry.initial_live_counts and entry.file_end_time is None:
        pairs = zip(entry.file_counts, live_counts, strict=True)
        return [live_count if file_count is None else file_count for file_count, live_count in pairs]
    adjustments = compute_adjustments(entry, live_counts)
    return [max(count + adjustment, 0) for count, adjustment in zip(live_counts, adjustments, strict=True)]


def apply_overlay(
    overlay: Mapping[int, OverlayEntry], live_hours: Mapping[int, Sequence[int]]
) -> Mapping[int, Sequence[int]]:
    """Omits an overlaid hour that has no orders."""
    if not overlay:
        return live_hours
    hours = dict(live_hours)
    for hour, entry in overlay.items():
        counts = apply_entry(entry, hours.pop(hour, list(ZERO_COUNTS)))
        if any(counts):
            hours[hour] = counts
    return hours


def limit_total[KeyT](counts: Mapping[KeyT, int], max_total: int) -> dict[KeyT, int]:
    """Reduces `counts` proportionally if their sum exceeds `max_total`."""
    total = sum(counts.values())
    if total <= max_total:
        return dict(counts)
    # Rounding the cumulative counts makes the sum exact.
    bounds = (max_total * cumulative // total for cumulative in accumulate(counts.values(), initial=0))
    return {key: end - start for key, (start, end) in zip(counts, pairwise(bounds), strict=True) if end > start}
