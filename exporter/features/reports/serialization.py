"""Serializes a report as JSON or CSV, one row at a time, so that the output is never in memory as a whole."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Mapping

import msgspec

from exporter.domain.escaping import escape_control_characters
from exporter.domain.outcomes import OUTCOMES
from exporter.domain.percent import format_percent
from exporter.features.reports.formatting import format_reasons, format_trend
from exporter.features.reports.models import PackedIntervals, Report, ReportRow
from exporter.features.reports.slice_csv import build_amount_cells, iterate_value_lines, list_amount_columns

# In a locale whose list separator is the semicolon, a spreadsheet also starts a cell after each semicolon.
_FORMULA_START = re.compile(r"(^|;)(?=[ \"]*[-=+@－＝＋＠])")
# A spreadsheet would convert a bank's code such as 0102 or 1E5 to another number, or to a date.
_NUMERIC_TEXT = re.compile(r"(?![1-9]\d{0,10}$)\d[\d.,/:eE%+ -]*")

type _CellGetter = Callable[[ReportRow], object]


def serialize_json(report: Report) -> Iterator[bytes]:
    """Writes one row per line."""
    encoder = msgspec.json.Encoder(enc_hook=PackedIntervals.unpack_summaries)
    yield b'{"channels": ['
    for index, row in enumerate(report.rows):
        separator = b",\n" if index else b"\n"
        yield separator + msgspec.json.format(encoder.encode(row), indent=0)
    yield b"\n]}\n"


def _make_count_getter(outcome: str) -> _CellGetter:
    return lambda row: row.counts_by_outcome[outcome]


def _format_worst_hours(row: ReportRow) -> str:
    if row.worst_hours is None:
        return "not known"
    return ", ".join(
        f"{hour.start:%Y-%m-%d %H:%M%z} ({format_percent(hour.overall_ratio)})" for hour in row.worst_hours
    )


_CSV_COLUMNS: Mapping[str, _CellGetter] = frozendict(
    {
        "channel": lambda row: row.channel,
        "subchannel": lambda row: row.subchannel,
        "owner": lambda row: row.owner,
        "from": lambda row: row.first_day,
        "to": lambda row: row.last_day,
        "unfinished": lambda row: row.is_unfinished,
        "orders": lambda row: row.order_count,
        **{outcome: _make_count_getter(outcome) for outcome in OUTCOMES},
        "overall": lambda row: row.overall_ratio,
        "realtime": lambda row: row.realtime_ratio,
        "previous_orders": lambda row: row.previous_summary.order_count,
        "previous_overall": lambda row: row.previous_summary.overall_ratio,
        "previous_realtime": lambda row: row.previous_summary.realtime_ratio,
        "overall_change": lambda row: row.ratio_changes.overall,
        "realtime_change": lambda row: row.ratio_changes.realtime,
        "trend": lambda row: row.trend.direction.value if row.trend else None,
        "trend_course": lambda row: format_trend(row.trend) if row.trend else None,
        "covered": lambda row: row.coverage_ratio,
        "incidents": lambda row: len(row.incidents),
        "worst_hours": _format_worst_hours,
        "reasons": lambda row: format_reasons(row.failure_reasons or ()),
        "decline_reasons": lambda row: format_reasons(row.decline_reasons or ()),
        "too_old_events": lambda row: row.too_old_event_count,
    }
)


def serialize_csv(report: Report) -> Iterator[bytes]:
    """With a dimension, a line is one of its values on one channel."""
    lines = iterate_value_lines(report) if report.dimension else _iterate_series_lines(report)
    # Without the byte order mark, Excel decodes UTF-8 in the local code page.
    yield f"{','.join(map(str, next(lines)))}\r\n".encode("utf-8-sig")
    for cells in lines:
        yield _format_csv_line(cells).encode()


def _iterate_series_lines(report: Report) -> Iterator[list[object]]:
    """The first line is the header."""
    amount_columns = list_amount_columns(report)
    yield [*_CSV_COLUMNS, *amount_columns]
    for row in report.rows:
        amount_cells = build_amount_cells(row)
        yield [*(get_cell(row) for get_cell in _CSV_COLUMNS.values()), *map(amount_cells.get, amount_columns)]


def _format_csv_line(cells: list[object]) -> str:
    escaped_cells = [_escape_spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in cells]
    buffer = io.StringIO()
    csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC).writerow(escaped_cells)
    return buffer.getvalue()


def _escape_spreadsheet_text(text: str) -> str:
    """Inserts an apostrophe where a spreadsheet would parse `text` as a number or a formula."""
    if _NUMERIC_TEXT.fullmatch(text):
        return f"'{text}"
    return _FORMULA_START.sub(r"\1'", escape_control_characters(text))
