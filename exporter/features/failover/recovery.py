"""Step 5, the recovery: stores again the decisions that Redis lost in a flush or a replica's promotion.

Without it, /api/v1/weights would give a drained channel its full weight after such a loss.
"""

import logging
from collections import defaultdict
from dataclasses import dataclass

from exporter.features.failover.models import Failover
from exporter.features.failover.repository import FailoverRepository
from exporter.features.failover.transaction import FailoverTransaction

log = logging.getLogger(__name__)


class RecoveryCache:
    """Each channel's latest failover, as this process last read or decided it.

    A process has one instance, which outlives config reloads. A reload may change the key prefix, and the failovers
    of one prefix must not be recovered into another.
    """

    def __init__(self) -> None:
        self._failovers_by_prefix: defaultdict[str, dict[str, Failover]] = defaultdict(dict)

    def get_failovers(self, key_prefix: str) -> dict[str, Failover]:
        """Returns the cache's own mutable mapping, by channel."""
        return self._failovers_by_prefix[key_prefix]


@dataclass(frozen=True, kw_only=True)
class RecoveryService:
    failover_repository: FailoverRepository
    cached_failovers: dict[str, Failover]  # from `RecoveryCache.get_failovers`

    def cache_decision(self, failover: Failover) -> None:
        """Redis is most likely to lose the newest write, so a decision is cached before the next read."""
        cached_failover = self.cached_failovers.get(failover.channel)
        if cached_failover is None or failover.sequence >= cached_failover.sequence:
            self.cached_failovers[failover.channel] = failover

    async def load_and_recover_failovers(self) -> FailoverTransaction:
        """Returns the committed transaction, which has each channel's latest failover.

        If the caches of several processes differ, the failover with the highest `sequence` prevails.
        """
        transaction, lost_failovers = await self.failover_repository.run_transaction(self._recover_lost_failovers)
        for failover in lost_failovers:
            log.warning("Redis lost the weight of %s; recovered weight %s", failover.channel, failover.weight)
        self.cached_failovers.update(transaction.latest_by_channel)
        return transaction

    async def _recover_lost_failovers(
        self, transaction: FailoverTransaction
    ) -> tuple[FailoverTransaction, list[Failover]]:
        lost_failovers = []
        for channel, cached_failover in self.cached_failovers.items():
            stored_failover = transaction.latest_by_channel.get(channel)
            if _is_lost(cached_failover, stored_failover):
                _recover_failover(transaction, cached_failover)
                lost_failovers.append(cached_failover)
            elif stored_failover:
                # A proposal in a flushed Redis has sequence 0, so an outdated drain in another cache would replace it.
                stored_failover.sequence = max(stored_failover.sequence, cached_failover.sequence)
        return transaction, lost_failovers


def _is_lost(cached_failover: Failover, stored_failover: Failover | None) -> bool:
    if stored_failover is None:
        return cached_failover.is_diverting
    is_outdated = stored_failover.sequence < cached_failover.sequence
    return is_outdated and (cached_failover.is_diverting or stored_failover.is_diverting)


def _recover_failover(transaction: FailoverTransaction, failover: Failover) -> None:
    if failover.channel in transaction.latest_by_channel and failover.push.state == "done":
        # The outdated weight in Redis may have been pushed after this one.
        failover.push.due_at = transaction.now
    transaction.latest_by_channel[failover.channel] = failover
    transaction.record_audit_entry(failover, "put back", f"Redis had lost the decision on weight {failover.weight}")
