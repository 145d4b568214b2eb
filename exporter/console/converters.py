"""Converts command-line tokens to values. The message of a ValueError is shown as a usage error."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from cyclopts import Token

type Converter[T] = Callable[[object, Sequence[Token]], T]

_MAX_PORT = 65535


class ListenAddress(NamedTuple):
    host: str
    port: int


def make_converter[T](parse: Callable[[str], T]) -> Converter[T]:
    """Returns a cyclopts converter for one value. If the option is repeated, its last value is used."""

    def convert_last_token(_type: object, tokens: Sequence[Token]) -> T:
        return parse(tokens[-1].value)

    return convert_last_token


def make_list_converter[T](parse: Callable[[str], T]) -> Converter[list[T]]:
    """Returns a cyclopts converter for a repeatable option."""

    def convert_tokens(_type: object, tokens: Sequence[Token]) -> list[T]:
        return [parse(token.value) for token in tokens]

    return convert_tokens


def parse_text(text: str) -> str:
    """Python decodes argument bytes that are not UTF-8 to surrogates, which cannot be sent to Redis."""
    try:
        text.encode()
    except UnicodeError:
        raise ValueError("the value is not UTF-8 text") from None
    return text


def parse_stripped_text(text: str) -> str:
    return parse_text(text).strip()


def parse_required_text(text: str) -> str:
    stripped_text = parse_stripped_text(text)
    if not stripped_text:
        raise ValueError("the value is empty")
    return stripped_text


def parse_listen_address(text: str) -> ListenAddress:
    host, separator, port = text.rpartition(":")
    if not separator or not port.isdecimal() or int(port) > _MAX_PORT:
        raise ValueError(f"{text!r} is not HOST:PORT")
    return ListenAddress(host.strip("[]") or "0.0.0.0", int(port))
