"""The unit of work in which failovers are changed. `FailoverRepository.run_transaction` loads and saves it."""

from exporter.features.failover.models import AuditLogEntry, Failover

_AUTOMATIC_ACTOR = "payrate"


class FailoverTransaction:
    """Each channel's latest failover, as read at `now`. Callers modify the failovers in place."""

    def __init__(self, now: int, latest_by_channel: dict[str, Failover]) -> None:
        self.now = now
        self.latest_by_channel = latest_by_channel
        self.replaced_failovers: list[Failover] = []
        self.audit_entries_by_id: dict[str, list[AuditLogEntry]] = {}

    def add_failover(self, failover: Failover) -> None:
        """Makes `failover` its channel's latest. It continues the sequence of the failover that it replaces."""
        if previous_failover := self.latest_by_channel.get(failover.channel):
            self.replaced_failovers.append(previous_failover)
            failover.sequence = previous_failover.sequence
        self.latest_by_channel[failover.channel] = failover

    def find_if_latest(self, failover: Failover) -> Failover | None:
        """Returns this transaction's copy of `failover`, or None if it is no longer its channel's latest."""
        latest_failover = self.latest_by_channel.get(failover.channel)
        if latest_failover and latest_failover.id == failover.id:
            return latest_failover
        return None

    def record_audit_entry(
        self,
        failover: Failover,
        action: str,
        detail: str = "",
        *,
        actor: str = _AUTOMATIC_ACTOR,
        override_reason: str = "",
    ) -> None:
        failover.changed_at = self.now
        entry = AuditLogEntry(self.now, action, actor, detail, override_reason)
        self.audit_entries_by_id.setdefault(failover.id, []).append(entry)
