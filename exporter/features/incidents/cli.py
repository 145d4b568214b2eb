"""`payrate incidents` and its subcommands."""

from typing import Annotated

import msgspec
from cyclopts import App, Parameter

from exporter.console.converters import make_list_converter, parse_text
from exporter.console.options import DEFAULT_OPTIONS, CommonOptions, Count, OptionalText, OutputFormat, RequiredText
from exporter.console.output import print_json
from exporter.console.storage import run_with_storage
from exporter.domain.errors import PayrateError
from exporter.domain.escaping import escape_control_characters
lazy from exporter.features.incidents.repository import IncidentRepository
lazy from exporter.features.incidents.terminal_output import print_incident_details, print_incident_table
lazy from exporter.storage.context import StorageContext

_DEFAULT_LIMIT = 100

type _Channels = Annotated[
    list[str] | None,
    Parameter(
        name="--channel",
        converter=make_list_converter(parse_text),
        metavar="NAME",
        help="List only this channel's incidents. Repeatable.",
    ),
]
type _OpenOnly = Annotated[bool, Parameter(name="--open", show_default=False, help="List only firing incidents.")]
type _Limit = Annotated[Count, Parameter(help="The maximum number of incidents to list, newest first.")]

app = App(name="incidents")


@app.default
def run_default(
    incident_id: Annotated[
        OptionalText, Parameter(name="id", help="The incident to show. Without it, incidents are listed.")
    ] = None,
    /,
    *,
    channels: _Channels = None,
    open_only: _OpenOnly = False,
    limit: _Limit = _DEFAULT_LIMIT,
    output_format: OutputFormat = "table",
    options: CommonOptions = DEFAULT_OPTIONS,
) -> None:
    if incident_id:
        run_show(incident_id, output_format=output_format, options=options)
    else:
        run_list(channels=channels, open_only=open_only, limit=limit, output_format=output_format, options=options)


@app.command(name="list", help="List incidents.")
def run_list(
    *,
    channels: _Channels = None,
    open_only: _OpenOnly = False,
    limit: _Limit = _DEFAULT_LIMIT,
    output_format: OutputFormat = "table",
    options: CommonOptions = DEFAULT_OPTIONS,
) -> None:
    async def list_and_print(storage: StorageContext) -> None:
        now = await storage.clock.get_time()
        incidents = await IncidentRepository(storage).list_incidents(channels, open_only=open_only, limit=limit + 1)
        has_more = len(incidents) > limit
        if output_format == "json":
            print_json({"incidents": incidents[:limit], "more": has_more})
        elif incidents:
            print_incident_table(incidents[:limit], now, storage.config.timezone)
            if has_more:
                print("There are older incidents; raise --limit.")
        elif open_only:
            print("No open incidents to list.")
        else:
            print("No incidents to list. They are kept for 30 days.")

    run_with_storage(options, list_and_print)


@app.command(name="show", help="Show an incident and its evidence.")
def run_show(
    incident_id: Annotated[RequiredText, Parameter(name="id", help="An id from `payrate incidents`.")],
    /,
    *,
    output_format: OutputFormat = "table",
    options: CommonOptions = DEFAULT_OPTIONS,
) -> None:
    async def read_and_print(storage: StorageContext) -> None:
        details = await IncidentRepository(storage).get_details(incident_id.lower())
        if details is None:
            raise PayrateError(
                f"there is no incident {escape_control_characters(incident_id)}; "
                "`payrate incidents` lists those of the last 30 days"
            )
        if output_format == "json":
            incident_fields = msgspec.to_builtins(details.incident)
            print_json(incident_fields | {"evidence": details.evidence, "curve": details.time_series})
        else:
            print_incident_details(details, await storage.clock.get_time(), storage.config.timezone)

    run_with_storage(options, read_and_print)
