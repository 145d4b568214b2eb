"""Reports to Redis which seconds the sources of this sidecar have covered."""

from collections import Counter

from exporter.counting.coverage import CoverageRepository
from exporter.ingest.clock import SidecarClock
from exporter.ingest.source import Source
from exporter.storage.errors import StorageUnavailableError


class CoverageReporter:
    def __init__(self, pending_counters: Counter[str], clock: SidecarClock) -> None:
        """Each report also adds `pending_counters` to those in Redis, and empties it."""
        self.sources: list[Source] = []
        self.store_created_at = ""  # changes when Redis is emptied
        self._pending_counters = pending_counters
        self._clock = clock
        self._last_invalidated_second = 0

    def mark_gap(self) -> None:
        for source in self.sources:
            source.mark_gap()

    async def invalidate_since(self, repository: CoverageRepository, monotonic_time: float) -> None:
        """Removes the coverage of a time whose writes Redis may have lost."""
        self.mark_gap()
        await repository.invalidate_coverage(self._clock.convert_monotonic_time(monotonic_time))

    def invalidate_current_second(self) -> None:
        self._last_invalidated_second = self._clock.get_time()

    async def report_coverage(self, repository: CoverageRepository, *, is_covered: bool) -> None:
        is_covered = is_covered and self._clock.get_time() > self._last_invalidated_second
        # With no source, an unnamed one carries the counters.
        for source in self.sources or [Source()]:
            await self._report_source(repository, source, is_covered=is_covered)

    async def _report_source(self, repository: CoverageRepository, source: Source, *, is_covered: bool) -> None:
        # Heartbeats may overlap, so each removes the counters that it sends.
        counters = self._pending_counters.copy()
        self._pending_counters.clear()
        lag_seconds = source.lag_seconds
        continuous_since = source.begin_heartbeat()
        try:
            reply = await repository.record_heartbeat(
                source.name, lag_seconds, continuous_since, counters, self._clock.get_time(), is_covered=is_covered
            )
        except StorageUnavailableError:
            self._pending_counters.update(counters)
            raise
        self._clock.synchronize(reply.time)
        self.store_created_at = reply.store_created_at
        source.finish_heartbeat(int(reply.time), was_reading=lag_seconds is not None)
