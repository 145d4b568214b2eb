"""The background loop of `payrate serve`, in every role: recovery, due deliveries, and reevaluation of proposals."""

import asyncio
from itertools import count

from exporter.features.failover.factory import ServicesProvider
from exporter.features.failover.models import DELIVERY_KINDS, DeliveryKind
from exporter.features.failover.transaction import FailoverTransaction
from exporter.jobs.failures import JobFailures

type _DeliveryKey = tuple[str, DeliveryKind]  # a channel, and which of its requests

_JOB_NAME = "failovers"
_POLL_INTERVAL_SECONDS = 1
_POLLS_PER_EVALUATION = 5
_MAX_CONCURRENT_DELIVERIES_PER_KIND = 8


class FailoverWorker:
    def __init__(self, get_services: ServicesProvider, job_failures: JobFailures) -> None:
        self._get_services = get_services
        self._job_failures = job_failures
        self._in_flight: set[_DeliveryKey] = set()
        # Separate limits, so that a slow ticket system delays no push.
        self._semaphores = {kind: asyncio.Semaphore(_MAX_CONCURRENT_DELIVERIES_PER_KIND) for kind in DELIVERY_KINDS}

    async def run(self) -> None:
        """Runs until it is cancelled."""
        async with asyncio.TaskGroup() as delivery_tasks:
            for poll_index in count():
                services = self._get_services()
                with self._job_failures.catch(_JOB_NAME):
                    transaction = await services.recovery.load_and_recover_failovers()
                    for channel, kind in _find_due_deliveries(transaction) - self._in_flight:
                        self._in_flight.add((channel, kind))
                        delivery_tasks.create_task(self._run_delivery(channel, kind))
                    if poll_index % _POLLS_PER_EVALUATION == 0:
                        await services.proposals.evaluate_failovers()
                await asyncio.sleep(_POLL_INTERVAL_SECONDS)

    async def _run_delivery(self, channel: str, kind: DeliveryKind) -> None:
        async with self._semaphores[kind]:
            with self._job_failures.catch(_JOB_NAME):
                await self._get_services().delivery.deliver_if_due(channel, kind)
        self._in_flight.remove((channel, kind))


def _find_due_deliveries(transaction: FailoverTransaction) -> set[_DeliveryKey]:
    return {
        (failover.channel, kind)
        for failover in transaction.latest_by_channel.values()
        for kind in DELIVERY_KINDS
        if failover.get_delivery(kind).is_due(transaction.now)
    }
