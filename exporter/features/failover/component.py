"""The failover feature's entry point in the server."""

from collections.abc import Sequence

from exporter.features.failover.api_routes import FailoverApiRoutes
from exporter.features.failover.factory import FailoverServices, build_failover_services
from exporter.features.failover.page_routes import FailoverPageRoutes
from exporter.features.failover.recovery import RecoveryCache
from exporter.features.failover.worker import FailoverWorker
from exporter.features.incidents.models import Incident
from exporter.jobs.failures import JobFailures
from exporter.storage.context import StorageContext
from exporter.web.routing import Route


class FailoverComponent:
    """Owns the recovery cache, which the routes and the worker share and which outlives config reloads."""

    def __init__(self, storage: StorageContext, job_failures: JobFailures) -> None:
        self._job_failures = job_failures
        self._recovery_cache = RecoveryCache()
        self._services = build_failover_services(storage, self._recovery_cache)

    async def apply_config(self, storage: StorageContext) -> None:
        self._services = build_failover_services(storage, self._recovery_cache)

    async def run(self) -> None:
        await FailoverWorker(self._get_services, self._job_failures).run()

    async def evaluate_incidents(self, incidents: Sequence[Incident]) -> None:
        """Called with the incidents of each Alertmanager notification. A failover starts here."""
        await self._services.proposals.evaluate_failovers(incidents)

    def build_routes(self) -> list[Route]:
        return [
            *FailoverPageRoutes(self._get_services).build_routes(),
            *FailoverApiRoutes(self._get_services).build_routes(),
        ]

    def _get_services(self) -> FailoverServices:
        return self._services
