"""Finds the differences between the ledger and the reference counts. No I/O."""

from collections import Counter
from collections.abc import Iterator, Sequence

from exporter.domain.outcome_counts import ZERO_COUNTS, sum_counts
from exporter.domain.outcomes import OUTCOMES
from exporter.domain.series import Series
from exporter.features.reconciliation.models import ZERO_TOLERANCE, Comparison, Gap, Tolerance


def find_gaps(comparison: Comparison, tolerance: Tolerance) -> list[Gap]:
    gaps = []
    for series in comparison.reference_counts:
        hourly_gaps = list(_find_hourly_gaps(comparison, series, tolerance)) if comparison.scope.is_hourly else []
        gaps += hourly_gaps
        # The day's total reveals a steady loss that is within the tolerance in every hour.
        reported_outcomes = {gap.outcome_index for gap in hourly_gaps}
        daily_gaps = _find_daily_gaps(comparison, series, tolerance)
        gaps += [gap for gap in daily_gaps if gap.outcome_index not in reported_outcomes]
    return gaps


def _find_hourly_gaps(comparison: Comparison, series: Series, tolerance: Tolerance) -> Iterator[Gap]:
    ledger_hours = comparison.ledger_counts[series]
    reference_hours = comparison.reference_counts[series]
    for hour in sorted(ledger_hours.keys() | reference_hours.keys()):
        ledger_counts = ledger_hours.get(hour, ZERO_COUNTS)
        reference_counts = reference_hours.get(hour, ZERO_COUNTS)
        hour_tolerance = tolerance
        # A lost hour of a low-volume channel can exceed the tolerance in total, but in no single outcome.
        if not any(ledger_counts) and tolerance.is_exceeded(0, comparison.count_compared_orders(reference_counts)):
            hour_tolerance = ZERO_TOLERANCE
        for index in comparison.scope.outcome_indexes:
            if hour_tolerance.is_exceeded(ledger_counts[index], reference_counts[index]):
                yield Gap(series, hour, index, ledger_counts[index], reference_counts[index])


def _find_daily_gaps(comparison: Comparison, series: Series, tolerance: Tolerance) -> Iterator[Gap]:
    ledger_totals = sum_counts(comparison.ledger_counts[series].values())
    reference_totals = sum_counts(comparison.reference_counts[series].values())
    for index in comparison.scope.outcome_indexes:
        if tolerance.is_exceeded(ledger_totals[index], reference_totals[index]):
            yield Gap(series, None, index, ledger_totals[index], reference_totals[index])


def compute_drift(comparison: Comparison) -> dict[tuple[str, str], int]:
    """Returns the orders in unrepaired gaps, for every compared channel and outcome.

    An order that is missing from both a subchannel and its channel counts once.
    """
    unrepaired_gaps: Sequence[Gap] = () if comparison.is_repaired else comparison.gaps
    channel_drift: Counter[tuple[str, int]] = Counter()
    subchannel_drift: Counter[tuple[str, int]] = Counter()
    for gap in unrepaired_gaps:
        drift = subchannel_drift if gap.series.subchannel else channel_drift
        drift[gap.series.channel, gap.outcome_index] += abs(gap.missing_count)
    return {
        (channel, OUTCOMES[index]): max(channel_drift[channel, index], subchannel_drift[channel, index])
        for channel, _ in comparison.reference_counts
        for index in comparison.scope.outcome_indexes
    }
