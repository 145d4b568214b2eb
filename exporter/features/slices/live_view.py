"""The live counts of every channel by dimension value, which a scrape worker keeps between scrapes."""

import asyncio
import logging
from collections.abc import Collection
from functools import partial
from typing import NamedTuple

from exporter.counting.registry import SeriesRepository
from exporter.features.slices.chunk_reader import ChunkReader
from exporter.features.slices.concurrency import run_for_each_channel
from exporter.features.slices.repository import SliceRepository
from exporter.features.slices.window_counts import WindowCounts
from exporter.storage.context import StorageContext
from exporter.storage.errors import StorageUnavailableError

log = logging.getLogger(__name__)


class _ChannelState(NamedTuple):
    reader: ChunkReader
    counts: WindowCounts  # of exactly the chunks that `reader` has returned


class LiveSliceView:
    def __init__(self, storage: StorageContext) -> None:
        self.is_loading = bool(storage.config.dimensions)  # whether the last read was interrupted, or none has run
        self._storage = storage
        self._repository = SliceRepository(storage)
        self._windows_seconds = storage.window_spec.windows_seconds
        self._states: dict[str, _ChannelState] = {}

    async def read_counts(
        self, channels: Collection[str], now: int, timeout_seconds: float | None
    ) -> dict[str, WindowCounts]:
        """Omits the channels that cannot be read within `timeout_seconds`. The next call continues their loading."""
        self._states = {channel: self._states[channel] for channel in channels if channel in self._states}
        counts_by_channel: dict[str, WindowCounts] = {}
        self.is_loading = True
        try:
            async with asyncio.timeout(timeout_seconds):
                await run_for_each_channel(channels, partial(self._update_channel, counts_by_channel, now))
        except TimeoutError:
            if loading_count := len(channels) - len(counts_by_channel):
                log.warning("the slices of %d channels are still loading", loading_count)
                return counts_by_channel
        except StorageUnavailableError as error:
            log.warning("the slices of some channels cannot be read: %s", error)
        except Exception:
            log.exception("the slices of some channels cannot be read: Redis holds a malformed value")
        self.is_loading = False
        return counts_by_channel

    async def load_active_channels(self) -> None:
        """Does ahead of a scrape what that scrape would have to do."""
        try:
            now = await self._storage.clock.get_time()
            all_series = await SeriesRepository(self._storage).list_active_series(now)
        except StorageUnavailableError as error:
            log.debug("loading the slices is postponed: %s", error)
        else:
            await self.read_counts({series.channel for series in all_series}, now, timeout_seconds=None)

    async def _update_channel(self, counts_by_channel: dict[str, WindowCounts], now: int, channel: str) -> None:
        state = self._states.get(channel)
        if state is None or now < state.counts.now:
            state = self._states[channel] = _ChannelState(
                ChunkReader(self._repository, channel), self._create_counts(now)
            )
        reader, counts = state
        while channel not in counts_by_channel:
            update = await reader.read_update(now - self._windows_seconds[-1])
            # If a chunk is malformed, the state is partly updated and must not be used again.
            del self._states[channel]
            if update.is_reset:
                counts = self._create_counts(now)
            counts.advance_time(now)
            counts.add_chunks(update.chunks)
            if update.tail_chunks is not None:
                counts.replace_tail(update.tail_chunks)
                counts_by_channel[channel] = counts
            self._states[channel] = _ChannelState(reader, counts)

    def _create_counts(self, now: int) -> WindowCounts:
        return WindowCounts(self._storage.config.dimensions, self._windows_seconds, now)
