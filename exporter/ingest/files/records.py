"""Reads the records of a CSV or JSON file with normalized field names: `Order ID` becomes `order_id`."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from exporter.domain.events import EVENT_FIELDS, Event, InvalidEvent
from exporter.ingest.field_selectors import list_paths
from exporter.ingest.files.csv_rows import RowBatch, read_csv_rows
from exporter.ingest.files.formats import FileFormat, detect_format
from exporter.ingest.files.json_objects import ObjectBatch, decode_json_lines, read_multiline_json
from exporter.ingest.files.text_reader import TextReader, open_text
from exporter.ingest.items import Mapper

UNTYPED_JSON_DECODER = msgspec.json.Decoder()
_NAME_CACHE_SIZE = 1024
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")
_WORD = re.compile(r"[^\W_]+")


class Record(NamedTuple):
    line_number: int
    fields: dict[str, Any] | InvalidEvent  # CSV values are stripped strings


class RecordReader:
    """A single-pass reader. `names` are the normalized names in the CSV header or in the first JSON object."""

    def __init__(
        self, text: TextReader, expected_names: Collection[str], mapper: Mapper[Any] | None, event_type: type[Event]
    ) -> None:
        self.event_type = event_type
        self.text_reader = text
        self.mapper = mapper
        mapped_paths = list_paths(mapper.selectors_by_field) if mapper else []
        # Keyed by the name without case and separators.
        self._canonical_names = {"".join(_split_words(name)): name for name in (*mapped_paths, *expected_names)}
        # Cached because it is called for every key of every JSON object.
        self.normalize_name = lru_cache(maxsize=_NAME_CACHE_SIZE)(self._compute_normalized_name)
        detection = detect_format(text, self._canonical_names.values(), self.normalize_name)
        self.file_format = detection.file_format
        self.field_names = detection.field_names
        self.csv_header = detection.csv_header

    def __iter__(self) -> Iterator[Record]:
        if self.file_format is FileFormat.CSV:
            return self._read_csv_records()
        return self._read_json_records()

    def read_row_batches(self) -> Iterator[RowBatch]:
        """Requires a CSV file."""
        assert self.csv_header
        return read_csv_rows(self.text_reader, self.csv_header.line_number, self.csv_header.delimiter)

    def read_object_batches(self, decoder: msgspec.json.Decoder[Any] = UNTYPED_JSON_DECODER) -> Iterator[ObjectBatch]:
        """Requires a JSON file. The keys are not normalized."""
        if self.file_format is FileFormat.MULTILINE_JSON:
            return read_multiline_json(self.text_reader, decoder)
        return (
            decode_json_lines(line_number, block, decoder) for line_number, block in self.text_reader.read_line_blocks()
        )

    def normalize_keys(self, fields: dict[str, Any] | InvalidEvent) -> dict[str, Any] | InvalidEvent:
        if isinstance(fields, InvalidEvent):
            return fields
        return dict(zip(map(self.normalize_name, fields), fields.values(), strict=True))

    def _read_csv_records(self) -> Iterator[Record]:
        for line_numbers, rows, errors in self.read_row_batches():
            for index, (line_number, cells) in enumerate(zip(line_numbers, rows, strict=True)):
                if index in errors:
                    yield Record(line_number, errors[index])
                else:
                    yield Record(line_number, dict(zip(self.field_names, map(str.strip, cells), strict=True)))

    def _read_json_records(self) -> Iterator[Record]:
        for line_numbers, objects in self.read_object_batches():
            yield from map(Record, line_numbers, map(self.normalize_keys, objects), strict=True)

    def _compute_normalized_name(self, name: str) -> str:
        """Returns the expected name that differs only in case and separators, or else `name` in snake case."""
        words = _split_words(name)
        return self._canonical_names.get("".join(words), "_".join(words))


def _split_words(name: str) -> list[str]:
    return _WORD.findall(_CAMEL_CASE_BOUNDARY.sub(" ", name).casefold())


@contextmanager
def open_records(
    path: Path | str,
    encoding: str = "utf-8",
    expected_names: Collection[str] = (),
    mapper: Mapper[Any] | None = None,
    event_type: type[Event] = Event,
) -> Iterator[RecordReader]:
    """A `path` of `-` is standard input. Without a `mapper`, events are read as `event_type`.

    A CSV header is recognized by the event's field names, the additional expected names and the mapper's paths.
    """
    with open_text(path, encoding) as text:
        yield RecordReader(
            text, [*EVENT_FIELDS, *event_type.attributes_by_detail_field, *expected_names], mapper, event_type
        )
