"""Turns alert notifications into incidents, and keeps their evidence and time series up to date."""

from collections.abc import Sequence
from itertools import batched

from exporter.counting.coverage import CoverageRepository
from exporter.counting.registry import SeriesRepository
from exporter.counting.time_series import TimeSeriesRepository
from exporter.domain.series import WindowSpec
from exporter.features.incidents.evidence import CaptureRequest, EvidenceCollector
from exporter.features.incidents.models import AlertNotification, EvidenceUpdate, Incident
from exporter.features.incidents.repository import EvidenceSourceRepository, IncidentRepository
from exporter.features.incidents.time_ranges import RECOVERY_SECONDS, plan_next_range
from exporter.storage.clock import Clock
from exporter.storage.context import StorageContext

_BATCH_SIZE = 100
# Longer than the recovery, so that its points are still written if the periodic job misses some runs.
_UPDATE_LOOKBACK_SECONDS = 3 * RECOVERY_SECONDS


class IncidentService:
    def __init__(
        self,
        incidents: IncidentRepository,
        time_series: TimeSeriesRepository,
        evidence_collector: EvidenceCollector,
        clock: Clock,
        window_spec: WindowSpec,
    ) -> None:
        self._incidents = incidents
        self._time_series = time_series
        self._evidence_collector = evidence_collector
        self._clock = clock
        self._window_spec = window_spec

    async def receive_notifications(self, notifications: Sequence[AlertNotification]) -> list[Incident]:
        """Returns the incidents of `notifications`. Idempotent: a retry completes an interrupted call."""
        incidents = []
        fingerprints = await self._incidents.read_recent_fingerprints(
            notification.alert for notification in notifications
        )
        for notification_batch in batched(notifications, _BATCH_SIZE):
            incident_batch = await self._incidents.record_notifications(notification_batch, fingerprints)
            await self._update_evidence(incident_batch)
            incidents += incident_batch
        return incidents

    async def update_incidents(self) -> None:
        """Deletes expired incidents, and extends the time series of recent ones.

        No notification follows a resolve, so only this adds the points that show the recovery.
        """
        await self._incidents.delete_expired()
        recent_incidents = await self._incidents.list_recently_reported(_UPDATE_LOOKBACK_SECONDS)
        for incident_batch in batched(recent_incidents, _BATCH_SIZE):
            await self._update_evidence(incident_batch)

    async def _update_evidence(self, incidents: Sequence[Incident]) -> None:
        """Stores the points that are due, and the evidence of each incident that has none."""
        now = await self._clock.get_time()
        retained_since = now - self._window_spec.retention_seconds
        due_ranges = [
            (incident, query)
            for incident in incidents
            if incident.channel and (query := plan_next_range(incident, now, retained_since))
        ]
        all_time_series = await self._time_series.read_ranges([query for _, query in due_ranges])
        series_ends = {
            incident.id: query.start + query.step_seconds * query.step_count for incident, query in due_ranges
        }
        capture_requests = [
            CaptureRequest(incident, series_ends[incident.id])
            for incident, _ in due_ranges
            if not incident.has_evidence
        ]
        evidence_by_id = await self._evidence_collector.capture_evidence(capture_requests, retained_since)

        updates = []
        for (incident, _), time_series in zip(due_ranges, all_time_series, strict=True):
            points = [point for point in time_series.list_points() if point.time - point.seconds >= retained_since]
            updates.append(EvidenceUpdate(incident, series_ends[incident.id], evidence_by_id.get(incident.id), points))
        await self._incidents.add_evidence(updates)


def build_incident_service(storage: StorageContext) -> IncidentService:
    time_series = TimeSeriesRepository(storage)
    evidence_collector = EvidenceCollector(
        time_series, CoverageRepository(storage), SeriesRepository(storage), EvidenceSourceRepository(storage)
    )
    return IncidentService(
        IncidentRepository(storage), time_series, evidence_collector, storage.clock, storage.config.window_spec
    )


async def update_incidents(storage: StorageContext) -> None:
    """The periodic job."""
    await build_incident_service(storage).update_incidents()
