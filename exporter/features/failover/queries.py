"""Reads failovers for the pages, the API and the commands."""

from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from exporter.config.schema import Config
from exporter.features.failover.guard import evaluate_backup, select_best_backup
from exporter.features.failover.guard_models import ChannelStats, GuardResult, RestoreStep
from exporter.features.failover.guard_reader import GuardReader
from exporter.features.failover.guard_traffic import estimate_traffic_to_move
from exporter.features.failover.models import AuditLogEntry, Failover
from exporter.features.failover.recovery import RecoveryService
from exporter.features.failover.repository import FailoverRepository
from exporter.storage.clock import Clock


class BackupEvaluation(msgspec.Struct, frozen=True):
    stats: ChannelStats = msgspec.field(name="facts")
    guard_result: GuardResult = msgspec.field(name="verdict")


class FailoverDetails(NamedTuple):
    now: int
    channel_stats: ChannelStats
    orders_per_second: float  # the traffic that draining the channel would move
    backups: list[BackupEvaluation]  # as of `now`, in the config's order
    failover: Failover | None
    restore_step: RestoreStep | None  # None at the full weight
    audit_log: list[AuditLogEntry]  # oldest first

    @property
    def best_backup(self) -> BackupEvaluation | None:
        """As of `now`. The stored proposal may be a few seconds older."""
        proposed_backup = self.failover.backup if self.failover else None
        best_result = select_best_backup((backup.guard_result for backup in self.backups), proposed_backup)
        return next((backup for backup in self.backups if backup.guard_result is best_result), None)


class FailoverHistory(NamedTuple):
    now: int
    failovers: list[Failover]
    audit_log: list[tuple[AuditLogEntry, Failover]]  # newest first


@dataclass(frozen=True, kw_only=True)
class QueryService:
    failover_repository: FailoverRepository
    guard_reader: GuardReader
    recovery_service: RecoveryService
    clock: Clock
    config: Config

    async def read_details(self, id_or_channel: str) -> FailoverDetails | None:
        """A configured channel has details even if it never had a failover."""
        failover = await self.failover_repository.find_failover(id_or_channel)
        if not failover and id_or_channel not in self.config.channels:
            return None
        channel = failover.channel if failover else id_or_channel
        latest_failovers = await self.failover_repository.read_latest_failovers()
        now = await self.clock.get_time()
        context = await self.guard_reader.read_guard_context([channel], latest_failovers, now)

        restore_step = None
        if failover and failover.has_reduced_weight:
            restore_step = await self.guard_reader.read_restore_step(failover, now)
        return FailoverDetails(
            now=now,
            channel_stats=context.stats_by_channel[channel],
            orders_per_second=estimate_traffic_to_move(context, channel),
            backups=[
                BackupEvaluation(context.stats_by_channel[backup], evaluate_backup(context, channel, backup))
                for backup in self.config.get_channel_config(channel).backups
            ],
            failover=failover,
            restore_step=restore_step,
            audit_log=await self.failover_repository.read_audit_log(failover.id) if failover else [],
        )

    async def read_history(self, limit: int) -> FailoverHistory:
        """`limit` applies to the failovers that are not open, and to the audit log entries."""
        failovers = await self.failover_repository.list_failovers(limit=limit)
        audit_log = [
            (entry, failover)
            for failover in failovers[:limit]
            for entry in await self.failover_repository.read_audit_log(failover.id)
        ]
        # Sorting with `reverse=True` would leave the entries of one second oldest first.
        audit_log.sort(key=lambda entry_and_failover: entry_and_failover[0].time)
        audit_log.reverse()
        return FailoverHistory(await self.clock.get_time(), failovers, audit_log[:limit])

    async def list_failovers(self, channel: str | None) -> list[Failover]:
        """None matches every channel."""
        return await self.failover_repository.list_failovers(channel)

    async def search_failovers(self, id_or_channel: str | None, limit: int) -> list[Failover]:
        """None matches every failover."""
        failovers = await self.failover_repository.list_failovers(id_or_channel, limit)
        if failovers or not id_or_channel:
            return failovers
        failover = await self.failover_repository.find_failover(id_or_channel)
        return [failover] if failover else []

    async def read_latest_audit_entry(self, failover_id: str, actor: str) -> AuditLogEntry:
        """`actor` must have an entry in the failover's audit log."""
        audit_log = await self.failover_repository.read_audit_log(failover_id)
        return [entry for entry in audit_log if entry.actor == actor][-1]

    async def read_weights(self) -> dict[str, float]:
        """Returns each channel's decided weight, whether or not it has been pushed, or else its configured weight."""
        transaction = await self.recovery_service.load_and_recover_failovers()
        weights = {name: channel_config.weight for name, channel_config in self.config.channels.items()}
        for channel, failover in transaction.latest_by_channel.items():
            if failover.has_reduced_weight:
                weights[channel] = failover.weight
        return weights
