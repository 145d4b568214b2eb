"""Stores incidents with their evidence, and reads the orders that evidence is captured from."""

import hashlib
import re
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from itertools import batched

import msgspec

from exporter.counting.deferred_totals import DeferredTotalsRepository
from exporter.counting.models import Point, ReasonCount
from exporter.counting.order_search import OrderSearchRepository, SampleQuery
from exporter.counting.reasons import ReasonRepository, parse_reason_counts
from exporter.domain.durations import DAY, HOUR, MINUTE
from exporter.domain.outcomes import OUTCOMES
from exporter.features.incidents import scripts
from exporter.features.incidents.masking import mask_alert, mask_evidence
from exporter.features.incidents.models import (
    Alert,
    AlertNotification,
    Evidence,
    EvidenceQuery,
    EvidenceUpdate,
    Incident,
    IncidentDetails,
    IncidentState,
    SampledOrder,
)
from exporter.storage.context import StorageContext
from exporter.storage.keys import escape_key_part
from exporter.storage.repository import Repository

INCIDENT_RETENTION_SECONDS = 30 * DAY
_KEY_TTL_SECONDS = INCIDENT_RETENTION_SECONDS + DAY
# The generated Alertmanager route repeats a firing alert every minute. After this long it is `unreported`.
_REPORT_TIMEOUT_SECONDS = 5 * MINUTE
_MAX_START_SKEW_SECONDS = MINUTE
# Alertmanager retries a notification only for seconds, so a firing one this long after a resolve is not a duplicate.
_RESOLVE_GRACE_SECONDS = 2 * MINUTE
# The rules restore an alert after Prometheus has been down for this long at most.
_MAX_INTERRUPTION_SECONDS = HOUR
_MAX_TIME_SERIES_BYTES = 64 * 1024
_BATCH_SIZE = 100
_DEFAULT_LIMIT = 100
_FINGERPRINT_LENGTH = 12
# The alert's fingerprint and the incident's start.
_INCIDENT_ID = re.compile(rf"[0-9a-f]{{{_FINGERPRINT_LENGTH}}}-\d{{10}}")


class _StoredState(msgspec.Struct):
    """The hash field `ID:state`, which the Lua scripts write."""

    started: int
    last_reported_at: int = msgspec.field(name="heard")
    ended: int | None = None
    series_end: int = msgspec.field(default=0, name="drawn")
    is_superseded: bool = msgspec.field(default=False, name="superseded")
    is_interrupted: bool = msgspec.field(default=False, name="interrupted")
    last_started: int | None = msgspec.field(default=None, name="latest")
    owner: str | None = None  # None unless it has changed

    def get_incident_state(self, now: int) -> IncidentState:
        if self.ended:
            return "resolved"
        if self.is_superseded or self.is_interrupted or now - self.last_reported_at > _REPORT_TIMEOUT_SECONDS:
            return "unreported"
        return "firing"


def _parse_start_time(incident_id: str) -> int:
    _fingerprint, _, started = incident_id.partition("-")
    return int(started)


def _get_labels_without_owner(alert: Alert) -> Hashable:
    return alert.alert, alert.series, alert.severity, frozenset(alert.labels.items())


def _compute_fingerprint(alert: Alert) -> str:
    labels = (alert.alert, alert.series, alert.severity, alert.owner, sorted(alert.labels.items()))
    return hashlib.sha256(msgspec.json.encode(labels)).hexdigest()[:_FINGERPRINT_LENGTH]


def _encode_notification(
    notification: AlertNotification, recent_fingerprints: Mapping[Hashable, str]
) -> scripts.EncodedNotification:
    """A fingerprint includes the owner, so an alert reuses its recent one in case the owner has changed."""
    alert = notification.alert
    return scripts.EncodedNotification(
        fingerprint=recent_fingerprints.get(_get_labels_without_owner(alert)) or _compute_fingerprint(alert),
        channel=escape_key_part(alert.channel),
        alert=msgspec.json.encode(alert).decode(),
        owner=alert.owner,
        started=notification.started,
        ended=notification.ended,
        is_interrupted=notification.is_interrupted,
    )


def _encode_points(points: Iterable[Point]) -> str:
    rows = ((point.time, point.seconds, *point.counts.values()) for point in points)
    return msgspec.json.Encoder().encode_lines(rows).decode()


def _decode_points(json_lines: str, outcomes: Sequence[str]) -> list[Point]:
    rows = msgspec.json.Decoder(list[int]).decode_lines(json_lines)
    return [Point(time, seconds, dict(zip(outcomes, counts, strict=True))) for time, seconds, *counts in rows]


