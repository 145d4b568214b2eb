"""Moves old orders from the windows to the expiry index, and deletes the subchannels' old pages."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import batched

from exporter.counting.ledger import LEDGER_TTL_SECONDS
from exporter.counting.records import compute_digests
from exporter.counting.script_batching import Operation, build_script_calls, get_jobs
from exporter.domain.durations import HOUR
from exporter.domain.events import parse_member
from exporter.domain.series import Series
from exporter.storage.repository import Repository

_MAX_ORDERS_PER_CALL = 250
_MAX_DIGESTS_PER_CHUNK = 250
# The costs in the unit of MAX_CALL_WEIGHT.
_READ_CHANNEL_WEIGHT = 10
_INDEX_CHUNK_WEIGHT = 10


def _build_index_chunks(members: Sequence[str], times: Sequence[int]) -> Iterator[tuple[bytes, int]]:
    """Yields concatenated digests of one hour, with the time of their newest result. `times` are in ascending order."""
    entries_by_hour = defaultdict(list)
    for member, time in zip(members, times, strict=True):
        order_id, attempt_id = parse_member(member)
        entries_by_hour[time // HOUR].append((order_id, time))
        if attempt_id:
            # An attempt that did not fit in its order's record has its own.
            entries_by_hour[time // HOUR].append((member, time))
    for entries in entries_by_hour.values():
        for chunk in batched(entries, _MAX_DIGESTS_PER_CHUNK):
            order_ids, chunk_times = zip(*chunk, strict=True)
            yield b"".join(compute_digests(order_ids)), chunk_times[-1]


class WindowRetentionRepository(Repository):
    async def trim_windows(self, channels: Sequence[str]) -> None:
        """Skips the channels whose shard is unavailable."""
        calls = build_script_calls(
            self._storage,
            "read_expired_orders",
            (
                Operation(channel, _READ_CHANNEL_WEIGHT, self._keys.get_channel_keys(channel).windows, channel)
                for channel in channels
            ),
            {
                "retention_seconds": self._window_spec.retention_seconds,
                "pending_retention_seconds": self._window_spec.pending_retention_seconds,
                "max_pending_orders": self._config.limits.pending,
                "max_order_count": _MAX_ORDERS_PER_CALL,
            },
        )
        for call in calls:
            should_repeat = True
            while should_repeat:
                [reply], _errors = await self._client.execute_pipeline_partial([call])
                expired_orders = [
                    (get_jobs(call)[job_index], outcome_index, members_and_scores)
                    for job_index, outcome_index, members_and_scores in reply or ()
                ]
                order_count = sum(len(members_and_scores) // 2 for *_, members_and_scores in expired_orders)
                should_repeat = await self._index_orders(expired_orders) and order_count == _MAX_ORDERS_PER_CALL

    async def delete_expired_pages(self, all_series: Sequence[Series], now: int) -> None:
        """Deletes the hour that has most recently left the windows. Earlier hours have expired by their TTL."""
        expired_time = now - self._window_spec.retention_seconds - HOUR
        await self._client.execute_pipeline_partial(
            ("UNLINK", self._keys.get_channel_keys(channel).get_pages_key(expired_time - expired_time % HOUR))
            for channel in {series.channel for series in all_series if series.subchannel}
        )

    async def _index_orders(self, expired_orders: Sequence[tuple[str, int, list[str]]]) -> bool:
        """Takes each ZSet's channel, outcome index, and members and scores. Returns False if a shard is unavailable."""
        operations = []
        for channel, outcome_index, members_and_scores in expired_orders:
            members, scores = members_and_scores[::2], members_and_scores[1::2]
            chunks = list(_build_index_chunks(members, [int(float(score)) for score in scores]))
            keys = self._keys.get_channel_keys(channel)
            operations.append(
                Operation(
                    channel,
                    weight=len(members) + _INDEX_CHUNK_WEIGHT * len(chunks),
                    keys=(keys.windows[outcome_index], keys.expiry_index, keys.records),
                    payload=(members, scores, chunks),
                )
            )
        arguments = {"ttl_seconds": LEDGER_TTL_SECONDS}
        calls = build_script_calls(
            self._storage, "index_expired_orders", operations, arguments, is_binary=True, is_write=True
        )
        _replies, errors = await self._client.execute_pipeline_partial(calls)
        return not errors
