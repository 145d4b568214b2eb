"""Parses a maintenance window from the config or from command-line flags."""

import re
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated
from zoneinfo import ZoneInfo

from exporter.config.value_types import Duration
from exporter.domain.durations import DAY, HOUR, MINUTE
from exporter.domain.series import Series
from exporter.domain.times import convert_to_24_hour, parse_time
from exporter.features.maintenance.models import NO_END_TIMESTAMP, WEEKDAYS, MaintenanceWindow, Recurrence, TimeRange

_TIME_OF_DAY = re.compile(r"(\d\d?)[:：]([0-5]\d)(?::([0-5]\d))?\s*([AP]M)?", re.IGNORECASE)
_DAY_RANGE_ALIASES = frozendict({"daily": "mon-sun", "day": "mon-sun", "weekday": "mon-fri", "weekend": "sat-sun"})
_DAYS_PER_WEEK = len(WEEKDAYS)
_MIN_WEEKDAY_PREFIX_LENGTH = 3
_MAX_REASON_LENGTH = 200
# Long enough to contain the next occurrence of a daily schedule, even across a daylight saving transition.
_NEXT_OCCURRENCE_SEARCH_SECONDS = 3 * DAY


def parse_weekdays(text: str) -> list[int]:
    """Parses `sun`, `Mon,Thursday`, `fri-mon`, `weekdays`, `weekends` or `daily` into indexes. Monday is 0."""
    normalized_text = re.sub(r"\s*[-\u2013]\s*", "-", text.strip().lower())
    weekdays = []
    for token in re.split(r"[\s,;]+", normalized_text):
        day_range = _DAY_RANGE_ALIASES.get(token.removesuffix("s"), token)
        first_name, _, last_name = day_range.partition("-")
        first_index = _parse_weekday(first_name)
        last_index = _parse_weekday(last_name or first_name)
        day_count = (last_index - first_index) % _DAYS_PER_WEEK + 1
        weekdays += [(first_index + offset) % _DAYS_PER_WEEK for offset in range(day_count)]
    return weekdays


def _parse_weekday(text: str) -> int:
    for index, name in enumerate(WEEKDAYS):
        if len(text) >= _MIN_WEEKDAY_PREFIX_LENGTH and f"{name}s".startswith(text):
            return index
    raise ValueError(f"{text!r} is not a day; write it like sun, mon-fri, weekends or daily")


def _parse_time_of_day(text: str | None) -> int | None:
    """Returns the seconds after midnight, or None if `text` does not have the form of a time of day."""
    match = _TIME_OF_DAY.fullmatch(text.strip()) if text else None
    if not match:
        return None
    hour, minute, second, meridiem = match.groups()
    seconds = convert_to_24_hour(int(hour), meridiem) * HOUR + int(minute) * MINUTE + int(second or 0)
    if seconds > DAY:
        raise ValueError(f"{text!r} is not a time of day")
    return seconds


def _is_time_of_day(text: str | None) -> bool:
    return _parse_time_of_day(text) is not None


@dataclass(frozen=True)
class MaintenanceConfig:
    from_: str | None = None
    to: str | None = None
    for_: Duration | None = None
    days: list[Annotated[list[int], parse_weekdays]] = field(default_factory=list)
    subchannel: str = ""
    reason: str = ""

    def build_window(
        self, window_id: str, channel: str, timezone: ZoneInfo | None, now: int | None = None
    ) -> MaintenanceWindow:
        """Builds the window. A command passes `now`, and the config does not.

        A time of day without `days` means the next occurrence in a command, and every day in the config.
        """
        if (self.to is None) == (self.for_ is None):
            raise ValueError("say when it ends, with either `to` or `for`")
        if self.from_ is None and now is None:
            raise ValueError("add `from`: a date and time, or a time of day such as 02:00")
        if len(self.reason) > _MAX_REASON_LENGTH:
            raise ValueError(f"the reason is longer than {_MAX_REASON_LENGTH} characters")
        series = Series(channel, self.subchannel)
        if self.days or (now is None and _is_time_of_day(self.from_)):
            return MaintenanceWindow(
                window_id, series, now or 0, NO_END_TIMESTAMP, self._build_recurrence(timezone), self.reason
            )
        since, until = self._resolve_single_range(timezone, now)
        if until <= since:
            raise ValueError("it must end after it starts")
        if until >= NO_END_TIMESTAMP:
            raise ValueError("it ends too far in the future")
        return MaintenanceWindow(window_id, series, since, until, None, self.reason)

    def _build_recurrence(self, timezone: ZoneInfo | None) -> Recurrence:
        start_offset_seconds = _parse_time_of_day(self.from_)
        end_offset_seconds = _parse_time_of_day(self.to)
        if start_offset_seconds is None or (self.to and end_offset_seconds is None):
            raise ValueError("a recurring window takes times of day, such as from 23:30 to 00:30")
        if timezone is None:
            raise ValueError("a time of day needs `timezone` in the config")
        if end_offset_seconds is None:
            end_offset_seconds = start_offset_seconds + (self.for_ or 0)
        elif end_offset_seconds == start_offset_seconds:
            raise ValueError("`from` and `to` are the same; a whole day is from 00:00 to 24:00")
        elif end_offset_seconds < start_offset_seconds:
            end_offset_seconds += DAY
        if end_offset_seconds - start_offset_seconds > _DAYS_PER_WEEK * DAY:
            raise ValueError("a recurring window lasts at most 7d")
        weekdays = sorted({weekday for group in self.days for weekday in group}) or range(_DAYS_PER_WEEK)
        return Recurrence(
            timezone.key, tuple(weekdays), start_offset_seconds, end_offset_seconds, has_fixed_duration=self.to is None
        )

    def _resolve_single_range(self, timezone: ZoneInfo | None, now: int | None) -> TimeRange:
        if now is not None and _is_time_of_day(self.from_) and (self.for_ or _is_time_of_day(self.to)):
            ranges = self._build_recurrence(timezone).iterate_ranges(now, now + _NEXT_OCCURRENCE_SEARCH_SECONDS)
            return next((start, end) for start, end in ranges if end > now)
        since = self._resolve_start(timezone, now)
        return since, self._resolve_end(timezone, since)

    def _resolve_start(self, timezone: ZoneInfo | None, now: int | None) -> int:
        if now and (self.from_ or "now").lower() == "now":
            return now
        # If daylight saving repeats this local time, `now=0` selects the earlier instant.
        return parse_time(self.from_ or "", timezone, now=0)

    def _resolve_end(self, timezone: ZoneInfo | None, since: int) -> int:
        if self.to is None:
            return since + (self.for_ or 0)
        if not _is_time_of_day(self.to):
            # If daylight saving repeats this local time, this `now` selects the later instant.
            return parse_time(self.to, timezone, now=NO_END_TIMESTAMP)
        start_time_of_day = f"{datetime.fromtimestamp(since, timezone):%H:%M:%S}"
        daily_recurrence = MaintenanceConfig(start_time_of_day, self.to)._build_recurrence(timezone)
        return next(end for _, end in daily_recurrence.iterate_ranges(since, since + DAY) if end > since)
