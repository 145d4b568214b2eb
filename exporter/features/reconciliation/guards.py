"""Checks that prevent an unreliable reference file from being exported as drift, or written to the ledger. No I/O."""

from collections import Counter
from collections.abc import Iterator

from exporter.domain.outcomes import UNKNOWN
from exporter.domain.series import Series
from exporter.domain.times import format_time
from exporter.features.reconciliation.models import Comparison

# A file looks truncated if it omits this ratio of a channel's orders, and at least this number of them.
_MIN_OMITTED_RATIO = 0.25
_MIN_OMITTED_ORDER_COUNT = 100
_MAX_QUOTED_ERRORS = 3


def find_refusal(comparison: Comparison, *, is_repair: bool) -> str | None:
    """Returns the message of the first check that fails."""
    problem = next(_find_problems(comparison, is_repair=is_repair), None)
    return None if problem is None else f"{problem}, or add --force"


def _find_problems(comparison: Comparison, *, is_repair: bool) -> Iterator[str]:
    error_summary = comparison.error_summary
    if error_summary.rejected_count:
        errors = "; ".join(error_summary.error_messages[:_MAX_QUOTED_ERRORS])
        yield f"rows that could not be used: {error_summary.rejected_count:,}; {errors}; fix them"
    has_unknown_gap = any(gap.outcome_index == UNKNOWN for gap in comparison.gaps)
    if error_summary.unrecognized_statuses and (is_repair or has_unknown_gap):
        yield f"statuses that are not mapped: {error_summary.unrecognized_status_summary}; map them under `statuses`"
    if not is_repair:
        return
    scope = comparison.scope
    if scope.is_provisional:
        final_time = format_time(scope.final_at, scope.timezone)
        yield f"live events can add to this day until {final_time}; repair it then"
    yield from _find_omissions(
        comparison, _count_orders_outside_file_hours(comparison), "before its first hour or after its last"
    )
    yield from _find_omissions(
        comparison, _count_orders_in_omitted_subchannels(comparison), "in subchannels that it lacks"
    )


def _find_omissions(comparison: Comparison, omitted_counts: Counter[str], location: str) -> Iterator[str]:
    for channel, omitted_count in omitted_counts.items():
        channel_order_count = _count_ledger_orders(comparison, Series(channel))
        if omitted_count >= max(_MIN_OMITTED_ORDER_COUNT, _MIN_OMITTED_RATIO * channel_order_count):
            yield f"the file looks partial: {omitted_count:,} orders of {channel!r} are {location}; complete it"


def _count_orders_outside_file_hours(comparison: Comparison) -> Counter[str]:
    """Counts, by channel, the ledger's orders before the file's first hour or after its last."""
    order_counts: Counter[str] = Counter()
    if not comparison.scope.is_hourly:
        return order_counts
    file_hours = [hour for hourly_counts in comparison.reference_counts.values() for hour in hourly_counts]
    file_range = range(min(file_hours), max(file_hours) + 1) if file_hours else range(0)
    for series, hourly_counts in comparison.ledger_counts.items():
        for hour, counts in hourly_counts.items():
            if not series.subchannel and hour not in file_range:
                order_counts[series.channel] += comparison.count_compared_orders(counts)
    return order_counts


def _count_orders_in_omitted_subchannels(comparison: Comparison) -> Counter[str]:
    order_counts: Counter[str] = Counter()
    for series, reference_hours in comparison.reference_counts.items():
        if series.subchannel and not reference_hours:
            order_counts[series.channel] += _count_ledger_orders(comparison, series)
    return order_counts


def _count_ledger_orders(comparison: Comparison, series: Series) -> int:
    hourly_counts = comparison.ledger_counts.get(series, {})
    return sum(comparison.count_compared_orders(counts) for counts in hourly_counts.values())
