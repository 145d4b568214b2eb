"""Deletes records, the oldest first: after `order_retention`, or earlier at the record or memory limit."""

import heapq
from collections.abc import Sequence

from exporter.counting.records import DIGEST_BYTES
from exporter.counting.script_batching import Operation, build_script_calls, get_jobs
from exporter.storage.health import check_redis_health
from exporter.storage.repository import Repository
from exporter.storage.scripts import ScriptCall

# Above this fraction of its memory limit, a shard loses its oldest records. The rest is reserved for live counting.
MAX_MEMORY_USAGE_RATIO = 0.75
# The cost of one channel in read_record_usage.lua, in the unit of MAX_CALL_WEIGHT.
_USAGE_CHANNEL_WEIGHT = 4


class RecordRetentionRepository(Repository):
    async def list_full_shards(self) -> set[str]:
        """Returns the tags of the shards that are above MAX_MEMORY_USAGE_RATIO."""
        usage_ratios = (await check_redis_health(self._storage)).memory_usage_ratios
        return {shard_tag for shard_tag, ratio in usage_ratios.items() if ratio > MAX_MEMORY_USAGE_RATIO}

    async def delete_oldest_records(self, channels: Sequence[str], now: int) -> None:
        """Keeps the records of the orders that are still in the windows. Skips the shards that are unavailable."""
        expired_time = now - self._config.order_retention_seconds
        max_eviction_time = now - self._window_spec.retention_seconds
        record_count, oldest_chunks = await self._read_usage(channels)
        full_shards = await self.list_full_shards()
        heapq.heapify(oldest_chunks)
        while oldest_chunks:
            chunk_time, channel = heapq.heappop(oldest_chunks)
            is_eviction = chunk_time > expired_time
            is_shard_full = self._client.get_shard_tag(self._keys.get_channel_keys(channel).records) in full_shards
            is_over_limit = is_shard_full or record_count > self._config.limits.order_records
            if chunk_time > max_eviction_time or (is_eviction and not is_over_limit):
                continue
            call = self._build_delete_call(channel, chunk_time, is_eviction=is_eviction)
            [reply], _errors = await self._client.execute_pipeline_partial([call])
            deleted_count, next_chunk_time = reply or (0, None)
            record_count -= deleted_count
            if next_chunk_time is not None:
                heapq.heappush(oldest_chunks, (next_chunk_time, channel))
            if is_shard_full:
                full_shards = await self.list_full_shards()

    async def _read_usage(self, channels: Sequence[str]) -> tuple[int, list[tuple[int, str]]]:
        """Returns the number of records, and the time of the oldest chunk of each channel that has an expiry index."""
        operations = []
        for channel in channels:
            keys = self._keys.get_channel_keys(channel)
            operations.append(Operation(channel, _USAGE_CHANNEL_WEIGHT, (keys.records, keys.expiry_index), channel))
        calls = build_script_calls(self._storage, "read_record_usage", operations)
        replies, _errors = await self._client.execute_pipeline_partial(calls)
        total_count = 0
        oldest_chunks = []
        for call, reply in zip(calls, replies, strict=True):
            for channel, (record_count, chunk_time) in zip(get_jobs(call), reply or (), strict=False):
                total_count += record_count
                if chunk_time is not None:
                    oldest_chunks.append((chunk_time, channel))
        return total_count, oldest_chunks

    def _build_delete_call(self, channel: str, max_time: int, *, is_eviction: bool) -> ScriptCall:
        keys = self._keys.get_channel_keys(channel)
        operation = Operation(channel, 0, (keys.records, keys.expiry_index, keys.counters))
        arguments = {"max_time": max_time, "is_eviction": is_eviction, "digest_bytes": DIGEST_BYTES}
        [call] = build_script_calls(self._storage, "delete_oldest_records", [operation], arguments, is_write=True)
        return call
