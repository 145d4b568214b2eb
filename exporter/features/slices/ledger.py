"""Reads a channel's orders by dimension value, and its amounts, over a range of hours or days."""

from collections.abc import Mapping
from datetime import tzinfo

from exporter.domain.orders import AMOUNT_FIELD
from exporter.domain.outcome_counts import ZERO_COUNTS
from exporter.features.slices.changes import OrderChanges
from exporter.features.slices.ledger_tables import (
    Resolution,
    Table,
    TableId,
    apply_delta,
    compute_deltas,
    list_table_ids,
    parse_amount_sums,
    subtract_live_orders,
    sum_exact_rows,
)
from exporter.features.slices.models import AmountSum
from exporter.features.slices.repository import SliceRepository
from exporter.features.slices.tail import read_tail


class SliceLedgerReader:
    """A range is [start_time, end_time), in whole local hours. Beyond the retention of hours, only whole days count."""

    def __init__(self, repository: SliceRepository, timezone: tzinfo | None) -> None:
        self._repository = repository
        self._timezone = timezone

    async def read_value_counts(
        self, channel: str, dimension: str, start_time: int, end_time: int
    ) -> dict[str, list[int]]:
        """Returns the orders of each outcome by value.

        A value is listed only if its counts are exact. One that may be in OTHER_VALUE in any period is added to it.
        """
        return await self._read_total(channel, dimension, start_time, end_time)

    async def read_amounts(self, channel: str, start_time: int, end_time: int) -> dict[str, list[AmountSum]]:
        """Returns the sum of each outcome by currency."""
        total = await self._read_total(channel, AMOUNT_FIELD, start_time, end_time)
        return {currency: parse_amount_sums(cells) for currency, cells in total.items()}

    async def exclude_live_orders(self, channel: str, imported_tables: Mapping[TableId, Table]) -> list[Table]:
        """Returns what `imported_tables` add to the live tables."""
        tables = {table_id: table for table_id, table in imported_tables.items() if table}
        hour_ids = [table_id for table_id in tables if table_id.resolution is Resolution.HOUR]
        if hours := [table_id.start_time for table_id in hour_ids]:
            shares = await self._repository.read_file_shares(channel, min(hours), max(hours) + 1)
            counts_by_hour = await self._repository.read_hourly_counts(channel, min(hours), max(hours) + 1)
            overlaid_ids = {table_id for table_id in hour_ids if table_id.start_time in shares}
            for table_id, live_table in (await self._read_live_tables(channel, overlaid_ids)).items():
                hour = table_id.start_time
                tables[table_id] = subtract_live_orders(
                    tables[table_id], live_table, shares[hour], counts_by_hour.get(hour, ZERO_COUNTS)
                )
        return list(tables.values())

    async def _read_total(self, channel: str, name: str, start_time: int, end_time: int) -> Table:
        table_ids = set(list_table_ids(name, start_time, end_time, self._timezone))
        tables = list((await self._read_live_tables(channel, table_ids)).values())
        if await self._repository.has_imported_tables(channel):
            # A day's imported table omits the hours that have an overlay entry.
            overlaid_hours = await self._repository.read_file_shares(channel, start_time, end_time)
            table_ids.update(TableId(Resolution.HOUR, hour, name) for hour in overlaid_hours)
            imported_tables = await self._repository.read_imported_tables(channel, table_ids)
            tables += await self.exclude_live_orders(channel, imported_tables)
        # A file can cancel a live row, and a write between the reads above can leave a cell negative.
        total = sum_exact_rows(tables)
        return {value: [max(cell, 0) for cell in cells] for value, cells in total.items() if max(cells) > 0}

    async def _read_live_tables(self, channel: str, table_ids: set[TableId]) -> dict[TableId, Table]:
        def select_deltas(changes: OrderChanges) -> dict[TableId, Table]:
            deltas = compute_deltas(changes, self._timezone)
            return {table_id: delta for table_id, delta in deltas.items() if table_id in table_ids}

        tail_deltas = None
        while tail_deltas is None:
            version = await self._repository.read_version(channel)
            tables = await self._repository.read_tables(channel, table_ids)
            tail_deltas = await read_tail(self._repository, channel, version, select_deltas)
        for deltas in tail_deltas:
            for table_id, delta in deltas.items():
                apply_delta(tables[table_id], delta)
        return tables
