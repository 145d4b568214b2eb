"""The checks on names and times that all kinds of event share."""

from datetime import tzinfo

from exporter.domain.events import ATTEMPT_SEPARATOR, InvalidEvent
from exporter.domain.times import parse_time


class InvalidEventError(Exception):
    def __init__(self, error: str, cause: str = "malformed") -> None:
        self.invalid_event = InvalidEvent(error, cause)


def validate_name(field_name: str, text: str, max_bytes: int) -> str:
    """Returns `text`, which is an id or a name. `max_bytes` is limits.id_bytes."""
    if not text or text.isspace():
        raise InvalidEventError(f"{field_name} is empty")
    if len(text.encode()) > max_bytes:
        raise InvalidEventError(f"{field_name} is longer than {max_bytes} bytes (limits.id_bytes)", "limit")
    if ATTEMPT_SEPARATOR in text:
        raise InvalidEventError(f"{field_name} holds the control character U+001F")
    return text


def parse_event_time(value: str | float | None, timezone: tzinfo | None, now: int) -> int:
    if value is None or value == "":
        return now
    try:
        return parse_time(value, timezone, now)
    except ValueError as error:
        raise InvalidEventError(str(error), "time") from None


def make_future_time_error(age_seconds: int) -> InvalidEventError:
    """For an event whose age is under -MAX_CLOCK_SKEW_SECONDS."""
    return InvalidEventError(f"time is {-age_seconds} s in the future; check its time zone and `timezone`", "future")
