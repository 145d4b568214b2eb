"""Explains how events would be mapped, classified and counted, by running the pipeline's code without a write."""

from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any, NamedTuple

from exporter.config.schema import Config
from exporter.domain.durations import format_duration
from exporter.domain.events import EVENT_FIELDS, Event, InvalidEvent
from exporter.domain.outcomes import IGNORE, OUTCOMES, REFINABLE_OUTCOMES, UNKNOWN
from exporter.domain.series import Series
from exporter.domain.times import format_time
from exporter.ingest.batch import IngestResult
from exporter.ingest.classifier import EventClassifier, PaymentBatch
from exporter.ingest.decoding import decode_events
from exporter.ingest.details import UnusableFields
from exporter.ingest.field_selectors import SelectorsByField, describe_selector, select_column
from exporter.ingest.files.events import (
    EXACT_JSON_DECODER,
    EventBatch,
    convert_objects,
    mark_ambiguous_points,
    read_events,
    read_items,
)
from exporter.ingest.files.formats import FileFormat
from exporter.ingest.files.records import RecordReader
from exporter.ingest.items import ItemBatch, Mapper, build_item_batch
from exporter.ingest.mapping import EventMapper


class EventSample(NamedTuple):
    line_number: int
    event: Event | InvalidEvent
    origins: dict[str, str]  # where each field's value came from; the default is the field's name


def decode_message_samples(body: bytes, mapper: EventMapper | None, event_type: type[Event]) -> list[EventSample]:
    """Decodes `body` as the HTTP API and the queue consumers do. Every event has line number 1."""
    if mapper:
        items = build_item_batch(mapper.parser.parse_body(body))
        return list(_create_samples(repeat(1), mapper.map_events(items), items, mapper))
    return [EventSample(1, event, {}) for event in decode_events(body, event_type)]


def read_file_samples(records: RecordReader) -> Iterator[EventSample]:
    if mapper := records.mapper:
        for line_numbers, items in read_items(records, mapper):
            _, events = mark_ambiguous_points(records, EventBatch(line_numbers, mapper.map_events(items)))
            yield from _create_samples(line_numbers, events, items, mapper)
    elif records.file_format is FileFormat.CSV:
        for line_numbers, events in read_events(records):
            for line_number, event in zip(line_numbers, events, strict=True):
                yield EventSample(line_number, event, {})
    else:
        for batch in records.read_object_batches(EXACT_JSON_DECODER):
            line_numbers, events = convert_objects(records, batch)
            for line_number, event, fields in zip(line_numbers, events, batch.objects, strict=True):
                yield EventSample(line_number, event, _describe_normalized_keys(records, fields))


def _describe_normalized_keys(records: RecordReader, fields: dict[str, Any] | InvalidEvent) -> dict[str, str]:
    """Returns origins with a warning, because only the file reader normalizes keys such as `orderId`."""
    if isinstance(fields, InvalidEvent):
        return {}
    warning = "in a file only; HTTP and queues need it under `fields`"
    return {name: f"{key}, {warning}" for key in fields if (name := records.normalize_name(key)) != key}


def _create_samples(
    line_numbers: Iterable[int], events: Iterable[Event | InvalidEvent], items: ItemBatch, mapper: Mapper[Event]
) -> Iterator[EventSample]:
    return map(EventSample, line_numbers, events, _describe_origins(items, mapper.selectors_by_field), strict=False)


def _describe_origins(items: ItemBatch, selectors_by_field: SelectorsByField) -> list[dict[str, str]]:
    """Returns, for each item, a description of the selector that supplied each field."""
    origins: list[dict[str, str]] = [{} for _ in range(items.item_count)]
    for field, selectors in selectors_by_field.items():
        for selector in selectors:
            values = select_column([selector], items.get_column, items.item_count) or ()
            for item_origins, value in zip(origins, values, strict=False):
                if value is not None:
                    item_origins.setdefault(field, describe_selector(selector))
    return origins


