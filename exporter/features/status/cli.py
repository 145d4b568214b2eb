"""`payrate status`."""

from typing import Annotated

from cyclopts import Parameter

from exporter.console.options import DEFAULT_OPTIONS, DURATION_PARAMETER, CommonOptions, OutputFormat
from exporter.console.output import NumericHeading, print_json, print_table
from exporter.console.storage import run_with_storage
from exporter.domain.durations import format_duration
from exporter.domain.outcomes import OUTCOMES
from exporter.domain.percent import format_percent
from exporter.features.status.windows import DEFAULT_WINDOW_SECONDS
lazy from exporter.features.status.models import WindowStatus
lazy from exporter.features.status.service import build_status_service


def show_status(
    *,
    window_seconds: Annotated[
        int, DURATION_PARAMETER, Parameter(name="--window", show_default=format_duration, help="The window to show.")
    ] = DEFAULT_WINDOW_SECONDS,
    output_format: OutputFormat = "table",
    options: CommonOptions = DEFAULT_OPTIONS,
) -> None:
    statuses = run_with_storage(
        options, lambda storage: build_status_service(storage).read_window_statuses(window_seconds)
    )
    window = format_duration(window_seconds)
    if output_format == "json":
        print_json({"window": window, "channels": statuses})
    elif statuses:
        print(f"The last {window}, worst first:")
        numeric_headings = [NumericHeading(name) for name in ("realtime", "overall", *OUTCOMES, "complete")]
        rows = (_build_cells(status) for status in statuses)
        print_table(["channel", "subchannel", "owner", *numeric_headings], rows)
    else:
        print("No channels yet. POST an event to /api/v1/events.")


def _build_cells(status: WindowStatus) -> list[object]:
    return [
        status.channel,
        status.subchannel,
        status.owner,
        format_percent(status.realtime_ratio),
        format_percent(status.overall_ratio),
        *status.outcome_counts.values(),
        format_percent(status.completeness),
    ]
