"""The column names of a file of counts, and the parsers of its cells. They are cached, as values repeat across rows."""

import re
from datetime import date, tzinfo
from functools import lru_cache
from typing import Any, NamedTuple

from exporter.domain.outcomes import FAIL, OUTCOMES, SUCCESS
from exporter.domain.times import MAX_CLOCK_SKEW_SECONDS, parse_time
from exporter.features.history.dates import is_date_only, parse_to_noon

TIME_COLUMNS = ("hour", "time", "timestamp", "datetime", "start")
DATE_COLUMNS = ("date", "day")
OUTCOME_INDEX_BY_COLUMN = frozendict(
    {
        **{f"{outcome}{suffix}": index for index, outcome in enumerate(OUTCOMES) for suffix in ("", "_count")},
        **dict.fromkeys(("successes", "succeeded", "successful"), SUCCESS),
        **dict.fromkeys(("fails", "failed", "failure", "failures"), FAIL),
    }
)
COUNT_COLUMNS = frozenset({"count", "orders", *OUTCOME_INDEX_BY_COLUMN})
KNOWN_COLUMNS = (*TIME_COLUMNS, "count", "orders", *DATE_COLUMNS, "outcome", *OUTCOME_INDEX_BY_COLUMN)

_FOOTER_TITLES = frozenset({"total", "totals", "grand total", "sum", "合计", "总计"})
_GROUPED_DIGITS_FORMAT = re.compile(r"\d{1,3}(?P<separator>[,.' \xa0\u202f])\d{3}(?:(?P=separator)\d{3})*")
_INTEGER_FORMAT = re.compile(r"(?P<digits>\d{1,12})(?:[.,]00?)?")
_DATE_AND_HOUR_FORMAT = re.compile(r"\d{4}\D\d\d?\D\d\d?[T ]\d\d?")
_YEAR_PREFIX = re.compile(r"\d{4}")
_DATE_LENGTH = len("YYYY-MM-DD")
_PARSE_CACHE_SIZE = 4096
_MAX_QUOTED_LENGTH = 40


class MissingDayError(ValueError):
    """A row has neither a time nor a date, and the caller supplied no day."""


class RowTime(NamedTuple):
    """The two timestamps differ only where daylight saving repeats an hour."""

    earlier: int
    later: int
    has_hour: bool


@lru_cache(maxsize=_PARSE_CACHE_SIZE)
def is_footer_title(text: str) -> bool:
    return text.rstrip(":").casefold() in _FOOTER_TITLES


@lru_cache(maxsize=_PARSE_CACHE_SIZE)
def parse_count(text: str) -> int:
    """Accepts thousands separators and a zero fraction. Empty text is 0."""
    number_text = text or "0"
    if grouped_match := _GROUPED_DIGITS_FORMAT.fullmatch(text):
        number_text = text.replace(grouped_match["separator"], "")
    match = _INTEGER_FORMAT.fullmatch(number_text)
    if not match:
        raise ValueError(f"{text[:_MAX_QUOTED_LENGTH]!r} is not a count of orders")
    return int(match["digits"])


def get_time_text(fields: dict[str, Any], default_day: date | None) -> str:
    """Returns a row's date and time, or only its date if it has no time column."""
    date_text = str(fields.get("date") or fields.get("day") or default_day or "")
    for column in TIME_COLUMNS:
        value = fields.get(column)
        if value is not None and value != "":
            return _join_date_and_time(date_text, str(value))
    if not fields.keys().isdisjoint(TIME_COLUMNS):
        raise ValueError("the row has no `hour`")
    if not date_text:
        raise MissingDayError("the row has no `hour` or `day`")
    return date_text


@lru_cache(maxsize=_PARSE_CACHE_SIZE)
def _join_date_and_time(date_text: str, time_text: str) -> str:
    """Prepends `date_text` if `time_text` has no date, and appends minutes if it has none."""
    text = time_text
    if date_text and len(time_text) < _DATE_LENGTH and not _YEAR_PREFIX.match(time_text):
        text = f"{date_text} {time_text}"
    return f"{text}:00" if _DATE_AND_HOUR_FORMAT.fullmatch(text) else text


@lru_cache(maxsize=_PARSE_CACHE_SIZE)
def parse_row_time(text: str, timezone: tzinfo | None, now: int) -> RowTime:
    if is_date_only(text):
        noon = parse_to_noon(text, timezone, now)
        row_time = RowTime(noon, noon, has_hour=False)
    else:
        # With now=0 the later instant is in the future, so parse_time returns the earlier one.
        row_time = RowTime(parse_time(text, timezone, now=0), parse_time(text, timezone, now), has_hour=True)
    if row_time.earlier > now + MAX_CLOCK_SKEW_SECONDS:
        raise ValueError("the time is in the future; check its time zone and `timezone`")
    return row_time
