"""The Jinja environment of the pages, with its filters and globals."""

from collections.abc import Mapping
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined

from exporter.domain.durations import DAY, HOUR, MINUTE, format_duration
from exporter.domain.escaping import escape_control_characters
from exporter.domain.outcomes import FEW_ORDERS, OUTCOMES, compute_success_ratios
from exporter.domain.percent import format_percent
from exporter.web.static_files import STATIC_VERSION

_MIN_SECONDS_FOR_MINUTE_PRECISION = 5 * MINUTE


def build_link(path: str, **query: object) -> str:
    """Omits empty values of `query`. `path` is relative, so that the link works under any path prefix."""
    parameters = {name: value for name, value in query.items() if value}
    return f"{path}?{urlencode(parameters)}" if parameters else path


def _format_approximate_duration(seconds: float) -> str:
    if seconds >= DAY:
        precision_seconds = HOUR
    elif seconds >= _MIN_SECONDS_FOR_MINUTE_PRECISION:
        precision_seconds = MINUTE
    else:
        precision_seconds = 1
    return format_duration(max(int(seconds), 0) // precision_seconds * precision_seconds)


def _compute_ratios(counts_by_outcome: Mapping[str, int]) -> Mapping[str, float]:
    return compute_success_ratios([counts_by_outcome[outcome] for outcome in OUTCOMES])


def _create_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("exporter", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {
        "percent": lambda ratio: format_percent(ratio, "—"),
        "approximate_duration": _format_approximate_duration,
        "duration": format_duration,
        "number": "{:,}".format,
        "escape_control_characters": escape_control_characters,
        "success_ratios": _compute_ratios,
    }
    environment.globals |= {
        "build_link": build_link,
        "OUTCOMES": OUTCOMES,
        "FEW_ORDERS": FEW_ORDERS,
        "STATIC_VERSION": STATIC_VERSION,
    }
    return environment


# Shared by all requests, as it caches the compiled templates. Nothing may change its filters or globals.
TEMPLATE_ENVIRONMENT = _create_environment()
