"""Detects that Redis may have lost acknowledged writes, as at a promotion or a restart.

A sidecar periodically writes a marker, which holds its current time, to each shard. Replication and persistence keep
the order of writes, so every write that was acknowledged before the time in the stored marker is stored too.
"""

import secrets
import time
from typing import NamedTuple

from exporter.domain.durations import DAY
from exporter.storage.context import StorageContext
from exporter.storage.errors import ShardUnavailableError
from exporter.storage.health import RedisHealth

_DETECTOR_ID_BYTES = 8


class _Marker(NamedTuple):
    written_at: float
    run_id: str  # of the primary that acknowledged it

    def has_primary_changed(self, health: RedisHealth) -> bool:
        return self.run_id not in health.run_ids.values()


class WriteLossDetector:
    """Times are those of the monotonic clock."""

    def __init__(self) -> None:
        self._detector_id = secrets.token_hex(_DETECTOR_ID_BYTES)
        self._created_at = time.monotonic()
        self._markers: dict[str, _Marker] = {}  # by Redis key

    async def detect_write_loss(self, storage: StorageContext, health: RedisHealth) -> float | None:
        """Returns the time from which acknowledged writes may be lost, or None. Reports each loss once."""
        markers = dict(self._markers)
        replies, errors = await storage.client.execute_pipeline_partial(("GET", key) for key in markers)
        current_keys = {self._get_marker_key(storage, shard_tag) for shard_tag in health.run_ids}
        loss_times = []
        for index, ((key, marker), stored_time) in enumerate(zip(markers.items(), replies, strict=True)):
            if index in errors:
                continue
            lost_since = self._find_loss_time(marker, stored_time, health)
            if lost_since is not None:
                loss_times.append(lost_since)
            if lost_since is not None or key not in current_keys:
                del self._markers[key]
        return min(loss_times, default=None)

    async def renew_markers(self, storage: StorageContext, health: RedisHealth) -> list[ShardUnavailableError]:
        """Returns the errors of the shards that did not store their marker."""
        now = time.monotonic()
        new_markers = {}
        for shard_tag, run_id in health.run_ids.items():
            key = self._get_marker_key(storage, shard_tag)
            marker = self._markers.get(key)
            # Overwriting a marker that has not been checked since its primary changed would hide a loss.
            if marker is None or not marker.has_primary_changed(health):
                new_markers[key] = _Marker(now, run_id)

        ttl_seconds = max(DAY, storage.window_spec.retention_seconds)
        commands = [("SET", key, repr(now), "EX", ttl_seconds) for key in new_markers]
        result = await storage.client.execute_pipeline_partial(commands, is_durable=True)
        for index, (key, marker) in enumerate(new_markers.items()):
            if index not in result.errors:
                self._markers[key] = marker
        return list(result.errors.values())

    def _find_loss_time(self, marker: _Marker, stored_time: str | None, health: RedisHealth) -> float | None:
        if stored_time is None:
            return self._created_at
        if float(stored_time) < marker.written_at:
            return float(stored_time)
        if marker.has_primary_changed(health):
            return marker.written_at
        return None

    def _get_marker_key(self, storage: StorageContext, shard_tag: str) -> str:
        return storage.keys.get_shard_key(f"mark:{self._detector_id}", shard_tag)
