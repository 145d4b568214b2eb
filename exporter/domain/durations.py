"""Parses and formats durations in Prometheus syntax, such as 1h30m. All durations are in seconds."""

import re

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_SECONDS_BY_UNIT = frozendict({"d": DAY, "h": HOUR, "m": MINUTE, "s": 1})
_COMPONENT = re.compile(r"(\d+)\s*([dhms])\s*")
_DURATION = re.compile(f"(?:{_COMPONENT.pattern})+")


def parse_duration(text: str) -> int:
    normalized_text = text.strip().lower()
    if not _DURATION.fullmatch(normalized_text):
        raise ValueError(f"{text!r} is not a duration; write it like 15s, 5m, 1h30m or 7d")
    seconds = sum(int(count) * _SECONDS_BY_UNIT[unit] for count, unit in _COMPONENT.findall(normalized_text))
    if not seconds:
        raise ValueError("a duration must be at least 1s")
    return seconds


def format_duration(seconds: int) -> str:
    components = []
    for unit, unit_seconds in _SECONDS_BY_UNIT.items():
        count, seconds = divmod(seconds, unit_seconds)
        if count:
            components.append(f"{count}{unit}")
    return "".join(components) or "0s"
