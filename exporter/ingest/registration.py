"""Registers each series before its events are written. An unregistered series would be counted and never exported."""

from collections.abc import Set

from exporter.counting.registry import SeriesRepository
from exporter.domain.series import Series
from exporter.ingest.source import Source
from exporter.storage.context import StorageContext

# A series is registered again after this time, which renews its timestamp in the registry.
_RENEWAL_PERIOD_SECONDS = 30


class SeriesRegistrar:
    def __init__(self, storage: StorageContext) -> None:
        # When each series was last registered. It stands in for a registry that is unreachable or was emptied.
        self._registration_times: dict[Series, int] = {}
        self.apply_config(storage)

    def apply_config(self, storage: StorageContext) -> None:
        self._repository = SeriesRepository(storage)
        self._config = storage.config
        self._cache: dict[Source, set[Series]] = {}
        self._cache_version: object = None

    def list_known_series(self) -> set[Series]:
        return self._registration_times.keys() | map(Series, self._config.channels)

    async def register_series(
        self, source: Source, all_series: Set[Series], now: int, store_version: object
    ) -> set[Series]:
        """Returns the series that the limit refused. `store_version` changes when Redis may have lost the registry."""
        cache_version = store_version, now // _RENEWAL_PERIOD_SECONDS
        if cache_version != self._cache_version:
            self._cache = {}
            self._cache_version = cache_version
            self._registration_times = self._select_registered_after(now - self._config.limits.idle)

        cached_series = self._cache.setdefault(source, set())
        new_series = all_series - cached_series
        if not new_series:
            return set()
        refused_series = await self._repository.register_series(source.name, new_series)
        cached_series |= new_series - refused_series
        self._registration_times |= dict.fromkeys(new_series - refused_series, now)
        return refused_series

    async def restore_recent_series(self, now: int) -> None:
        """A series that was written before the sidecar detected a flush would be hidden until its next event."""
        await self._repository.register_series(None, self._select_registered_after(now - 2 * _RENEWAL_PERIOD_SECONDS))

    def _select_registered_after(self, cutoff_time: int) -> dict[Series, int]:
        return {series: time for series, time in self._registration_times.items() if time > cutoff_time}
