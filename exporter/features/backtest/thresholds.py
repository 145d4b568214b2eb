"""Samples a channel's alert threshold for its chart."""

from math import isnan

from exporter.config.schema import Config
from exporter.features.backtest.scrapes import ChannelScrapes, Timeline
from exporter.features.backtest.screening import query_series
from exporter.generate.rules import render_rule_files

_THRESHOLD_SELECTOR = 'channel:payrate_threshold:ratio{subchannel=""}'
_MIN_POINT_COUNT = 200


def sample_thresholds(scrapes: ChannelScrapes, timeline: Timeline, config: Config) -> list[tuple[int, float]]:
    """Returns evenly spaced (time, threshold) points up to the last tick. It omits a time that has no threshold."""
    step_ticks = max(1, scrapes.tick_count // _MIN_POINT_COUNT)
    ticks = range((scrapes.tick_count - 1) % step_ticks, scrapes.tick_count, step_ticks)
    return sorted(
        (timeline.get_timestamp(tick), ratio)
        for series in query_series(scrapes, render_rule_files(config), _THRESHOLD_SELECTOR, ticks)
        for tick, ratio in zip(ticks, series.values.tolist(), strict=True)
        if not isnan(ratio)
    )
