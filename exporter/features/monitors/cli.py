"""`payrate monitor`."""

import sys
from typing import Annotated

from cyclopts import Parameter

from exporter.config.loader import load_config
from exporter.console.options import DEFAULT_OPTIONS, CommonOptions, OptionalText, OutputFormat
from exporter.console.output import NumericHeading, print_json, print_table
from exporter.console.storage import run_with_storage
from exporter.domain.escaping import escape_control_characters
from exporter.domain.percent import format_percent
from exporter.domain.times import format_time
from exporter.features.monitors.models import RECENT_WINDOW, Monitor, MonitorReading, resolve_monitor
lazy from exporter.counting.models import RejectionSample
lazy from exporter.counting.rejections import RejectionRepository
lazy from exporter.features.monitors.repository import MonitorRepository, build_monitor_storage
lazy from exporter.storage.context import StorageContext

_MAX_PRINTED_REJECTIONS = 5


def show_monitor(
    name: Annotated[str, Parameter(help="A name under `monitors` in the config.")],
    key: Annotated[OptionalText, Parameter(help="The key to look up, such as a merchant.")] = None,
    /,
    *,
    output_format: OutputFormat = "table",
    options: CommonOptions = DEFAULT_OPTIONS,
) -> None:
    monitor = resolve_monitor(load_config(options.config_file), name)
    reading, rejections = run_with_storage(options, lambda storage: _read_counts_and_rejections(storage, monitor, key))
    if output_format == "json":
        print_json(reading)
        return
    _print_reading(reading, monitor)
    for rejection in rejections[:_MAX_PRINTED_REJECTIONS]:
        rejection_time = format_time(rejection.time, monitor.config.timezone)
        print(
            escape_control_characters(f"Rejected at {rejection_time}: {rejection.error}  {rejection.shape}"),
            file=sys.stderr,
        )


async def _read_counts_and_rejections(
    storage: StorageContext, monitor: Monitor, key: str | None
) -> tuple[MonitorReading, list[RejectionSample]]:
    reading = await MonitorRepository(storage, monitor).read_counts(key)
    if key:
        return reading, []
    return reading, await RejectionRepository(build_monitor_storage(storage, monitor)).read_samples()


def _print_reading(reading: MonitorReading, monitor: Monitor) -> None:
    print_table(
        ["key", "window", *(NumericHeading(name) for name in (*monitor.window_spec.outcomes, "complete"))],
        (
            [key, window, *counts.values(), format_percent(reading.completeness[window])]
            for key, counts_by_window in reading.counts.items()
            for window, counts in counts_by_window.items()
        ),
    )
    totals = f"events {reading.recent_event_count:,}, keys {reading.recent_key_count:,}"
    completeness = format_percent(reading.completeness[RECENT_WINDOW])
    print(f"\nLast {RECENT_WINDOW}, all keys: {totals}, {completeness} complete.", flush=True)
