"""Parses producers' time formats into Unix seconds, and computes hour and day boundaries."""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache

from exporter.domain.durations import HOUR

# An event's time may be this many seconds in the future.
MAX_CLOCK_SKEW_SECONDS = 60
_HOURS_PER_DAY = 24
_HOURS_PER_HALF_DAY = 12
HOURS_PER_WEEK = 7 * _HOURS_PER_DAY
# Unix seconds have ten digits from 2001 to 2286. A smaller number is a placeholder, or a date such as 20270102.
MIN_TIMESTAMP = 10**9
MAX_TIMESTAMP = 10**10  # Exclusive.
_MILLISECONDS_PER_SECOND = 1000
_MIN_TIMESTAMP_MILLISECONDS = MIN_TIMESTAMP * _MILLISECONDS_PER_SECOND
_MAX_TIMESTAMP_MILLISECONDS = MAX_TIMESTAMP * _MILLISECONDS_PER_SECOND
_LEAP_SECOND = 60
_PARSE_CACHE_SIZE = 4096
_MAX_QUOTED_LENGTH = 40
_MAX_NUMBER_LENGTH = 39

_ISO_FORMAT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:[0-5]\d(?:Z|[+-]\d\d:\d\d)?", re.ASCII)
# These two have the same groups: year, month, day, hour, minute, second, AM or PM, and UTC offset.
_COMPACT_FORMAT = re.compile(r"(\d{4})(\d\d)(\d\d)T?(\d\d)(\d\d)(\d\d)()(Z?)", re.IGNORECASE)
_YEAR_FIRST_FORMAT = re.compile(
    r"(\d{4})[-/.年](\d\d?)[-/.月](\d\d?)日?,?(?:T|\s*)(\d\d?):(\d\d)(?::(\d\d)(?:[.,]\d+)?)?"
    r"\s*([AP]M)?\s*(Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?",
    re.IGNORECASE,
)
_YEAR_LAST_FORMAT = re.compile(r"\d\d?[-/.]\d\d?[-/.]\d{2,4}\b")
_NAMED_MONTH_FORMAT = re.compile(
    r"(?:[a-z]{3,9},? )?"
    r"(?:(?P<leading_day>\d\d?)[ -](?P<month>[a-z]{3,9})|(?P<leading_month>[a-z]{3,9})\.? (?P<day>\d\d?))"
    r",?[ -](?P<year>\d{4})(?P<time>,? .{4,30})",
    re.IGNORECASE,
)
_NUMBER_FORMAT = re.compile(r"\d+(\.\d*)?")
# calendar.month_name depends on the locale.
_MONTH_NAMES = (
    "january", "february", "march", "april", "may", "june",
    "july", "august", "september", "october", "november", "december",
)  # fmt: skip
_FORMAT_HINT = "send epoch seconds or milliseconds, or a date and time such as 2027-01-02T15:30:00+08:00"


def parse_time(value: float | str, timezone: tzinfo | None, now: int) -> int:
    """Returns `value` in whole Unix seconds.

    A local time that daylight saving repeats resolves to the later instant, unless that is in the future at `now`.
    This runs for every event, so the common cases are inline and use no regular expression.
    """
    if isinstance(value, str):
        # In `2027-01-02T15:30:00.123`, index 16 is the last colon and index 19 is the decimal point.
        # Without the fraction, all the times within one second share a cache entry.
        if value[16:20:3] == ":.":
            value = value[:19] + value[20:].lstrip("0123456789")
    elif type(value) in (int, float):
        if MIN_TIMESTAMP <= value < MAX_TIMESTAMP:
            return int(value)
        if _MIN_TIMESTAMP_MILLISECONDS <= value < _MAX_TIMESTAMP_MILLISECONDS:
            return int(value) // _MILLISECONDS_PER_SECOND
    earlier, later = _parse_candidate_timestamps(str(value), timezone)
    return later if later <= now + MAX_CLOCK_SKEW_SECONDS else earlier


@lru_cache(maxsize=_PARSE_CACHE_SIZE)
def _parse_candidate_timestamps(value: str, timezone: tzinfo | None) -> tuple[int, int]:
    """Returns the earlier and the later instant. They differ only around a daylight saving transition."""
    text = value.strip()
    try:
        iso_text = text if _ISO_FORMAT.fullmatch(text) else _convert_to_iso(text)
        parsed_time = datetime.fromisoformat(iso_text) if iso_text else None
    except ValueError as error:
        raise ValueError(f"{_describe_time(text)}: {error}") from None
    if parsed_time is None:
        earlier = later = _parse_epoch_text(text)
    elif parsed_time.tzinfo:
        earlier = later = int(parsed_time.timestamp())
    elif timezone:
        earlier, later = sorted(int(parsed_time.replace(tzinfo=timezone, fold=fold).timestamp()) for fold in (0, 1))
    else:
        raise ValueError(f"{_describe_time(text)} has no offset; add one, or set `timezone` in the config")
    if not MIN_TIMESTAMP <= earlier < MAX_TIMESTAMP:
        raise ValueError(f"{_describe_time(text)} is out of range; {_FORMAT_HINT}")
    return earlier, later


