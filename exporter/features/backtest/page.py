"""Renders a backtest as one HTML page that has no script and no external resource."""

from datetime import tzinfo
from functools import partial

import jinja2

from exporter.domain.percent import format_percent
from exporter.features.backtest.charts import build_channel_charts
from exporter.features.backtest.formatting import (
    build_notes,
    format_episode_duration,
    format_local_time,
    format_reference_delay,
)
from exporter.features.backtest.models import BacktestResult
from exporter.features.backtest.scrapes import Timeline

# The template draws a grid line between each two intervals.
_AXIS_INTERVAL_COUNT = 4
# Selects 01-31 09:00 from 2027-01-31 09:00:00.
_AXIS_LABEL_SLICE = slice(len("2027-"), -len(":00"))


def render_page(result: BacktestResult, file_name: str, timezone: tzinfo | None) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("exporter.features.backtest"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "format_percent": format_percent,
        "format_local_time": partial(format_local_time, timezone=timezone),
        "format_episode_duration": partial(format_episode_duration, result),
        "format_reference_delay": partial(format_reference_delay, result),
    }
    return environment.get_template("backtest.html").render(
        result=result,
        file_name=file_name,
        timezone=timezone or "UTC",
        notes=build_notes(result),
        axis_labels=_build_axis_labels(result.timeline, timezone),
        charts=build_channel_charts(result),
    )


def _build_axis_labels(timeline: Timeline, timezone: tzinfo | None) -> list[str]:
    last_tick = timeline.tick_count - 1
    ticks = (last_tick * index // _AXIS_INTERVAL_COUNT for index in range(_AXIS_INTERVAL_COUNT + 1))
    return [format_local_time(timeline.get_timestamp(tick), timezone)[_AXIS_LABEL_SLICE] for tick in ticks]
