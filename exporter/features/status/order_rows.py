"""An order as the order page and `payrate order` show it: one row for the order, or for each attempt. No I/O."""

from collections.abc import Iterable
from typing import NamedTuple

from exporter.counting.models import CountedOrder
from exporter.domain.orders import AMOUNT_FIELD, LATENCY_FIELD


class OrderRow(NamedTuple):
    """An absent value is the empty string."""

    order: CountedOrder
    dimensions: dict[str, str]
    amount: str
    latency: str


def build_order_rows(counted_orders: Iterable[CountedOrder]) -> list[OrderRow]:
    """Omits the channel's item of an order that also has a subchannel's. A channel's rows are oldest first."""
    sorted_orders = sorted(
        counted_orders, key=lambda order: (order.channel, order.time, order.attempt_id or "", order.subchannel)
    )
    orders_by_attempt = {(order.channel, order.attempt_id): order for order in sorted_orders}
    return [_build_row(order) for order in orders_by_attempt.values()]


def _build_row(order: CountedOrder) -> OrderRow:
    fields = {name: str(value) for name, value in sorted(order.fields.items())}
    amount = fields.pop(AMOUNT_FIELD, "")
    latency_ms = fields.pop(LATENCY_FIELD, "")
    return OrderRow(order, fields, amount, f"{latency_ms} ms" if latency_ms else "")
