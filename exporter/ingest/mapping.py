"""Maps a source's messages to payment events, as configured under `sources`.

This is a hot path, so it operates on columns. For a whole batch, each event field is selected as one list, its types
are checked with one set operation, and one `map` call constructs the events. A Python loop over the items runs only
for a column that needs conversion or a batch that lacks a required value.
"""

import time
from bisect import bisect_right
from collections.abc import Sequence
from decimal import Decimal
from functools import partial
from itertools import repeat
from types import NoneType
from typing import Any

from exporter.config.schema import Config
from exporter.config.sources import FieldSelector, Preset
from exporter.domain.errors import PayrateError
from exporter.domain.events import CONFIRMED_VALUES_BY_TEXT, EVENT_FIELDS, REQUIRED_EVENT_FIELDS, Event, InvalidEvent
from exporter.domain.outcomes import IGNORE, normalize_code
from exporter.domain.times import parse_time
from exporter.ingest.decoding import decode_events
from exporter.ingest.detail_values import to_detail_value
from exporter.ingest.field_selectors import Column, describe_paths, format_value, list_paths
from exporter.ingest.items import ItemBatch, Mapper, RawMessage
from exporter.ingest.message_parser import MessageParser
from exporter.ingest.messages import (
    DecodedMessages,
    MessageDecoder,
    has_broker_timestamps,
    map_messages,
    parse_messages,
)

ID_FIELDS = ("order_id", "attempt_id")
TIME_FIELDS = ("time", "received")
# The value types that each event field accepts without conversion.
_ACCEPTED_TYPES = frozendict(
    dict.fromkeys(EVENT_FIELDS, frozenset[type]({str, int, NoneType}))
    | dict.fromkeys(TIME_FIELDS, frozenset[type]({str, int, float, NoneType}))
    | {"confirmed": frozenset[type]({bool, NoneType})}
)
_ACCEPTED_DETAIL_TYPES = frozenset[type]({str, int, NoneType})


class EventMapper(Mapper[Event]):
    required_fields = REQUIRED_EVENT_FIELDS
    id_fields = ID_FIELDS

    def __init__(self, config: Config, source_name: str) -> None:
        self._config = config
        self._source_name = source_name
        self._event_type = config.event_type
        self._detail_fields = tuple(self._event_type.attributes_by_detail_field)
        source = config.sources[source_name]
        preset = source.preset or Preset()
        # Precedence: the source's `fields`, then the preset's, then the event field's name as a path.
        fields = (*EVENT_FIELDS, *self._detail_fields)
        selectors_by_field = {field: [FieldSelector(field)] for field in fields}
        if source.preset:
            selectors_by_field["channel"].append(FieldSelector(value=source_name))
        selectors_by_field |= preset.fields.get_configured_selectors() | source.fields.get_configured_selectors()
        # This omits the preset's selectors for detail fields that are not configured.
        self.selectors_by_field = {field: selectors_by_field[field] for field in fields}
        detail_paths = list_paths({field: selectors_by_field[field] for field in self._detail_fields})
        self.parser = MessageParser(list_paths(self.selectors_by_field), source.each or preset.each or [], detail_paths)
        self._timezone = source.timezone or preset.timezone

    def map_events(self, items: ItemBatch) -> list[Event | InvalidEvent]:
        events = self._build_events(items)
        for index, error in items.errors.items():
            events[index] = error
        return events

    def apply_broker_timestamps(
        self, events: list[Event | InvalidEvent], messages: Sequence[RawMessage], end_indexes: list[int]
    ) -> None:
        _apply_broker_timestamps(events, messages, end_indexes)

    def _build_events(self, items: ItemBatch) -> list[Event | InvalidEvent]:
        null_column = [None] * items.item_count
        columns = []
        for field in EVENT_FIELDS:
            values = items.select_field(self.selectors_by_field, field)
            columns.append(self._convert_column(field, values, items.errors) if values else null_column)
        detail_columns = [self._select_detail_column(items, field) or null_column for field in self._detail_fields]
        is_point_ambiguous = [False] * items.item_count
        events: list[Any] = list(
            map(self._event_type, *columns, repeat(self._source_name), is_point_ambiguous, *detail_columns)
        )
        required_columns = columns[: len(REQUIRED_EVENT_FIELDS)]
        if all(all(column) for column in required_columns):
            return events
        return [self._check_required_fields(event) for event in events]

    def _select_detail_column(self, items: ItemBatch, field: str) -> Column | None:
        values = items.select_field(self.selectors_by_field, field)
        if not values or _ACCEPTED_DETAIL_TYPES.issuperset(map(type, values)):
            return values
        return list(map(to_detail_value, values))

    def _convert_column(self, field: str, values: Column, errors: dict[int, InvalidEvent]) -> Column:
        """Returns `values` in the types of `field`, and adds an entry to `errors` for each that cannot be converted."""
        accepted_types = _ACCEPTED_TYPES[field]
        if not accepted_types.issuperset(map(type, values)):
            values = list(values)  # another field may use the same column
            for index, value in enumerate(values):
                if type(value) in accepted_types:
                    continue
                try:
                    values[index] = _convert_value(field, value)
                except ValueError as error:
                    errors.setdefault(
                        index, InvalidEvent(f"{field}, at {self._describe_field_paths(field)}, is {error}")
                    )
        if self._timezone and field in TIME_FIELDS:
            now = int(time.time())
            return [self._parse_source_time(value, now) if value else value for value in values]
        return values

    def _parse_source_time(self, value: Any, now: int) -> Any:
        """Applies the source's timezone. An invalid `value` is returned unchanged, for the pipeline to reject."""
        try:
            return parse_time(value, self._timezone, now)
        except ValueError:
            return value

    def _check_required_fields(self, event: Event) -> Event | InvalidEvent:
        """Returns `event`, or an error that names its first missing required field."""
        missing_fields = [field for field in REQUIRED_EVENT_FIELDS if getattr(event, field) is None]
        if not missing_fields:
            return event
        # A provider's non-payment notifications, such as "report available", have no order ID.
        if missing_fields == ["order_id"] and self._is_ignored(event):
            event.order_id = ""
            return event
        return InvalidEvent(f"found no {missing_fields[0]} at {self._describe_field_paths(missing_fields[0])}")

    def _is_ignored(self, event: Event) -> bool:
        status_map = self._config.build_status_map(str(event.channel).strip(), self._source_name)
        return status_map.get_outcome(str(event.status), str(event.reason or "")) == IGNORE

    def _describe_field_paths(self, field: str) -> str:
        """Returns the paths that `field` is read from, or its config key if it has only constants."""
        return describe_paths(self.selectors_by_field[field]) or f"sources.{self._source_name}.fields.{field}"


