"""Parses the body of Alertmanager's webhook, version 4. No I/O."""

import time
from typing import Annotated, Literal, NamedTuple

import msgspec

from exporter.config.schema import Config
from exporter.domain.errors import PayrateError
from exporter.features.incidents.interruptions import find_interruption
from exporter.features.incidents.models import Alert, AlertNotification, WebhookAlert
from exporter.generate.rules import WATCHDOG_ALERT_NAME
from exporter.ingest.decoding import DECODE_ERRORS

_MAX_ALERTS = 20_000
_MAX_LABELS = 20
_MAX_LABEL_LENGTH = 256
_MAX_SUMMARY_LENGTH = 256
_MAX_DESCRIPTION_LENGTH = 2000
_MAX_ERROR_LENGTH = 200
# The conventional external labels that distinguish the replicas of a highly available Prometheus.
_REPLICA_LABELS = ("replica", "prometheus_replica", "__replica__")
# An incident's id contains its start as ten digits, which covers the years 2001 to 2286.
_VALID_TIMESTAMPS = range(10**9, 10**10)


class _WebhookBody(msgspec.Struct):
    alerts: Annotated[list[WebhookAlert], msgspec.Meta(max_length=_MAX_ALERTS)]
    version: Literal["4"] = "4"


class ParsedWebhook(NamedTuple):
    notifications: list[AlertNotification]  # the interrupted ones first, then in order of their start
    ignored_count: int  # the alerts that do not become incidents


def decode_alerts(body: bytes) -> list[WebhookAlert]:
    try:
        return msgspec.json.decode(body, type=_WebhookBody).alerts
    except DECODE_ERRORS as error:
        raise PayrateError(f"this is not Alertmanager's webhook, version 4: {str(error)[:_MAX_ERROR_LENGTH]}") from None


def parse_webhook(config: Config, body: bytes) -> ParsedWebhook:
    webhook_alerts = decode_alerts(body)
    notifications = []
    for index, webhook_alert in enumerate(webhook_alerts):
        alert = _build_alert(webhook_alert)
        if alert is None:
            continue
        started = int(webhook_alert.starts_at.timestamp())
        if started not in _VALID_TIMESTAMPS:
            raise PayrateError(f"alerts[{index}].startsAt is not a time at which an alert could have started")
        is_interrupted = find_interruption(webhook_alert, config) is not None
        is_resolved = webhook_alert.status == "resolved" and not is_interrupted
        ended = max(_get_end_time(webhook_alert), started) if is_resolved else None
        notifications.append(AlertNotification(alert, started, ended, is_interrupted))
    # If one Prometheus replica's alert expires while another's fires, the firing one determines the state.
    notifications.sort(key=lambda notification: (not notification.is_interrupted, notification.started))
    return ParsedWebhook(notifications, len(webhook_alerts) - len(notifications))


def _get_end_time(webhook_alert: WebhookAlert) -> int:
    """Returns the current time if `endsAt` is absent or out of range."""
    if webhook_alert.ends_at and (ended := int(webhook_alert.ends_at.timestamp())) in _VALID_TIMESTAMPS:
        return ended
    return int(time.time())


def _build_alert(webhook_alert: WebhookAlert) -> Alert | None:
    """Returns None unless the alert is about a channel or about payrate itself."""
    labels = {
        name: value[:_MAX_LABEL_LENGTH] for name, value in webhook_alert.labels.items() if name not in _REPLICA_LABELS
    }
    alert_name = labels.pop("alertname", "")
    # A failover's alerts follow from an existing incident, so they do not create another.
    is_payment_alert = alert_name.startswith("Payment") and not alert_name.startswith("PaymentFailover")
    is_channel_alert = is_payment_alert and bool(labels.get("channel"))
    is_self_monitoring_alert = alert_name.startswith("Payrate") and alert_name != WATCHDOG_ALERT_NAME
    if not is_channel_alert and not is_self_monitoring_alert:
        return None
    annotations = webhook_alert.annotations or {}
    return Alert(
        alert=alert_name,
        channel=labels.pop("channel") if is_channel_alert else "",
        subchannel=labels.pop("subchannel", ""),
        severity=labels.pop("severity", ""),
        owner=labels.pop("owner", ""),
        summary=annotations.get("summary", "")[:_MAX_SUMMARY_LENGTH],
        description=annotations.get("description", "")[:_MAX_DESCRIPTION_LENGTH],
        labels={name[:_MAX_LABEL_LENGTH]: labels[name] for name in sorted(labels)[:_MAX_LABELS]},
    )
