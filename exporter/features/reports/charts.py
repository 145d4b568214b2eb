"""Selects the data and the scale of each chart in a report."""

from collections.abc import Sequence
from datetime import datetime
from math import floor
from typing import NamedTuple

from exporter.domain.durations import HOUR
from exporter.domain.outcomes import OUTCOMES
from exporter.features.reports.models import ChannelSection, IntervalSummary
from exporter.web.charts import OrderChart, Scale, build_line_paths

# Without a minimum, the random variation of a stable channel would fill its chart.
_MIN_RATIO_RANGE = 0.05
_PERCENT_PER_UNIT = 100
_TOP_MARGIN_PERCENT = 2
_INTERVAL_MIDPOINT = 0.5

# None is an hour without orders.
type _Intervals = Sequence[IntervalSummary | None]


class RatioChart(NamedTuple):
    scale: Scale
    path: str


class VolumeChart(NamedTuple):
    max_order_count: int
    paths_by_outcome: dict[str, str]


def list_chart_intervals(section: ChannelSection) -> _Intervals:
    """Returns the days of the period or, for a single day, its hours from the first order to the last."""
    hours = section.hours.unpack_summaries()
    if not hours or section.channel_row.rolled_up_day_count:
        return section.channel_row.days.unpack_summaries()
    hours_by_index = {round(hour.start.timestamp()) // HOUR: hour for hour in hours if isinstance(hour.start, datetime)}
    return [hours_by_index.get(index) for index in range(min(hours_by_index), max(hours_by_index) + 1)]


def build_ratio_chart(intervals: _Intervals) -> RatioChart:
    """Draws the overall ratio."""
    ratios = [interval.overall_ratio if interval else None for interval in intervals]
    ratio_scale = _fit_ratio_scale(ratios)
    samples = ((index + _INTERVAL_MIDPOINT, ratio) for index, ratio in enumerate(ratios))
    return RatioChart(ratio_scale, build_line_paths(samples, Scale(0, len(ratios)), ratio_scale).line)


def build_volume_chart(intervals: _Intervals) -> VolumeChart:
    zero_counts = dict.fromkeys(OUTCOMES, 0)
    chart = OrderChart.from_intervals(interval.counts_by_outcome if interval else zero_counts for interval in intervals)
    return VolumeChart(int(chart.peak_rate), chart.build_stacked_bars())


def _fit_ratio_scale(ratios: Sequence[float | None]) -> Scale:
    """The scale does not start at 0, because a slow decline is only a few percentage points."""
    percentages = [_PERCENT_PER_UNIT * ratio for ratio in ratios if ratio is not None] or [_PERCENT_PER_UNIT]
    lowest_ratio = floor(min(percentages)) / _PERCENT_PER_UNIT
    highest_ratio = floor(max(percentages) + _TOP_MARGIN_PERCENT) / _PERCENT_PER_UNIT
    maximum = min(max(highest_ratio, _MIN_RATIO_RANGE), 1)
    return Scale(min(lowest_ratio, maximum - _MIN_RATIO_RANGE), maximum)
