"""How an order's record is stored: as MessagePack, in its channel's hash, under a digest of the order id."""

from collections.abc import Iterable, Sequence
from itertools import batched
from typing import NamedTuple

import msgspec
from xxhash import xxh3_128_digest

from exporter.counting.script_batching import MAX_CALL_WEIGHT, Operation, build_script_calls, get_jobs
from exporter.domain.orders import OrderRecord, Result
from exporter.storage.errors import ShardUnavailableError
from exporter.storage.repository import Repository

# docs/design/order-records.md gives the probability of a collision.
DIGEST_BYTES = 10
# The cost of one channel in read_records.lua, in the unit of MAX_CALL_WEIGHT.
_READ_CHANNEL_WEIGHT = 2

_encode = msgspec.msgpack.Encoder().encode
decode_record = msgspec.msgpack.Decoder[OrderRecord](OrderRecord).decode

# A channel, and from 1 to MAX_CALL_WEIGHT digests.
type RecordQuery = tuple[str, Sequence[bytes]]


class StoredRecords(NamedTuple):
    encoded_by_digest: dict[bytes, bytes]  # only those that exist
    horizon: int  # an order whose result is at or before this time may have had a record that has been deleted


def compute_digests(order_ids: Iterable[str]) -> list[bytes]:
    return [xxh3_128_digest(order_id.encode())[:DIGEST_BYTES] for order_id in order_ids]


def encode_records(records: Iterable[OrderRecord]) -> list[bytes]:
    # Most records end with default values, and omitting those saves a third of their memory.
    return [
        _encode(record)
        if type(record) is not Result
        or record.reason
        or record.is_confirmed
        or record.details
        or record.inherited_strengths
        else _encode((record.outcome_index, record.time, record.subchannel))
        for record in records
    ]


class RecordRepository(Repository):
    async def read_encoded_records(self, queries: Sequence[RecordQuery]) -> list[StoredRecords | ShardUnavailableError]:
        """Returns the result of each query, in one round trip."""
        operations = []
        for channel, digests in queries:
            keys = self._keys.get_channel_keys(channel)
            weight = len(digests) + _READ_CHANNEL_WEIGHT
            operations.append(Operation(channel, weight, (keys.records, keys.counters), digests))
        calls = build_script_calls(self._storage, "read_records", operations, is_binary=True)
        replies, errors = await self._client.execute_pipeline_partial(calls)

        results: list[StoredRecords | ShardUnavailableError] = []
        for call_index, (call, reply) in enumerate(zip(calls, replies, strict=True)):
            if reply is None:
                results += [errors[call_index]] * len(get_jobs(call))
                continue
            for digests, (horizon, records) in zip(get_jobs(call), reply, strict=True):
                encoded_by_digest = {digest: record for digest, record in zip(digests, records, strict=True) if record}
                results.append(StoredRecords(encoded_by_digest, int(horizon or 0)))
        return results

    async def read_records(
        self, channels: Iterable[str], order_ids: Sequence[str]
    ) -> dict[str, dict[str, OrderRecord]]:
        """Returns the records that exist, by channel and then by order id."""
        order_ids_by_digest = dict(zip(compute_digests(order_ids), order_ids, strict=True))
        records_by_channel: dict[str, dict[str, OrderRecord]] = {channel: {} for channel in channels}
        digest_batches = list(batched(order_ids_by_digest, MAX_CALL_WEIGHT))
        queries = [(channel, digests) for channel in records_by_channel for digests in digest_batches]
        for (channel, _), stored in zip(queries, await self.read_encoded_records(queries), strict=True):
            if isinstance(stored, ShardUnavailableError):
                raise ShardUnavailableError(str(stored))
            for digest, encoded_record in stored.encoded_by_digest.items():
                records_by_channel[channel][order_ids_by_digest[digest]] = decode_record(encoded_record)
        return records_by_channel
