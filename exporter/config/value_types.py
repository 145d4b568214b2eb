"""Scalar config types. Each is `Annotated` with a parser, which the loader calls with the scalar's source text."""

import difflib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Annotated
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo, available_timezones

from exporter.domain.durations import parse_duration
from exporter.domain.json_paths import parse_path
from exporter.domain.outcomes import IGNORE, OUTCOMES

BOOLEANS_BY_TEXT = frozendict({"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False})
# A dataclass field with this metadata collects all the keys of its section that end in the given suffix.
KEY_SUFFIX_METADATA = "suffix"
# A dict field with this metadata collects the keys of its section that name no other field.
OTHER_KEYS_METADATA = "other_keys"
_MIN_SECRET_LENGTH = 8
# Removes the floating-point error of dividing a percentage by 100.
_RATIO_DECIMAL_PLACES = 10


class ConfigValidationError(ValueError):
    """A section failed validation. `path` holds the keys from that section to the invalid value."""

    def __init__(self, message: str, *path: str) -> None:
        super().__init__(message)
        self.path = path


def describe_unknown_key(unknown_key: str, valid_keys: list[str]) -> str:
    if close_matches := difflib.get_close_matches(unknown_key, valid_keys, n=1):
        return f"unknown key; did you mean `{close_matches[0]}`?"
    return f"unknown key; the keys here are {', '.join(valid_keys)}"


def parse_ratio(text: str) -> float:
    with suppress(ValueError):
        number = float(text.removesuffix("%").replace(",", "."))
        ratio = round(number / 100, _RATIO_DECIMAL_PLACES) if text.endswith("%") else number
        if 0 < ratio < 1:
            return ratio
    raise ValueError(f"{text!r} is not a ratio between 0 and 1; write it like 0.9 or 90%")


def parse_positive_integer(text: str) -> int:
    if not text.replace("_", "").isdecimal() or not int(text):
        raise ValueError(f"{text!r} is not a whole number above 0")
    return int(text)


def _parse_amount(text: str) -> float:
    if not re.fullmatch(r"\d[\d_]{0,14}(\.\d+)?", text) or not (number := float(text)):
        raise ValueError(f"{text!r} is not a number above 0; write it like 200 or 0.5")
    return int(number) if number.is_integer() else number


@cache
def _parse_timezone(text: str) -> ZoneInfo:
    for name in available_timezones():
        if name.lower() == text.lower():
            return ZoneInfo(name)
    raise ValueError(f"{text!r} is not a time zone; use a name such as Asia/Shanghai or UTC")


def make_url_parser(schemes: tuple[str, ...], example: str) -> Callable[[str], str]:
    def parse_url(text: str) -> str:
        with suppress(ValueError):  # The message from urlsplit() may quote a password.
            parsed_url = urlsplit(text)
            if parsed_url.scheme in schemes and parsed_url.hostname and parsed_url.port != 0:
                return text
        raise ValueError(f"expected a URL such as {example}; check the port, and percent-encode a password")

    return parse_url


def _parse_secret(text: str) -> str:
    if len(text) < _MIN_SECRET_LENGTH:
        raise ValueError(f"a credential needs at least {_MIN_SECRET_LENGTH} characters")
    return text


def validate_field_path(text: str) -> str:
    parse_path(text)
    return text


def make_choice_parser(*choices: str) -> Callable[[str], str]:
    def parse_choice(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"{text!r} is not one of {', '.join(choices)}")
        return text.lower()

    return parse_choice


def _parse_boolean(text: str) -> bool:
    parse_choice = make_choice_parser(*BOOLEANS_BY_TEXT)
    return BOOLEANS_BY_TEXT[parse_choice(text)]


# These are not `type` statements, because the loader inspects them with get_origin().
Ratio = Annotated[float, parse_ratio]
PositiveInteger = Annotated[int, parse_positive_integer]
PositiveNumber = Annotated[float, _parse_amount]
Duration = Annotated[int, parse_duration]
Timezone = Annotated[ZoneInfo, _parse_timezone]
Url = Annotated[str, make_url_parser(("http", "https"), "http://host:8080/path or https://…")]
FieldPath = Annotated[str, validate_field_path]
Secret = Annotated[str, _parse_secret]
Boolean = Annotated[bool, _parse_boolean]
Outcome = Annotated[str, make_choice_parser(*OUTCOMES, IGNORE)]
