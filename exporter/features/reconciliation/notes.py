"""The notes that explain a comparison. They are part of the JSON output, so their wording is fixed."""

from collections.abc import Iterator, Sequence

from exporter.domain.outcomes import OUTCOMES
from exporter.domain.series import Series
from exporter.domain.times import format_time
from exporter.features.reconciliation.models import Comparison

_MAX_LISTED_SERIES = 8


def build_notes(comparison: Comparison) -> list[str]:
    return [*_describe_input(comparison), *_describe_time_range(comparison), *_describe_unmatched_counts(comparison)]


def _describe_input(comparison: Comparison) -> Iterator[str]:
    scope = comparison.scope
    error_summary = comparison.error_summary
    if error_summary.rejected_count:
        first_error = error_summary.error_messages[0]
        yield f"Left out, as they could not be used: {error_summary.rejected_count:,} rows; {first_error}."
    if error_summary.unrecognized_statuses:
        yield f"Counted as unknown, as they are not mapped: {error_summary.unrecognized_status_summary}."
    if error_summary.unusable_fields:
        yield error_summary.unusable_fields_note
    if not scope.has_dates:
        yield f"No `time` or `day` was found, so every row is taken to be of {scope.day}."
    if scope.other_day_order_count:
        yield f"Left out, as they are on other days: {scope.other_day_order_count:,} of the file's orders."


def _describe_time_range(comparison: Comparison) -> Iterator[str]:
    scope = comparison.scope
    final_time = format_time(scope.final_at, scope.timezone)
    if open_hour_count := scope.open_hour_count:
        yield f"Hours left out, as live events can still add to them: {open_hour_count}. Run again at {final_time}."
    if scope.is_provisional:
        yield f"Provisional, and not exported: live events can add to this day until {final_time}."
    if scope.is_rolled_up:
        yield "The ledger has only totals for a day over 35 days old."
    elif comparison.changes and not scope.is_hourly:
        yield "The file has no hours, so each change is spread over the day's."


def _describe_unmatched_counts(comparison: Comparison) -> Iterator[str]:
    skipped_outcomes = [
        f"{OUTCOMES[outcome_index]} ({count:,})"
        for outcome_index, count in enumerate(comparison.ledger_totals)
        if count and outcome_index not in comparison.scope.outcome_indexes
    ]
    if skipped_outcomes:
        yield f"Outcomes left alone: {', '.join(skipped_outcomes)}. If the file lists every order, add --outcomes all."
    if comparison.uncompared_series:
        yield f"Left alone, as the file lacks them: {_format_series_names(comparison.uncompared_series)}."
    new_series = [
        series
        for series, hourly_counts in comparison.ledger_counts.items()
        if not hourly_counts and any(any(counts) for counts in comparison.reference_counts[series].values())
    ]
    if new_series:
        yield f"Not in the ledger on this day, so never sent or named otherwise: {_format_series_names(new_series)}."


def _format_series_names(series_list: Sequence[Series]) -> str:
    names = ", ".join("/".join(filter(None, series)) for series in series_list[:_MAX_LISTED_SERIES])
    omitted_count = len(series_list) - _MAX_LISTED_SERIES
    return f"{names} and {omitted_count} more" if omitted_count > 0 else names
