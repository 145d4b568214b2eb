"""Stores failovers and their audit logs, with optimistic concurrency control.

All diversions share one version, so a guard result that was computed from outdated diversions is never saved.
"""

import secrets
from collections.abc import Awaitable, Callable, Mapping
from itertools import batched

import msgspec

from exporter.features.failover.models import AuditLogEntry, Failover
from exporter.features.failover.scripts import FailoverWrite, build_save_failovers_call, parse_save_failovers_reply
from exporter.features.failover.transaction import FailoverTransaction
from exporter.storage.context import StorageContext
from exporter.storage.errors import StorageUnavailableError
from exporter.storage.nodes import Command
from exporter.storage.repository import Repository

_MAX_TRANSACTION_ATTEMPTS = 50
_DEFAULT_LIST_LIMIT = 100
_READ_BATCH_SIZE = 200
_REVISION_BYTES = 8
# The field that holds the version of the diversions. No channel has the empty name.
_VERSION_FIELD = ""
_FAILOVER_DECODER = msgspec.json.Decoder(Failover)
_AUDIT_LOG_DECODER = msgspec.json.Decoder(AuditLogEntry)
_ENCODER = msgspec.json.Encoder()


def parse_latest_failovers(stored_fields: Mapping[str, str]) -> dict[str, Failover]:
    """Parses the reply to `build_read_latest_command`. Returns each channel's latest failover."""
    return {
        channel: _FAILOVER_DECODER.decode(text) for channel, text in stored_fields.items() if channel != _VERSION_FIELD
    }


def _list_changed_failovers(transaction: FailoverTransaction, stored_fields: Mapping[str, str]) -> list[Failover]:
    return [
        failover
        for failover in (*transaction.replaced_failovers, *transaction.latest_by_channel.values())
        if failover.id in transaction.audit_entries_by_id
        or _ENCODER.encode(failover).decode() != stored_fields.get(failover.channel)
    ]


def _build_write(
    transaction: FailoverTransaction, failover: Failover, stored_fields: Mapping[str, str]
) -> FailoverWrite:
    return FailoverWrite(
        id=failover.id,
        channel=failover.channel,
        opened_at=failover.opened_at,
        expected_json=stored_fields.get(failover.channel, ""),
        new_json=_ENCODER.encode(failover).decode(),
        audit_log_lines=_ENCODER.encode_lines(transaction.audit_entries_by_id.get(failover.id, [])).decode(),
    )


class FailoverRepository(Repository):
    def __init__(self, storage: StorageContext) -> None:
        super().__init__(storage)
        # save_failovers.lua describes these keys.
        self._latest_key, self._history_key, self._ids_key = self._keys.failovers

    def build_read_latest_command(self) -> Command:
        return "HGETALL", self._latest_key

    async def read_latest_failovers(self) -> dict[str, Failover]:
        """Returns each channel's latest failover."""
        return parse_latest_failovers(await self._read_latest_fields())

    async def run_transaction[T](self, operation: Callable[[FailoverTransaction], Awaitable[T]]) -> T:
        """Saves what `operation` changes, unless it raises. After a conflict, it runs again on a new transaction."""
        for _ in range(_MAX_TRANSACTION_ATTEMPTS):
            stored_fields = await self._read_latest_fields()
            transaction = FailoverTransaction(await self._clock.get_time(), parse_latest_failovers(stored_fields))
            result = await operation(transaction)
            if await self._try_commit(transaction, stored_fields):
                return result
        raise StorageUnavailableError("too many failovers are changing at once; try again")

    async def find_failover(self, id_or_channel: str) -> Failover | None:
        """A channel's name selects its latest failover."""
        if id_or_channel == _VERSION_FIELD:
            return None
        text_by_channel, text_by_id = await self._client.execute_pipeline(
            [("HGET", self._latest_key, id_or_channel), ("HGET", self._history_key, id_or_channel)]
        )
        if text_by_channel:
            return _FAILOVER_DECODER.decode(text_by_channel)
        # An id is alphanumeric. The same hash has the audit logs, in the fields `ID:log`.
        if text_by_id and id_or_channel.isalnum():
            return _FAILOVER_DECODER.decode(text_by_id)
        return None

    async def list_failovers(
        self, channel: str | None = None, limit: int = _DEFAULT_LIST_LIMIT, since: int = 0
    ) -> list[Failover]:
        """Returns the open failovers, then those opened at or after `since`. Each group is sorted newest first.

        `limit` and `since` never exclude an open failover. A `channel` of None matches every channel.
        """
        latest_failovers = (await self.read_latest_failovers()).values()
        failovers_by_id = {
            failover.id: failover
            for failover in sorted(latest_failovers, key=lambda failover: (-failover.opened_at, failover.channel))
            if failover.is_open and channel in (None, failover.channel)
        }
        failover_ids = await self._client.execute_command("ZREVRANGEBYSCORE", self._ids_key, "+inf", since)
        for id_batch in batched(failover_ids, _READ_BATCH_SIZE):
            for text in await self._client.execute_command("HMGET", self._history_key, *id_batch):
                failover = _FAILOVER_DECODER.decode(text)
                if len(failovers_by_id) >= limit:
                    return list(failovers_by_id.values())
                if channel in (None, failover.channel):
                    failovers_by_id.setdefault(failover.id, failover)
        return list(failovers_by_id.values())

    async def read_audit_log(self, failover_id: str) -> list[AuditLogEntry]:
        """Returns the entries oldest first."""
        lines = await self._client.execute_command("HGET", self._history_key, f"{failover_id}:log")
        return _AUDIT_LOG_DECODER.decode_lines(lines or "")

    async def _read_latest_fields(self) -> Mapping[str, str]:
        stored_fields: Mapping[str, str] = await self._client.execute_command(*self.build_read_latest_command())
        return stored_fields

    async def _try_commit(self, transaction: FailoverTransaction, stored_fields: Mapping[str, str]) -> bool:
        """Returns False on a conflict. `stored_fields` is what `transaction` was parsed from."""
        changed_failovers = _list_changed_failovers(transaction, stored_fields)
        if not changed_failovers:
            return True

        revision = secrets.token_hex(_REVISION_BYTES)
        for failover in changed_failovers:
            failover.revision = revision
        stored_version = stored_fields.get(_VERSION_FIELD, "")
        # Only a diversion affects other channels, so a burst of proposals and tickets conflicts with no approval.
        has_diversion = any(failover.is_diverting for failover in changed_failovers)
        call = build_save_failovers_call(
            self._keys,
            expected_version=stored_version,
            new_version=revision if has_diversion else stored_version,
            writes=[_build_write(transaction, failover, stored_fields) for failover in changed_failovers],
        )
        [reply] = await self._client.execute_pipeline([call])
        return parse_save_failovers_reply(reply)
