"""Typed wrappers of the incident scripts. Each Lua file's header describes its arguments."""

from collections.abc import Sequence

import msgspec

from exporter.storage.client import RedisClient
from exporter.storage.keys import KeySchema
from exporter.storage.scripts import ScriptCall


class EncodedNotification(msgspec.Struct, frozen=True, omit_defaults=True):
    fingerprint: str
    channel: str
    alert: str
    owner: str
    started: int
    ended: int | None = None
    is_interrupted: bool = False


class EncodedEvidenceUpdate(msgspec.Struct, frozen=True, omit_defaults=True):
    incident_id: str
    expected_end: int
    series_end: int
    points: str
    evidence: str | None = None


async def record_alert_notifications(
    client: RedisClient,
    keys: KeySchema,
    *,
    notifications: Sequence[EncodedNotification],
    max_start_skew_seconds: int,
    resolve_grace_seconds: int,
    max_interruption_seconds: int,
    ttl_seconds: int,
) -> list[str]:
    """Returns the incident id of each notification."""
    arguments = {
        "notifications": notifications,
        "max_start_skew_seconds": max_start_skew_seconds,
        "resolve_grace_seconds": resolve_grace_seconds,
        "max_interruption_seconds": max_interruption_seconds,
        "ttl_seconds": ttl_seconds,
    }
    [incident_ids] = await client.execute_pipeline(
        [ScriptCall("record_alert_notifications", keys.incidents, arguments)]
    )
    return list(incident_ids)


async def add_evidence(
    client: RedisClient, keys: KeySchema, *, updates: Sequence[EncodedEvidenceUpdate], max_series_bytes: int
) -> None:
    incidents_key, _, _ = keys.incidents
    arguments = {"updates": updates, "max_series_bytes": max_series_bytes}
    await client.execute_pipeline([ScriptCall("add_evidence", [incidents_key], arguments)])


async def delete_expired_incidents(
    client: RedisClient, keys: KeySchema, *, retention_seconds: int, max_incidents: int, batch_size: int
) -> bool:
    """Deletes one batch. Returns whether more incidents remain to be deleted."""
    arguments = {"retention_seconds": retention_seconds, "max_incidents": max_incidents, "batch_size": batch_size}
    [has_more] = await client.execute_pipeline([ScriptCall("delete_expired_incidents", keys.incidents, arguments)])
    return bool(has_more)
