"""Reads the objects of a JSON file in batches. A batch ends before any read that could block."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from exporter.domain.events import InvalidEvent
from exporter.ingest.decoding import DECODE_ERRORS, LENIENT_JSON_DECODER, escape_lone_surrogates
from exporter.ingest.detail_values import replace_non_finite_literals
from exporter.ingest.files.text_reader import BYTE_ORDER_MARK, MAX_RECORD_LENGTH, TextReader
from exporter.ingest.message_parser import NOT_AN_OBJECT

_VALUE_SEPARATOR = re.compile(r"[\s,\[\]]*")


class ObjectBatch(NamedTuple):
    line_numbers: Sequence[int]  # the first line of each object
    objects: Sequence[dict[str, Any] | InvalidEvent]


def try_decode_lines(block: str, decoder: msgspec.json.Decoder[Any]) -> list[Any] | None:
    """Decodes `block` in one call. Returns None unless there is one value of the decoder's type per line."""
    try:
        values = decoder.decode_lines(block)
    except DECODE_ERRORS:
        return None
    return values if len(values) == block.count("\n") + 1 else None


def decode_json_lines(first_line_number: int, block: str, decoder: msgspec.json.Decoder[Any]) -> ObjectBatch:
    """Decodes line by line only if the whole block fails, so that a malformed line does not affect the others."""
    values = try_decode_lines(block, decoder)
    if values and set(map(type, values)) == {dict}:
        return ObjectBatch(range(first_line_number, first_line_number + len(values)), values)

    line_numbers = []
    objects = []
    for line_number, line in enumerate(block.split("\n"), first_line_number):
        # Concatenated files have a byte order mark at the start of each original file.
        if document := line.strip().removeprefix(BYTE_ORDER_MARK).removesuffix(","):
            line_numbers.append(line_number)
            objects.append(_decode_object(document, decoder))
    return ObjectBatch(line_numbers, objects)


def read_multiline_json(text: TextReader, decoder: msgspec.json.Decoder[Any]) -> Iterator[ObjectBatch]:
    """Streams the elements of an array, or a sequence of objects that span several lines each.

    msgspec cannot decode incrementally, so the standard library's decoder finds the end of each value first.
    """
    chunks = text.read_chunks()
    buffer = ""
    start = 0
    line_number = 1
    line_numbers: list[int] = []
    objects: list[dict[str, Any] | InvalidEvent] = []
    while True:
        separator = _VALUE_SEPARATOR.match(buffer, start)
        assert separator  # the pattern matches the empty string
        start = separator.end()
        line_number += separator[0].count("\n")
        try:
            _, end = LENIENT_JSON_DECODER.raw_decode(buffer, start)
        except (json.JSONDecodeError, RecursionError) as error:
            yield ObjectBatch(line_numbers, objects)
            line_numbers = []
            objects = []
            # The value may be incomplete rather than malformed, so retry with the next chunk appended.
            if len(buffer) - start <= MAX_RECORD_LENGTH and (chunk := next(chunks, None)):
                buffer = buffer[start:] + chunk
                start = 0
                continue
            if start == len(buffer):
                return
            reason = error.msg if isinstance(error, json.JSONDecodeError) else "nested too deeply"
            raise text.make_error(f"not valid JSON: {reason}", line_number) from None
        line_numbers.append(line_number)
        objects.append(_decode_object(buffer[start:end], decoder))
        line_number += buffer.count("\n", start, end)
        start = end


def _decode_object(document: str, decoder: msgspec.json.Decoder[Any]) -> dict[str, Any] | InvalidEvent:
    encoded = replace_non_finite_literals(document.encode())
    try:
        # Only a \u escape can encode a lone surrogate, which msgspec rejects.
        value = decoder.decode(escape_lone_surrogates(encoded) if "\\u" in document else encoded)
    except DECODE_ERRORS as error:
        return InvalidEvent(f"not valid JSON: {error}")
    return value if isinstance(value, dict) else NOT_AN_OBJECT
