"""Items, and the protocol of the mappers that turn them into events. An item is a JSON object or a CSV row."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from exporter.domain.events import InvalidEvent
from exporter.domain.json_paths import DocumentBatch
from exporter.ingest.field_selectors import Column, ColumnGetter, SelectorsByField, select_column
from exporter.ingest.message_parser import NOT_AN_OBJECT, MessageParser

type RawMessage = tuple[bytes, int | None]  # the body, and the broker's timestamp in epoch seconds


class ItemBatch(NamedTuple):
    """Column access to a batch of items."""

    get_column: ColumnGetter
    item_count: int
    errors: dict[int, InvalidEvent]  # by item index; the mapper adds its conversion errors

    def select_field(self, selectors_by_field: SelectorsByField, field: str) -> Column | None:
        """Returns the unconverted value of `field` for each item. May return None if no item has one."""
        return select_column(selectors_by_field[field], self.get_column, self.item_count)


def build_item_batch(json_values: Sequence[Any]) -> ItemBatch:
    errors = {
        index: value if type(value) is InvalidEvent else NOT_AN_OBJECT
        for index, value in enumerate(json_values)
        if type(value) is not dict
    }
    return ItemBatch(DocumentBatch(json_values).get_values, len(json_values), errors)


class Mapper[EventT](Protocol):
    """Maps the items of one source to events. Each method takes a whole batch, which avoids a call per event."""

    parser: MessageParser
    selectors_by_field: SelectorsByField
    required_fields: Sequence[str]  # a CSV header must have a column for each
    id_fields: Sequence[str]  # the fields that are checked for rounding in a CSV file

    def map_events(self, items: ItemBatch) -> list[EventT | InvalidEvent]:
        """Returns one event or error per item, in order."""

    def apply_broker_timestamps(
        self, events: list[EventT | InvalidEvent], messages: Sequence[RawMessage], end_indexes: list[int]
    ) -> None:
        """Sets the time of each event that has none to the timestamp of its message."""
