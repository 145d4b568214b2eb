"""Creates the components of `payrate serve`, wires them together, and runs them."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Protocol

from prometheus_client import Metric

from exporter.config.schema import Config
from exporter.counting.retention import RetentionRepository
from exporter.counting.timezone import TimezoneRepository
from exporter.domain.durations import HOUR, MINUTE
from exporter.domain.hosts import is_loopback
from exporter.features.baselines.profiling import PROFILE_JOB_INTERVAL_SECONDS, update_profiles
from exporter.features.baselines.training import TRAINING_JOB_INTERVAL_SECONDS, refresh_baselines
from exporter.features.chat.relay import ChatRelay
from exporter.features.chat.routes import build_chat_routes
from exporter.features.failover.component import FailoverComponent
from exporter.features.history.archive import HistoryArchiver
from exporter.features.history.repository import HistoryRepository
from exporter.features.incidents.routes import build_incident_routes
from exporter.features.incidents.service import update_incidents
from exporter.features.monitors.manager import MonitorManager
from exporter.features.monitors.routes import build_monitor_routes
from exporter.features.order_lookup.component import LookupComponent
from exporter.features.reports.daily_report import send_daily_reports
from exporter.features.reports.routes import build_report_routes
from exporter.features.slices.jobs import FOLD_PERIOD_SECONDS, archive_slice_ledgers, fold_change_logs
from exporter.features.status.routes import build_status_routes
from exporter.ingest.consumers.queues import QueueRegistry, create_queues
from exporter.ingest.pipeline import WriteObserver, build_payment_spec
from exporter.ingest.service import IngestService
from exporter.jobs.failures import JobFailures
from exporter.jobs.scheduler import PeriodicJob, Scheduler
from exporter.metrics.process import ProcessMetrics
from exporter.metrics.worker_pool import ScrapeWorkerPool
from exporter.migration.component import MigrationComponent
from exporter.migration.repository import StoreMigrationRepository
from exporter.server.certificates import TlsCertificate
from exporter.server.reload import ConfigReloader, Reloadable
from exporter.server.routes import OperationalRoutes
from exporter.server.settings import ServerSettings
from exporter.storage.context import StorageContext, open_storage
from exporter.storage.errors import IncompatibleRedisError, StorageUnavailableError
from exporter.storage.health import check_redis_health
from exporter.storage.store_format import MigrationPendingError
from exporter.web.context import WebContext
from exporter.web.event_routes import build_event_routes
from exporter.web.format_guard import require_migrated_store
from exporter.web.listener import run_listener
from exporter.web.routing import Route
from exporter.web.runbooks import build_runbook_routes
from exporter.web.static_files import build_static_routes

log = logging.getLogger(__name__)
_STARTUP_CHECK_TIMEOUT_SECONDS = 2
_PERIODIC_JOBS = (
    PeriodicJob("zone", lambda storage: TimezoneRepository(storage).publish_settings(), 10),
    PeriodicJob("overlay", lambda storage: HistoryRepository(storage).store_later_counts(), 30),
    PeriodicJob("trim", lambda storage: RetentionRepository(storage).delete_expired(), MINUTE),
    PeriodicJob("totals", lambda storage: RetentionRepository(storage).apply_deferred_totals(), 10),
    PeriodicJob("evict", lambda storage: RetentionRepository(storage).free_memory(), 10),
    PeriodicJob("archive", lambda storage: HistoryArchiver(storage).archive_ledgers(), 6 * HOUR),
    PeriodicJob("fold", fold_change_logs, FOLD_PERIOD_SECONDS),
    PeriodicJob("archive_slices", archive_slice_ledgers, 6 * HOUR),
    PeriodicJob("incidents", update_incidents, MINUTE),
    PeriodicJob("learn", refresh_baselines, TRAINING_JOB_INTERVAL_SECONDS),
    PeriodicJob("profile", update_profiles, PROFILE_JOB_INTERVAL_SECONDS),
    PeriodicJob("reports", send_daily_reports, MINUTE),
)


class Component(Reloadable, Protocol):
    async def run(self) -> None:
        """Runs until it is cancelled."""


class _Sidecar:
    """The components that a process with --role=export does not have."""

    def __init__(
        self,
        storage: StorageContext,
        queue_registry: QueueRegistry,
        job_failures: JobFailures,
        observe_write: WriteObserver,
    ) -> None:
        self.payments = IngestService(storage, build_payment_spec, queue_registry, job_failures, observe_write)
        self.monitors = MonitorManager(storage, queue_registry, job_failures, observe_write)
        # A reload reaches them in this order. The last two may wait for queue consumers to stop.
        self.components: list[Component] = [
            Scheduler(storage, _PERIODIC_JOBS, job_failures),
            LookupComponent(storage, self.payments.pipeline.heartbeat, job_failures),
            self.payments,
            self.monitors,
        ]

    @property
    def queued_event_count(self) -> int:
        return self.payments.pipeline.queued_event_count + self.monitors.queued_event_count


class Application:
    def __init__(self, settings: ServerSettings, config: Config) -> None:
        """Raises if `config` cannot work. Opens nothing."""
        self._settings = settings
        self.storage = open_storage(settings.redis_url, config)
        self._web_context = WebContext(self.storage, is_loopback=is_loopback(settings.host))
        self._process_metrics = ProcessMetrics(settings.role)
        self._job_failures = JobFailures()
        self._certificate = TlsCertificate(config, settings.config_file)
        self._chat_relay = ChatRelay()
        self._failover = FailoverComponent(self.storage, self._job_failures)
        self._migration = MigrationComponent(self.storage, self._job_failures)

        self._sidecar = None
        queue_registry = QueueRegistry()
        self._components: list[Component] = [self._migration, self._failover]
        if settings.is_sidecar:
            queue_registry.queues = create_queues(config)
            observe_write = self._process_metrics.observe_write
            self._sidecar = _Sidecar(self.storage, queue_registry, self._job_failures, observe_write)
            self._components += self._sidecar.components

        self._scrape_workers = None
        reloadables: list[Reloadable] = [self._web_context, *self._components]
        if settings.is_exporter:
            self._scrape_workers = ScrapeWorkerPool(settings.redis_url, config, settings.set_up_logging)
            reloadables.append(self._scrape_workers)
        self.reloader = ConfigReloader(
            settings, self.storage, self._certificate, queue_registry, reloadables, self._process_metrics
        )

    @asynccontextmanager
    async def serve(self) -> AsyncIterator[asyncio.Task[None]]:
        """Serves until the block ends, then finishes the requests in flight. Yields the task of the components."""
        settings = self._settings
        async with AsyncExitStack() as exit_stack:
            await exit_stack.enter_async_context(self.storage)
            await exit_stack.enter_async_context(self._chat_relay.run_session())
            await self._check_redis()
            if self._scrape_workers:
                exit_stack.push_async_callback(self._scrape_workers.close)
                await self._scrape_workers.start()
            if self._sidecar:
                exit_stack.push_async_callback(self._sidecar.payments.flush_rejections)
            tls_context = self._certificate.get_listener_context()
            await exit_stack.enter_async_context(
                run_listener(self._web_context, self.build_routes(), settings.host, settings.port, tls_context)
            )

            # The components start last, as HTTP covers time only while the port is open.
            components_task = asyncio.create_task(self._run_components())
            try:
                yield components_task
            finally:
                components_task.cancel()
                await asyncio.wait([components_task])

    async def _run_components(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for component in self._components:
                tasks.create_task(component.run())
            tasks.create_task(self.reloader.run())

    async def _check_redis(self) -> None:
        """A Redis that is down may come back, but an incompatible one stops the start."""
        try:
            try:
                await asyncio.wait_for(check_redis_health(self.storage), _STARTUP_CHECK_TIMEOUT_SECONDS)
                await StoreMigrationRepository(self.storage).mark_unversioned_store()
            except MigrationPendingError:
                log.warning("events are refused until the store is migrated")
            await TimezoneRepository(self.storage).validate_timezone()
        except IncompatibleRedisError:
            raise
        except (StorageUnavailableError, TimeoutError) as error:
            log.warning("starting without Redis: %s", str(error) or "it does not answer")

    def build_routes(self) -> list[Route]:
        sidecar = self._sidecar
        heartbeat = sidecar.payments.pipeline.heartbeat if sidecar else None
        operational = OperationalRoutes(self.reloader, self._collect_process_metrics, self._scrape_workers, heartbeat)
        return [
            *operational.build_routes(),
            *(build_event_routes(sidecar.payments) if sidecar else []),
            *build_monitor_routes(sidecar.monitors if sidecar else None),
            *require_migrated_store(build_incident_routes(on_incidents=self._failover.evaluate_incidents)),
            *self._failover.build_routes(),
            *build_chat_routes(self._chat_relay),
            *require_migrated_store(build_status_routes()),
            *require_migrated_store(build_report_routes(is_exporter=self._settings.is_exporter)),
            *build_runbook_routes(),
            *build_static_routes(),
        ]

    def _collect_process_metrics(self) -> list[Metric]:
        queued_event_count = self._sidecar.queued_event_count if self._sidecar else 0
        return [
            *self._process_metrics.collect(queued_event_count, self._job_failures.counts),
            *self._migration.collect_metrics(),
            *self._chat_relay.collect_metrics(self._web_context.config, is_exporter=self._settings.is_exporter),
        ]
