"""The tables that `learn` imports. They are stored beside the live ones, so that a later file can replace them.

A day's table is the sum of those of its hours that have no overlay entry. Live events may have counted the orders of
the other hours too, so a reader takes from those only what the overlay entry says is missing.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import tzinfo

from exporter.counting.ledger import LEDGER_TTL_SECONDS, get_first_retained_hour
from exporter.domain.times import floor_to_day
from exporter.features.slices.ledger import SliceLedgerReader
from exporter.features.slices.ledger_tables import Resolution, Table, TableId, sum_exact_rows, truncate_table
from exporter.features.slices.repository import SliceRepository


class ImportedTableWriter:
    def __init__(self, repository: SliceRepository, timezone: tzinfo | None) -> None:
        self._repository = repository
        self._timezone = timezone

    async def replace_hours(self, channel: str, tables_by_hour: Mapping[int, Mapping[str, Table]]) -> None:
        """An hour's tables are by name. The ledger must already have the overlay entries of these hours."""
        new_tables = {
            TableId(Resolution.HOUR, hour, name): table
            for hour, tables in tables_by_hour.items()
            for name, table in tables.items()
        }
        stored_ids = await self._repository.list_imported_table_ids(channel)
        ids_by_day = self._group_hours_by_day({*stored_ids, *new_tables})
        if not ids_by_day:
            return
        shares = await self._repository.read_file_shares(channel)
        for day_id, hour_ids in ids_by_day.items():
            tables = {
                table_id: new_tables.get(table_id, {}) for table_id in hour_ids if table_id.start_time in tables_by_hour
            }
            if tables:
                other_tables = await self._repository.read_imported_tables(channel, set(hour_ids) - tables.keys())
                tables[day_id] = sum_exact_rows(
                    [table for table_id, table in (other_tables | tables).items() if table_id.start_time not in shares]
                )
                await self._write_tables(channel, tables)

    async def roll_up_hours(self, channel: str, now: int) -> None:
        """Must run before the ledger rolls up the same hours, which deletes their overlay entries. Idempotent."""
        first_retained_hour = get_first_retained_hour(self._timezone, now)
        stored_ids = await self._repository.list_imported_table_ids(channel)
        old_ids = [table_id for table_id in stored_ids if table_id.start_time < first_retained_hour]
        reader = SliceLedgerReader(self._repository, self._timezone)
        for day_id, hour_ids in self._group_hours_by_day(old_ids).items():
            stored_tables = await self._repository.read_imported_tables(channel, hour_ids)
            if any(stored_tables.values()):
                day_table = sum_exact_rows(await reader.exclude_live_orders(channel, stored_tables))
                await self._write_tables(channel, {day_id: day_table} | {table_id: {} for table_id in hour_ids})
            await self._repository.delete_imported_tables(channel, hour_ids)
        if expired_ids := [table_id for table_id in old_ids if table_id.start_time < now - LEDGER_TTL_SECONDS]:
            await self._repository.delete_imported_tables(channel, expired_ids)

    def _group_hours_by_day(self, table_ids: Iterable[TableId]) -> dict[TableId, list[TableId]]:
        ids_by_day = defaultdict(list)
        for table_id in table_ids:
            if table_id.resolution is Resolution.HOUR:
                day_start = floor_to_day(self._timezone, table_id.start_time)
                ids_by_day[TableId(Resolution.DAY, day_start, table_id.name)].append(table_id)
        return ids_by_day

    async def _write_tables(self, channel: str, tables: Mapping[TableId, Table]) -> None:
        truncated_tables = {table_id: truncate_table(table_id, table) for table_id, table in tables.items()}
        await self._repository.write_imported_tables(channel, truncated_tables)
