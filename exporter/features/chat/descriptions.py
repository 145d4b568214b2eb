"""An alert's description in a chat bot's language, and the values that chat uses to sort and tag it. No I/O."""

from dataclasses import dataclass

from exporter.config.schema import Config
from exporter.features.chat.labels import CHINESE
from exporter.features.incidents.interruptions import Interruption, find_current_owner, find_interruption
from exporter.features.incidents.models import WebhookAlert
from exporter.generate.alert_messages import (
    CHINESE_DESCRIPTION_ANNOTATION,
    Message,
    format_chinese_lines,
    format_english_lines,
    parse_english_line,
)

_MAX_DESCRIPTION_LENGTH = 4000
_MAX_LINE_COUNT = 40
_MAX_COUNT_DIGITS = 12
_DRAINED_MESSAGE = Message("channel_drained")
_FAILURE_MESSAGE_IDS = frozenset({"window_failures", "storm_failures"})


@dataclass(frozen=True)
class AlertDescription:
    lines: list[str]
    # In the smallest window. 0 if the alert reports no failures.
    failed_order_count: int = 0
    is_resolved_by_drain: bool = False
    interruption: Interruption | None = None


def describe_alert(alert: WebhookAlert, language: str, config: Config) -> AlertDescription:
    annotations = alert.annotations or {}
    lines = _split_lines(annotations.get("description", ""))
    messages = [message for line in lines for message in parse_english_line(line)]
    if alert.status == "firing":
        if language == CHINESE:
            chinese_lines = _split_lines(annotations.get(CHINESE_DESCRIPTION_ANNOTATION, ""))
            lines = chinese_lines or [_translate_line(line) for line in lines]
        return AlertDescription(lines, _get_failed_order_count(messages))
    format_lines = format_chinese_lines if language == CHINESE else format_english_lines
    if interruption := find_interruption(alert, config):
        message = Message("alert_expired")
        if interruption is Interruption.REASSIGNED:
            message = Message("alert_reassigned", {"owner": find_current_owner(alert.labels, config)})
        return AlertDescription([format_lines([[message]])], interruption=interruption)
    # A resolved alert carries the annotations of its last firing evaluation. Of those, only a drain is still true.
    if _DRAINED_MESSAGE in messages:
        return AlertDescription([format_lines([[_DRAINED_MESSAGE]])], is_resolved_by_drain=True)
    return AlertDescription([])


def _translate_line(line: str) -> str:
    return format_chinese_lines([parse_english_line(line)]) or line


def _split_lines(text: str) -> list[str]:
    lines = [line for line in text[:_MAX_DESCRIPTION_LENGTH].split("\n") if line]
    return lines[:_MAX_LINE_COUNT]


def _get_failed_order_count(messages: list[Message]) -> int:
    for message in messages:
        if message.id in _FAILURE_MESSAGE_IDS:
            count_text = str(message.values["failed"])
            return int(count_text) if count_text.isdecimal() and len(count_text) <= _MAX_COUNT_DIGITS else 0
    return 0
