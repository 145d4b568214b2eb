"""Whether a sidecar can write to Redis, and whether Redis has kept what it acknowledged."""

import asyncio
import logging
import time
from collections.abc import Callable
from math import inf

from exporter.counting.timezone import TimezoneChangeError, TimezoneRepository
from exporter.ingest.clock import SidecarClock
from exporter.storage.context import StorageContext
from exporter.storage.errors import (
    IncompatibleRedisError,
    ShardUnavailableError,
    SlotMigrationError,
    StorageUnavailableError,
)
from exporter.storage.health import check_redis_health
from exporter.storage.nodes import REDIS_TIMEOUT_SECONDS
from exporter.storage.write_loss import WriteLossDetector

log = logging.getLogger(__name__)
_NO_RESPONSE_YET = "Redis has not answered yet"
_SIMULATION_VERIFY_PERIOD_SECONDS = 10
# A write to a migrating slot fails after REDIS_TIMEOUT_SECONDS, so the next such failure comes within this time.
_SLOT_MIGRATION_HOLD_SECONDS = REDIS_TIMEOUT_SECONDS + 1


class StorageHealth:
    """The result of the last heartbeat."""

    def __init__(self) -> None:
        self.last_error: StorageUnavailableError | None = StorageUnavailableError(_NO_RESPONSE_YET)
        self.shard_error: ShardUnavailableError | None = None  # while it is set, no second is covered
        self._slot_migration_error: SlotMigrationError | None = None
        self._slot_migration_expires_at = 0.0

    @property
    def slot_migration_error(self) -> SlotMigrationError | None:
        return self._slot_migration_error if time.monotonic() < self._slot_migration_expires_at else None

    def record_write_error(self, error: ShardUnavailableError) -> None:
        """A heartbeat cannot detect a stuck slot migration, since every shard responds."""
        if isinstance(error, SlotMigrationError):
            self.shard_error = self._slot_migration_error = error
            self._slot_migration_expires_at = time.monotonic() + _SLOT_MIGRATION_HOLD_SECONDS


class WriteLosses:
    """The times at which Redis was promoted, restarted or emptied. All are of the monotonic clock."""

    def __init__(self) -> None:
        self.count = 0
        # Each is called with the time from which acknowledged writes may be lost.
        self.listeners: set[Callable[[float], None]] = set()
        self.unhandled_since: float | None = None

    def record_loss(self, lost_since: float) -> None:
        log.warning(
            "Redis was promoted, restarted or emptied: the writes of the last %.0f s may be lost",
            time.monotonic() - lost_since,
        )
        self.count += 1
        if self.unhandled_since is None or lost_since < self.unhandled_since:
            self.unhandled_since = lost_since
        for listener in self.listeners:
            listener(lost_since)

    def mark_handled(self, lost_since: float) -> None:
        """An earlier loss that was recorded in the meantime stays unhandled."""
        if self.unhandled_since == lost_since:
            self.unhandled_since = None


async def _check_timezone(storage: StorageContext) -> None:
    """The check at the start is skipped if Redis is down then."""
    try:
        await TimezoneRepository(storage).validate_timezone()
    except TimezoneChangeError as error:
        raise IncompatibleRedisError(str(error)) from None


class HealthChecker:
    def __init__(self, health: StorageHealth, write_losses: WriteLosses, clock: SidecarClock) -> None:
        self._health = health
        self._write_losses = write_losses
        self._clock = clock
        self._detector = WriteLossDetector()
        self._check_lock = asyncio.Lock()
        self._last_failure: str | None = None
        self._last_shard_error: ShardUnavailableError | None = None
        self._simulation_verified_at = -inf

    async def check_storage(self, storage: StorageContext) -> ShardUnavailableError | None:
        """Raises if Redis is unusable. Returns the error of an unavailable shard, if there is one."""
        if storage.clock.simulated_time:
            await self._verify_simulation(storage)
            return None
        if self._check_lock.locked():
            return await self._wait_for_running_check()
        async with self._check_lock:
            self._last_failure = _NO_RESPONSE_YET  # stays if this check is cancelled
            try:
                self._last_shard_error = await self._detect_write_loss(storage)
            except StorageUnavailableError as error:
                self._last_failure = str(error)
                raise
            self._last_failure = None
            return self._last_shard_error

    async def _verify_simulation(self, storage: StorageContext) -> None:
        """A replay has no writes to lose, and sends thousands of heartbeats a second."""
        is_due = time.monotonic() - self._simulation_verified_at > _SIMULATION_VERIFY_PERIOD_SECONDS
        if is_due or self._health.last_error:
            await check_redis_health(storage)
            self._simulation_verified_at = time.monotonic()

    async def _wait_for_running_check(self) -> ShardUnavailableError | None:
        """Heartbeats that overlap share one result."""
        async with self._check_lock:
            if self._last_failure is not None:
                raise StorageUnavailableError(self._last_failure)
            return self._last_shard_error

    async def _detect_write_loss(self, storage: StorageContext) -> ShardUnavailableError | None:
        redis_health = await check_redis_health(storage)
        if self._health.last_error or self._health.shard_error:
            self._clock.synchronize(await storage.clock.get_time())
            await _check_timezone(storage)
        lost_since = await self._detector.detect_write_loss(storage, redis_health)
        if lost_since is not None:
            self._write_losses.record_loss(lost_since)
        shard_errors = [*redis_health.shard_errors, *await self._detector.renew_markers(storage, redis_health)]
        return shard_errors[0] if shard_errors else None
