"""A channel's completeness: the lowest coverage among the sources that feed it."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

# A window with a lower completeness is not evidence that a channel is healthy.
MIN_COMPLETENESS = 0.9


class _Feed(NamedTuple):
    first_hour: int
    expires_at: int
    seconds_by_hour: Mapping[int, int]


class CoveredHours(NamedTuple):
    seconds_by_source: dict[str, dict[int, int]]  # the covered seconds, by source and then by hour
    feed_times_by_channel: dict[str, dict[str, int]]  # when each source last fed the channel

    def get_covered_seconds(self, channel: str, hours: Iterable[int], lookback_seconds: int) -> dict[int, int]:
        """Returns, for each hour, the fewest seconds that were covered by a source that fed `channel` in that hour.

        A source feeds a channel from its first covered hour until the lookback after its last event for the channel.
        The sources that fed the channel last continue to. An hour without a feed gets the maximum of all sources.
        """
        feed_times = self.feed_times_by_channel.get(channel, {})
        last_feed_time = max(feed_times.values(), default=0)
        feeds = [
            _Feed(min(seconds_by_hour), feed_times[source_name] + lookback_seconds, seconds_by_hour)
            for source_name, seconds_by_hour in self.seconds_by_source.items()
            if seconds_by_hour and source_name in feed_times
        ]
        covered_seconds = {}
        for hour in hours:
            second_counts = [
                seconds_by_hour.get(hour, 0)
                for first_hour, expires_at, seconds_by_hour in feeds
                if first_hour <= hour and min(hour, last_feed_time) <= expires_at
            ]
            covered_seconds[hour] = min(second_counts) if second_counts else self._get_max_seconds(hour)
        return covered_seconds

    def _get_max_seconds(self, hour: int) -> int:
        return max((seconds_by_hour.get(hour, 0) for seconds_by_hour in self.seconds_by_source.values()), default=0)


def compute_completeness(
    feed_times: Mapping[str, int], ratios_by_source: Mapping[str, list[float]], lookback_seconds: int, window_count: int
) -> list[float]:
    """Returns, for each window, the lowest coverage ratio among the sources that feed a channel.

    `feed_times` has the time of each source's last event for the channel. A source feeds the channel if that time is
    within `lookback_seconds` of the latest.
    """
    min_feed_time = max(feed_times.values(), default=0) - lookback_seconds
    feed_ratios = [
        ratios_by_source[source_name]
        for source_name, feed_time in feed_times.items()
        if feed_time >= min_feed_time and source_name in ratios_by_source
    ]
    if feed_ratios:
        return [min(ratios) for ratios in zip(*feed_ratios, strict=True)]
    # The channel has no feed yet, so its first event could come from any source.
    return [max(ratios) for ratios in zip([0.0] * window_count, *ratios_by_source.values(), strict=True)]
