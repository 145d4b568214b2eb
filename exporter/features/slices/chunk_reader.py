"""Follows one channel's chunks and its tail."""

from functools import partial
from typing import NamedTuple

from exporter.features.slices.chunks import Chunk, build_chunk, decode_chunk
from exporter.features.slices.repository import SliceRepository
from exporter.features.slices.scripts import LogCursor
from exporter.features.slices.tail import read_tail


class ChunkUpdate(NamedTuple):
    is_reset: bool  # the chunks that were read earlier are invalid: Redis has lost them, or they have expired
    chunks: list[Chunk]
    tail_chunks: list[Chunk] | None  # None if there is more to read


class ChunkReader:
    def __init__(self, repository: SliceRepository, channel: str) -> None:
        self._repository = repository
        self._channel = channel
        self._cursor: LogCursor | None = None

    async def read_update(self, start_time: int) -> ChunkUpdate:
        """Returns the next page. The tail omits the minutes before `start_time`. A cancelled call changes nothing."""
        page = await self._repository.read_chunks(self._channel, self._cursor)
        tail_chunks = None
        if not page.has_more:
            convert_page = partial(build_chunk, start_time=start_time)
            tail_chunks = await read_tail(self._repository, self._channel, page.version, convert_page)
        chunks = list(map(decode_chunk, page.members))
        self._cursor = page.cursor
        return ChunkUpdate(page.is_reset, chunks, tail_chunks)
