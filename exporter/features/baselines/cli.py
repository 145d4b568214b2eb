"""`payrate learn`."""

import logging
from typing import Annotated, NamedTuple

from exporter.console.options import (
    DEFAULT_ENCODING,
    DEFAULT_OPTIONS,
    CommonOptions,
    EncodingOption,
    OutputFormat,
    SourceOption,
    define_input_file,
)
from exporter.console.output import NumericHeading, print_json, print_table
from exporter.console.signals import run_interruptibly
from exporter.console.storage import run_with_ledger
from exporter.domain.percent import format_percent
lazy from exporter.features.baselines.history_import import MAX_IMPORT_AGE_DAYS, HistoryImportResult, import_history
lazy from exporter.generate.parameters import MIN_USABLE_HOURS

log = logging.getLogger(__name__)


class _BaselineRow(NamedTuple):
    """The field names are keys of the JSON output."""

    channel: str
    subchannel: str
    hours: int
    mean: float | None
    p5: float | None


def learn_from_file(
    file: Annotated[str, define_input_file("Events or hourly counts")],
    /,
    *,
    encoding: EncodingOption = DEFAULT_ENCODING,
    source: SourceOption = None,
    output_format: OutputFormat = "table",
    options: CommonOptions = DEFAULT_OPTIONS,
) -> None:
    result = run_with_ledger(
        options, lambda storage: run_interruptibly(import_history(storage, file, encoding, source))
    )
    _log_warnings(result)
    if output_format == "json":
        print_json(_build_json_document(result))
    else:
        _print_result(result)


def _log_warnings(result: HistoryImportResult) -> None:
    error_summary = result.error_summary
    if error_summary.rejected_count:
        log.warning("rejected rows: %d; %s", error_summary.rejected_count, "; ".join(error_summary.error_messages))
    if error_summary.unrecognized_statuses:
        statuses = error_summary.unrecognized_status_summary
        log.warning("counted as unknown: %s; map them under `statuses` and load the file again", statuses)
    if error_summary.unusable_fields:
        log.warning(error_summary.unusable_fields_note)
    if result.refused_series:
        log.warning("channels and subchannels dropped by limits.series: %d", len(result.refused_series))


def _build_rows(result: HistoryImportResult) -> list[_BaselineRow]:
    rows = []
    for series, baseline in sorted(result.baselines.items()):
        mean, p5 = baseline.ratios.get("realtime", (None, None))
        rows.append(_BaselineRow(series.channel, series.subchannel, baseline.hours, mean, p5))
    return rows


def _build_json_document(result: HistoryImportResult) -> dict[str, object]:
    return {
        "loaded_hours": result.imported_hour_count,
        "live_hours": result.live_hour_count,
        "kept_hours": result.kept_hour_count,
        "skipped_hours": result.skipped_hour_count,
        "rejected_rows": result.error_summary.rejected_count,
        "channels": [row._asdict() for row in _build_rows(result)],
    }


def _print_result(result: HistoryImportResult) -> None:
    print(
        f"Channel hours loaded: {result.imported_hour_count}. Left as counted live: {result.live_hour_count}. "
        f"Left as an earlier file had them: {result.kept_hour_count}. "
        f"Over {MAX_IMPORT_AGE_DAYS} days old: {result.skipped_hour_count}."
    )
    table_rows = []
    for row in _build_rows(result):
        note = f"needs {MIN_USABLE_HOURS} hours" if row.hours < MIN_USABLE_HOURS else ""
        table_rows.append(
            [row.channel, row.subchannel, row.hours, format_percent(row.mean), format_percent(row.p5), note]
        )
    numeric_headings = [NumericHeading(name) for name in ("usable hours", "mean", "p5")]
    print_table(["channel", "subchannel", *numeric_headings, "note"], table_rows)
