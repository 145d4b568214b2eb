"""Prints a report's amounts and dimension values as tables."""

from exporter.console.output import NumericHeading, print_table
from exporter.domain.outcomes import OUTCOMES
from exporter.domain.percent import format_percent
from exporter.features.reports.formatting import format_amount, format_value
from exporter.features.reports.models import Report


def print_amounts(report: Report) -> None:
    summaries_by_channel = {row.channel: row.amounts for row in report.rows if row.amounts}
    table_rows = [
        [channel, label, *map(format_amount, entry.amounts_by_outcome.values())]
        for channel, summary in summaries_by_channel.items()
        for label, entry in summary.list_labeled_rows()
    ]
    if table_rows:
        print()
        print_table(["channel", "amount", *map(NumericHeading, OUTCOMES)], table_rows)

    gap_rows = [
        [channel, summary.orders_without_amount, ", ".join(summary.currencies_without_rate)]
        for channel, summary in summaries_by_channel.items()
        if summary.orders_without_amount or summary.currencies_without_rate
    ]
    if gap_rows:
        print()
        print_table(["channel", NumericHeading("orders without an amount"), "currencies without a rate"], gap_rows)


def print_dimension_values(report: Report) -> None:
    if not report.dimension:
        return
    table_rows = [
        [
            row.channel,
            format_value(summary.value),
            format_percent(summary.overall_ratio),
            format_percent(summary.realtime_ratio),
            *summary.counts_by_outcome.values(),
        ]
        for row in report.rows
        if row.dimension_summary
        for summary in row.dimension_summary.values
    ]
    print()
    print_table(["channel", report.dimension, *map(NumericHeading, ("overall", "realtime", *OUTCOMES))], table_rows)
