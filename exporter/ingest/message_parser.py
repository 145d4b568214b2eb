"""Splits a source's JSON messages into items. An item is the JSON object that is mapped to one event."""

from collections.abc import Iterable
from typing import Any, TypedDict

import msgspec

from exporter.domain.events import InvalidEvent
from exporter.domain.json_paths import ENVELOPE_KEY, DocumentBatch, parse_path
from exporter.ingest.decoding import DECODE_ERRORS, MAX_EXCESS_VALUES, decode_leniently
from exporter.ingest.detail_values import parse_exact_number, replace_non_finite_literals

NOT_AN_OBJECT = InvalidEvent("expected a JSON object")
_MIN_ITEM_BYTES = len('{"a":1,"b":1},')
_MAX_PRUNING_DEPTH = 6  # deeper values are decoded in full


class MessageParser:
    def __init__(self, field_paths: list[str], item_paths: list[str], exact_paths: Iterable[str] = ()) -> None:
        """`item_paths` is the config's `each`: the nested arrays that contain a message's items, outermost first.

        Keys that occur in neither `field_paths` nor `item_paths` may be omitted from the items.
        A fraction at one of `exact_paths` is decoded as a Decimal. Any other is a Decimal or a float.
        """
        self.item_paths = item_paths
        keys = {key for path in (*field_paths, *item_paths) for key in parse_path(path)}
        self.json_decoder = _create_pruning_decoder(keys, {_get_last_object_key(path) for path in exact_paths})

    def parse_body(self, body: bytes) -> list[Any]:
        """Returns the items of all messages in `body`. An error value replaces each malformed message."""
        try:
            messages = self.json_decoder.decode_lines(body)
        except DECODE_ERRORS:
            messages = decode_leniently(body, self._decode_message)
        items = _flatten_lists(messages)
        if self.item_paths:
            items = [item for message in items for item in self.extract_items(message)]
        # Bounds the number of rejections that one body can cause.
        if len(items) > MAX_EXCESS_VALUES + len(body) // _MIN_ITEM_BYTES:
            return [InvalidEvent(f"over {MAX_EXCESS_VALUES} values are too short to be events")]
        return items

    def extract_items(self, message: Any) -> list[Any]:
        """Returns the items, each with a reference to `message`. An object that lacks the array is itself an item."""
        items = [message]
        for path in self.item_paths:
            children = DocumentBatch(items).get_values(path)
            pairs = zip(items, children, strict=True)
            items = _flatten_lists(parent if child is None else child for parent, child in pairs)
        return [{**item, ENVELOPE_KEY: message} if type(item) is dict else item for item in items]

    def _decode_message(self, document: bytes) -> Any:
        try:
            return self.json_decoder.decode(replace_non_finite_literals(document))
        except DECODE_ERRORS as error:
            return InvalidEvent(f"not valid JSON: {error}")


def _get_last_object_key(path: str) -> str:
    keys = parse_path(path)
    return next((key for key in reversed(keys) if not key.lstrip("-").isdecimal()), keys[-1])


def _create_pruning_decoder(keys: set[str], exact_keys: set[str]) -> msgspec.json.Decoder[Any]:
    """Returns a decoder that skips every object member whose key is not in `keys`.

    Most of a provider's notification is never read, and skipping a value is several times faster than allocating it.
    """
    float_hook = parse_exact_number if exact_keys else None  # msgspec applies it only to untyped values
    if not all(key.isascii() for key in keys):  # msgspec would skip a non-ASCII key of a TypedDict
        return msgspec.json.Decoder(float_hook=float_hook)
    value_type: Any = Any
    for _ in range(_MAX_PRUNING_DEPTH):
        member_types = dict.fromkeys(keys, value_type) | dict.fromkeys(exact_keys, Any)
        PrunedObject = TypedDict("PrunedObject", member_types, total=False)  # type: ignore[misc]
        value_type = PrunedObject | list[value_type] | str | int | float | bool | None
    return msgspec.json.Decoder(value_type, float_hook=float_hook)


def _flatten_lists(values: Iterable[Any]) -> list[Any]:
    """Flattens one level of nesting."""
    flattened: list[Any] = []
    for value in values:
        if type(value) is list:
            flattened.extend(value)
        else:
            flattened.append(value)
    return flattened
