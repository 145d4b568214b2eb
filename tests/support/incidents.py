"""Builds Alertmanager webhooks, and delivers them to the store of a PipelineHarness."""

import json
from datetime import UTC, datetime

from exporter.features.incidents.repository import IncidentRepository
from exporter.features.incidents.service import build_incident_service
from exporter.features.incidents.webhook_parser import parse_webhook

DEGRADED_ALERT = "PaymentChannelDegraded"
# Alertmanager's `endsAt` for an alert that is still firing.
ZERO_TIME = "0001-01-01T00:00:00Z"


def format_alert_time(timestamp):
    return datetime.fromtimestamp(timestamp, UTC).strftime("%Y-%m-%dT%H:%M:%S.123456789Z")


def make_alert(started_at, ended_at=None, name=DEGRADED_ALERT, **labels):
    return {
        "status": "resolved" if ended_at else "firing",
        "labels": {"alertname": name, "channel": "c", "severity": "critical", "owner": "o", **labels},
        "annotations": {"summary": "Failing", "description": "One.\nTwo."},
        "startsAt": format_alert_time(started_at),
        "endsAt": format_alert_time(ended_at) if ended_at else ZERO_TIME,
        "fingerprint": "abc",
    }


def make_expired_alert(started_at, ended_at, **labels):
    """As Alertmanager reports an alert whose last evaluation was 4 resend delays before `ended_at`."""
    alert = make_alert(started_at, ended_at, **labels)
    alert["annotations"]["earliest_end"] = str(ended_at - 240)
    return alert


def make_webhook(*alerts):
    return {"version": "4", "status": "firing", "routeLabels": {}, "alerts": alerts}


def deliver_alerts(harness, *alerts):
    body = json.dumps(make_webhook(*alerts)).encode()
    notifications = parse_webhook(harness.storage.config, body).notifications
    return harness.run_coroutine(build_incident_service(harness.storage).receive_notifications(notifications))


def list_stored_incidents(harness, **options):
    return harness.run_coroutine(IncidentRepository(harness.storage).list_incidents(**options))
