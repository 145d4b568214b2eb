"""Formats a comparison as JSON or as a table."""

from collections.abc import Sequence
from datetime import datetime, tzinfo
from functools import lru_cache
from typing import Any

import msgspec

from exporter.console.output import NumericHeading, print_table
from exporter.domain.escaping import escape_control_characters
from exporter.domain.outcome_counts import sum_counts
from exporter.domain.outcomes import OUTCOMES
from exporter.domain.times import format_time
from exporter.features.history.models import HourlyCounts
from exporter.features.reconciliation.models import Comparison, Gap, ReconciliationRequest
from exporter.features.reconciliation.notes import build_notes

_MAX_PRINTED_GAPS = 50


class _GapRow(msgspec.Struct, gc=False):
    """The field names are keys of the JSON output. A lost day has many gaps, and this is a quarter of a dict's size."""

    channel: str
    subchannel: str
    hour: str | None
    outcome: str
    ledger: int
    file: int


def build_json_document(comparison: Comparison) -> dict[str, Any]:
    scope = comparison.scope
    return {
        "day": scope.day,
        "agrees": not comparison.gaps,
        "repaired": comparison.is_repaired,
        "provisional": scope.is_provisional,
        "outcomes": [OUTCOMES[outcome_index] for outcome_index in scope.outcome_indexes],
        "gaps": [_serialize_gap(gap, scope.timezone) for gap in comparison.gaps],
        "changes": [_serialize_gap(gap, scope.timezone) for gap in comparison.changes],
        "channels": [
            {
                **series._asdict(),
                "ledger": _serialize_totals(ledger_hours, scope.outcome_indexes),
                "file": _serialize_totals(comparison.reference_counts[series], scope.outcome_indexes),
            }
            for series, ledger_hours in comparison.ledger_counts.items()
        ],
        "not_compared": [series._asdict() for series in comparison.uncompared_series],
        "open_hours": scope.open_hour_count,
        "orders_on_other_days": scope.other_day_order_count,
        "rejected_rows": comparison.error_summary.rejected_count,
        "notes": build_notes(comparison),
    }


def _serialize_gap(gap: Gap, timezone: tzinfo) -> _GapRow:
    hour = None if gap.hour is None else _format_hour(gap.hour, timezone)
    return _GapRow(*gap.series, hour, OUTCOMES[gap.outcome_index], gap.ledger_count, gap.reference_count)


@lru_cache
def _format_hour(hour: int, timezone: tzinfo) -> str:
    return datetime.fromtimestamp(hour, timezone).isoformat()


def _serialize_totals(hourly_counts: HourlyCounts, outcome_indexes: Sequence[int]) -> dict[str, int]:
    totals = sum_counts(hourly_counts.values())
    return {OUTCOMES[outcome_index]: totals[outcome_index] for outcome_index in outcome_indexes}


def print_comparison(comparison: Comparison, request: ReconciliationRequest) -> None:
    timezone = comparison.scope.timezone
    print(
        f"{comparison.scope.day} ({timezone}). Channels: {comparison.channel_count}. "
        f"Orders in the ledger: {comparison.ledger_order_count:,}; in the file: {comparison.reference_order_count:,}."
    )
    for note in build_notes(comparison):
        print(escape_control_characters(note))
    if request.repair and not comparison.refusal:
        prefix = "A repair would change" if request.dry_run else "Repaired. Changed"
        print(f"{prefix} counts: {len(comparison.changes):,}.")
        _print_gaps(comparison.changes, timezone, ("was", "now", "change"))
    elif comparison.gaps:
        print(f"Gaps over the tolerance: {len(comparison.gaps):,}.")
        _print_gaps(comparison.gaps, timezone, ("ledger", "file", "missing"))
    else:
        print("They agree, within the tolerance.")


def _print_gaps(gaps: Sequence[Gap], timezone: tzinfo, count_headings: Sequence[str]) -> None:
    largest_gaps = set(sorted(gaps, key=lambda gap: -abs(gap.missing_count))[:_MAX_PRINTED_GAPS])
    if largest_gaps:
        print_table(
            ["channel", "subchannel", "hour", "outcome", *(NumericHeading(heading) for heading in count_headings)],
            (_build_gap_row(gap, timezone) for gap in gaps if gap in largest_gaps),
        )
    if len(largest_gaps) < len(gaps):
        print(f"These are the {len(largest_gaps)} largest; --format json lists all.")


def _build_gap_row(gap: Gap, timezone: tzinfo) -> list[object]:
    hour = "whole day" if gap.hour is None else format_time(gap.hour, timezone)
    outcome = OUTCOMES[gap.outcome_index]
    return [*gap.series, hour, outcome, gap.ledger_count, gap.reference_count, f"{gap.missing_count:+}"]
