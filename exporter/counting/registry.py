"""The registry of series. Redis deletes an empty ZSet, and a channel must stay in the metrics when its events stop."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import batched

from exporter.counting import scripts
from exporter.counting.coverage import format_feed
from exporter.domain.series import Series
from exporter.storage.keys import escape_key_part, format_series, parse_series
from exporter.storage.nodes import Command
from exporter.storage.repository import Repository

_SERIES_PER_CALL = 500


class SeriesRepository(Repository):
    async def register_series(self, source_name: str | None, candidates: Collection[Series]) -> set[Series]:
        """Returns the series that `limits.series` refused. Without a source, no feed is recorded."""
        # Sorting puts each channel before its subchannels, as the script requires.
        batches = list(batched(sorted(candidates), _SERIES_PER_CALL))
        calls = [
            scripts.build_register_series_call(
                self._keys,
                registrations=[self._build_registration(source_name, series) for series in batch],
                max_series=self._config.limits.series,
                idle_seconds=self._config.limits.idle,
            )
            for batch in batches
        ]
        replies = await self._client.execute_pipeline(calls, is_durable=True)
        refused_series: set[Series] = set()
        for batch, reply in zip(batches, replies, strict=True):
            refused_series.update(scripts.parse_register_series_reply(reply, all_series=batch))
        return refused_series

    def build_list_names_command(self, since: int) -> Command:
        return "ZRANGEBYSCORE", self._keys.registry, f"({since}", "+inf"

    def add_configured_channels(self, names: Iterable[str]) -> list[Series]:
        """Returns the series with these stored `names`, their channels and the configured channels, sorted."""
        registered_series = {parse_series(name) for name in names}
        channels = {series.channel for series in registered_series}.union(self._config.channels)
        return sorted(registered_series | {Series(channel) for channel in channels})

    def group_by_mask(self, all_series: Iterable[Series]) -> dict[Series, list[Series]]:
        """Maps each masked series, in sorted order, to its stored series. An earlier release stored unmasked names."""
        groups = defaultdict(list)
        for series in all_series:
            groups[self._config.mask_series(series)].append(series)
        return dict(sorted(groups.items()))

    async def list_series_since(self, since: int) -> list[Series]:
        names = await self._client.execute_command(*self.build_list_names_command(since))
        return self.add_configured_channels(names)

    async def list_active_series(self, now: int) -> list[Series]:
        return await self.list_series_since(now - self._config.limits.idle)

    async def delete_series_until(self, cutoff_time: int) -> None:
        """Deletes the series and the feeds that were last registered at or before `cutoff_time`."""
        await self._client.execute_pipeline(
            ("ZREMRANGEBYSCORE", key, "-inf", cutoff_time) for key in (self._keys.registry, self._keys.feeds)
        )

    def _build_registration(self, source_name: str | None, series: Series) -> scripts.SeriesRegistration:
        is_channel = not series.subchannel
        return scripts.SeriesRegistration(
            series_name=format_series(series),
            channel_name=escape_key_part(series.channel),
            is_exempt=is_channel and series.channel in self._config.channels,
            feed_member=format_feed(series.channel, source_name) if is_channel and source_name else None,
        )
