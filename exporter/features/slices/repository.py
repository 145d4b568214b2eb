"""Reads and updates a channel's change log, its chunks and its slice ledger."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import batched
from typing import NamedTuple

from exporter.counting.ledger import LEDGER_TTL_SECONDS, LedgerRepository
from exporter.counting.overlay import FileShare
from exporter.domain.durations import MINUTE
from exporter.domain.series import Series
from exporter.domain.times import MAX_TIMESTAMP
from exporter.features.slices import scripts
from exporter.features.slices.chunks import Chunk, encode_chunk
from exporter.features.slices.ledger_tables import Table, TableId, decode_table, encode_table, is_oversized
from exporter.features.slices.scripts import LogCursor, LogPage, SliceUpdate
from exporter.storage.nodes import BinaryCommand
from exporter.storage.repository import Repository

# A page exceeds this by at most one member. It has about 4,000 logged results, or 30,000 rows of chunks.
_MAX_PAGE_BYTES = 512 * 1024
_TABLES_PER_COMMAND = 100
_VERSION_FIELD = "#version"
# With this prefix, a table's field marks it as oversized, so that the tables to truncate are found without reading any.
_OVERSIZED_PREFIX = "+"


class LedgerIndex(NamedTuple):
    table_ids: list[TableId]
    oversized_table_ids: list[TableId]


class SliceRepository(Repository):
    """A result of several reads is consistent if the ledger's version was the same before and after them."""

    @property
    def chunk_retention_seconds(self) -> int:
        """A read of the widest window, as of a moment ago, must still find its oldest orders."""
        return self._window_spec.windows_seconds[-1] + MINUTE

    async def read_entries(self, channel: str, cursor: LogCursor | None = None) -> LogPage:
        """Returns the entries of the change log that follow `cursor`."""
        return await self._read_page(channel, self._keys.get_channel_keys(channel).change_log, cursor)

    async def read_chunks(self, channel: str, cursor: LogCursor | None) -> LogPage:
        """Returns the encoded chunks that follow `cursor`."""
        return await self._read_page(channel, self._keys.get_channel_keys(channel).order_chunks, cursor)

    async def _read_page(self, channel: str, log_key: str, cursor: LogCursor | None) -> LogPage:
        call = scripts.build_read_log_call(log_key, self._get_ledger_key(channel), cursor, _MAX_PAGE_BYTES)
        [reply] = await self._client.execute_pipeline([call])
        return scripts.parse_read_log_reply(reply, cursor)

    async def read_version(self, channel: str) -> bytes:
        [version] = await self._read_fields(self._get_ledger_key(channel), [_VERSION_FIELD])
        return version or b""

    async def read_tables(self, channel: str, table_ids: Iterable[TableId]) -> dict[TableId, Table]:
        """A table that does not exist is empty."""
        return await self._read_tables(self._get_ledger_key(channel), table_ids)

    async def _read_tables(self, key: str, table_ids: Iterable[TableId]) -> dict[TableId, Table]:
        tables: dict[TableId, Table] = {}
        for batch in batched(table_ids, _TABLES_PER_COMMAND):
            encoded_tables = await self._read_fields(key, [table_id.format_field() for table_id in batch])
            tables.update(zip(batch, map(decode_table, encoded_tables), strict=True))
        return tables

    async def read_index(self, channel: str) -> LedgerIndex:
        index = LedgerIndex([], [])
        for field in await self._client.execute_command("HKEYS", self._get_ledger_key(channel)):
            if field.startswith(_OVERSIZED_PREFIX):
                index.oversized_table_ids.append(TableId.parse_field(field.removeprefix(_OVERSIZED_PREFIX)))
            elif field != _VERSION_FIELD:
                index.table_ids.append(TableId.parse_field(field))
        return index

    async def write_tables(
        self,
        channel: str,
        expected_version: bytes,
        tables: Mapping[TableId, Table],
        folded_until: LogCursor | None = None,
        chunk: Chunk | None = None,
    ) -> bool:
        """Atomically replaces `tables`, deletes the entries through `folded_until`, and appends `chunk`.

        Returns False if nothing was written because the ledger or those entries have changed.
        """
        written_fields = {}
        deleted_fields = []
        for table_id, table in tables.items():
            field = table_id.format_field()
            if table:
                written_fields[field] = encode_table(table)
            else:
                deleted_fields.append(field)
            if is_oversized(table_id, table):
                written_fields[_OVERSIZED_PREFIX + field] = b""
            else:
                deleted_fields.append(_OVERSIZED_PREFIX + field)
        encoded_chunk = encode_chunk(chunk) if chunk else None
        update = SliceUpdate(expected_version, written_fields, deleted_fields, folded_until, encoded_chunk)
        call = scripts.build_update_slices_call(self._storage, channel, update, self.chunk_retention_seconds)
        [is_written] = await self._client.execute_pipeline([call])
        return bool(is_written)

    async def read_file_shares(self, channel: str, since: int = 0, until: int = MAX_TIMESTAMP) -> dict[int, FileShare]:
        return await LedgerRepository(self._storage).read_file_shares(channel, since, until)

    async def read_hourly_counts(self, channel: str, since: int, until: int) -> Mapping[int, Sequence[int]]:
        """Returns the channel's orders of each outcome, with the overlay applied."""
        [ledger] = [
            ledger async for ledger in LedgerRepository(self._storage).read_ledgers([Series(channel)], since, until)
        ]
        return ledger.hours

    async def has_imported_tables(self, channel: str) -> bool:
        return bool(await self._client.execute_command("EXISTS", self._get_imported_key(channel)))

    async def list_imported_table_ids(self, channel: str) -> list[TableId]:
        fields = await self._client.execute_command("HKEYS", self._get_imported_key(channel))
        return list(map(TableId.parse_field, fields))

    async def read_imported_tables(self, channel: str, table_ids: Iterable[TableId]) -> dict[TableId, Table]:
        return await self._read_tables(self._get_imported_key(channel), table_ids)

    async def write_imported_tables(self, channel: str, tables: Mapping[TableId, Table]) -> None:
        """Atomic. An empty table is stored as an empty value."""
        key = self._get_imported_key(channel)
        fields_and_values: list[str | bytes] = []
        for table_id, table in tables.items():
            fields_and_values += [table_id.format_field(), encode_table(table) if table else b""]
        commands = [("HSET", key, *fields_and_values), ("EXPIRE", key, LEDGER_TTL_SECONDS)]
        await self._client.execute_pipeline(commands, is_durable=True)

    async def delete_imported_tables(self, channel: str, table_ids: Iterable[TableId]) -> None:
        await self._client.execute_command(
            "HDEL", self._get_imported_key(channel), *map(TableId.format_field, table_ids)
        )

    def _get_imported_key(self, channel: str) -> str:
        return self._keys.get_series_key("imported_slices", Series(channel))

    async def _read_fields(self, key: str, fields: Sequence[str]) -> list[bytes | None]:
        command = BinaryCommand(("HMGET", key, *fields))
        values: list[bytes | None] = (await self._client.execute_pipeline([command]))[0]
        return values

    def _get_ledger_key(self, channel: str) -> str:
        return self._keys.get_channel_keys(channel).slice_ledger
