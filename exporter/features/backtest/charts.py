"""Lays out each channel's chart in a backtest."""

from collections.abc import Iterator
from math import floor
from typing import NamedTuple

from exporter.features.backtest.alert_episodes import AlertEpisode
from exporter.features.backtest.models import BacktestResult, ChartData
from exporter.features.backtest.scrapes import Timeline
from exporter.web.charts import LineSample, Scale, build_line_paths

_DECIMAL_PLACES = 1
# The ratio axis starts at a multiple of 10%, at least a fifth of that step below the lowest value.
_AXIS_STEP_COUNT = 10
_AXIS_MARGIN_STEPS = 0.2
_MIN_BAND_WIDTH = 2


class AlertBand(NamedTuple):
    """The horizontal extent of an episode in a chart."""

    episode: AlertEpisode
    left_x: float
    band_width: float


class ChannelChart(NamedTuple):
    channel: str
    window: str
    ratio_scale: Scale
    ratio_path: str
    threshold_path: str
    last_threshold: float | None
    alert_bands: list[AlertBand]
    reference_bands: list[AlertBand]


def build_channel_charts(result: BacktestResult) -> list[ChannelChart]:
    """The channels with the most alerts are first."""
    charts = [_build_channel_chart(result, channel, data) for channel, data in result.chart_data.items()]
    return sorted(charts, key=lambda chart: (-len(chart.alert_bands), -len(chart.reference_bands), chart.channel))


def _build_channel_chart(result: BacktestResult, channel: str, chart_data: ChartData) -> ChannelChart:
    timeline = result.timeline
    window, ratio_samples, thresholds = chart_data
    threshold_samples: list[LineSample] = [(timeline.find_tick(timestamp), ratio) for timestamp, ratio in thresholds]
    tick_scale = Scale(0, max(1, timeline.tick_count - 1))
    ratio_scale = _fit_ratio_scale([*ratio_samples, *threshold_samples])
    return ChannelChart(
        channel=channel,
        window=window,
        ratio_scale=ratio_scale,
        ratio_path=build_line_paths(ratio_samples, tick_scale, ratio_scale, _DECIMAL_PLACES).line,
        threshold_path=build_line_paths(threshold_samples, tick_scale, ratio_scale, _DECIMAL_PLACES).line,
        last_threshold=thresholds[-1][1] if thresholds else None,
        alert_bands=list(_build_bands(result.alerts, channel, timeline, tick_scale)),
        reference_bands=list(_build_bands(result.reference_alerts, channel, timeline, tick_scale)),
    )


def _fit_ratio_scale(samples: list[LineSample]) -> Scale:
    lowest_ratio = min((ratio for _, ratio in samples if ratio is not None), default=0)
    lowest_step = floor(lowest_ratio * _AXIS_STEP_COUNT - _AXIS_MARGIN_STEPS)
    return Scale(max(0, lowest_step / _AXIS_STEP_COUNT), 1)


def _build_bands(
    episodes: list[AlertEpisode], channel: str, timeline: Timeline, tick_scale: Scale
) -> Iterator[AlertBand]:
    def get_x(timestamp: int) -> float:
        return round(tick_scale.get_x(timeline.find_tick(timestamp)), _DECIMAL_PLACES)

    for episode in episodes:
        if episode.channel == channel:
            left_x = get_x(episode.start)
            band_width = max(get_x(episode.end) - left_x, _MIN_BAND_WIDTH)
            yield AlertBand(episode, left_x, round(band_width, _DECIMAL_PLACES))
