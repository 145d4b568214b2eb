"""Step 4, the delivery: the process that acquires the lease sends a pending push or ticket, and records the result."""

import asyncio
import logging
import secrets
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from exporter.config.schema import Config
from exporter.domain.durations import DAY, MINUTE
from exporter.features.failover.delivery_client import get_request_template, send_delivery_request
from exporter.features.failover.models import NEVER, DeliveryKind, Failover, WeightChange
from exporter.features.failover.repository import FailoverRepository
from exporter.features.failover.transaction import FailoverTransaction
from exporter.http_client import NoResponseError, RequestFailedError
from exporter.storage.errors import StorageUnavailableError

log = logging.getLogger(__name__)
_MAX_RETRY_DELAY_SECONDS = frozendict(push=15, ticket=MINUTE)
_MAX_BACKOFF_EXPONENT = 6
_TICKET_RETRY_PERIOD_SECONDS = DAY
_REPEAT_PUSH_DELAY_SECONDS = MINUTE
# A lease expires this long after the request's timeout.
_LEASE_MARGIN_SECONDS = 5
_LEASE_OWNER_BYTES = 8
_MAX_PUSH_POLLS = 100
_PUSH_POLL_INTERVAL_SECONDS = 0.1


class _Lease(NamedTuple):
    owner: str
    kind: DeliveryKind
    failover: Failover  # as of the acquisition, which is what the request contains


@dataclass(frozen=True, kw_only=True)
class DeliveryService:
    failover_repository: FailoverRepository
    config: Config

    async def deliver_if_due(self, channel: str, kind: DeliveryKind) -> None:
        """Makes one attempt for the latest failover of `channel`, unless nothing is due or the lease is held."""
        try:
            lease = await self.failover_repository.run_transaction(partial(self._try_acquire_lease, channel, kind))
            if lease:
                request_error = await self._try_send_request(lease)
                await self.failover_repository.run_transaction(partial(_record_delivery_result, lease, request_error))
        except StorageUnavailableError as error:
            log.warning("the %s for %s is postponed: %s", kind, channel, error)

    async def push_weight(self, failover: Failover) -> Failover:
        """Makes one attempt, unless another process holds the lease. Returns the updated failover."""
        await self.deliver_if_due(failover.channel, "push")
        with suppress(StorageUnavailableError):
            return await self.failover_repository.find_failover(failover.id) or failover
        return failover

    async def push_weight_and_wait(self, failover: Failover) -> Failover:
        """Like `push_weight`, but if another process holds the lease, waits a limited time for its result."""
        for _ in range(_MAX_PUSH_POLLS):
            failover = await self.push_weight(failover)
            if failover.push.state != "pending":
                break
            await asyncio.sleep(_PUSH_POLL_INTERVAL_SECONDS)
        return failover

    async def _try_acquire_lease(
        self, channel: str, kind: DeliveryKind, transaction: FailoverTransaction
    ) -> _Lease | None:
        """The lease allows one push per channel at a time, so weights arrive in the order of their decisions."""
        failover = transaction.latest_by_channel.get(channel)
        if not failover:
            return None
        delivery = failover.get_delivery(kind)
        if not delivery.is_due(transaction.now):
            return None

        if delivery.lease_owner:
            # The previous owner's lease expired before it recorded a result.
            delivery.has_unanswered_attempt = True
        template = get_request_template(self.config, kind)
        timeout_seconds = template.timeout if template else 0
        delivery.lease_owner = secrets.token_hex(_LEASE_OWNER_BYTES)
        delivery.lease_expires_at = transaction.now + timeout_seconds + _LEASE_MARGIN_SECONDS
        return _Lease(delivery.lease_owner, kind, failover)

    async def _try_send_request(self, lease: _Lease) -> RequestFailedError | None:
        try:
            await send_delivery_request(self.config, lease.failover, lease.kind)
        except RequestFailedError as error:
            return error
        return None


async def _record_delivery_result(
    lease: _Lease, error: RequestFailedError | None, transaction: FailoverTransaction
) -> None:
    """Releases `lease`. `error` is None if the request succeeded."""
    failover = transaction.latest_by_channel.get(lease.failover.channel)
    if not failover:
        return
    delivery = failover.get_delivery(lease.kind)
    has_newer_weight = lease.kind == "push" and failover.sequence != lease.failover.sequence
    if delivery.lease_owner != lease.owner:
        # The lease expired during the request, which may therefore have overwritten a newer weight.
        if has_newer_weight and failover.weight_changes:
            delivery.due_at = transaction.now
        return

    delivery.lease_owner = ""
    delivery.lease_expires_at = NEVER
    # With a newer weight, the delivery's state and due time belong to that weight, and are left unchanged.
    if error:
        log.warning("the %s for %s failed: %s", lease.kind, failover.channel, error)
        delivery.has_unanswered_attempt |= isinstance(error, NoResponseError)
        if not has_newer_weight:
            _schedule_retry(transaction, failover, lease.kind, error)
    else:
        _record_success(transaction, failover, lease)
        if not has_newer_weight:
            _complete_delivery(failover, lease.kind, transaction.now)


def _schedule_retry(
    transaction: FailoverTransaction, failover: Failover, kind: DeliveryKind, error: RequestFailedError
) -> None:
    delivery = failover.get_delivery(kind)
    is_first_failure = not delivery.error
    if is_first_failure:
        transaction.record_audit_entry(failover, f"{kind} failed", str(error))
    delivery.state = "failed"
    delivery.error = str(error)
    delivery.failure_count += 1
    if kind == "ticket" and transaction.now - failover.opened_at > _TICKET_RETRY_PERIOD_SECONDS:
        delivery.due_at = NEVER
    else:
        backoff_seconds = 2 ** min(delivery.failure_count, _MAX_BACKOFF_EXPONENT)
        delivery.due_at = transaction.now + min(backoff_seconds, _MAX_RETRY_DELAY_SECONDS[kind])


def _record_success(transaction: FailoverTransaction, failover: Failover, lease: _Lease) -> None:
    if lease.kind == "ticket":
        transaction.record_audit_entry(failover, "ticket filed")
    elif failover.has_pending_push:  # the repetition of a completed push is not audited
        pushed_percent = lease.failover.decided_percent
        if pushed_percent != failover.applied_percent:
            failover.weight_changes.append(WeightChange(transaction.now, pushed_percent))
        transaction.record_audit_entry(failover, "pushed", f"weight {lease.failover.weight}")


def _complete_delivery(failover: Failover, kind: DeliveryKind, now: int) -> None:
    delivery = failover.get_delivery(kind)
    is_repetition = not delivery.is_pending
    if is_repetition:
        delivery.has_unanswered_attempt = False
    if kind == "push" and delivery.has_unanswered_attempt:
        # The unanswered request may still arrive and overwrite this weight, so the push is repeated once.
        delivery.due_at = now + _REPEAT_PUSH_DELAY_SECONDS
    else:
        delivery.due_at = NEVER
    delivery.state = "done"
    delivery.error = ""
