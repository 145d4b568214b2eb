"""Schedules concurrent lookups, and rotates among the channels."""

import asyncio
import logging
import math
import time
from collections import defaultdict

import aiohttp

from exporter.domain.durations import MINUTE
from exporter.domain.series import Series
from exporter.features.order_lookup.models import LookupClaim, LookupResponse, LookupResult
from exporter.features.order_lookup.repository import MAX_CLAIMS_PER_CALL
from exporter.features.order_lookup.service import LookupService
from exporter.http_client import RequestFailedError

log = logging.getLogger(__name__)
POLL_INTERVAL_SECONDS = 1
_LOG_INTERVAL_SECONDS = MINUTE
# After this many consecutive failures, the order service gets only one round of requests in each poll interval.
_THROTTLE_FAILURE_COUNT = 10


class LookupWorker:
    """Keeps no durable state: a lookup that it does not finish becomes due again in Redis.

    Each step takes the service as an argument, so that the requests in flight survive a config reload.
    """

    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session
        self._claims_in_flight: dict[asyncio.Task[LookupResponse], LookupClaim] = {}
        self._active_series: list[Series] = []
        self._pending_channels: list[str] = []  # those that may have due lookups, in the order of service
        self._series_listed_at: int | None = None
        self._consecutive_failure_count = 0
        self._failure_logged_at = -math.inf

    @property
    def has_requests_in_flight(self) -> bool:
        return bool(self._claims_in_flight)

    async def run_step(self, service: LookupService) -> bool:
        """Starts due lookups, and records those that complete first. Returns True if the next step is due at once."""
        await self._refresh_series(service)
        await self._start_lookups(service)
        if self._claims_in_flight:
            await asyncio.wait(
                self._claims_in_flight, timeout=POLL_INTERVAL_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
            await self._record_completed_lookups(service)
        has_work = bool(self._claims_in_flight or self._pending_channels)
        return has_work and self._consecutive_failure_count < _THROTTLE_FAILURE_COUNT

    async def cancel_requests(self) -> None:
        for task in self._claims_in_flight:
            task.cancel()
        await asyncio.gather(*self._claims_in_flight, return_exceptions=True)

    async def _refresh_series(self, service: LookupService) -> None:
        now = service.clock.get_time()
        # The clock can also step backward.
        if self._series_listed_at is not None and abs(now - self._series_listed_at) < POLL_INTERVAL_SECONDS:
            return
        self._active_series = await service.list_active_series(now)
        self._series_listed_at = now
        active_channels = [series.channel for series in self._active_series]
        self._pending_channels = list(dict.fromkeys(self._pending_channels + active_channels))

    async def _start_lookups(self, service: LookupService) -> None:
        remaining_capacity = service.lookup_config.concurrency - len(self._claims_in_flight)
        if not self._pending_channels or remaining_capacity <= 0:
            return
        batch = await service.claim_lookups(self._pending_channels, min(remaining_capacity, MAX_CLAIMS_PER_CALL))
        self._pending_channels = batch.pending_channels
        for claim in batch.claims:
            self._claims_in_flight[asyncio.create_task(self._run_lookup(service, claim))] = claim

    async def _run_lookup(self, service: LookupService, claim: LookupClaim) -> LookupResponse:
        if not service.is_queryable(claim):
            return LookupResult.INCONCLUSIVE
        try:
            response = await service.query_order_service(self._session, claim)
        except RequestFailedError as error:
            self._consecutive_failure_count += 1
            if time.monotonic() - self._failure_logged_at > _LOG_INTERVAL_SECONDS:
                log.warning("cannot look up orders: %s", error)
                self._failure_logged_at = time.monotonic()
            return LookupResult.FAILED
        self._consecutive_failure_count = 0
        return response

    async def _record_completed_lookups(self, service: LookupService) -> None:
        completed_tasks = [task for task in self._claims_in_flight if task.done()]
        responses_by_channel: defaultdict[str, dict[LookupClaim, LookupResponse]] = defaultdict(dict)
        for task in completed_tasks[:MAX_CLAIMS_PER_CALL]:
            claim = self._claims_in_flight.pop(task)
            responses_by_channel[claim.channel][claim] = task.result()
        for channel, responses in responses_by_channel.items():
            await service.record_lookup_results(channel, responses, self._active_series)
