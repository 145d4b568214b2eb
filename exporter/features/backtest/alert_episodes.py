"""The alerts that a backtest reports."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from exporter.features.backtest.scrapes import Timeline


class AlertEpisode(NamedTuple):
    """One episode of an alert. `end` is the first evaluation at which it did not fire, or the end of the data."""

    alert: str
    severity: str
    channel: str
    subchannel: str
    start: int
    end: int

    @property
    def alert_key(self) -> tuple[str, str, str, str]:
        return self.alert, self.severity, self.channel, self.subchannel


def build_episode(timeline: Timeline, labels: Mapping[str, str], ticks: range) -> AlertEpisode:
    return AlertEpisode(
        alert=labels.get("alertname", ""),
        severity=labels.get("severity", ""),
        channel=labels.get("channel", ""),
        subchannel=labels.get("subchannel", ""),
        start=timeline.get_timestamp(ticks.start),
        end=min(timeline.get_timestamp(ticks.stop), timeline.end),
    )


def merge_episodes(episodes: Iterable[AlertEpisode]) -> list[AlertEpisode]:
    """Merges adjacent or overlapping episodes. An alert can fire in every channel's scrapes, or once per status."""
    merged_episodes: list[AlertEpisode] = []
    for episode in sorted(episodes):
        previous = merged_episodes[-1] if merged_episodes else None
        if previous is not None and previous.alert_key == episode.alert_key and episode.start <= previous.end:
            merged_episodes[-1] = previous._replace(end=max(previous.end, episode.end))
        else:
            merged_episodes.append(episode)
    return sorted(merged_episodes, key=lambda episode: episode.start)
