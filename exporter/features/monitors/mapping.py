"""Maps a monitor's messages to events, as configured under its `fields`."""

from bisect import bisect_right
from collections.abc import Sequence
from math import inf, nan
from typing import Any

from exporter.config.sources import FieldSelector
from exporter.domain.events import InvalidEvent
from exporter.features.monitors.models import Monitor, MonitorEvent
from exporter.ingest.field_checks import InvalidEventError, validate_name
from exporter.ingest.field_selectors import SelectorsByField, describe_paths, list_paths
from exporter.ingest.items import ItemBatch, Mapper, RawMessage
from exporter.ingest.message_parser import MessageParser


class MonitorMapper(Mapper[MonitorEvent]):
    id_fields = ("id",)

    def __init__(self, monitor: Monitor) -> None:
        self._monitor_name = monitor.name
        self._max_id_bytes = monitor.config.limits.id_bytes
        self._has_value = monitor.settings.kind == "slow"
        self.selectors_by_field = _build_selectors(monitor)
        self.required_fields = ("id", "key", "value") if self._has_value else ("id", "key")
        self.parser = MessageParser(list_paths(self.selectors_by_field), monitor.settings.each or [])

    def map_events(self, items: ItemBatch) -> list[MonitorEvent | InvalidEvent]:
        null_column = [None] * items.item_count
        columns = [
            items.select_field(self.selectors_by_field, field) or null_column
            for field in MonitorEvent.__struct_fields__
        ]
        events = list(map(self._build_event, *columns, strict=True))
        for index, error in items.errors.items():
            events[index] = error
        return events

    def apply_broker_timestamps(
        self, events: list[MonitorEvent | InvalidEvent], messages: Sequence[RawMessage], end_indexes: list[int]
    ) -> None:
        for index, event in enumerate(events):
            if type(event) is MonitorEvent and event.time is None:
                _, event.time = messages[bisect_right(end_indexes, index)]

    def _build_event(self, event_id: Any, key: Any, value: Any, time: Any) -> MonitorEvent | InvalidEvent:
        try:
            event_id = self._parse_name("id", event_id)
            key = self._parse_name("key", key).strip()
            if time is not None and type(time) not in (int, float, str):
                raise self._make_field_error("time", time, "text or a number")
            return MonitorEvent(event_id, key, self._parse_value(value) if self._has_value else None, time)
        except InvalidEventError as error:
            return error.invalid_event

    def _parse_name(self, field: str, value: Any) -> str:
        if type(value) is not str and type(value) is not int:
            raise self._make_field_error(field, value, "text or a whole number")
        return validate_name(field, str(value), self._max_id_bytes)

    def _parse_value(self, value: Any) -> float:
        try:
            number = float(value) if type(value) in (int, float, str) else nan
        except ValueError, OverflowError:
            number = nan
        if not 0 <= number < inf:
            raise self._make_field_error("value", value, "a number from 0 up, with a point for decimals and no unit")
        return number

    def _make_field_error(self, field: str, value: Any, expected: str) -> InvalidEventError:
        paths = describe_paths(self.selectors_by_field[field])
        location = paths or f"monitors.{self._monitor_name}.fields.{field}"
        if value is None:
            return InvalidEventError(f"found no {field} at {location}")
        return InvalidEventError(f"{field}, at {location}, is not {expected}")


def _build_selectors(monitor: Monitor) -> SelectorsByField:
    settings = monitor.settings
    default_key_selectors = [FieldSelector("key")]
    if settings.kind != "top":
        default_key_selectors.append(FieldSelector(value=monitor.name))
    default_value_selectors = [FieldSelector("value")] if settings.kind == "slow" else []
    return {
        "id": settings.fields.id,
        "key": settings.fields.key or default_key_selectors,
        "value": settings.fields.value or default_value_selectors,
        "time": [FieldSelector("time")] if settings.fields.time is None else settings.fields.time,
    }
