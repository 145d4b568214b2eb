"""Assigns a time to rows that have only a date."""

from datetime import UTC, datetime, tzinfo

from exporter.domain.periods import get_local_date, parse_day
from exporter.domain.times import parse_time

_COMPACT_DATE_LENGTH = len("YYYYMMDD")
_NOON_HOUR = 12


def is_date_only(value: object) -> bool:
    """Returns False for a clock time, for epoch seconds, and for a compact time such as 20270102T153000Z."""
    text = str(value)
    if ":" in text:
        return False
    if len(text) <= _COMPACT_DATE_LENGTH:
        return True
    digits = text.replace(".", "", 1).replace("T", "").rstrip("Z")
    return not digits.isdecimal()


def parse_to_noon(text: str, timezone: tzinfo | None, now: int) -> int:
    """Returns local noon of the day of `text`, which is a date or a time. For today, the result is at most `now`."""
    day = parse_day(text) if is_date_only(text) else get_local_date(parse_time(text, timezone, now), timezone)
    noon = int(datetime(day.year, day.month, day.day, _NOON_HOUR, tzinfo=timezone or UTC).timestamp())
    return min(noon, now) if day == get_local_date(now, timezone) else noon
