"""Lists, adds and ends maintenance windows."""

import logging
import secrets
from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

from exporter.config.schema import Config
from exporter.counting.registry import SeriesRepository
from exporter.domain.durations import DAY
from exporter.domain.errors import PayrateError
from exporter.domain.series import Series
from exporter.features.maintenance.config import MaintenanceConfig
from exporter.features.maintenance.models import MaintenanceWindow, TimeRange, iterate_occurrences
from exporter.features.maintenance.repository import MaintenanceRepository, mask_window
from exporter.ingest.field_checks import InvalidEventError, validate_name
from exporter.storage.clock import Clock

log = logging.getLogger(__name__)

# Two weeks contain an occurrence of every recurring window, even if a daylight saving change skips one.
_LOOKAHEAD_SECONDS = 15 * DAY
_WINDOW_ID_BYTES = 4

type OccurrenceState = Literal["planned", "running", "ended"]


class Occurrence(NamedTuple):
    window: MaintenanceWindow
    start: int
    end: int
    state: OccurrenceState


def build_occurrence(window: MaintenanceWindow, time_range: TimeRange, now: int) -> Occurrence:
    start, end = time_range
    if end <= now:
        return Occurrence(window, start, end, "ended")
    return Occurrence(window, start, end, "running" if start <= now else "planned")


def _find_next_occurrences(windows: Sequence[MaintenanceWindow], now: int) -> list[Occurrence]:
    """Returns the current or next occurrence of each window that has not ended."""
    time_ranges: dict[MaintenanceWindow, TimeRange] = {}
    for window, time_range in iterate_occurrences(windows, now, now + _LOOKAHEAD_SECONDS):
        time_ranges.setdefault(window, time_range)
    for window in windows:
        if not window.recurrence and now < window.since < window.until:
            time_ranges[window] = (window.since, window.until)
    sorted_windows = sorted(time_ranges, key=lambda window: (time_ranges[window], window.series))
    return [build_occurrence(window, time_ranges[window], now) for window in sorted_windows]


class MaintenanceService:
    """Each public method returns the occurrences that it listed or changed, with their series masked."""

    def __init__(
        self, windows: MaintenanceRepository, series_registry: SeriesRepository, clock: Clock, config: Config
    ) -> None:
        self._windows = windows
        self._series_registry = series_registry
        self._clock = clock
        self._config = config

    async def list_windows(self, id_or_channel: str | None, subchannel: str) -> list[Occurrence]:
        """Lists the running and planned windows. None and an empty `subchannel` match every window."""
        now = await self._clock.get_time()
        return self._mask_occurrences(await self._find_occurrences(id_or_channel, subchannel, now))

    async def add_window(self, channel: str, definition: MaintenanceConfig) -> list[Occurrence]:
        now = await self._clock.get_time()
        window = mask_window(self._config, self._build_window(channel, definition, now))
        if window.series not in await self._series_registry.list_active_series(now):
            log.warning("%s has no recent events; check its spelling", "/".join(filter(None, window.series)))
        await self._windows.save_window(window)
        return _find_next_occurrences([window], now) or [build_occurrence(window, (window.since, window.until), now)]

    async def end_windows(self, id_or_channel: str, subchannel: str) -> list[Occurrence]:
        """An id ends that window permanently. A channel ends only its running occurrences."""
        now = await self._clock.get_time()
        ended_occurrences = []
        for occurrence in await self._find_occurrences(id_or_channel, subchannel, now):
            window = occurrence.window
            matches_id = window.id == id_or_channel
            has_same_scope = bool(window.series.subchannel) == bool(subchannel)
            if matches_id or (occurrence.state == "running" and has_same_scope):
                await self._end_occurrence(occurrence, now, is_permanent=matches_id or not window.recurrence)
                ended_occurrences.append(Occurrence(window, min(occurrence.start, now), now, "ended"))
        if not ended_occurrences:
            raise PayrateError(
                f"{id_or_channel!r} has no running maintenance; "
                "pass --subchannel, or an id from `payrate maintenance list`"
            )
        return self._mask_occurrences(ended_occurrences)

    async def _find_occurrences(self, id_or_channel: str | None, subchannel: str, now: int) -> list[Occurrence]:
        """Compares masked names, but returns the windows as they are stored."""
        requested_series = self._config.mask_series(Series(id_or_channel or "", subchannel))
        occurrences = []
        for occurrence in _find_next_occurrences(await self._windows.read_unmasked_windows(now), now):
            series = self._config.mask_series(occurrence.window.series)
            matches_name = id_or_channel in (None, occurrence.window.id) or requested_series.channel == series.channel
            if matches_name and requested_series.subchannel in ("", series.subchannel):
                occurrences.append(occurrence)
        return occurrences

    def _build_window(self, channel: str, definition: MaintenanceConfig, now: int) -> MaintenanceWindow:
        try:
            window = definition.build_window(secrets.token_hex(_WINDOW_ID_BYTES), channel, self._config.timezone, now)
            for field, name in window.series._asdict().items():
                if name:
                    validate_name(field, name, self._config.limits.id_bytes)
        except (ValueError, InvalidEventError) as error:
            raise PayrateError(error.args[0]) from None
        return window

    async def _end_occurrence(self, occurrence: Occurrence, now: int, *, is_permanent: bool) -> None:
        """A window from the config cannot be changed, so only its running occurrence can end."""
        window = occurrence.window
        is_stored = window not in self._config.maintenance_windows
        if is_stored and is_permanent:
            await self._windows.save_window(msgspec.structs.replace(window, until=now), replaces=window)
        elif occurrence.state == "running":
            await self._windows.save_window(MaintenanceWindow("", window.series, now, occurrence.end, cuts=window.id))
        else:
            raise PayrateError("that window is in the config, and is not running; remove it there")

    def _mask_occurrences(self, occurrences: Sequence[Occurrence]) -> list[Occurrence]:
        return [occurrence._replace(window=mask_window(self._config, occurrence.window)) for occurrence in occurrences]
