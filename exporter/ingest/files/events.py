"""Converts a file's records to batches of events.

This is a hot path. CSV is converted column by column and JSON Lines block by block, so that type dispatch happens
once per batch and the loops over the records run in C.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple

import msgspec

from exporter.domain.errors import PayrateError
from exporter.domain.events import CONFIRMED_VALUES_BY_TEXT, EVENT_FIELDS, REQUIRED_EVENT_FIELDS, Event, InvalidEvent
from exporter.domain.orders import AMOUNT_FIELD, LATENCY_FIELD
from exporter.ingest.decoding import get_event_decoder
from exporter.ingest.detail_values import parse_exact_number, to_detail_value
from exporter.ingest.files.csv_rows import RowBatch
from exporter.ingest.files.formats import FileFormat
from exporter.ingest.files.json_objects import ObjectBatch, decode_json_lines, try_decode_lines
from exporter.ingest.files.records import RecordReader
from exporter.ingest.items import ItemBatch, Mapper, build_item_batch
from exporter.ingest.mapping import ID_FIELDS, TIME_FIELDS

# Spreadsheets save a long numeric ID in this form, which loses digits.
_SCIENTIFIC_NOTATION = re.compile(r"\d[.,]\d+E\+\d+", re.IGNORECASE)
_EPOCH_DIGIT_COUNTS = (10, 13)  # seconds and milliseconds
_MAX_QUOTED_HEADER_LENGTH = 200
_MAX_QUOTED_CELL_LENGTH = 20
EXACT_JSON_DECODER = msgspec.json.Decoder(float_hook=parse_exact_number)
_KEY_DECODER = msgspec.json.Decoder(dict[str, msgspec.Raw])


class EventBatch[EventT = Event](NamedTuple):
    line_numbers: Sequence[int]  # the number of each event's first line
    events: Sequence[EventT | InvalidEvent]


def read_events(records: RecordReader) -> Iterator[EventBatch]:
    """Reads payment events. Yields each batch before any read that could block, so that a pipe adds no delay."""
    return (mark_ambiguous_points(records, batch) for batch in _read_event_batches(records))


def mark_ambiguous_points(records: RecordReader, batch: EventBatch) -> EventBatch:
    """A locale that separates thousands with a point separates decimals with a comma, and so cells with no comma."""
    if records.csv_header is None or records.csv_header.delimiter == ",":
        return batch
    attributes = records.event_type.attributes_by_detail_field
    for field in attributes.keys() & {AMOUNT_FIELD, LATENCY_FIELD}:
        for event in batch.events:
            if getattr(event, attributes[field], None) and isinstance(event, Event):
                event.is_point_ambiguous = True
    return batch


def _read_event_batches(records: RecordReader) -> Iterator[EventBatch]:
    if records.mapper:
        return read_mapped_events(records, records.mapper)
    if records.file_format is FileFormat.CSV:
        if missing_names := [name for name in REQUIRED_EVENT_FIELDS if name not in records.field_names]:
            raise _make_missing_column_error(records, missing_names)
        return (_convert_rows(records, batch) for batch in records.read_row_batches())
    if records.file_format is FileFormat.JSON_LINES:
        blocks = records.text_reader.read_line_blocks()
        return (_convert_json_lines(records, line_number, block) for line_number, block in blocks)
    return (convert_objects(records, batch) for batch in records.read_object_batches(EXACT_JSON_DECODER))


def read_mapped_events[EventT](records: RecordReader, mapper: Mapper[EventT]) -> Iterator[EventBatch[EventT]]:
    """`records` must have been opened with `mapper`, whose paths identify a CSV header."""
    for line_numbers, items in read_items(records, mapper):
        yield EventBatch(line_numbers, mapper.map_events(items))


def read_items(records: RecordReader, mapper: Mapper[Any]) -> Iterator[tuple[Sequence[int], ItemBatch]]:
    """Yields (line numbers, items) as input for `mapper`."""
    if records.file_format is FileFormat.CSV:
        return _read_csv_items(records, mapper)
    return _read_json_items(records, mapper)


def _read_json_items(records: RecordReader, mapper: Mapper[Any]) -> Iterator[tuple[Sequence[int], ItemBatch]]:
    parser = mapper.parser
    for line_numbers, messages in records.read_object_batches(parser.json_decoder):
        if not parser.item_paths:
            yield line_numbers, build_item_batch(messages)
            continue
        items = []
        item_line_numbers = []
        for line_number, message in zip(line_numbers, messages, strict=True):
            message_items = parser.extract_items(message)
            items += message_items
            item_line_numbers += [line_number] * len(message_items)
        yield item_line_numbers, build_item_batch(items)


def _read_csv_items(records: RecordReader, mapper: Mapper[Any]) -> Iterator[tuple[Sequence[int], ItemBatch]]:
    for field in mapper.required_fields:
        _require_mapped_column(records, mapper, field)
    for batch in records.read_row_batches():
        items = ItemBatch(partial(_get_column_by_name, records, batch), len(batch.rows), batch.errors)
        for field in mapper.id_fields:
            _reject_rounded_ids(field, items.select_field(mapper.selectors_by_field, field) or (), batch.errors)
        yield batch.line_numbers, items


def _require_mapped_column(records: RecordReader, mapper: Mapper[Any], field: str) -> None:
    """Raises unless `field` has an unconditional constant or the header has one of its columns."""
    paths = []
    for selector in mapper.selectors_by_field[field]:
        if selector.value and not selector.when:
            return
        paths += [selector.path] if selector.path else selector.join
    if not any(records.normalize_name(path) in records.field_names for path in paths):
        raise _make_missing_column_error(records, paths)


def _make_missing_column_error(records: RecordReader, expected_names: list[str]) -> PayrateError:
    assert records.csv_header
    actual_names = ", ".join(name for name in records.field_names if name)[:_MAX_QUOTED_HEADER_LENGTH]
    message = f"no column is named {' or '.join(expected_names)}; the header has {actual_names}"
    return records.text_reader.make_error(message, records.csv_header.line_number)


def _get_column_by_name(records: RecordReader, batch: RowBatch, name: str) -> Sequence[str | None]:
    """Returns None for every row if the file has no such column."""
    normalized_name = records.normalize_name(name)
    if normalized_name not in records.field_names:
        return [None] * len(batch.rows)
    return batch.get_column(records.field_names.index(normalized_name))


def _reject_rounded_ids(field: str, ids: Sequence[str | None], errors: dict[int, InvalidEvent]) -> None:
    for index, value in enumerate(ids):
        # The substring test avoids the slower regular expression for almost all IDs.
        if value and "+" in value and _SCIENTIFIC_NOTATION.fullmatch(value):
            errors.setdefault(index, InvalidEvent(f"a spreadsheet has rounded this {field}; export the column as text"))


def _convert_rows(records: RecordReader, batch: RowBatch) -> EventBatch:
    columns: list[Iterable[Any]] = []
    for field in msgspec.structs.fields(records.event_type):
        if field.encode_name in records.field_names:
            cells = batch.get_column(records.field_names.index(field.encode_name))
            columns.append(_parse_column(field.encode_name, cells, batch.errors))
        else:
            columns.append(repeat(field.default))
    events: list[Event | InvalidEvent] = list(map(records.event_type, *columns, strict=False))
    for index, error in batch.errors.items():
        events[index] = error
    return EventBatch(batch.line_numbers, events)


def _parse_column(field: str, cells: list[str], errors: dict[int, InvalidEvent]) -> Sequence[Any]:
    """Returns the values of `field`, and adds an entry to `errors` for each invalid cell."""
    if field in ID_FIELDS:
        _reject_rounded_ids(field, cells, errors)
    if field in REQUIRED_EVENT_FIELDS:
        return cells
    if field == "confirmed":
        return _parse_confirmed_column(cells, errors)
    if field in TIME_FIELDS:
        # The pipeline parses an epoch time much faster from an integer than from a string.
        return [int(cell) if len(cell) in _EPOCH_DIGIT_COUNTS and cell.isdecimal() else cell or None for cell in cells]
    return [cell or None for cell in cells]


def _parse_confirmed_column(cells: list[str], errors: dict[int, InvalidEvent]) -> list[bool | None]:
    values = list(map(CONFIRMED_VALUES_BY_TEXT.get, map(str.lower, cells)))
    for index, value in enumerate(values):
        if value is None:
            errors[index] = InvalidEvent(
                f"confirmed is {cells[index][:_MAX_QUOTED_CELL_LENGTH]!r}; write true or false"
            )
    return values


def _convert_json_lines(records: RecordReader, first_line_number: int, block: str) -> EventBatch:
    """Decodes `block` directly to events if possible, which avoids normalizing the keys of each line."""
    events = try_decode_lines(block, get_event_decoder(records.event_type))
    if events and _has_canonical_keys(records, block):
        return EventBatch(range(first_line_number, first_line_number + len(events)), events)
    return convert_objects(records, decode_json_lines(first_line_number, block, EXACT_JSON_DECODER))


def _has_canonical_keys(records: RecordReader, block: str) -> bool:
    """False if a key is a variant of a field name, such as `Time`, which the event decoder would ignore."""
    objects = try_decode_lines(block, _KEY_DECODER)
    if objects is None:
        return False
    fields = {*EVENT_FIELDS, *records.event_type.attributes_by_detail_field}
    return not any(records.normalize_name(key) in fields for key in set().union(*objects) - fields)


def convert_objects(records: RecordReader, batch: ObjectBatch) -> EventBatch:
    """`batch` must have been decoded with EXACT_JSON_DECODER."""
    events = [_convert_object(records.normalize_keys(fields), records.event_type) for fields in batch.objects]
    return EventBatch(batch.line_numbers, events)


def _convert_object(fields: dict[str, Any] | InvalidEvent, event_type: type[Event]) -> Event | InvalidEvent:
    if isinstance(fields, InvalidEvent):
        return fields
    attributes = event_type.attributes_by_detail_field
    detail_values = {attributes[field]: fields.pop(field) for field in attributes if field in fields}
    if Decimal in map(type, fields.values()):
        fields = {name: float(value) if type(value) is Decimal else value for name, value in fields.items()}
    try:
        event = msgspec.convert(fields, event_type)
    except msgspec.ValidationError as error:
        return InvalidEvent(str(error))
    for attribute, value in detail_values.items():
        setattr(event, attribute, to_detail_value(value))
    return event
