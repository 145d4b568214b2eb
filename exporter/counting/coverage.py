"""The seconds that each source has covered, and the channels that it feeds."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from functools import lru_cache
from itertools import batched
from urllib.parse import unquote

import msgspec

from exporter.counting import scripts
from exporter.counting.completeness import CoveredHours, compute_completeness
from exporter.counting.models import HeartbeatReply
from exporter.domain.durations import MINUTE
from exporter.domain.times import get_hour_offset_seconds
from exporter.storage.keys import SERIES_CACHE_SIZE, escape_key_part
from exporter.storage.nodes import REDIS_TIMEOUT_SECONDS
from exporter.storage.repository import Repository

# A source that is this far behind covers no time.
MAX_LAG_SECONDS = 10
# While any sidecar has a source in its config, heartbeats renew the source's `lag_at` more often than this.
_SOURCE_TIMEOUT_SECONDS = 5
_RETENTION_MARGIN_SECONDS = MINUTE


def format_feed(channel: str, source_name: str) -> str:
    """Returns the member of the feeds ZSet which records that `source_name` feeds `channel`."""
    return f"{escape_key_part(channel)}:{escape_key_part(source_name)}"


@lru_cache(maxsize=SERIES_CACHE_SIZE)
def _parse_feed(member: str) -> tuple[str, str]:
    channel, source_name = member.split(":")
    return unquote(channel), unquote(source_name)


def parse_feeds(members_and_scores: list[str]) -> defaultdict[str, dict[str, int]]:
    """Returns when each source last fed a channel, by channel and then by source."""
    feed_times: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for member, score in batched(members_and_scores, 2, strict=True):
        channel, source_name = _parse_feed(member)
        feed_times[channel][source_name] = int(float(score))
    return feed_times


class CoverageRepository(Repository):
    async def record_heartbeat(
        self,
        source_name: str,
        lag_seconds: float | None,
        continuous_since: int | None,
        counter_increments: Mapping[str, int],
        now: int,
        *,
        is_covered: bool = True,
    ) -> HeartbeatReply:
        """`lag_seconds` is None while the source is not being read, and `continuous_since` is None after a gap."""
        call = scripts.build_record_heartbeat_call(
            self._keys,
            source_name=source_name,
            lag_seconds=lag_seconds,
            max_lag_seconds=MAX_LAG_SECONDS,
            is_covered=is_covered,
            continuous_since=continuous_since,
            deadline=now + REDIS_TIMEOUT_SECONDS,
            retention_seconds=max(self._window_spec.windows_seconds) + _RETENTION_MARGIN_SECONDS,
            hour_offset_seconds=get_hour_offset_seconds(self._config.timezone, now),
            counter_increments=counter_increments,
        )
        [reply] = await self._client.execute_pipeline([call])
        return scripts.parse_record_heartbeat_reply(reply)

    async def invalidate_coverage(self, since: int) -> None:
        """Removes the seconds from `since` on from the coverage of every source."""
        hour_offset_seconds = get_hour_offset_seconds(self._config.timezone, since)
        await self._client.execute_pipeline(
            scripts.build_invalidate_coverage_call(
                self._keys, source_name=source_name, since=since, hour_offset_seconds=hour_offset_seconds
            )
            for source_name in await self.list_source_names()
        )

    async def list_source_names(self) -> list[str]:
        """Returns the sources that have had a heartbeat."""
        return list(await self._client.execute_command("HKEYS", self._keys.sources))

    async def delete_removed_sources(self, configured_names: Container[str]) -> list[str]:
        """Deletes the sources that are not configured and have no recent heartbeat. Returns their names."""
        now = await self._clock.get_time()
        states = await self._client.execute_command("HGETALL", self._keys.sources)
        removed_names = [
            source_name
            for source_name, state in states.items()
            if source_name not in configured_names
            and now - msgspec.json.decode(state)["lag_at"] > _SOURCE_TIMEOUT_SECONDS
        ]
        if removed_names:
            await self._client.execute_command("HDEL", self._keys.sources, *removed_names)
        return removed_names

    async def delete_hours_before(self, cutoff_time: int) -> None:
        for source_name in await self.list_source_names():
            key = self._keys.get_covered_hours_key(source_name)
            hours = await self._client.execute_command("HKEYS", key)
            if expired_hours := [hour for hour in hours if int(hour) < cutoff_time]:
                await self._client.execute_command("HDEL", key, *expired_hours)

    async def read_covered_hours(self) -> CoveredHours:
        source_names, feed_times = await self._read_sources_and_feeds()
        replies = await self._client.execute_pipeline(
            ("HGETALL", self._keys.get_covered_hours_key(source_name)) for source_name in source_names
        )
        seconds_by_source = {
            source_name: {int(hour): int(second_count) for hour, second_count in reply.items()}
            for source_name, reply in zip(source_names, replies, strict=True)
        }
        return CoveredHours(seconds_by_source, feed_times)

    async def read_completeness(
        self, channels_and_times: Sequence[tuple[str, int]], windows_seconds: Sequence[int]
    ) -> list[list[float]]:
        """For each pair of a channel and a time, returns the completeness of each window that ends at that time."""
        source_names, feed_times = await self._read_sources_and_feeds()
        end_times = sorted({end_time for _channel, end_time in channels_and_times})
        ratios_by_time = await self._read_coverage_ratios(source_names, end_times, windows_seconds)
        lookback_seconds = self._window_spec.hold_seconds
        return [
            compute_completeness(feed_times[channel], ratios_by_time[end_time], lookback_seconds, len(windows_seconds))
            for channel, end_time in channels_and_times
        ]

    async def _read_coverage_ratios(
        self, source_names: Sequence[str], end_times: Sequence[int], windows_seconds: Sequence[int]
    ) -> dict[int, dict[str, list[float]]]:
        """Returns the ratios by end time, then by source, then by window."""
        replies = await self._client.execute_pipeline(
            ("ZCOUNT", self._keys.get_covered_seconds_key(source_name), end_time - window_seconds, end_time - 1)
            for end_time in end_times
            for source_name in source_names
            for window_seconds in windows_seconds
        )
        second_counts = iter(replies)
        ratios_by_time = {}
        for end_time in end_times:
            ratios_by_time[end_time] = {
                source_name: [next(second_counts) / window_seconds for window_seconds in windows_seconds]
                for source_name in source_names
            }
        return ratios_by_time

    async def _read_sources_and_feeds(self) -> tuple[list[str], defaultdict[str, dict[str, int]]]:
        source_names, scored_feeds = await self._client.execute_pipeline(
            [("HKEYS", self._keys.sources), ("ZRANGEBYSCORE", self._keys.feeds, 0, "+inf", "WITHSCORES")]
        )
        return source_names, parse_feeds(scored_feeds)
