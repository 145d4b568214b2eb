"""Step 1, the proposal: opens one failover per outage, updates it from the guard, and lapses it. Moves no traffic."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from exporter.config.schema import Config
from exporter.domain.durations import format_duration
from exporter.features.failover.guard import evaluate_backup, format_guard_results, select_best_backup
from exporter.features.failover.guard_models import GuardResult
from exporter.features.failover.guard_reader import GuardReader
from exporter.features.failover.models import NEVER, Delivery, Failover
from exporter.features.failover.repository import FailoverRepository
from exporter.features.failover.transaction import FailoverTransaction
from exporter.features.incidents.models import CHANNEL_DEGRADED_ALERT, Incident
from exporter.features.incidents.repository import IncidentRepository

_FAILOVER_ID_LENGTH = 12


@dataclass(frozen=True, kw_only=True)
class ProposalService:
    failover_repository: FailoverRepository
    incident_repository: IncidentRepository
    guard_reader: GuardReader
    config: Config

    async def evaluate_failovers(self, reported_incidents: Iterable[Incident] | None = None) -> None:
        """Evaluates the channels of `reported_incidents`, or every channel if it is None.

        Idempotent, and safe to run in several processes at once.
        """
        channels = {name for name, channel_config in self.config.channels.items() if channel_config.backups}
        if reported_incidents is not None:
            channels &= {incident.channel for incident in _filter_degraded(reported_incidents)}
            if not channels:
                return

        async def evaluate_channels(transaction: FailoverTransaction) -> None:
            for failover in _list_waiting_failovers(transaction):
                # The full evaluation also lapses the failover of a channel whose backups were removed from the config.
                if reported_incidents is None or failover.channel in channels:
                    await self.lapse_if_obsolete(transaction, failover)
            for channel, incidents in (await self._read_degraded_incidents(channels)).items():
                await self._open_or_extend_failover(transaction, channel, incidents)
            waiting_failovers = [
                failover for failover in _list_waiting_failovers(transaction) if failover.channel in channels
            ]
            await self.update_proposals(transaction, waiting_failovers)

        await self.failover_repository.run_transaction(evaluate_channels)

    async def lapse_if_obsolete(self, transaction: FailoverTransaction, failover: Failover) -> None:
        incidents = await self.incident_repository.get_by_ids(failover.incident_ids, transaction.now)
        unresolved_incidents = [incident for incident in incidents if not incident.ended]
        reason: str | None
        if unresolved_incidents:
            reason = _get_timeout_reason(failover, unresolved_incidents, self.config.failover.lifetime, transaction.now)
        else:
            reason = await self._describe_resolve(failover.channel, transaction.now)
        if reason:
            failover.phase = "lapsed"
            failover.blocking_causes = {}
            transaction.record_audit_entry(failover, "lapsed", reason)

    async def update_proposals(self, transaction: FailoverTransaction, waiting_failovers: list[Failover]) -> None:
        """Proposes the best backup for each of `waiting_failovers`, or blocks it if no backup qualifies."""
        if not waiting_failovers:
            return
        channels = [failover.channel for failover in waiting_failovers]
        context = await self.guard_reader.read_guard_context(channels, transaction.latest_by_channel, transaction.now)
        for failover in waiting_failovers:
            backups = self.config.get_channel_config(failover.channel).backups
            results = [evaluate_backup(context, failover.channel, backup) for backup in backups]
            best_result = select_best_backup(results, failover.backup)
            if not best_result or best_result.status != "ok":
                _block_failover(transaction, failover, results)
            elif best_result.channel != failover.backup:
                self._propose_backup(transaction, failover, best_result)

    async def _describe_resolve(self, channel: str, now: int) -> str:
        """An alert also resolves for other reasons than a recovery, so only the counts can confirm one."""
        last_minute, threshold = await self.guard_reader.read_recovery_counts(channel, now)
        if last_minute.success_ratio is not None and last_minute.success_ratio > threshold:
            return "the channel recovered"
        return f"its page ended, with {last_minute}"

    async def _read_degraded_incidents(self, channels: set[str]) -> dict[str, list[Incident]]:
        """Returns the open PaymentChannelDegraded incidents of `channels`, by channel."""
        if not channels:
            return {}
        open_incidents = await self.incident_repository.list_incidents(
            channels, open_only=True, limit=self.config.limits.incidents
        )
        incidents_by_channel = defaultdict(list)
        for incident in _filter_degraded(open_incidents):
            incidents_by_channel[incident.channel].append(incident)
        return incidents_by_channel

    async def _open_or_extend_failover(
        self, transaction: FailoverTransaction, channel: str, incidents: list[Incident]
    ) -> None:
        latest_failover = transaction.latest_by_channel.get(channel)
        incident_ids = {incident.id for incident in incidents}
        if latest_failover:
            if latest_failover.is_diverting:
                return
            if latest_failover.is_waiting or _is_same_outage(latest_failover, incidents):
                # Prometheus servers with different external labels report one outage as several incidents.
                latest_failover.incident_ids = sorted(incident_ids.union(latest_failover.incident_ids))
                return

        outage_start = min(transaction.now, *(incident.started for incident in incidents))
        failover = Failover(
            id=_derive_failover_id(incidents[0], latest_failover),
            channel=channel,
            incident_ids=sorted(incident_ids),
            opened_at=transaction.now,
            changed_at=transaction.now,
            orders_per_second=await self.guard_reader.read_peak_traffic(channel, outage_start),
            original_weight=self.config.get_channel_config(channel).weight,
        )
        transaction.add_failover(failover)

    def _propose_backup(self, transaction: FailoverTransaction, failover: Failover, result: GuardResult) -> None:
        failover.phase = "proposed"
        failover.backup = result.channel
        failover.blocking_causes = {}
        transaction.record_audit_entry(failover, "proposed", str(result))
        is_first_proposal = failover.expires_at == NEVER
        if is_first_proposal:
            failover.expires_at = transaction.now + self.config.failover.lifetime
            if self.config.failover.ticket:
                failover.ticket = Delivery("pending", due_at=transaction.now)


def _block_failover(transaction: FailoverTransaction, failover: Failover, results: list[GuardResult]) -> None:
    if not failover.blocking_causes:
        transaction.record_audit_entry(failover, "blocked", format_guard_results(results))
    failover.phase = "blocked"
    failover.backup = ""
    failover.blocking_causes = {result.channel: result.cause for result in results}


def _is_same_outage(failover: Failover, incidents: Iterable[Incident]) -> bool:
    """An incident that resumes after its failover has lapsed gets a new one, because the owner is paged again."""
    return any(
        incident.id in failover.incident_ids
        and not (failover.phase == "lapsed" and incident.last_started > failover.changed_at)
        for incident in incidents
    )


def _get_timeout_reason(
    failover: Failover, unresolved_incidents: Iterable[Incident], lifetime_seconds: int, now: int
) -> str | None:
    if failover.expires_at != NEVER and now >= failover.expires_at:
        return f"nobody approved it within {format_duration(lifetime_seconds)}"
    # Responders silence an alert while they work on it, so an unreported incident counts for `lifetime_seconds`.
    if all(
        incident.state != "firing" and now - incident.last_reported_at >= lifetime_seconds
        for incident in unresolved_incidents
    ):
        return "its page is no longer reported"
    return None


def _derive_failover_id(incident: Incident, previous_failover: Failover | None) -> str:
    """Deterministic, so that every process derives the same id for one outage."""
    previous_id = previous_failover.id if previous_failover else ""
    return hashlib.sha256(f"{incident.id} {previous_id}".encode()).hexdigest()[:_FAILOVER_ID_LENGTH]


def _filter_degraded(incidents: Iterable[Incident]) -> list[Incident]:
    return [incident for incident in incidents if incident.alert == CHANNEL_DEGRADED_ALERT]


def _list_waiting_failovers(transaction: FailoverTransaction) -> list[Failover]:
    return [failover for failover in transaction.latest_by_channel.values() if failover.is_waiting]
