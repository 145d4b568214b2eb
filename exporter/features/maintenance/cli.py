"""`payrate maintenance` and its subcommands."""

from collections.abc import Awaitable, Callable
from datetime import tzinfo
from typing import Annotated, Any

from cyclopts import App, Parameter

from exporter.console.converters import make_converter
from exporter.console.options import (
    DEFAULT_OPTIONS,
    DURATION_PARAMETER,
    CommonOptions,
    OptionalText,
    OutputFormat,
    RequiredText,
    StrippedText,
)
from exporter.console.output import print_json, print_table
from exporter.console.storage import run_with_storage
from exporter.domain.durations import DAY, HOUR, MINUTE, format_duration
from exporter.domain.times import format_time
from exporter.features.maintenance.config import MaintenanceConfig, parse_weekdays
from exporter.features.maintenance.models import WEEKDAYS, Recurrence
lazy from exporter.counting.registry import SeriesRepository
lazy from exporter.features.maintenance.repository import MaintenanceRepository
lazy from exporter.features.maintenance.service import MaintenanceService, Occurrence
lazy from exporter.storage.context import StorageContext

_WEEKDAY_ABBREVIATION_LENGTH = 3

type _Subchannel = Annotated[StrippedText, Parameter(metavar="NAME", help="Only this subchannel.")]

app = App(name="maintenance")


@app.default
def run_default(
    *, subchannel: _Subchannel = "", output_format: OutputFormat = "table", options: CommonOptions = DEFAULT_OPTIONS
) -> None:
    run_list(subchannel=subchannel, output_format=output_format, options=options)


@app.command(name="list", help="List running and planned windows. This is the default.")
def run_list(
    id_or_channel: Annotated[
        OptionalText, Parameter(name="id|channel", help="List only this window, or this channel's.")
    ] = None,
    /,
    *,
    subchannel: _Subchannel = "",
    output_format: OutputFormat = "table",
    options: CommonOptions = DEFAULT_OPTIONS,
) -> None:
    _run_and_print(lambda service: service.list_windows(id_or_channel, subchannel), output_format, options)


@app.command(name="add", help="Add a window in which a channel does not page.")
def run_add(
    channel: Annotated[RequiredText, Parameter(help="The channel under maintenance.")],
    /,
    *,
    subchannel: _Subchannel = "",
    start: Annotated[
        str | None,
        Parameter(name="--from", metavar="TIME", help="The start, such as '2027-01-10 02:00' or 02:00. Default: now."),
    ] = None,
    end: Annotated[str | None, Parameter(name="--to", metavar="TIME", help="The end.")] = None,
    duration_seconds: Annotated[
        int | None, DURATION_PARAMETER, Parameter(name="--for", help="The duration, such as 30m.")
    ] = None,
    days: Annotated[
        list[int] | None,
        Parameter(
            converter=make_converter(parse_weekdays),
            metavar="DAYS",
            help="Repeat on these days, such as sun, mon-fri or daily.",
        ),
    ] = None,
    reason: Annotated[StrippedText, Parameter(metavar="TEXT", help="A note that `list` shows.")] = "",
    output_format: OutputFormat = "table",
    options: CommonOptions = DEFAULT_OPTIONS,
) -> None:
    definition = MaintenanceConfig(start, end, duration_seconds, [days] if days else [], subchannel, reason)
    _run_and_print(lambda service: service.add_window(channel, definition), output_format, options)


@app.command(name="end", help="End a window, or a channel's running maintenance.")
def run_end(
    id_or_channel: Annotated[RequiredText, Parameter(name="id|channel", help="A window's id, or a channel.")],
    /,
    *,
    subchannel: _Subchannel = "",
    output_format: OutputFormat = "table",
    options: CommonOptions = DEFAULT_OPTIONS,
) -> None:
    _run_and_print(lambda service: service.end_windows(id_or_channel, subchannel), output_format, options)


def _run_and_print(
    operation: Callable[[MaintenanceService], Awaitable[list[Occurrence]]], output_format: str, options: CommonOptions
) -> None:
    async def run_operation(storage: StorageContext) -> None:
        service = MaintenanceService(
            MaintenanceRepository(storage), SeriesRepository(storage), storage.clock, storage.config
        )
        rows = [_build_row(occurrence) for occurrence in await operation(service)]
        if output_format == "json":
            print_json({"windows": rows})
        elif rows:
            _print_rows(rows, storage.config.timezone)
        else:
            print("No maintenance is running or planned.")

    run_with_storage(options, run_operation)


def _build_row(occurrence: Occurrence) -> dict[str, Any]:
    window = occurrence.window
    return {
        "id": window.id,
        "channel": window.series.channel,
        "subchannel": window.series.subchannel,
        "state": occurrence.state,
        "start": occurrence.start,
        "end": occurrence.end,
        "repeats": _format_recurrence(window.recurrence) if window.recurrence else "",
        "reason": window.reason,
    }


def _format_recurrence(recurrence: Recurrence) -> str:
    day_names = ",".join(WEEKDAYS[day][:_WEEKDAY_ABBREVIATION_LENGTH] for day in recurrence.weekdays)
    schedule = "daily" if len(recurrence.weekdays) == len(WEEKDAYS) else day_names
    if recurrence.has_fixed_duration:
        ending = f"for {format_duration(recurrence.end_offset_seconds - recurrence.start_offset_seconds)}"
    else:
        ending = f"to {_format_time_of_day(recurrence.end_offset_seconds)}"
    return f"{schedule} {_format_time_of_day(recurrence.start_offset_seconds)} {ending} {recurrence.timezone_name}"


def _format_time_of_day(seconds: int) -> str:
    return f"{seconds % DAY // HOUR:02}:{seconds % HOUR // MINUTE:02}"


def _print_rows(rows: list[dict[str, Any]], timezone: tzinfo | None) -> None:
    formatted_rows = [row | {key: format_time(row[key], timezone) for key in ("start", "end")} for row in rows]
    print_table(list(rows[0]), (list(row.values()) for row in formatted_rows))
