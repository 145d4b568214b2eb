"""Describes a rejected message without its values, which may be cardholder or personal data."""

import re
from types import NoneType

import msgspec

from exporter.domain.escaping import escape_control_characters
from exporter.domain.masking import NUMBER_MASK, mask_name
from exporter.ingest.decoding import DECODE_ERRORS

_MAX_OUTPUT_LENGTH = 600
_MAX_DEPTH = 6
_MAX_PARSED_BYTES = 65_536
# An identifier of up to 40 characters without four consecutive digits. Any other key may itself be data.
_FIELD_NAME = re.compile(r"(?!.*\d{4})[^\W\d][\w.-]{0,39}")
_QUOTED_STRING = re.compile(r"""(?<!\w)(['"])(?:\\.|(?!\1).)*\1""")
# payrate's errors quote every value from the message. A library's error may contain an unquoted card number.
_LONG_NUMBER = re.compile(r"\d(?:[ -]?\d){11,}")
_LETTER = re.compile(r"[^\W\d]")
_DIGIT = re.compile(r"\d")
_TYPE_NAMES = frozendict({str: "text", int: "number", float: "number", bool: "boolean", NoneType: "null"})


def redact_error_message(error: str) -> str:
    """Masks the letters and digits of each quoted value in `error`: '02/01/2027' becomes '99/99/9999'."""
    redacted = _QUOTED_STRING.sub(_mask_alphanumerics, error[:_MAX_OUTPUT_LENGTH])
    return escape_control_characters(_LONG_NUMBER.sub(NUMBER_MASK, redacted))


def _mask_alphanumerics(match: re.Match[str]) -> str:
    return _DIGIT.sub("9", _LETTER.sub("a", match[0]))


def describe_json_structure(message: bytes) -> str:
    """Returns the keys and value types of `message`, such as `{order: {id: number}, status: text}`."""
    if len(message) > _MAX_PARSED_BYTES:
        return f"{len(message)} bytes"
    try:
        description = _describe_elements(msgspec.json.Decoder().decode_lines(message), depth=0)
    except DECODE_ERRORS:
        return f"{len(message)} bytes, not JSON"
    if len(description) > _MAX_OUTPUT_LENGTH:
        return description[:_MAX_OUTPUT_LENGTH] + "…"
    return description


def _describe_value(value: object, depth: int) -> str:
    if depth > _MAX_DEPTH:
        return "…"
    if isinstance(value, dict):
        members = (f"{_redact_key(key)}: {_describe_value(member, depth + 1)}" for key, member in value.items())
        return "{" + ", ".join(dict.fromkeys(members)) + "}"
    if isinstance(value, list):
        return "[" + _describe_elements(value, depth + 1) + "]"
    return "empty" if value == "" else _TYPE_NAMES[type(value)]


def _describe_elements(values: list[object], depth: int) -> str:
    """Lists each distinct structure once."""
    return ", ".join(dict.fromkeys(_describe_value(value, depth) for value in values))


def _redact_key(key: str) -> str:
    is_field_name = _FIELD_NAME.fullmatch(key) and mask_name(key) == key
    return key if is_field_name else "?"
