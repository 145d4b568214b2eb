"""The tables that `payrate failover` prints."""

from collections.abc import Sequence
from datetime import tzinfo

from exporter.console.output import NumericHeading, print_table
from exporter.domain.escaping import escape_control_characters
from exporter.domain.percent import format_percent
from exporter.domain.times import format_time
from exporter.features.failover.guard_models import ChannelStats
from exporter.features.failover.models import AuditLogEntry, Failover
from exporter.features.failover.queries import FailoverDetails

_EMPTY_CELL = "-"


def print_failovers(failovers: Sequence[Failover], timezone: tzinfo | None) -> None:
    rows = (
        [
            failover.id,
            failover.channel,
            failover.backup or _EMPTY_CELL,
            failover.state,
            failover.weight,
            format_time(failover.opened_at, timezone),
            _format_notes(failover),
        ]
        for failover in failovers
    )
    print_table(["id", "channel", "backup", "state", NumericHeading("weight"), "opened", "note"], rows)


def print_decision(failover: Failover, audit_entry: AuditLogEntry, timezone: tzinfo | None) -> None:
    print_failovers([failover], timezone)
    print(escape_control_characters(f"{audit_entry.action.capitalize()}. {audit_entry.detail}".rstrip()))


def print_details(details: FailoverDetails, timezone: tzinfo | None) -> None:
    if details.failover:
        print_failovers([details.failover], timezone)
        print()
    _print_channel_comparison(details)
    print()
    for backup in details.backups:
        print(escape_control_characters(backup.guard_result))
    if step := details.restore_step:
        result = step.guard_result
        print(escape_control_characters(f"The step to {step.target_percent}% is {result.status}. {result}"))
    if details.audit_log:
        print()
        _print_audit_log(details.audit_log, timezone)


def _format_notes(failover: Failover) -> str:
    notes = [f"{backup}: {cause}" for backup, cause in failover.blocking_causes.items()]
    if failover.push.error:
        notes.append(f"push: {failover.push.error}")
    elif failover.weight_changes and failover.push.state == "none":
        notes.append("nothing was pushed, as failover.push is not set")
    if failover.ticket.error:
        notes.append(f"ticket: {failover.ticket.error}")
    return "; ".join(notes)


def _print_channel_comparison(details: FailoverDetails) -> None:
    rows = [_build_channel_row(details.channel_stats, _EMPTY_CELL)]
    rows += [_build_channel_row(backup.stats, backup.guard_result.status) for backup in details.backups]
    headings = ["channel", NumericHeading("rate"), NumericHeading("last 1m"), NumericHeading("orders/s"), "guard"]
    print_table(headings, rows)


def _build_channel_row(stats: ChannelStats, guard_status: str) -> list[str]:
    return [
        stats.channel,
        format_percent(stats.window.success_ratio),
        format_percent(stats.last_minute.success_ratio),
        f"{stats.last_minute.orders_per_second:.1f}",
        guard_status,
    ]


def _print_audit_log(audit_log: Sequence[AuditLogEntry], timezone: tzinfo | None) -> None:
    rows = (
        [format_time(entry.time, timezone), entry.action, entry.actor, entry.override_reason, entry.detail]
        for entry in audit_log
    )
    print_table(["time", "action", "by", "reason", "detail"], rows)
