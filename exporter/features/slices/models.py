"""The types that the readers of slices return."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

# Stands for the values that are not listed. An event's own `(other)` is escaped when it is read.
OTHER_VALUE = "(other)"
SUBCHANNEL_DIMENSION = "subchannel"

# Orders by outcome index, then by value.
type ValueCounts = list[dict[str, int]]


class SliceGroup(NamedTuple):
    """The slices that partition the orders of `channel` that have `dimension`."""

    channel: str
    dimension: str


class AmountSum(NamedTuple):
    order_count: int
    amount: Decimal


# asyncio calls repr() on a task's result.
@dataclass(frozen=True, repr=False)
class RecentOrders:
    """The orders whose result time is in (start_time, end_time], in no particular order."""

    start_time: int
    end_time: int
    # The columns of every row: time, subchannel and reason, then the dimensions, `amount` and `latency_ms` that occur.
    # An absent subchannel or reason is empty, and any other absent field is None. An amount is text like `12.5 EUR`.
    column_names: tuple[str, ...]
    # By channel, then by outcome index.
    rows_by_channel: dict[str, list[list[tuple[Any, ...]]]]