class IncidentRepository(Repository):
    def __init__(self, storage: StorageContext) -> None:
        super().__init__(storage)
        self._incidents_key, _, self._report_times_key = self._keys.incidents

    async def list_incidents(
        self,
        channels: Collection[str] | None = None,
        since: int = 0,
        until: int | None = None,
        *,
        open_only: bool = False,
        limit: int = _DEFAULT_LIMIT,
    ) -> list[Incident]:
        """Returns the incidents that overlap `[since, until)`, newest first.

        Alerts about payrate itself are included only if `channels` contains the empty string.
        """
        now = await self._clock.get_time()
        max_age_seconds = _REPORT_TIMEOUT_SECONDS if open_only else INCIDENT_RETENTION_SECONDS - 1
        incident_ids = await self._list_ids(channels, max(since, now - max_age_seconds), until)
        incidents: list[Incident] = []
        for id_batch in batched(incident_ids, _BATCH_SIZE):
            for incident in await self.get_by_ids(id_batch, now):
                if incident.is_firing or (not open_only and incident.last_active_at >= since):
                    incidents.append(incident)
            if len(incidents) >= limit:
                break
        return incidents[:limit]

    async def list_firing(self) -> list[Incident]:
        """Returns every firing incident, including those about payrate itself, newest first."""
        recent_incidents = await self.list_recently_reported(_REPORT_TIMEOUT_SECONDS)
        firing_incidents = [incident for incident in recent_incidents if incident.is_firing]
        return sorted(firing_incidents, key=lambda incident: incident.started, reverse=True)

    async def list_recently_reported(self, lookback_seconds: int) -> list[Incident]:
        now = await self._clock.get_time()
        channels_by_id = await self._read_channels_by_id(now - lookback_seconds)
        return await self.get_by_ids(list(channels_by_id), now)

    async def get_details(self, incident_id: str) -> IncidentDetails | None:
        """Returns None if `incident_id` is malformed, unknown or expired."""
        now = await self._clock.get_time()
        incidents = await self.get_by_ids([incident_id], now) if _INCIDENT_ID.fullmatch(incident_id) else []
        if not incidents or incidents[0].last_reported_at <= now - INCIDENT_RETENTION_SECONDS:
            return None
        evidence_json, points_json = await self._client.execute_command(
            "HMGET", self._incidents_key, f"{incident_id}:evidence", f"{incident_id}:curve"
        )
        evidence = None
        if evidence_json:
            evidence = mask_evidence(self._config, msgspec.json.decode(evidence_json, type=Evidence))
        return IncidentDetails(incidents[0], evidence, _decode_points(points_json or "", self._window_spec.outcomes))

    async def get_by_ids(self, incident_ids: Sequence[str], now: int) -> list[Incident]:
        """Omits the incidents that do not exist."""
        fields = [field for incident_id in incident_ids for field in (incident_id, f"{incident_id}:state")]
        replies = await self._client.execute_pipeline(
            ("HMGET", self._incidents_key, *field_batch) for field_batch in batched(fields, 2 * _BATCH_SIZE)
        )
        values = [value for reply in replies for value in reply]
        return [
            self._decode_incident(incident_id, alert_json, state_json, now)
            for incident_id, (alert_json, state_json) in zip(incident_ids, batched(values, 2), strict=True)
            if alert_json
        ]

    async def read_recent_fingerprints(self, alerts: Iterable[Alert]) -> dict[Hashable, str]:
        """Returns the fingerprint of each alert's newest incident, by the alert's labels other than `owner`."""
        now = await self._clock.get_time()
        channels = {self._config.mask_series(alert.series).channel for alert in alerts}
        incident_ids = await self._list_ids(channels, now - _MAX_INTERRUPTION_SECONDS, None)
        return {
            _get_labels_without_owner(incident): incident.id[:_FINGERPRINT_LENGTH]
            for incident in reversed(await self.get_by_ids(incident_ids, now))
        }

    async def record_notifications(
        self, notifications: Iterable[AlertNotification], recent_fingerprints: Mapping[Hashable, str] = frozendict()
    ) -> list[Incident]:
        """Returns the incidents of `notifications`. One script call records them all, so pass about 100 at a time."""
        masked_notifications = (
            notification._replace(alert=mask_alert(self._config, notification.alert)) for notification in notifications
        )
        incident_ids = await scripts.record_alert_notifications(
            self._client,
            self._keys,
            notifications=[
                _encode_notification(notification, recent_fingerprints) for notification in masked_notifications
            ],
            max_start_skew_seconds=_MAX_START_SKEW_SECONDS,
            resolve_grace_seconds=_RESOLVE_GRACE_SECONDS,
            max_interruption_seconds=_MAX_INTERRUPTION_SECONDS,
            ttl_seconds=_KEY_TTL_SECONDS,
        )
        await self.delete_expired()
        unique_ids = list(dict.fromkeys(incident_ids))
        return await self.get_by_ids(unique_ids, await self._clock.get_time())

    async def add_evidence(self, updates: Iterable[EvidenceUpdate]) -> None:
        """Skips an update if another process has extended the incident's time series since it was read."""
        encoded_updates = [self._encode_update(update) for update in updates]
        if encoded_updates:
            await scripts.add_evidence(
                self._client, self._keys, updates=encoded_updates, max_series_bytes=_MAX_TIME_SERIES_BYTES
            )

    async def delete_expired(self) -> None:
        """Also deletes the least recently reported incidents beyond `limits.incidents`."""
        has_more = True
        while has_more:
            has_more = await scripts.delete_expired_incidents(
                self._client,
                self._keys,
                retention_seconds=INCIDENT_RETENTION_SECONDS,
                max_incidents=self._config.limits.incidents,
                batch_size=_BATCH_SIZE,
            )

    async def _list_ids(
        self, channels: Collection[str] | None, reported_since: int, started_before: int | None
    ) -> list[str]:
        """Returns the matching ids, newest first."""
        channels_by_id = await self._read_channels_by_id(reported_since)
        if channels is None:
            escaped_channels = set(channels_by_id.values()) - {""}
        else:
            escaped_channels = {escape_key_part(channel) for channel in channels}
        incident_ids = [
            incident_id
            for incident_id, channel in channels_by_id.items()
            if channel in escaped_channels
            and (started_before is None or _parse_start_time(incident_id) < started_before)
        ]
        return sorted(incident_ids, key=_parse_start_time, reverse=True)

    async def _read_channels_by_id(self, reported_since: int) -> dict[str, str]:
        """The channel names are escaped as in a key."""
        members = await self._client.execute_command("ZRANGEBYSCORE", self._report_times_key, reported_since, "+inf")
        return dict(member.split(" ") for member in members)

    def _decode_incident(self, incident_id: str, alert_json: str, state_json: str, now: int) -> Incident:
        stored_state = msgspec.json.decode(state_json, type=_StoredState)
        alert = mask_alert(self._config, msgspec.json.decode(alert_json, type=Alert))
        if stored_state.owner is not None:
            alert = msgspec.structs.replace(alert, owner=stored_state.owner)
        return Incident(
            **msgspec.structs.asdict(alert),
            id=incident_id,
            state=stored_state.get_incident_state(now),
            started=stored_state.started,
            last_started=max(stored_state.last_started or 0, stored_state.started),
            ended=stored_state.ended,
            last_reported_at=stored_state.last_reported_at,
            series_end=stored_state.series_end,
        )

    def _encode_update(self, update: EvidenceUpdate) -> scripts.EncodedEvidenceUpdate:
        evidence_json = None
        if update.evidence:
            evidence_json = msgspec.json.encode(mask_evidence(self._config, update.evidence)).decode()
        return scripts.EncodedEvidenceUpdate(
            incident_id=update.incident.id,
            expected_end=update.incident.series_end,
            series_end=update.series_end,
            points=_encode_points(update.points),
            evidence=evidence_json,
        )


class EvidenceSourceRepository(Repository):
    """Each method returns one list for each query, of at most `limit` items."""

    async def read_top_reasons(self, queries: Sequence[EvidenceQuery], limit: int) -> list[list[ReasonCount]]:
        await DeferredTotalsRepository(self._storage).apply_totals({query.series.channel for query in queries})
        reasons = ReasonRepository(self._storage)
        replies = await self._client.execute_pipeline(
            reasons.build_read_minutes_command(
                query.series.channel, query.start, query.end, OUTCOMES.index(query.reason_outcome)
            )
            for query in queries
        )
        return [parse_reason_counts(self._config, reply)[:limit] for reply in replies]

    async def read_order_samples(self, queries: Iterable[EvidenceQuery], limit: int) -> list[list[SampledOrder]]:
        sample_queries = [SampleQuery(query.series, query.outcome, query.start, query.end) for query in queries]
        samples = await OrderSearchRepository(self._storage).read_samples(sample_queries, limit)
        return [[SampledOrder(*order) for order in samples[query]] for query in sample_queries]
