"""Constructs the failover services and their repositories, for the server and for the commands."""

from collections.abc import Callable
from typing import NamedTuple

from exporter.counting.coverage import CoverageRepository
from exporter.counting.time_series import TimeSeriesRepository
from exporter.features.baselines.repository import BaselineRepository
from exporter.features.failover.decisions import DecisionService
from exporter.features.failover.delivery import DeliveryService
from exporter.features.failover.guard_reader import GuardReader
from exporter.features.failover.proposals import ProposalService
from exporter.features.failover.queries import QueryService
from exporter.features.failover.recovery import RecoveryCache, RecoveryService
from exporter.features.failover.repository import FailoverRepository
from exporter.features.incidents.repository import IncidentRepository
from exporter.features.maintenance.repository import MaintenanceRepository
from exporter.storage.context import StorageContext


class FailoverServices(NamedTuple):
    proposals: ProposalService
    decisions: DecisionService
    delivery: DeliveryService
    recovery: RecoveryService
    queries: QueryService


# Returns the services for the current config, which a reload replaces.
type ServicesProvider = Callable[[], FailoverServices]


def build_failover_services(storage: StorageContext, recovery_cache: RecoveryCache) -> FailoverServices:
    config = storage.config
    failover_repository = FailoverRepository(storage)
    incident_repository = IncidentRepository(storage)
    guard_reader = GuardReader(
        time_series_repository=TimeSeriesRepository(storage),
        coverage_repository=CoverageRepository(storage),
        incident_repository=incident_repository,
        maintenance_repository=MaintenanceRepository(storage),
        baseline_repository=BaselineRepository(storage),
        config=config,
    )
    proposal_service = ProposalService(
        failover_repository=failover_repository,
        incident_repository=incident_repository,
        guard_reader=guard_reader,
        config=config,
    )
    recovery_service = RecoveryService(
        failover_repository=failover_repository,
        cached_failovers=recovery_cache.get_failovers(config.window_spec.key_prefix),
    )
    decision_service = DecisionService(
        failover_repository=failover_repository,
        guard_reader=guard_reader,
        proposal_service=proposal_service,
        recovery_service=recovery_service,
        config=config,
    )
    delivery_service = DeliveryService(failover_repository=failover_repository, config=config)
    query_service = QueryService(
        failover_repository=failover_repository,
        guard_reader=guard_reader,
        recovery_service=recovery_service,
        clock=storage.clock,
        config=config,
    )
    return FailoverServices(proposal_service, decision_service, delivery_service, recovery_service, query_service)
