"""Reads the last hour's orders with all their fields, for diagnosis."""

from collections import Counter
from collections.abc import Iterable, Sequence
from operator import itemgetter

from exporter.domain.durations import HOUR
from exporter.domain.outcomes import OUTCOMES
from exporter.features.slices.changes import ADDED, FIXED_COLUMN_NAMES, Row, find_detail_column
from exporter.features.slices.chunk_reader import ChunkReader
from exporter.features.slices.chunks import Chunk, select_rows
from exporter.features.slices.concurrency import run_for_each_channel
from exporter.features.slices.encoded_rows import cancel_pairs
from exporter.features.slices.models import RecentOrders
from exporter.features.slices.repository import SliceRepository

MAX_RECENT_ORDERS = 2_000_000


async def read_recent_orders(
    repository: SliceRepository, channels: Iterable[str], now: int, max_order_count: int = MAX_RECENT_ORDERS
) -> RecentOrders:
    """If the hour has over `max_order_count` orders, omits its oldest minutes, but never the newest one.

    Raises StorageUnavailableError if any channel cannot be read.
    """
    chunks_by_channel: dict[str, list[Chunk]] = {channel: [] for channel in channels}

    async def read_channel(channel: str) -> None:
        reader = ChunkReader(repository, channel)
        chunks = chunks_by_channel[channel]
        tail_chunks = None
        while tail_chunks is None:
            is_reset, new_chunks, tail_chunks = await reader.read_update(now - HOUR)
            if is_reset:
                chunks.clear()
            chunks += new_chunks
        chunks += tail_chunks

    await run_for_each_channel(chunks_by_channel, read_channel)
    all_chunks = [chunk for chunks in chunks_by_channel.values() for chunk in chunks]
    start_time = _find_start_time(all_chunks, now, max_order_count)
    detail_names = tuple(sorted({name for chunk in all_chunks for name in chunk.detail_names}))
    rows_by_channel = {
        channel: _list_net_rows(chunks, detail_names, start_time, now) for channel, chunks in chunks_by_channel.items()
    }
    return RecentOrders(start_time, now, FIXED_COLUMN_NAMES + detail_names, rows_by_channel)


def _find_start_time(chunks: Iterable[Chunk], now: int, max_order_count: int) -> int:
    counts_by_minute: Counter[int] = Counter()
    for chunk in chunks:
        counts_by_minute.update(chunk.net_counts_by_minute)
    order_count = 0
    oldest_kept_minute = None
    for minute in sorted((minute for minute in counts_by_minute if minute <= now), reverse=True):
        order_count += counts_by_minute[minute]
        if order_count > max_order_count and oldest_kept_minute is not None:
            return max(oldest_kept_minute - 1, now - HOUR)
        oldest_kept_minute = minute
    return now - HOUR


def _list_net_rows(
    chunks: Sequence[Chunk], detail_names: tuple[str, ...], start_time: int, end_time: int
) -> list[list[Row]]:
    """Returns the rows of each outcome."""
    added_rows: list[list[Row]] = [[] for _ in OUTCOMES]
    removed_rows: list[list[Row]] = [[] for _ in OUTCOMES]
    for (row_detail_names, outcome_index, sign), rows in select_rows(chunks, start_time, end_time).items():
        target_rows = added_rows if sign == ADDED else removed_rows
        target_rows[outcome_index] += _add_missing_columns(rows, row_detail_names, detail_names)
    return [cancel_pairs(added, removed)[0] for added, removed in zip(added_rows, removed_rows, strict=True)]


def _add_missing_columns(rows: list[Row], row_detail_names: Sequence[str], detail_names: Sequence[str]) -> list[Row]:
    if row_detail_names == detail_names:
        return rows
    none_column = len(FIXED_COLUMN_NAMES) + len(row_detail_names)
    detail_columns = [find_detail_column(row_detail_names, name) or none_column for name in detail_names]
    select_columns = itemgetter(*range(len(FIXED_COLUMN_NAMES)), *detail_columns)
    return [select_columns((*row, None)) for row in rows]
