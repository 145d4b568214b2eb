"""Builds the alert that carries a daily report to its owner. No I/O."""

from datetime import date
from typing import Any
from urllib.parse import urlencode

from exporter.config.owners import DAILY_REPORT_ALERT_NAME
from exporter.config.schema import Config
from exporter.domain.escaping import escape_control_characters
from exporter.domain.percent import format_percent
from exporter.features.reports.formatting import format_ratio_change
from exporter.features.reports.models import Report, ReportRow
from exporter.generate.alert_messages import (
    CHINESE_DESCRIPTION_ANNOTATION,
    Message,
    MessageLine,
    format_chinese_lines,
    format_english_lines,
)

# These two keep the report within the smallest message size limit of the chat vendors.
_MAX_LISTED_CHANNELS = 8
_MAX_NAME_LENGTH = 60
_FULL_COVERAGE_RATIO = 0.99


def build_daily_report_alert(config: Config, owner: str, day: date, report: Report) -> dict[str, Any]:
    query = {"from": str(day), "to": str(day)}
    if not config.shadow:
        query["owner"] = owner
    lines = _describe_report(report)
    return {
        # The name starts with neither Payment nor Payrate, so the alert creates no incident.
        "labels": {"alertname": DAILY_REPORT_ALERT_NAME, "severity": "info", "owner": owner, "day": str(day)},
        "annotations": {
            "summary": f"Payments on {day} for {owner}",
            "description": format_english_lines(lines),
            CHINESE_DESCRIPTION_ANNOTATION: format_chinese_lines(lines),
            "report_url": f"{config.links.payrate.rstrip('/')}/report?{urlencode(query)}",
        },
    }


def _describe_report(report: Report) -> list[MessageLine]:
    declining_count = sum(section.has_declining_row for section in report.sections)
    totals = Message("report_totals", {"channel_count": len(report.sections), "declining_count": declining_count})
    lines: list[MessageLine] = [[totals]]
    for section in report.sections[:_MAX_LISTED_CHANNELS]:
        lines.append(_describe_row(section.channel_row))
        if declining_rows := section.declining_subchannel_rows:
            lines.append(_describe_row(declining_rows[0]))
    omitted_count = len(report.sections) - _MAX_LISTED_CHANNELS
    if omitted_count > 0:
        lines.append([Message("report_omitted", {"count": omitted_count})])
    return lines


def _describe_row(row: ReportRow) -> MessageLine:
    series_name = f"{row.channel} / {row.subchannel}" if row.subchannel else row.channel
    messages = [Message("report_series", {"name": escape_control_characters(series_name)[:_MAX_NAME_LENGTH]})]
    if row.order_count:
        messages.append(
            Message("report_overall", {"ratio": format_percent(row.overall_ratio), "total": row.order_count})
        )
    else:
        messages.append(Message("report_no_orders"))
    if row.ratio_changes.overall is not None:
        messages.append(Message("report_change", {"points": format_ratio_change(row.ratio_changes.overall)}))
    if row.realtime_ratio is not None:
        messages.append(Message("report_realtime", {"ratio": format_percent(row.realtime_ratio)}))
    if row.trend and row.is_declining:
        ratios = {
            "start_ratio": format_percent(row.trend.start_ratio),
            "end_ratio": format_percent(row.trend.end_ratio),
        }
        messages.append(Message(f"report_{row.trend.ratio_type}_decline", ratios))
    if row.incidents:
        messages.append(Message("report_incidents", {"count": len(row.incidents)}))
    if row.too_old_event_count:
        messages.append(Message("report_too_old", {"count": row.too_old_event_count}))
    if row.coverage_ratio < _FULL_COVERAGE_RATIO:
        messages.append(Message("report_coverage", {"ratio": format_percent(row.coverage_ratio)}))
    return messages
