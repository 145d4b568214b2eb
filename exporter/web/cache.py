"""Shares one computation among concurrent requests, so that the load does not grow with the number of viewers."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable
from operator import itemgetter
from typing import Any, cast

from aiohttp import web

_MAX_COMPLETED_ENTRIES = 64
# A result is cached for a multiple of its computation time, so that slow computations are repeated less often.
_TTL_PER_COMPUTE_SECOND = 10
_MAX_ADAPTIVE_TTL_SECONDS = 4


class SingleFlightCache:
    def __init__(self) -> None:
        self._tasks: dict[Hashable, asyncio.Task[Any]] = {}
        self._expiry_times: dict[Hashable, float] = {}  # of the completed tasks only
        self._generation = 0

    def invalidate(self) -> None:
        """Later callers get no result whose computation has already started."""
        self._generation += 1

    async def get_or_compute[T](
        self, key: Hashable, compute: Callable[[], Awaitable[T]], min_ttl_seconds: float = 1
    ) -> T:
        """Callers share one run of `compute`, and its result or exception for at least `min_ttl_seconds` after it."""
        self._evict_entries()
        entry_key = (self._generation, key)
        if entry_key not in self._tasks:
            self._tasks[entry_key] = asyncio.create_task(self._compute_entry(entry_key, compute, min_ttl_seconds))
        return cast(T, await asyncio.shield(self._tasks[entry_key]))

    def _evict_entries(self) -> None:
        """Deletes the expired entries and, beyond the size limit, those that expire first."""
        now = time.monotonic()
        latest_first = sorted(self._expiry_times.items(), key=itemgetter(1), reverse=True)
        for index, (entry_key, expires_at) in enumerate(latest_first):
            if expires_at <= now or index >= _MAX_COMPLETED_ENTRIES:
                del self._tasks[entry_key]
                del self._expiry_times[entry_key]

    async def _compute_entry[T](
        self, entry_key: Hashable, compute: Callable[[], Awaitable[T]], min_ttl_seconds: float
    ) -> T:
        started_at = time.monotonic()
        ttl_seconds = min_ttl_seconds
        try:
            result = await compute()
            adaptive_ttl_seconds = (time.monotonic() - started_at) * _TTL_PER_COMPUTE_SECOND
            ttl_seconds = max(min_ttl_seconds, min(adaptive_ttl_seconds, _MAX_ADAPTIVE_TTL_SECONDS))
            return result
        finally:
            self._expiry_times[entry_key] = time.monotonic() + ttl_seconds


CACHE = web.AppKey("cache", SingleFlightCache)
