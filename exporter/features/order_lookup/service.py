"""The steps of a lookup: claim it, query the order service, and record the answer."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import aiohttp

from exporter.config.schema import Config
from exporter.counting.models import EventRow
from exporter.counting.orders import OrderRepository
from exporter.counting.records import RecordRepository
from exporter.counting.registry import SeriesRepository
from exporter.domain.counter_fields import LOOKUP_FIELD_PREFIX
from exporter.domain.events import parse_member
from exporter.domain.orders import Result, get_results
from exporter.domain.outcomes import SUCCESS
from exporter.domain.series import Series
from exporter.features.order_lookup.config import OrderLookupConfig
from exporter.features.order_lookup.models import (
    ClaimBatch,
    LookupAnswer,
    LookupClaim,
    LookupResponse,
    LookupResult,
)
from exporter.features.order_lookup.repository import LookupRepository
from exporter.features.order_lookup.resolution import build_confirmed_result, resolve_outcome
from exporter.features.order_lookup.responses import parse_response
from exporter.http_client import send_request
from exporter.ingest.clock import SidecarClock

# A claim outlasts the request's timeout by this much.
_LEASE_MARGIN_SECONDS = 1


@dataclass(frozen=True, kw_only=True)
class LookupService:
    lookup_repository: LookupRepository
    order_repository: OrderRepository
    record_repository: RecordRepository
    series_repository: SeriesRepository
    pending_counters: Counter[str]  # increments that the next heartbeat writes to Redis
    clock: SidecarClock
    config: Config
    lookup_config: OrderLookupConfig

    async def list_active_series(self, now: int) -> list[Series]:
        return await self.series_repository.list_active_series(now)

    async def claim_lookups(self, channels: Sequence[str], max_claim_count: int) -> ClaimBatch:
        lease_seconds = self.lookup_config.timeout + _LEASE_MARGIN_SECONDS
        batch = await self.lookup_repository.claim_lookups(channels, max_claim_count, lease_seconds)
        self._increment_counters(Counter({LookupResult.EXPIRED: batch.expired_count}))
        return batch

    def is_queryable(self, claim: LookupClaim) -> bool:
        """Returns False if the request uses only an attempt id, and `claim` has none."""
        return bool(_get_placeholder_values(claim)["attempt_id"]) or "order_id" in self.lookup_config.placeholder_names

    async def query_order_service(self, session: aiohttp.ClientSession, claim: LookupClaim) -> LookupResponse:
        """Raises RequestFailedError if the lookup should be retried."""
        response = await send_request(session, self.lookup_config, _get_placeholder_values(claim))
        return parse_response(response, claim, self.lookup_config, self.config, self.clock.get_time())

    async def record_lookup_results(
        self, channel: str, responses: Mapping[LookupClaim, LookupResponse], active_series: Sequence[Series]
    ) -> None:
        """Counts and records the `responses` of `channel`. Only a failed lookup stays in the queue."""
        results = Counter(response for response in responses.values() if isinstance(response, LookupResult))
        self._increment_counters(results)
        answers = {claim: response for claim, response in responses.items() if isinstance(response, LookupAnswer)}
        if answers:
            self._increment_counters(await self._record_answers(channel, answers, active_series))
        finished_claims = [claim for claim, response in responses.items() if response is not LookupResult.FAILED]
        if finished_claims:
            await self.lookup_repository.finish_lookups(channel, finished_claims)

    async def _record_answers(
        self, channel: str, answers: Mapping[LookupClaim, LookupAnswer], active_series: Sequence[Series]
    ) -> Counter[LookupResult]:
        valid_claims = await self.lookup_repository.select_valid_claims(channel, list(answers))
        stored_results = dict(await self._read_results([channel], valid_claims))
        # A success that another channel has already counted is not this channel's.
        new_success_claims = [
            claim
            for claim, stored in stored_results.items()
            if answers[claim].outcome_index == SUCCESS and stored.outcome_index != SUCCESS
        ]
        active_channels = [series.channel for series in active_series if not series.subchannel]
        claims_paid_elsewhere = {
            claim
            for claim, stored in await self._read_results(active_channels, new_success_claims)
            if stored.outcome_index == SUCCESS
        }

        results = Counter({LookupResult.EXPIRED: len(valid_claims) - len(stored_results)})
        rows: list[EventRow] = []
        for claim, stored in stored_results.items():
            outcome_index = resolve_outcome(answers[claim], stored)
            if outcome_index is None or claim in claims_paid_elsewhere:
                results[LookupResult.INCONCLUSIVE] += 1
                continue
            results[LookupResult.CONFIRMED if outcome_index == stored.outcome_index else LookupResult.CORRECTED] += 1
            confirmed_result = build_confirmed_result(answers[claim], outcome_index, stored)
            rows.append((*parse_member(claim.member), confirmed_result, len(rows)))
        if rows:
            report = await self.order_repository.record_events(
                {channel: rows}, {channel: {}}, self.clock.get_time(), is_lookup_response=True
            )
            if report.errors_by_channel:
                raise report.errors_by_channel.pop(channel)
        return results

    async def _read_results(
        self, channels: Sequence[str], claims: Sequence[LookupClaim]
    ) -> list[tuple[LookupClaim, Result]]:
        """Returns each claim with its result in each of `channels` that has one."""
        ids_by_claim = {claim: parse_member(claim.member) for claim in claims}
        order_ids = [order_id for order_id, _ in ids_by_claim.values()]
        records_by_channel = await self.record_repository.read_records(channels, order_ids)
        return [
            (claim, result)
            for records in records_by_channel.values()
            if records
            for claim, (order_id, attempt_id) in ids_by_claim.items()
            if (result := get_results(records.get(order_id)).get(attempt_id))
        ]

    def _increment_counters(self, results: Counter[LookupResult]) -> None:
        self.pending_counters.update(
            {LOOKUP_FIELD_PREFIX + result: count for result, count in results.items() if count}
        )


def _get_placeholder_values(claim: LookupClaim) -> dict[str, str]:
    order_id, attempt_id = parse_member(claim.member)
    return {"order_id": order_id, "attempt_id": attempt_id, "channel": claim.channel}