def _parse_epoch_text(text: str) -> int:
    """Parses Unix seconds or milliseconds. This is the last format tried, so its errors cover all the others."""
    if _NUMBER_FORMAT.fullmatch(text) and len(text) <= _MAX_NUMBER_LENGTH:
        number = int(text.partition(".")[0])
        return number // _MILLISECONDS_PER_SECOND if number >= MAX_TIMESTAMP else number
    if _YEAR_LAST_FORMAT.match(text):
        raise ValueError(f"{_describe_time(text)} could be day first or month first; put the year first")
    raise ValueError(f"{_describe_time(text)} is not understood; {_FORMAT_HINT}")


def _describe_time(text: str) -> str:
    return f"time {text[:_MAX_QUOTED_LENGTH]!r}"


def _convert_to_iso(text: str) -> str | None:
    """Returns `text` in ISO 8601, or None if it is not a date and time in a supported format."""
    match = _COMPACT_FORMAT.fullmatch(text) or _YEAR_FIRST_FORMAT.fullmatch(_convert_named_month(text))
    if not match:
        return None
    *numbers, meridiem, utc_offset = match.groups("")
    year, month, day, hour, minute, second = (int(number or 0) for number in numbers)
    hour = convert_to_24_hour(hour, meridiem)
    if second == _LEAP_SECOND:  # RFC 3339 allows it, but datetime does not.
        second -= 1
    if utc_offset.isalpha():
        utc_offset = "Z"
    return f"{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}{utc_offset}"


def _convert_named_month(text: str) -> str:
    """Converts `4 Jan 2027 9:05` and `January 4, 2027 9:05` to `2027-1-4 9:05`. Returns other text unchanged."""
    if match := _NAMED_MONTH_FORMAT.fullmatch(text):
        month_prefix = (match["month"] or match["leading_month"]).lower()
        day = match["day"] or match["leading_day"]
        for month, month_name in enumerate(_MONTH_NAMES, 1):
            if month_name.startswith(month_prefix):
                return f"{match['year']}-{month}-{day}{match['time']}"
    return text


def convert_to_24_hour(hour: int, meridiem: str | None) -> int:
    """`meridiem` is AM or PM. Without it, `hour` is returned unchanged. A redundant PM, as in 15 PM, is accepted."""
    if not meridiem:
        return hour
    is_pm = meridiem.upper() == "PM"
    max_hour = _HOURS_PER_DAY - 1 if is_pm else _HOURS_PER_HALF_DAY
    if hour > max_hour:
        raise ValueError(f"there is no hour {hour} {meridiem}")
    hour %= _HOURS_PER_HALF_DAY
    return hour + _HOURS_PER_HALF_DAY if is_pm else hour


def floor_to_hour(timestamp: int, hour_offset_seconds: int) -> int:
    """Returns the start of the enclosing ledger hour, whose boundaries are offset from those of the UTC hour."""
    return timestamp - (timestamp - hour_offset_seconds) % HOUR


def get_hour_of_week(timezone: tzinfo | None, timestamp: int) -> int:
    """Returns the local hour of the week, from 0 (Monday 00:00) to 167."""
    local_time = datetime.fromtimestamp(timestamp, timezone or UTC)
    return local_time.weekday() * _HOURS_PER_DAY + local_time.hour


def get_hour_offset_seconds(timezone: tzinfo | None, now: int) -> int:
    """Returns the seconds past the UTC hour at which local hours begin, such as 1800 in India.

    It is that of standard time, so that a 30-minute daylight saving shift does not move the ledger's hours.
    """
    local_time = datetime.fromtimestamp(now, timezone or UTC)
    utc_offset = (local_time.utcoffset() or timedelta()) - (local_time.dst() or timedelta())
    return -int(utc_offset.total_seconds()) % HOUR


def floor_to_day(timezone: tzinfo | None, timestamp: int) -> int:
    """Returns the preceding local midnight."""
    local_time = datetime.fromtimestamp(timestamp, timezone or UTC)
    return int(local_time.replace(hour=0, minute=0, second=0, fold=0).timestamp())


def format_time(timestamp: float, timezone: tzinfo | None) -> str:
    return datetime.fromtimestamp(int(timestamp), timezone or UTC).isoformat(sep=" ")
