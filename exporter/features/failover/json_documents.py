"""The JSON that the API returns and the commands print."""

from collections.abc import Iterable

from exporter.features.failover.models import NEVER, Delivery, Failover
from exporter.features.failover.queries import FailoverDetails

type JsonDocument = dict[str, object]


def build_failover_document(failover: Failover) -> JsonDocument:
    return {
        "id": failover.id,
        "channel": failover.channel,
        "backup": failover.backup,
        "state": failover.state,
        "weight": failover.weight,
        "percent": failover.decided_percent,
        "approver": failover.approver,
        "opened": failover.opened_at,
        "changed": failover.changed_at,
        "expires": failover.expires_at,
        "obstacles": failover.blocking_causes,
        "incidents": failover.incident_ids,
        "push": _build_delivery_document(failover.push),
        "ticket": _build_delivery_document(failover.ticket),
    }


def build_list_document(failovers: Iterable[Failover]) -> JsonDocument:
    """A failover that was never proposed or approved is listed under `blocked`."""
    proposed_documents = []
    blocked_documents = []
    for failover in failovers:
        if failover.backup or failover.expires_at != NEVER:
            proposed_documents.append(build_failover_document(failover))
        else:
            blocked_documents.append(build_failover_document(failover))
    return {"failovers": proposed_documents, "blocked": blocked_documents}


def build_details_document(details: FailoverDetails) -> JsonDocument:
    return {
        "now": details.now,
        "channel": details.channel_stats,
        "traffic": details.orders_per_second,
        "backups": details.backups,
        "failover": build_failover_document(details.failover) if details.failover else None,
        "step": details.restore_step,
        "log": details.audit_log,
    }


def _build_delivery_document(delivery: Delivery) -> JsonDocument:
    return {"state": delivery.state, "error": delivery.error}