def _convert_value(field: str, value: Any) -> str | float | bool:
    """Converts a value whose type `field` does not accept. The message of the ValueError follows "FIELD is"."""
    if field == "confirmed":
        is_confirmed = CONFIRMED_VALUES_BY_TEXT.get(normalize_code(format_value(value)))
        if is_confirmed is None:
            raise ValueError("neither true nor false")
        return is_confirmed
    if field in TIME_FIELDS and type(value) is Decimal:
        return float(value)
    if type(value) is not bool:
        raise ValueError("neither text nor a whole number")
    return format_value(value)


def create_event_mapper(config: Config, source_name: str | None) -> EventMapper | None:
    """Returns None if there is no source, or if its messages are already in the event format."""
    if not source_name:
        return None
    if source_name not in config.sources:
        hint = f"it has {', '.join(config.sources)}" if config.sources else "name the config with --config.file"
        raise PayrateError(f"{source_name!r} is not under `sources` in the config; {hint}")
    source = config.sources[source_name]
    has_custom_format = source.preset or source.fields.get_configured_selectors() or source.each or source.timezone
    has_custom_codes = source.statuses or source.reasons
    return EventMapper(config, source_name) if has_custom_format or has_custom_codes or source.amount_unit else None


def decode_messages(
    mapper: EventMapper | None, messages: Sequence[RawMessage], max_body_bytes: int, event_type: type[Event] = Event
) -> DecodedMessages[Event]:
    """Without a `mapper`, the messages must be in the event format, and are decoded to `event_type`."""
    if mapper:
        return map_messages(mapper, messages, max_body_bytes)
    events, end_indexes = parse_messages(lambda body: decode_events(body, event_type), messages, max_body_bytes)
    if has_broker_timestamps(messages):
        _apply_broker_timestamps(events, messages, end_indexes)
    return events, end_indexes


def _apply_broker_timestamps(
    events: list[Event | InvalidEvent], messages: Sequence[RawMessage], end_indexes: list[int]
) -> None:
    for index, event in enumerate(events):
        # Confirmed events are ordered by their time, so they get no default.
        if isinstance(event, Event) and (event.time is None or event.time == "") and not event.confirmed:
            _, event.time = messages[bisect_right(end_indexes, index)]


def create_payment_decoder(config: Config, source_name: str) -> MessageDecoder[Event]:
    return partial(
        decode_messages,
        create_event_mapper(config, source_name),
        max_body_bytes=config.limits.body_bytes,
        event_type=config.event_type,
    )
