"""The rule that payrate is compared with: a 5m realtime ratio below 90% at two consecutive 30 s polls."""

from collections.abc import Mapping

import numpy as np

from exporter.features.backtest.alert_episodes import AlertEpisode, build_episode
from exporter.features.backtest.chunks import read_selected_series
from exporter.features.backtest.scrapes import ChannelScrapes, Timeline
from exporter.features.backtest.tick_ranges import convert_to_ticks, find_true_ranges

_ALERT_LABELS = frozendict(alertname="PlainRule", severity="critical")
_THRESHOLD_RATIO = 0.9
_POLL_TICKS = convert_to_ticks(30)
_OUTCOMES = ("success", "fail")


def evaluate_reference_rule(scrapes: ChannelScrapes, timeline: Timeline) -> list[AlertEpisode]:
    ticks = range(scrapes.tick_count)
    all_series = read_selected_series(scrapes, ticks, _is_result_count)
    counts = {series.labels["outcome"]: series.values[::_POLL_TICKS] for series in all_series}
    if len(counts) < len(_OUTCOMES):
        return []
    with np.errstate(invalid="ignore"):
        is_low = counts["success"] / (counts["success"] + counts["fail"]) < _THRESHOLD_RATIO
    firing_ranges = find_true_ranges(is_low[1:] & is_low[:-1], ticks[_POLL_TICKS::_POLL_TICKS])
    labels = _ALERT_LABELS | {"channel": scrapes.channel}
    return [build_episode(timeline, labels, firing_ticks) for firing_ticks in firing_ranges]


def _is_result_count(metric_name: str, labels: Mapping[str, str]) -> bool:
    is_channel_window = not labels.get("subchannel") and labels.get("window") == "5m"
    return metric_name == "payrate_orders" and is_channel_window and labels.get("outcome") in _OUTCOMES
