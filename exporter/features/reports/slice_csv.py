"""The CSV cells of a report's amounts and dimension values."""

from collections.abc import Iterator
from decimal import Decimal

from exporter.domain.outcomes import OUTCOMES
from exporter.features.reports.formatting import format_value
from exporter.features.reports.models import Report, ReportRow

_NO_AMOUNT_COLUMN = "orders_without_amount"


def list_amount_columns(report: Report) -> list[str]:
    """Each currency has its own columns, so that the sum of a column never mixes two."""
    summaries = [row.amounts for row in report.rows if row.amounts]
    if not summaries:
        return []
    currencies = sorted({entry.currency for summary in summaries for entry in summary.currencies})
    suffixes = ["converted", *currencies]
    return [_NO_AMOUNT_COLUMN, *(_format_amount_column(outcome, suffix) for suffix in suffixes for outcome in OUTCOMES)]


def _format_amount_column(outcome: str, suffix: str) -> str:
    return f"{outcome}_amount_{suffix}"


def build_amount_cells(row: ReportRow) -> dict[str, Decimal | int]:
    """Returns the cells that are not empty, by column."""
    if not row.amounts:
        return {}
    entries_by_suffix = {entry.currency: entry for entry in row.amounts.currencies}
    if row.amounts.converted:
        entries_by_suffix["converted"] = row.amounts.converted
    cells: dict[str, Decimal | int] = {_NO_AMOUNT_COLUMN: row.amounts.orders_without_amount}
    for suffix, entry in entries_by_suffix.items():
        for outcome, amount in entry.amounts_by_outcome.items():
            cells[_format_amount_column(outcome, suffix)] = amount
    return cells


def iterate_value_lines(report: Report) -> Iterator[list[object]]:
    """The first line is the header."""
    yield ["channel", "dimension", "value", "from", "to", "orders", *OUTCOMES, "overall", "realtime"]
    for row in report.rows:
        for summary in row.dimension_summary.values if row.dimension_summary else ():
            yield [
                row.channel,
                report.dimension,
                format_value(summary.value),
                row.first_day,
                row.last_day,
                summary.order_count,
                *summary.counts_by_outcome.values(),
                summary.overall_ratio,
                summary.realtime_ratio,
            ]
