"""Finds the hours in which maintenance, an incident or a failover made a series' counts unrepresentative."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from exporter.domain.durations import DAY, HOUR
from exporter.domain.periods import DAYS_PER_WEEK
from exporter.domain.series import Series
from exporter.domain.times import floor_to_hour
from exporter.features.baselines.models import MIN_SAMPLE_DAYS
from exporter.features.failover.repository import FailoverRepository
from exporter.features.incidents.repository import IncidentRepository
from exporter.features.maintenance.models import MaintenanceWindow, merge_ranges_by_series
from exporter.features.maintenance.repository import MaintenanceRepository


class Disruptions(NamedTuple):
    """Each set has the start times of hours. A missing key yields an empty set."""

    maintenance_hours: defaultdict[Series, set[int]]
    incident_hours: defaultdict[Series, set[int]]
    failover_hours: defaultdict[str, set[int]]  # by channel


class DisruptionReader:
    def __init__(
        self,
        maintenance_repository: MaintenanceRepository,
        incident_repository: IncidentRepository,
        failover_repository: FailoverRepository,
        max_record_count: int,
    ) -> None:
        """`max_record_count` limits the incidents that are read, and also the failovers."""
        self._maintenance_repository = maintenance_repository
        self._incident_repository = incident_repository
        self._failover_repository = failover_repository
        self._max_record_count = max_record_count

    async def read_disruptions(self, channels: Collection[str], hours: range) -> Disruptions:
        return Disruptions(
            select_maintenance_hours(await self._maintenance_repository.read_windows(hours.start), hours),
            await self._read_incident_hours(channels, hours),
            await self._read_failover_hours(hours),
        )

    async def _read_incident_hours(self, channels: Collection[str], hours: range) -> defaultdict[Series, set[int]]:
        hours_by_series = defaultdict[Series, set[int]](set)
        for incident in await self._incident_repository.list_incidents(channels, limit=self._max_record_count):
            if incident.is_critical:
                overlapping_hours = _select_overlapping_hours(hours, incident.started, incident.last_active_at + 1)
                hours_by_series[incident.series].update(overlapping_hours)
        return hours_by_series

    async def _read_failover_hours(self, hours: range) -> defaultdict[str, set[int]]:
        """A failover changes the volume of its channel and of the backup, but not their success ratios."""
        # A failover that was opened before `hours` can extend into them.
        opened_since = hours.start - (hours.stop - hours.start)
        failovers = await self._failover_repository.list_failovers(limit=self._max_record_count, since=opened_since)
        hours_by_channel = defaultdict[str, set[int]](set)
        for failover in failovers:
            for start, end, _ in failover.list_reduced_weight_periods():
                for channel in (failover.channel, failover.backup):
                    hours_by_channel[channel].update(_select_overlapping_hours(hours, start, end))
        return hours_by_channel


def select_isolated_hours(hours: set[int]) -> set[int]:
    """Returns the `hours` that do not recur on MIN_SAMPLE_DAYS consecutive days, or in that many consecutive weeks."""
    isolated_hours = set(hours)
    for period_seconds in (DAY, DAYS_PER_WEEK * DAY):
        for hour in hours:
            recurrences = range(hour, hour + MIN_SAMPLE_DAYS * period_seconds, period_seconds)
            if hours.issuperset(recurrences):
                isolated_hours.difference_update(recurrences)
    return isolated_hours


def select_maintenance_hours(windows: Sequence[MaintenanceWindow], hours: range) -> defaultdict[Series, set[int]]:
    hours_by_series = defaultdict[Series, set[int]](set)
    for series, time_ranges in merge_ranges_by_series(windows, hours.start, hours.stop).items():
        for start, end in time_ranges:
            hours_by_series[series].update(_select_overlapping_hours(hours, start, end))
    return hours_by_series


def _select_overlapping_hours(hours: range, start: int, end: int) -> range:
    """Returns the `hours` that contain any second of `[start, end)`."""
    return range(floor_to_hour(max(start, hours.start), hours.start), min(end, hours.stop), HOUR)
