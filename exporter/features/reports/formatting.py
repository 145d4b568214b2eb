"""Formats the values that several output formats of a report show."""

from collections.abc import Iterable
from decimal import Decimal

from exporter.counting.models import ReasonCount
from exporter.domain.percent import format_percent
from exporter.features.reports.models import Trend

_ABSENT_VALUE_LABEL = "(none)"


def format_ratio_change(ratio_change: float | None) -> str:
    """Formats `ratio_change` in percentage points, with its sign."""
    return "-" if ratio_change is None else f"{ratio_change:+z.1%}".removesuffix("%")


def format_trend(trend: Trend) -> str:
    return f"{trend.ratio_type} {format_percent(trend.start_ratio)} → {format_percent(trend.end_ratio)}"


def format_reasons(reason_counts: Iterable[ReasonCount]) -> str:
    return ", ".join(f"{entry.reason} ({entry.count})" for entry in reason_counts)


def format_amount(amount: Decimal) -> str:
    return f"{amount:,f}"


def format_value(value: str | None) -> str:
    """`value` is None for the orders that do not have the dimension. A real value `(none)` is quoted."""
    if value is None:
        return _ABSENT_VALUE_LABEL
    return f"'{value}'" if value == _ABSENT_VALUE_LABEL else value
