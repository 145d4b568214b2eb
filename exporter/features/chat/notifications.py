"""Converts Alertmanager's webhook into one chat notification per alert. No I/O."""

from collections.abc import Hashable
from dataclasses import dataclass
from datetime import UTC, tzinfo
from enum import StrEnum
from typing import NamedTuple

from exporter.config.owners import DAILY_REPORT_ALERT_NAME
from exporter.config.schema import Config
from exporter.features.chat.descriptions import AlertDescription, describe_alert
from exporter.features.chat.escaping import escape_markup
from exporter.features.chat.labels import CHINESE, format_link, translate_label
from exporter.features.incidents.models import CHANNEL_DEGRADED_ALERT, WebhookAlert
from exporter.features.incidents.webhook_parser import decode_alerts
from exporter.generate.message_catalog import CHINESE_TITLES

# By annotation name, the most important first.
_LINK_LABELS = frozendict(failover_url="Failover", evidence_url="Evidence", report_url="Report", runbook_url="Runbook")
# The title or the choice of chat bot already conveys these.
_OMITTED_LABEL_NAMES = frozenset({"alertname", "channel", "subchannel", "severity", "owner", "job"})
_MAX_NAME_LENGTH = 300
# Alertmanager sends the year 1 for a time that is not set.
_VALID_YEARS = range(2001, 3000)


class _Tag(StrEnum):
    CRITICAL = "CRITICAL"
    WARNING = "WARNING"
    FIRING = "FIRING"
    RESOLVED = "RESOLVED"
    DRAINED = "DRAINED"
    EXPIRED = "EXPIRED"
    REASSIGNED = "REASSIGNED"
    REPORT = "REPORT"


class SortKey(NamedTuple):
    """The most severe alert has the lowest key."""

    is_resolved: bool
    is_noncritical: bool
    is_other_than_channel_degraded: bool
    negated_failure_count: int


@dataclass(frozen=True)
class ChatNotification:
    """A chat notification about one alert. Its text is translated and escaped."""

    key: Hashable  # identifies the alert
    state: Hashable  # changes when the alert resolves or fires again
    sort_key: SortKey
    is_urgent: bool
    title: str
    heading: str  # a compact digest lists `subject` under this
    subject: str
    body: str
    links: tuple[str, ...]  # one line per link, the most important first


def parse_notifications(body: bytes, language: str, config: Config) -> list[ChatNotification]:
    return [_build_notification(alert, language, config) for alert in decode_alerts(body)]


def _build_notification(alert: WebhookAlert, language: str, config: Config) -> ChatNotification:
    description = describe_alert(alert, language, config)
    tag = _select_tag(alert, description)
    if tag is _Tag.REPORT:
        scope = f"{alert.labels.get('owner', '')} {alert.labels.get('day', '')}"
        extra_labels = ""
        body_lines = description.lines
    else:
        scope = " / ".join(filter(None, (alert.labels.get("channel"), alert.labels.get("subchannel"))))
        extra_labels = _format_extra_labels(alert)
        time_lines = _format_times(alert, description, language, config.timezone or UTC)
        body_lines = [*description.lines, *time_lines, extra_labels[:_MAX_NAME_LENGTH]]
    heading, title = _format_heading_and_title(alert, scope, language)
    prefix = f"【{translate_label(tag, language)}】"
    return ChatNotification(
        key=frozenset(alert.labels.items()),
        state=(alert.status, alert.starts_at),
        sort_key=_compute_sort_key(alert, description),
        is_urgent=tag is _Tag.CRITICAL,
        title=prefix + _escape_name(title),
        heading=prefix + _escape_name(heading),
        subject=_escape_name(_format_subject(scope, extra_labels) or title),
        body="\n".join(escape_markup(line) for line in body_lines if line),
        links=_format_links(alert, language),
    )


def _get_severity(alert: WebhookAlert) -> str:
    return alert.labels.get("severity", "").upper()


def _select_tag(alert: WebhookAlert, description: AlertDescription) -> _Tag:
    if description.interruption:
        return _Tag[description.interruption.name]
    if alert.status == "resolved":
        return _Tag.DRAINED if description.is_resolved_by_drain else _Tag.RESOLVED
    if alert.labels.get("alertname") == DAILY_REPORT_ALERT_NAME:
        return _Tag.REPORT
    severity = _get_severity(alert)
    return _Tag(severity) if severity in (_Tag.CRITICAL, _Tag.WARNING) else _Tag.FIRING


def _compute_sort_key(alert: WebhookAlert, description: AlertDescription) -> SortKey:
    return SortKey(
        is_resolved=alert.status == "resolved",
        is_noncritical=_get_severity(alert) != _Tag.CRITICAL,
        is_other_than_channel_degraded=alert.labels.get("alertname") != CHANNEL_DEGRADED_ALERT,
        negated_failure_count=-description.failed_order_count,
    )


def _format_heading_and_title(alert: WebhookAlert, scope: str, language: str) -> tuple[str, str]:
    alert_name = alert.labels.get("alertname", "")
    if language == CHINESE and alert_name in CHINESE_TITLES:
        heading = CHINESE_TITLES[alert_name]
        return heading, f"{heading}：{scope}" if scope else heading
    summary = (alert.annotations or {}).get("summary")
    return alert_name, summary or f"{alert_name} {scope}".strip()


def _format_extra_labels(alert: WebhookAlert) -> str:
    labels = sorted(alert.labels.items())
    return ", ".join(f"{name}={value}" for name, value in labels if name not in _OMITTED_LABEL_NAMES)


def _format_subject(scope: str, extra_labels: str) -> str:
    if scope and extra_labels:
        return f"{scope} ({extra_labels})"
    return scope or extra_labels


def _format_times(alert: WebhookAlert, description: AlertDescription, language: str, timezone: tzinfo) -> list[str]:
    timestamps = {"Since": alert.starts_at}
    if alert.status == "resolved" and alert.ends_at and not description.interruption:
        timestamps["Ended"] = alert.ends_at
    return [
        f"{translate_label(label, language)}: {timestamp.astimezone(timezone):%Y-%m-%d %H:%M:%S %z}"
        for label, timestamp in timestamps.items()
        if timestamp.year in _VALID_YEARS
    ]


def _format_links(alert: WebhookAlert, language: str) -> tuple[str, ...]:
    links = []
    for annotation_name, label in _LINK_LABELS.items():
        url = (alert.annotations or {}).get(annotation_name, "")
        is_obsolete = alert.status == "resolved" and annotation_name == "failover_url"
        if url.startswith(("http://", "https://")) and not is_obsolete:
            links.append(format_link(label, url, language))
    return tuple(links)


def _escape_name(name: str) -> str:
    return escape_markup(name[:_MAX_NAME_LENGTH])
