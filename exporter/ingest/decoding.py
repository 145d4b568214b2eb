"""Decodes events from JSON. An invalid event does not affect the other events in the same body."""

import codecs
import json
import re
from collections.abc import Callable
from functools import cache, partial

import msgspec

from exporter.domain.events import Event, InvalidEvent
from exporter.ingest.detail_values import replace_non_finite_literals

DECODE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
# A response lists at most this many rejections. After that, lines that are too short to be events are skipped.
MAX_LISTED_REJECTIONS = 1000
# A body may hold this many values more than the number of events that fit in it. This bounds the decoding time.
MAX_EXCESS_VALUES = 50_000
# Finds the end of a value, even one that holds NaN, which msgspec rejects. `len` avoids converting huge integers.
LENIENT_JSON_DECODER = json.JSONDecoder(parse_int=len)

_MIN_EVENT_BYTES = len('{"order_id":1,"channel":1,"status":1}')
_NONBLANK_LINE = re.compile(rb"\S[^\r\n]*")
_EVENT_SIZED_LINE = re.compile(rb"[\r\n][^\r\n]{%d,}" % _MIN_EVENT_BYTES)
_VALUE_SEPARATOR = re.compile(r"[\s,]+|(?<=\})|\Z", re.ASCII)
_LONE_SURROGATE = re.compile(rb"\\(?=ud[89ab]..(?!\\ud[c-f])|(?<!\\ud[89ab]..\\)ud[c-f])", re.IGNORECASE)
# The starts of an array and of an indented object, neither of which is JSON Lines.
_MULTILINE_DOCUMENT_PREFIXES = (b"[", b"{\n", b"{\r")


@cache
def get_event_decoder(event_type: type[Event]) -> msgspec.json.Decoder[Event]:
    return msgspec.json.Decoder(event_type)


@cache
def _get_array_decoder(event_type: type[Event]) -> msgspec.json.Decoder[list[Event]]:
    return msgspec.json.Decoder(list[event_type])  # type: ignore[valid-type]


def decode_events(body: bytes, event_type: type[Event] = Event) -> list[Event | InvalidEvent]:
    """Decodes an object, an array or JSON Lines. For speed, `body` is split only if a single typed pass fails."""
    try:
        if body.startswith(b"["):
            return list(_get_array_decoder(event_type).decode(body))
        return list(get_event_decoder(event_type).decode_lines(body))
    except DECODE_ERRORS:
        return decode_leniently(body, partial(_decode_event, get_event_decoder(event_type)))


def decode_leniently[T](body: bytes, decode_value: Callable[[bytes], T | InvalidEvent]) -> list[T | InvalidEvent]:
    """Splits `body` into JSON values, or into lines if it has a syntax error, and decodes them separately."""
    body = escape_lone_surrogates(body.removeprefix(codecs.BOM_UTF8).strip())
    try:
        return [decode_value(document) for document in _split_json_values(body)]
    except (ValueError, RecursionError) as error:
        events = _decode_lines(body, decode_value)
        if body.startswith(_MULTILINE_DOCUMENT_PREFIXES) and not any(
            isinstance(event, Event | dict) for event in events
        ):
            return [InvalidEvent(f"not valid JSON, so no event was read: {error}")]
        return events


def escape_lone_surrogates(body: bytes) -> bytes:
    """Turns each unpaired surrogate escape into literal text, so that a reason truncated inside an emoji is valid.

    The escape is not replaced with U+FFFD, because distinct ids must stay distinct.
    """
    if not _LONE_SURROGATE.search(body):
        return body
    return _LONE_SURROGATE.sub(rb"\\\\", body.replace(b"\\\\", rb"\u005c"), count=MAX_EXCESS_VALUES)


def _split_json_values(body: bytes) -> list[bytes]:
    """Returns the items of an array, or the top-level values of concatenated JSON."""
    text = body.decode("latin-1")  # Character offsets equal byte offsets in this encoding.
    start = 0
    stop = len(text)
    if text.startswith("[") and text.endswith("]"):
        start = stop - len(text[1:].lstrip())
        stop -= 1
    values: list[bytes] = []
    while start < stop:
        _, end = LENIENT_JSON_DECODER.raw_decode(text, start)
        values.append(body[start:end])
        if len(values) > MAX_EXCESS_VALUES + end // _MIN_EVENT_BYTES:
            raise ValueError(f"over {MAX_EXCESS_VALUES} values are too short to be events")
        separator = _VALUE_SEPARATOR.match(text, end, stop)
        if not separator:
            raise json.JSONDecodeError("Expecting ',' delimiter", text, end)
        start = separator.end()
    return values


def _decode_lines[T](body: bytes, decode_value: Callable[[bytes], T | InvalidEvent]) -> list[T | InvalidEvent]:
    events: list[T | InvalidEvent] = []
    line_pattern = _NONBLANK_LINE
    position = 0
    invalid_count = 0
    while line := line_pattern.search(body, position):
        position = line.end()
        document = line[0].strip()
        if not document:
            continue
        event = decode_value(document.removesuffix(b","))
        events.append(event)
        if type(event) is InvalidEvent:
            invalid_count += 1
            if invalid_count > MAX_LISTED_REJECTIONS:
                line_pattern = _EVENT_SIZED_LINE
    return events


def _decode_event(decoder: msgspec.json.Decoder[Event], document: bytes) -> Event | InvalidEvent:
    try:
        return decoder.decode(replace_non_finite_literals(document))
    except msgspec.ValidationError as error:
        return InvalidEvent(str(error))
    except DECODE_ERRORS as error:
        return InvalidEvent(f"not valid JSON: {error}")
