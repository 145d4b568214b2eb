"""The tables of the slice ledger: one for each hour or day, and each dimension or the amounts. No I/O."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from compression import zstd
from datetime import tzinfo
from decimal import Context, Decimal, localcontext
from enum import StrEnum
from operator import add, itemgetter, sub
from typing import NamedTuple, Self

import msgspec

from exporter.counting.overlay import FileShare, limit_total
from exporter.domain.durations import DAY, HOUR
from exporter.domain.orders import AMOUNT_FIELD, LATENCY_FIELD
from exporter.domain.outcomes import OUTCOMES
from exporter.domain.times import floor_to_day, floor_to_hour, get_hour_offset_seconds
from exporter.features.slices.changes import FIXED_COLUMN_NAMES, OrderChanges, Row
from exporter.features.slices.models import OTHER_VALUE, AmountSum

# Wide enough that no sum of amounts, and no product with a rate, is rounded.
EXACT_CONTEXT = Context(prec=100)
# The limit on a dimension's values in a table, until it is truncated to the limit of its resolution.
MAX_OPEN_VALUES = 2000
# No amount has more decimal places, so the sums are stored as integers.
_AMOUNT_DECIMALS = 8
# A day has 25 hours when the clocks go back.
_MAX_DAY_SECONDS = DAY + HOUR

# A dimension's table has the orders of each outcome, by value.
# The table of AMOUNT_FIELD has the orders of each outcome and then the sum of each outcome, by currency.
type Table = dict[str, list[int]]
_decode_table = msgspec.json.Decoder(dict[str, list[int]]).decode


class Resolution(StrEnum):
    HOUR = "h"
    DAY = "d"

    @property
    def max_values(self) -> int:
        return 100 if self is Resolution.HOUR else 500

    @property
    def max_seconds(self) -> int:
        return HOUR if self is Resolution.HOUR else _MAX_DAY_SECONDS


class TableId(NamedTuple):
    resolution: Resolution
    start_time: int
    name: str  # a dimension, or AMOUNT_FIELD

    def format_field(self) -> str:
        return f"{self.resolution}:{self.start_time}:{self.name}"

    @classmethod
    def parse_field(cls, field: str) -> Self:
        resolution, start_time, name = field.split(":")
        return cls(Resolution(resolution), int(start_time), name)


def encode_table(table: Table) -> bytes:
    # MessagePack's integers are too small for the sums.
    return zstd.compress(msgspec.json.encode(table), level=1)


def decode_table(encoded_table: bytes | None) -> Table:
    return _decode_table(zstd.decompress(encoded_table)) if encoded_table else {}


def _floor_to_local_hour(timezone: tzinfo | None, time: int) -> int:
    return floor_to_hour(time, get_hour_offset_seconds(timezone, time))


def list_table_ids(name: str, start_time: int, end_time: int, timezone: tzinfo | None) -> Iterator[TableId]:
    """Yields the whole days in [start_time, end_time), and the hours that start in the rest of that range."""
    time = _floor_to_local_hour(timezone, start_time + HOUR - 1)
    while time < end_time:
        next_day = floor_to_day(timezone, time + _MAX_DAY_SECONDS)
        if time == floor_to_day(timezone, time) and next_day <= end_time:
            yield TableId(Resolution.DAY, time, name)
            time = next_day
        else:
            yield TableId(Resolution.HOUR, time, name)
            time += HOUR


def compute_deltas(changes: OrderChanges, timezone: tzinfo | None) -> dict[TableId, Table]:
    """Returns what `changes` add to each table."""
    hours_by_minute = {block.minute: _floor_to_local_hour(timezone, block.minute) for block in changes.blocks}
    rows_by_group: dict[tuple[int, int, int], list[Row]] = defaultdict(list)
    for minute, outcome_index, sign, rows in changes.blocks:
        rows_by_group[hours_by_minute[minute], outcome_index, sign] += rows

    deltas: dict[TableId, Table] = defaultdict(dict)
    for (hour, outcome_index, sign), rows in rows_by_group.items():
        for column, name in enumerate(changes.detail_names, len(FIXED_COLUMN_NAMES)):
            if name != LATENCY_FIELD:
                add_values = add_amounts if name == AMOUNT_FIELD else _add_dimension_values
                values = filter(None, map(itemgetter(column), rows))
                add_values(deltas[TableId(Resolution.HOUR, hour, name)], values, outcome_index, sign)
    for (_, hour, name), delta in list(deltas.items()):
        add_table(deltas[TableId(Resolution.DAY, floor_to_day(timezone, hour), name)], delta)
    return deltas


def _add_dimension_values(table: Table, values: Iterable[str], outcome_index: int, sign: int) -> None:
    for value, count in Counter(values).items():
        if (counts := table.get(value)) is None:
            counts = table[value] = [0] * len(OUTCOMES)
        counts[outcome_index] += sign * count


def add_amounts(table: Table, amounts: Iterable[str], outcome_index: int, sign: int) -> None:
    numbers_by_currency = defaultdict(list)
    for number, currency in map(str.split, amounts):
        numbers_by_currency[currency].append(number)
    with localcontext(EXACT_CONTEXT):
        for currency, numbers in numbers_by_currency.items():
            cells = table.setdefault(currency, [0] * (2 * len(OUTCOMES)))
            cells[outcome_index] += sign * len(numbers)
            total = sum(map(Decimal, numbers), Decimal())
            cells[len(OUTCOMES) + outcome_index] += sign * int(total.scaleb(_AMOUNT_DECIMALS))


def parse_amount_sums(cells: list[int]) -> list[AmountSum]:
    """`cells` are a row of the table of AMOUNT_FIELD. Returns the sum of each outcome."""
    return [
        AmountSum(order_count, Decimal(units).scaleb(-_AMOUNT_DECIMALS, EXACT_CONTEXT))
        for order_count, units in zip(cells[: len(OUTCOMES)], cells[len(OUTCOMES) :], strict=True)
    ]


def add_table(total: Table, table: Table) -> None:
    """Replaces the rows of `total` and never modifies one, so tables can share them."""
    for value, cells in table.items():
        total_cells = total.get(value)
        total[value] = list(map(add, total_cells, cells, strict=True)) if total_cells else cells


def sum_exact_rows(tables: Collection[Table]) -> Table:
    """A value is listed only if its counts are exact. One that may be in OTHER_VALUE in any table is added to it."""
    total: Table = {}
    for table in tables:
        add_table(total, table)
    truncated_tables = [table for table in tables if OTHER_VALUE in table]
    for value in [value for value in total if not all(value in table for table in truncated_tables)]:
        add_table(total, {OTHER_VALUE: total.pop(value)})
    return total


def subtract_live_orders(
    imported_table: Table, live_table: Table, share: FileShare, hour_counts: Sequence[int]
) -> Table:
    """Returns what to add to an hour's live table. `hour_counts` are the channel's, with the overlay applied.

    While those are the file's counts, the result is `imported_table` minus `live_table`, and can be negative.
    Otherwise it is the part of `imported_table` that live events have not counted, which may be an estimate.
    """
    has_file_counts = any(share.file_only_counts) and list(hour_counts) == [count or 0 for count in share.file_counts]
    # A value of one table may be in OTHER_VALUE of the other, so truncated tables cannot be subtracted by value.
    if has_file_counts and live_table and OTHER_VALUE not in live_table.keys() | imported_table.keys():
        difference = {value: [-cell for cell in cells] for value, cells in live_table.items()}
        add_table(difference, imported_table)
        return difference
    if all(file_count in (None, count) for file_count, count in zip(*share, strict=True)):
        return imported_table
    table: Table = {}
    for index, file_only_count in enumerate(share.file_only_counts):
        if not file_only_count:
            continue
        has_live_orders = file_only_count < (share.file_counts[index] or 0)
        # The cells of one outcome: its orders, and in the table of amounts their sum.
        outcome_cells = {}
        for value, cells in imported_table.items():
            live_cells = live_table.get(value, [0] * len(cells)) if has_live_orders else [0] * len(cells)
            outcome_cells[value] = [max(cell, 0) for cell in map(sub, cells, live_cells, strict=True)][
                index :: len(OUTCOMES)
            ]
        order_counts = {value: cells[0] for value, cells in outcome_cells.items() if cells[0]}
        for value, order_count in limit_total(order_counts, file_only_count).items():
            row = table.setdefault(value, [0] * len(imported_table[value]))
            row[index :: len(OUTCOMES)] = [cell * order_count // order_counts[value] for cell in outcome_cells[value]]
    return table


def apply_delta(table: Table, delta: Table) -> None:
    """A table with OTHER_VALUE lists no new value, so the orders of a value are either all listed or all not.

    That is what tells a later removal which row to decrement.
    """
    new_values = delta.keys() - table.keys()
    free_row_count = 0 if OTHER_VALUE in table else max(MAX_OPEN_VALUES - len(table), 0)
    if len(new_values) > free_row_count:
        new_rows = keep_largest_values({value: delta[value] for value in new_values}, free_row_count)
        delta = {value: cells for value, cells in delta.items() if value not in new_values} | new_rows
    add_table(table, delta)
    for value in delta:
        if min(table[value]) < 0:
            # A table that was replaced from a file may not have the order that leaves it.
            table[value] = [max(cell, 0) for cell in table[value]]
        if not any(table[value]):
            del table[value]


def is_oversized(table_id: TableId, table: Table) -> bool:
    """The currencies are a fixed list, and their sums must never be added."""
    return table_id.name != AMOUNT_FIELD and len(table) - (OTHER_VALUE in table) > table_id.resolution.max_values


def truncate_table(table_id: TableId, table: Table) -> Table:
    return keep_largest_values(table, table_id.resolution.max_values) if is_oversized(table_id, table) else table


def keep_largest_values(table: Table, value_count: int) -> Table:
    """Adds the other values to OTHER_VALUE."""
    values = table.keys() - {OTHER_VALUE}
    if len(values) <= value_count:
        return table
    largest_values = heapq.nlargest(value_count, values, key=lambda value: (sum(table[value]), value))
    kept_rows = {value: table[value] for value in largest_values}
    other_rows = [cells for value, cells in table.items() if value not in kept_rows]
    return kept_rows | {OTHER_VALUE: list(map(sum, zip(*other_rows, strict=True)))}
