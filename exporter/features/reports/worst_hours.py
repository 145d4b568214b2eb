"""Selects the hours with the lowest overall ratio, allowing for their sample sizes."""

from bisect import insort
from collections.abc import Iterable
from math import sqrt

from exporter.domain.outcomes import SUCCESS
from exporter.features.reports.models import OutcomeCounts

_MAX_HOUR_COUNT = 3
_MIN_UNSUCCESSFUL_COUNT = 5
# For a confidence of about 95%.
_Z_SCORE = 2
_Z_SQUARED = _Z_SCORE**2


def find_worst_hours(hourly_counts: Iterable[tuple[int, OutcomeCounts]], period_ratio: float) -> list[int]:
    """Of the hours with a ratio below `period_ratio`, returns those with the lowest upper bound, lowest first."""
    bounds_and_hours: list[tuple[float, int]] = []
    cutoff_ratio = period_ratio
    for hour, counts in hourly_counts:
        success_count = counts[SUCCESS]
        order_count = sum(counts)
        if order_count - success_count >= _MIN_UNSUCCESSFUL_COUNT and success_count / order_count < cutoff_ratio:
            insort(bounds_and_hours, (_compute_wilson_upper_bound(success_count, order_count), hour))
            if len(bounds_and_hours) > _MAX_HOUR_COUNT:
                # A bound exceeds its ratio, so no bound needs to be computed for a ratio above the evicted bound.
                evicted_bound, _ = bounds_and_hours.pop()
                cutoff_ratio = min(cutoff_ratio, evicted_bound)
    return [hour for _, hour in bounds_and_hours]


def _compute_wilson_upper_bound(success_count: int, order_count: int) -> float:
    variance = success_count * (order_count - success_count) / order_count
    margin = _Z_SCORE * sqrt(variance + _Z_SQUARED / 4)
    return (success_count + _Z_SQUARED / 2 + margin) / (order_count + _Z_SQUARED)
