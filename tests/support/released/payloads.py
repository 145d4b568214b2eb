"""Builds events, files and Alertmanager webhooks."""

import json
from datetime import UTC, datetime


def create_event(order_id, channel, status, timestamp, **fields):
    return {"order_id": order_id, "channel": channel, "status": status, "time": timestamp, **fields}


def create_events(id_prefix, event_count, channel, status, timestamp, **fields):
    return [create_event(f"{id_prefix}-{index}", channel, status, timestamp, **fields) for index in range(event_count)]


def format_json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def format_csv(header, rows):
    return "".join(f"{line}\n" for line in [header, *(",".join(map(str, row)) for row in rows)])


def create_alert(name, started_at, summary, description="", ended_at=None, **labels):
    return {
        "status": "resolved" if ended_at else "firing",
        "labels": {"alertname": name, "severity": "critical", "owner": "wallets", "job": "payrate", **labels},
        "annotations": {"summary": summary, "description": description},
        "startsAt": datetime.fromtimestamp(started_at, UTC).isoformat(),
        "endsAt": datetime.fromtimestamp(ended_at, UTC).isoformat() if ended_at else "0001-01-01T00:00:00Z",
    }


def create_degraded_alert(channel, started_at, ended_at=None):
    """The alert that opens a failover."""
    summary = f"Payments through {channel} are failing"
    description = "Last 1m: 6 of 8 orders failed, a success rate of 25.0%.\nTop reasons in 5m: GATEWAY_TIMEOUT (6)."
    return create_alert("PaymentChannelDegraded", started_at, summary, description, ended_at, channel=channel)


def create_webhook(*alerts):
    return {"version": "4", "alerts": alerts}
