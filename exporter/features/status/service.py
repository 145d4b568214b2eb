"""Reads the status of every series."""

from contextlib import suppress

from exporter.config.schema import Config
from exporter.domain.durations import format_duration
from exporter.domain.errors import PayrateError
from exporter.features.incidents.repository import IncidentRepository
from exporter.features.status.models import WindowStatus
from exporter.features.status.summary import StatusSummary
from exporter.features.system_snapshot.repository import SystemSnapshotRepository
from exporter.storage.context import StorageContext
from exporter.storage.errors import ShardUnavailableError


class StatusService:
    def __init__(self, snapshots: SystemSnapshotRepository, incidents: IncidentRepository, config: Config) -> None:
        self._snapshots = snapshots
        self._incidents = incidents
        self._config = config

    async def read_summary(self) -> StatusSummary:
        snapshot = await self._snapshots.read_snapshot()
        return StatusSummary(self._config, snapshot, await self._incidents.list_firing())

    async def read_window_statuses(self, window_seconds: int) -> list[WindowStatus]:
        """Returns the channels, worst first, each followed by its subchannels."""
        windows_seconds = self._config.window_spec.windows_seconds
        if window_seconds not in windows_seconds:
            window_names = ", ".join(format_duration(seconds) for seconds in windows_seconds)
            raise PayrateError(f"--window must be one of {window_names}")
        snapshot = await self._snapshots.read_snapshot()
        firing_incidents = []
        # The incidents affect only the order, so the counts on a cluster's other shards can still be shown.
        with suppress(ShardUnavailableError):
            firing_incidents = await self._incidents.list_firing()
        return StatusSummary(self._config, snapshot, firing_incidents).list_window_statuses(window_seconds)


def build_status_service(storage: StorageContext) -> StatusService:
    return StatusService(SystemSnapshotRepository(storage), IncidentRepository(storage), storage.config)
