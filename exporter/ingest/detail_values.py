"""Converts between JSON and the unvalidated values of an event's detail fields."""

import re
from decimal import Decimal, InvalidOperation
from typing import Any

import msgspec

from exporter.domain.events import DetailValue, Event

# No usable value is longer, even with every character escaped, under the default limits.id_bytes.
MAX_VALUE_LENGTH = 2048
# JSON has no NaN or Infinity. This number is out of range for every field, so it has the same effect.
_OUT_OF_RANGE_NUMBER = "1e999"
_STRUCTURE = msgspec.Raw(b"{}")
_OVERSIZED_VALUE = "x" * (MAX_VALUE_LENGTH + 1)
_NON_FINITE_LITERALS = (b"NaN", b"Infinity")
# Strings are consumed whole, so that only a literal outside them ends a match.
_TEXT_BEFORE_LITERAL = re.compile(
    rb"""((?:"(?:[^"\\]++|\\.)*+"?|[^"NI]++|(?!NaN|Infinity)[NI])*+)(NaN|Infinity)?""", re.DOTALL
)
_MAX_REPLACED_LITERALS = 100


def parse_exact_number(text: str) -> Decimal:
    """A `float_hook` for msgspec."""
    try:
        return Decimal(text)
    except InvalidOperation:
        return Decimal(_OUT_OF_RANGE_NUMBER)


_VALUE_DECODER = msgspec.json.Decoder(float_hook=parse_exact_number)


def replace_non_finite_literals(document: bytes) -> bytes:
    """Makes valid JSON of a document with the NaN or Infinity that Python writes, so only that field is invalid."""
    if not any(literal in document for literal in _NON_FINITE_LITERALS):
        return document
    replacement = _OUT_OF_RANGE_NUMBER.encode()
    return _TEXT_BEFORE_LITERAL.sub(
        lambda match: match[1] + replacement if match[2] else match[1], document, count=_MAX_REPLACED_LITERALS
    )


def to_detail_value(value: Any) -> DetailValue:
    """Converts a decoded JSON value. The result holds no reference to a structure."""
    if value is None or type(value) in (str, int):
        return value  # type: ignore[no-any-return]
    if type(value) in (dict, list):
        return _STRUCTURE
    return msgspec.Raw(str(value).lower().encode())  # a boolean or a number


def decode_detail_value(value: DetailValue | bytes) -> str | int | Decimal | bool | None:
    """Returns None for null and for blank text. The message of a ValueError follows the name of the field."""
    if value is None or isinstance(value, int):
        return value
    if len(value) > MAX_VALUE_LENGTH:
        raise ValueError("is too long")
    decoded = value
    if not isinstance(value, str):
        if bytes(value).startswith((b"{", b"[")):
            raise ValueError("is an object or an array")
        try:
            decoded = _VALUE_DECODER.decode(value)
        except ValueError:
            raise ValueError("is not valid UTF-8") from None
    return decoded.strip() or None if isinstance(decoded, str) else decoded  # type: ignore[return-value]


def truncate_oversized_values(event: Event) -> None:
    """Bounds the size of an event that is to be kept. Each value that was too long stays too long."""
    for attribute in event.attributes_by_detail_field.values():
        value = getattr(event, attribute)
        if isinstance(value, str | msgspec.Raw) and len(value) > MAX_VALUE_LENGTH:
            setattr(event, attribute, _OVERSIZED_VALUE)
