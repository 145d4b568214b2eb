"""`payrate order`."""

from collections.abc import Sequence
from datetime import tzinfo
from typing import Annotated

from cyclopts import Parameter

from exporter.console.converters import make_converter, parse_text
from exporter.console.options import DEFAULT_OPTIONS, CommonOptions, OutputFormat
from exporter.console.output import print_json, print_table
from exporter.console.storage import run_with_storage
from exporter.domain.durations import format_duration
from exporter.domain.escaping import escape_control_characters
from exporter.domain.times import format_time
lazy from exporter.counting.order_search import OrderSearchRepository
lazy from exporter.features.status.order_rows import OrderRow, build_order_rows
lazy from exporter.storage.context import StorageContext


def show_order(
    order_id: Annotated[
        str,
        Parameter(
            name="id",
            converter=make_converter(parse_text),
            help="The order id. Put -- before an id that starts with a dash.",
        ),
    ],
    /,
    *,
    output_format: OutputFormat = "table",
    options: CommonOptions = DEFAULT_OPTIONS,
) -> int:
    async def find_and_print(storage: StorageContext) -> int:
        records = await OrderSearchRepository(storage).find_order(order_id)
        if output_format == "json":
            print_json({"order_id": order_id, "counted": [record._asdict() for record in records]})
        elif records:
            _print_rows(build_order_rows(records), storage.config.timezone)
        else:
            retention = format_duration(storage.config.order_retention_seconds)
            print(
                f"Order {escape_control_characters(order_id)} is not stored. "
                f"An order is retained for {retention} after its result, unless its record was deleted to make room."
            )
        return 0 if records else 1

    return run_with_storage(options, find_and_print)


def _print_rows(rows: Sequence[OrderRow], timezone: tzinfo | None) -> None:
    """Of the optional columns, prints those that have a value."""
    optional_columns = {
        "reason": [row.order.reason or "" for row in rows],
        "amount": [row.amount for row in rows],
        "latency": [row.latency for row in rows],
        "dimensions": [", ".join(f"{name}={value}" for name, value in row.dimensions.items()) for row in rows],
    }
    columns = {
        "channel": [row.order.channel for row in rows],
        "subchannel": [row.order.subchannel for row in rows],
        "attempt": [row.order.attempt_id or "" for row in rows],
        "outcome": [row.order.outcome for row in rows],
        "since": [format_time(row.order.time, timezone) for row in rows],
        "confirmed": ["yes" if row.order.confirmed else "no" for row in rows],
        **{heading: cells for heading, cells in optional_columns.items() if any(cells)},
    }
    print_table(list(columns), zip(*columns.values(), strict=True))
