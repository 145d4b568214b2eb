"""The periodic jobs of slices. Both are safe to run in several processes at once, and to interrupt."""

from functools import partial
from itertools import batched

from exporter.counting.ledger import HOURLY_RETENTION_SECONDS, LEDGER_TTL_SECONDS
from exporter.counting.registry import SeriesRepository
from exporter.domain.durations import DAY, HOUR
from exporter.features.slices.changes import merge_entries
from exporter.features.slices.chunks import build_chunk
from exporter.features.slices.concurrency import run_for_each_channel
from exporter.features.slices.ledger_tables import Resolution, TableId, apply_delta, compute_deltas, truncate_table
from exporter.features.slices.repository import SliceRepository
from exporter.storage.context import StorageContext

FOLD_PERIOD_SECONDS = 15
# A period's table is truncated this long after its end, when most of its late results have arrived.
_TRUNCATION_DELAY_SECONDS = HOUR
_TABLES_PER_UPDATE = 50
# The ledger of a series keeps the hours of its oldest day whole. The roll-up of imported tables then reads these hours,
# so they last another day.
_RETENTION_SECONDS = frozendict(
    {Resolution.HOUR: HOURLY_RETENTION_SECONDS + 2 * DAY, Resolution.DAY: LEDGER_TTL_SECONDS}
)


async def fold_change_logs(storage: StorageContext) -> None:
    """Moves the entries of every active channel's change log to its slice ledger and its chunks, exactly once."""
    if storage.config.has_slices:
        now = await storage.clock.get_time()
        channels = await _list_channels(storage, now - storage.config.limits.idle)
        await run_for_each_channel(channels, partial(_fold_change_log, storage, now))


async def archive_slice_ledgers(storage: StorageContext) -> None:
    """Deletes expired tables, and truncates those of past periods. It runs even if slices are no longer configured."""
    now = await storage.clock.get_time()
    channels = await _list_channels(storage, now - LEDGER_TTL_SECONDS)
    await run_for_each_channel(channels, partial(_archive_ledger, storage, now))


async def _list_channels(storage: StorageContext, active_since: int) -> list[str]:
    all_series = await SeriesRepository(storage).list_series_since(active_since)
    return [series.channel for series in all_series if not series.subchannel]


async def _fold_change_log(storage: StorageContext, now: int, channel: str) -> None:
    """Stops at a conflict, which means that another process is folding this channel."""
    repository = SliceRepository(storage)
    while (page := await repository.read_entries(channel)).members:
        changes = merge_entries(page.members)
        deltas = compute_deltas(changes, storage.config.timezone)
        chunk = build_chunk(changes, now - repository.chunk_retention_seconds)
        tables = await repository.read_tables(channel, deltas)
        for table_id, delta in deltas.items():
            apply_delta(tables[table_id], delta)
        if not await repository.write_tables(channel, page.version, tables, page.cursor, chunk) or not page.has_more:
            return


async def _archive_ledger(storage: StorageContext, now: int, channel: str) -> None:
    def is_expired(table_id: TableId) -> bool:
        return table_id.start_time < now - _RETENTION_SECONDS[table_id.resolution]

    def has_ended(table_id: TableId) -> bool:
        return table_id.start_time + table_id.resolution.max_seconds + _TRUNCATION_DELAY_SECONDS <= now

    # The fold job skips an idle channel.
    await _fold_change_log(storage, now, channel)
    repository = SliceRepository(storage)
    index = await repository.read_index(channel)
    due_table_ids = {*filter(is_expired, index.table_ids), *filter(has_ended, index.oversized_table_ids)}
    for table_ids in batched(due_table_ids, _TABLES_PER_UPDATE):
        is_written = False
        while not is_written:
            version = await repository.read_version(channel)
            tables = {
                table_id: {} if is_expired(table_id) else truncate_table(table_id, table)
                for table_id, table in (await repository.read_tables(channel, table_ids)).items()
            }
            is_written = await repository.write_tables(channel, version, tables)
