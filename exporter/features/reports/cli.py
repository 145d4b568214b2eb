"""`payrate report`."""

import sys
from typing import Annotated, Literal

from cyclopts import Parameter

from exporter.console.options import DEFAULT_OPTIONS, CommonOptions, define_format_option
from exporter.console.output import NumericHeading, print_table
from exporter.console.storage import run_with_ledger
from exporter.domain.outcomes import OUTCOMES
from exporter.domain.percent import format_percent
lazy from exporter.domain.periods import select_period
lazy from exporter.features.reports.formatting import format_ratio_change, format_reasons, format_trend
lazy from exporter.features.reports.html import serialize_html
lazy from exporter.features.reports.models import Report, ReportQuery
lazy from exporter.features.reports.serialization import serialize_csv, serialize_json
lazy from exporter.features.reports.service import build_report_service
lazy from exporter.features.reports.slice_tables import print_amounts, print_dimension_values
lazy from exporter.storage.context import StorageContext

_MAX_PRINTED_REASONS = 3

# None if the option is absent, and an empty list if it has no value.
type _OptionalValue = Annotated[list[str] | None, Parameter(consume_multiple=(0, 1))]


def show_report(
    *,
    first_day: Annotated[
        str | None, Parameter(name="--from", metavar="DAY", help="Such as 2027-01-31 or today. Default: yesterday.")
    ] = None,
    last_day: Annotated[str | None, Parameter(name="--to", metavar="DAY", help="The last day, inclusive.")] = None,
    week: Annotated[
        _OptionalValue,
        Parameter(metavar="[WEEK]", help="Such as 2027-W04, or a day in it. Default: the last full week."),
    ] = None,
    month: Annotated[
        _OptionalValue,
        Parameter(metavar="[MONTH]", help="Such as 2027-01, or a day in it. Default: the last full month."),
    ] = None,
    channels: Annotated[
        list[str] | None, Parameter(name="--channel", metavar="NAME", help="Only this channel. Repeatable.")
    ] = None,
    owner: Annotated[str | None, Parameter(metavar="NAME", help="Only this owner's channels.")] = None,
    dimension: Annotated[
        str | None, Parameter(name="--by", metavar="DIMENSION", help="Also list each channel's orders by its values.")
    ] = None,
    output_format: Annotated[
        Literal["table", "json", "csv", "html"], define_format_option("table", "json", "csv", "html")
    ] = "table",
    options: CommonOptions = DEFAULT_OPTIONS,
) -> None:
    async def read_report(storage: StorageContext) -> Report:
        service = build_report_service(storage)
        today = await service.get_today()
        period = select_period(today, first_day, last_day, _get_period_text(week), _get_period_text(month))
        return await service.read_report(ReportQuery(period, tuple(channels or ()), owner, dimension))

    report = run_with_ledger(options, read_report, is_read_only=True)
    match output_format:
        case "table":
            _print_report(report)
        case "json":
            sys.stdout.buffer.writelines(serialize_json(report))
        case "csv":
            sys.stdout.buffer.writelines(serialize_csv(report))
        case "html":
            sys.stdout.buffer.writelines(serialize_html(report))


def _get_period_text(values: list[str] | None) -> str | None:
    """Returns the empty string, which selects the last full period, for an option without a value."""
    if values is None:
        return None
    return values[-1] if values else ""


def _print_report(report: Report) -> None:
    print(f"{report.period} ({report.timezone_name}). Change is in points, from {report.period.previous_period}.")
    for note in report.notes:
        print(note)
    if not report.rows:
        print("No orders in these days.")
        return
    _print_declining_channels(report)
    _print_ratios(report)
    _print_too_old_events(report)
    _print_failures(report)
    _print_declines(report)
    print_amounts(report)
    print_dimension_values(report)


def _print_declining_channels(report: Report) -> None:
    table_rows = [
        [row.channel, row.subchannel, row.owner, format_trend(row.trend)]
        for row in report.rows
        if row.trend and row.is_declining
    ]
    if table_rows:
        print(f"\nDeclining over {report.trend_period}:")
        print_table(["channel", "subchannel", "owner", "trend"], table_rows)


def _print_ratios(report: Report) -> None:
    numeric_headings = [NumericHeading(name) for name in ("overall", "change", "realtime", *OUTCOMES, "covered")]
    table_rows = (
        [
            row.channel,
            row.subchannel,
            format_percent(row.overall_ratio),
            format_ratio_change(row.ratio_changes.overall),
            format_percent(row.realtime_ratio),
            *row.counts_by_outcome.values(),
            format_percent(row.coverage_ratio),
        ]
        for row in report.rows
    )
    print()
    print_table(["channel", "subchannel", *numeric_headings], table_rows)


def _print_too_old_events(report: Report) -> None:
    if table_rows := [[row.channel, row.too_old_event_count] for row in report.rows if row.too_old_event_count]:
        print()
        print_table(["channel", NumericHeading("events too old to count")], table_rows)


def _print_failures(report: Report) -> None:
    table_rows = []
    for row in report.rows:
        if row.worst_hours or row.failure_reasons or row.incidents:
            worst_hours = ", ".join(
                f"{hour.start:%m-%d %H:%M} {format_percent(hour.overall_ratio)}" for hour in row.worst_hours or ()
            )
            reasons = format_reasons((row.failure_reasons or [])[:_MAX_PRINTED_REASONS])
            table_rows.append([row.channel, row.subchannel, len(row.incidents), worst_hours, reasons])
    if table_rows:
        print()
        print_table(
            ["channel", "subchannel", NumericHeading("incidents"), "worst hours", "failure reasons"], table_rows
        )


def _print_declines(report: Report) -> None:
    table_rows = [
        [row.channel, format_reasons(row.decline_reasons[:_MAX_PRINTED_REASONS])]
        for row in report.rows
        if row.decline_reasons
    ]
    if table_rows:
        print()
        print_table(["channel", "decline reasons"], table_rows)
