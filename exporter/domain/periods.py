"""Parses calendar days, weeks and months into ranges of days."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import lru_cache
from typing import NamedTuple

from exporter.domain.errors import PayrateError
from exporter.domain.times import parse_time

# The maximum length and age of a period in days, which is the retention of the daily ledger.
MAX_PERIOD_DAYS = 400
ONE_DAY = timedelta(days=1)
DAYS_PER_WEEK = 7
_ISO_SUNDAY = 7
_MAX_DAYS_PER_MONTH = 31
_PARSE_CACHE_SIZE = 4096
_MAX_QUOTED_LENGTH = 40

_COMPACT_DAY_FORMAT = re.compile(r"(\d{4})(\d\d)(\d\d)")
_MONTH_FORMAT = re.compile(r"(?P<year>2\d{3})(?:[-/.年](?P<month>\d\d?)月?|(?P<compact_month>\d\d))")
_WEEK_FORMAT = re.compile(r"(?P<year>2\d{3})-?w(?P<week>\d\d?)")
_DAY_HINT = "a day; write it year first, like 2027-01-31"
_WEEK_HINT = "a week; write it like 2027-W04, or give any day of it"
_MONTH_HINT = "a month; write it like 2027-01, or give any day of it"


class Period(NamedTuple):
    """The days from `first` to `last`, inclusive."""

    first: date
    last: date

    def __str__(self) -> str:
        return f"{self.first} to {self.last}" if self.day_count > 1 else str(self.first)

    @property
    def day_count(self) -> int:
        return (self.last - self.first).days + 1

    @property
    def previous_period(self) -> Period:
        """The preceding period of equal length. For a calendar month, it is the preceding month."""
        previous_day = self.first - ONE_DAY
        if self == _get_enclosing_month(self.first):
            return _get_enclosing_month(previous_day)
        return make_period_ending_on(previous_day, self.day_count)

    def list_days(self) -> list[date]:
        return [self.first + ONE_DAY * index for index in range(self.day_count)]


def make_period_ending_on(last_day: date, day_count: int) -> Period:
    return Period(last_day - ONE_DAY * (day_count - 1), last_day)


def get_local_date(timestamp: int, timezone: tzinfo | None) -> date:
    return datetime.fromtimestamp(timestamp, timezone or UTC).date()


def get_day_start(day: date, timezone: tzinfo | None) -> int:
    return int(datetime.combine(day, time(), timezone or UTC).timestamp())


@lru_cache(maxsize=_PARSE_CACHE_SIZE)
def parse_day(text: str) -> date:
    """Accepts YYYYMMDD, and the date formats of `parse_time`."""
    compact_match = _COMPACT_DAY_FORMAT.fullmatch(text)
    date_text = "-".join(compact_match.groups()) if compact_match else text
    try:
        return get_local_date(parse_time(f"{date_text} 12:00", UTC, now=0), UTC)
    except ValueError:
        raise ValueError(f"{text[:_MAX_QUOTED_LENGTH]!r} is not a day; put the year first, as in 2027-01-02") from None


def select_period(
    today: date, first: str | None = None, last: str | None = None, week: str | None = None, month: str | None = None
) -> Period:
    """An empty `week` or `month` selects the latest finished one. The default period is yesterday."""
    selector_count = sum([bool(first or last), week is not None, month is not None])
    if selector_count > 1:
        raise PayrateError("give either from and to, or a week, or a month")
    if week is not None:
        period = _parse_week(week.strip().lower(), today)
    elif month is not None:
        period = _parse_month(month.strip().lower(), today)
    else:
        period = _parse_day_range(first, last, today)
    _validate_period(period, today)
    return period


def _validate_period(period: Period, today: date) -> None:
    if period.first > today:
        raise PayrateError(f"{period.first} has not begun; today is {today} in the config's timezone")
    if period.day_count < 1:
        raise PayrateError(f"the first day, {period.first}, is after the last, {period.last}")
    oldest_day = today - ONE_DAY * MAX_PERIOD_DAYS
    if period.day_count > MAX_PERIOD_DAYS or period.first < oldest_day:
        raise PayrateError(f"the ledger keeps {MAX_PERIOD_DAYS} days, since {oldest_day}; a report cannot cover more")


def _parse_day_range(first_text: str | None, last_text: str | None, today: date) -> Period:
    first_day = _parse_day_or_keyword(first_text or last_text or "yesterday", today, _DAY_HINT)
    if last_text:
        return Period(first_day, _parse_day_or_keyword(last_text, today, _DAY_HINT))
    return Period(first_day, max(first_day, today - ONE_DAY))


def _parse_day_or_keyword(text: str, today: date, format_hint: str) -> date:
    """Also accepts `today` and `yesterday`. `format_hint` completes the error message."""
    days_by_keyword = {"today": today, "yesterday": today - ONE_DAY}
    if day := days_by_keyword.get(text.strip().lower()):
        return day
    with suppress(ValueError):
        return parse_day(text.strip())
    raise PayrateError(f"{text[:_MAX_QUOTED_LENGTH]!r} is not {format_hint}")


def _parse_week(text: str, today: date) -> Period:
    if not text:
        return _get_enclosing_week(today - ONE_DAY * DAYS_PER_WEEK)
    with suppress(ValueError):
        if match := _WEEK_FORMAT.fullmatch(text):
            return _get_enclosing_week(date.fromisocalendar(int(match["year"]), int(match["week"]), _ISO_SUNDAY))
    return _get_enclosing_week(_parse_day_or_keyword(text, today, _WEEK_HINT))


def _parse_month(text: str, today: date) -> Period:
    if not text:
        return _get_enclosing_month(today.replace(day=1) - ONE_DAY)
    with suppress(ValueError):
        if match := _MONTH_FORMAT.fullmatch(text):
            return _get_enclosing_month(date(int(match["year"]), int(match["month"] or match["compact_month"]), 1))
    return _get_enclosing_month(_parse_day_or_keyword(text, today, _MONTH_HINT))


def _get_enclosing_week(day: date) -> Period:
    sunday = day + ONE_DAY * (_ISO_SUNDAY - day.isoweekday())
    return make_period_ending_on(sunday, DAYS_PER_WEEK)


def _get_enclosing_month(day: date) -> Period:
    first_day = day.replace(day=1)
    next_month_start = (first_day + ONE_DAY * _MAX_DAYS_PER_MONTH).replace(day=1)
    return Period(first_day, next_month_start - ONE_DAY)
