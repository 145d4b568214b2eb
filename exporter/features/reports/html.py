"""Renders a report as HTML: as a page of the status site, or as a standalone file."""

from collections.abc import Iterator, Sequence
from datetime import date
from importlib.resources import files
from typing import Any

from exporter.domain.periods import ONE_DAY, Period, select_period
from exporter.features.reports.charts import build_ratio_chart, build_volume_chart, list_chart_intervals
from exporter.features.reports.formatting import format_amount, format_ratio_change, format_trend, format_value
from exporter.features.reports.models import Report, ReportQuery
from exporter.web.pages import View
from exporter.web.templating import TEMPLATE_ENVIRONMENT

_PAGE_TEMPLATE = "features/reports/templates/report.html"
_FILE_TEMPLATE = "features/reports/templates/report_file.html"
_MAX_CHANNELS_PER_PAGE = 500


def build_report_view(report: Report, query: ReportQuery, today: date, dimensions: Sequence[str]) -> View:
    # For select_period, the empty string is the last full week or month.
    periods_by_label = {
        "Today": Period(today, today),
        "Yesterday": Period(today - ONE_DAY, today - ONE_DAY),
        "Last week": select_period(today, week=""),
        "Last month": select_period(today, month=""),
    }
    page_values = {
        "query": query,
        "periods_by_label": periods_by_label,
        "max_channel_count": _MAX_CHANNELS_PER_PAGE,
        "dimensions": dimensions,
    }
    return View(_PAGE_TEMPLATE, _build_template_values(report) | page_values)


def serialize_html(report: Report) -> Iterator[bytes]:
    """Streams a file that has no script and no external resource."""
    stylesheet = (files("exporter.web") / "static" / "page.css").read_text(encoding="utf-8")
    template = TEMPLATE_ENVIRONMENT.get_template(_FILE_TEMPLATE)
    fragments = template.generate(_build_template_values(report), stylesheet=stylesheet)
    return (fragment.encode(errors="replace") for fragment in fragments)


def _build_template_values(report: Report) -> dict[str, Any]:
    """The templates call the chart functions, so that only one channel's charts are in memory at a time."""
    return {
        "report": report,
        "format_ratio_change": format_ratio_change,
        "format_amount": format_amount,
        "format_value": format_value,
        "format_trend": format_trend,
        "list_chart_intervals": list_chart_intervals,
        "build_ratio_chart": build_ratio_chart,
        "build_volume_chart": build_volume_chart,
    }
