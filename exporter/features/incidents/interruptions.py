"""Identifies the notifications that Alertmanager sends as resolved although nothing has recovered. No I/O."""

from collections.abc import Mapping
from enum import Enum, auto

from exporter.config.schema import Config
from exporter.features.incidents.models import WebhookAlert
from exporter.generate.alert_expiry import EARLIEST_END_ANNOTATION, is_expired


class Interruption(Enum):
    # Prometheus stopped sending the alert without resolving it.
    EXPIRED = auto()
    # The `owner` label changed, so the alert continues under other labels.
    REASSIGNED = auto()


def find_interruption(alert: WebhookAlert, config: Config) -> Interruption | None:
    """Returns None if `alert` is firing, or its rule has resolved it."""
    if alert.status == "firing":
        return None
    annotations = alert.annotations or {}
    owner = alert.labels.get("owner")
    # Other rules may set any `owner`, which then never came from the config.
    is_owner_from_config = owner in config.owners or EARLIEST_END_ANNOTATION in annotations
    if owner and is_owner_from_config and find_current_owner(alert.labels, config) not in (None, owner):
        return Interruption.REASSIGNED
    if alert.ends_at and is_expired(annotations.get(EARLIEST_END_ANNOTATION, ""), alert.ends_at.timestamp()):
        return Interruption.EXPIRED
    return None


def find_current_owner(labels: Mapping[str, str], config: Config) -> str | None:
    """Returns None unless the alert is about a channel or a configured monitor."""
    if channel := labels.get("channel"):
        return config.get_channel_owner(channel)
    if monitor := config.monitors.get(labels.get("monitor", "")):
        return monitor.owner or config.fallback_owner
    return None
