"""Computes the ledger entries that a repair writes. No I/O."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, pairwise

from exporter.domain.outcome_counts import ZERO_COUNTS, sum_counts
from exporter.domain.series import Series
from exporter.features.history.models import HourlyCounts
from exporter.features.reconciliation.models import Comparison


def build_repaired_entries(comparison: Comparison) -> dict[Series, HourlyCounts]:
    scope = comparison.scope
    entries = {}
    for series, reference_hours in comparison.reference_counts.items():
        if scope.is_hourly:
            entries[series] = {hour: reference_hours.get(hour, list(ZERO_COUNTS)) for hour in scope.start_times}
        else:
            totals = sum_counts(reference_hours.values())
            ledger_hours = comparison.ledger_counts[series]
            entries[series] = distribute_totals(ledger_hours, totals, scope.outcome_indexes, scope.start_times)
    return entries


def build_cleared_entries(comparison: Comparison) -> dict[Series, HourlyCounts]:
    """Returns zeros for the unmasked series, as readers add them to the masked series that is repaired."""
    return {
        unmasked_series: {time: list(ZERO_COUNTS) for time in comparison.scope.start_times}
        for series in comparison.reference_counts
        for unmasked_series in comparison.unmasked_series[series]
    }


def split_ambiguous_hours(comparison: Comparison, ambiguous_hours: Iterable[tuple[int, int]]) -> None:
    """Divides the file's orders between the two occurrences of a repeated local hour as the ledger does."""
    scope = comparison.scope
    for hours in ambiguous_hours:
        if not scope.is_hourly or not set(hours) <= set(scope.start_times):
            continue
        for series, reference_hours in comparison.reference_counts.items():
            totals = sum_counts(reference_hours[hour] for hour in hours if hour in reference_hours)
            ledger_hours = comparison.ledger_counts[series]
            if any(totals) and not ledger_hours.keys().isdisjoint(hours):
                reference_hours |= distribute_totals(ledger_hours, totals, range(len(totals)), hours)


def distribute_totals(
    ledger_hours: Mapping[int, Sequence[int]],
    totals: Sequence[int],
    outcome_indexes: Sequence[int],
    hours: Sequence[int],
) -> HourlyCounts:
    """Returns the counts of `hours`, adjusted so that each of `outcome_indexes` adds up to its entry in `totals`.

    An increase is distributed in proportion to each hour's orders, or evenly if there are none. A decrease is
    distributed in proportion to each hour's count of that outcome, so that no count becomes negative.
    """
    rows = [list(ledger_hours.get(hour, ZERO_COUNTS)) for hour in hours]
    volumes = [sum(row) for row in rows]
    if not any(volumes):
        volumes = [1] * len(rows)
    for outcome_index in outcome_indexes:
        outcome_counts = [row[outcome_index] for row in rows]
        change = totals[outcome_index] - sum(outcome_counts)
        if not change:
            continue
        weights = volumes if change > 0 else outcome_counts
        total_weight = sum(weights)
        # Rounding the cumulative change, and not each hour's, makes the changes add up exactly.
        cumulative_changes = [change * weight // total_weight for weight in accumulate(weights, initial=0)]
        for row, (previous_change, current_change) in zip(rows, pairwise(cumulative_changes), strict=True):
            row[outcome_index] += current_change - previous_change
    return dict(zip(hours, rows, strict=True))