class EventExplainer:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._classifier = EventClassifier(config)

    def explain_event(self, sample: EventSample, now: int) -> dict[str, Any]:
        """Returns one element of `events` in the JSON of `payrate explain`. Its keys are a public interface."""
        line_number, event, origins = sample
        if isinstance(event, InvalidEvent):
            return {"line": line_number, "fields": {}, "rejected": event.error}

        batch = PaymentBatch(self._classifier, now)
        result = batch.add_events([event])
        status_map = self._classifier.get_status_map(str(event.channel).strip(), event.source)
        reason = "" if event.reason is None else str(event.reason)
        outcome, status_rule, reason_rule = status_map.match_codes(str(event.status), reason)
        fields = self._describe_fields(
            event, origins, is_reason_used=outcome in REFINABLE_OUTCOMES or bool(reason_rule)
        )
        if result.rejected:
            return {"line": line_number, "fields": fields, "rejected": result.rejected[0].error}

        unusable_fields: UnusableFields = {}
        details = self._classifier.detail_reader.read_details(event, unusable_fields) or {}
        fields |= {name: {"value": value, "from": origins.get(name, name)} for name, value in details.items()}
        unusable = {name: {"error": error, "from": origins.get(name, name)} for name, error in unusable_fields.items()}
        timestamp = _get_first_timestamp(batch)
        is_too_old = timestamp is not None and timestamp <= now - self._config.order_retention_seconds
        uses_default_time = timestamp is not None and "time" not in fields
        return {
            "line": line_number,
            "fields": fields,
            "unusable": unusable,
            "time": None if timestamp is None else format_time(timestamp, self._config.timezone),
            "outcome": outcome or OUTCOMES[UNKNOWN],
            "decided_by": reason_rule or status_rule or "unmapped",
            "decided_on": "reason" if reason_rule else "status",
            "notes": self._build_notes(outcome, result, uses_default_time=uses_default_time, is_too_old=is_too_old),
        }

    def _describe_fields(self, event: Event, origins: dict[str, str], *, is_reason_used: bool) -> dict[str, Any]:
        """Returns the value and origin of each field that is set."""
        masked_values = self._mask_values(event, is_reason_used=is_reason_used)
        fields = {}
        for name in EVENT_FIELDS:
            value = getattr(event, name)
            if value is not None and value != "" and value is not False:
                fields[name] = {"value": masked_values.get(name, value), "from": origins.get(name, name)}
        return fields

    def _mask_values(self, event: Event, *, is_reason_used: bool) -> dict[str, str]:
        """Returns, by field name, the text to display instead of the event's value."""
        masked_values = {"status": self._config.mask_code(str(event.status))}
        if is_reason_used:
            masked_values["reason"] = self._config.mask_code(str(event.reason))
        else:
            # A provider may put card data in the reason of a successful payment.
            masked_values["reason"] = "(not used, so not shown)"
        series = Series(str(event.channel).strip(), str(event.subchannel or "").strip())
        for name, value, masked_value in zip(Series._fields, series, self._config.mask_series(series), strict=True):
            if masked_value != value:
                masked_values[name] = masked_value
        return masked_values

    def _build_notes(
        self, outcome: str | None, result: IngestResult, *, uses_default_time: bool, is_too_old: bool
    ) -> list[str]:
        notes = []
        if outcome == IGNORE:
            notes.append("counted as ignored, and dropped")
        if not outcome:
            notes.append("the status is not mapped: list it under `statuses`, or give the channel a `preset`")
        if uses_default_time:
            notes.append("it has no time, so it takes the broker's timestamp or else the time of arrival")
        if is_too_old:
            retention = format_duration(self._config.order_retention_seconds)
            notes.append(f"over {retention} old (`order_retention`): sent now, it would not be counted")
        elif result.late:
            notes.append("late: it would count at its own time")
        return notes


def _get_first_timestamp(batch: PaymentBatch) -> int | None:
    """Returns None if `batch` has no rows, as for an ignored event."""
    for rows in batch.rows.values():
        for _order_id, _attempt_id, result, _index in rows:
            return int(result.time)
    return None
