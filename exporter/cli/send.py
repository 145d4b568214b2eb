"""`payrate send`."""

import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Annotated, Any, NamedTuple

from cyclopts import Parameter

from exporter.config.loader import load_config
from exporter.config.schema import Config
from exporter.console.options import (
    DEFAULT_ENCODING,
    DEFAULT_OPTIONS,
    CommonOptions,
    EncodingOption,
    OutputFormat,
    SourceOption,
    define_input_file,
)
from exporter.console.output import print_json
from exporter.console.progress import ProgressReporter, create_progress_reporter
from exporter.console.signals import convert_signals_to_interrupt
from exporter.console.storage import run_with_ledger
from exporter.domain.durations import format_duration
from exporter.domain.errors import PayrateError
from exporter.domain.events import Event
from exporter.features.monitors.mapping import MonitorMapper
from exporter.features.monitors.models import resolve_monitor
from exporter.features.monitors.pipeline import build_monitor_spec
from exporter.ingest.batch import IngestResult
from exporter.ingest.files.error_summary import ImportErrorSummary
from exporter.ingest.files.events import EventBatch, read_events, read_mapped_events
from exporter.ingest.files.records import RecordReader, open_records
from exporter.ingest.files.send import send_events
from exporter.ingest.items import Mapper
from exporter.ingest.mapping import create_event_mapper
from exporter.ingest.pipeline import PipelineSpec, build_payment_spec
from exporter.storage.context import StorageContext

_MAX_LISTED_REJECTIONS = 100


class _Destination[EventT](NamedTuple):
    """Payments, or one monitor."""

    mapper: Mapper[EventT] | None
    read_events: Callable[[RecordReader], Iterator[EventBatch[EventT]]]
    build_spec: Callable[[StorageContext], PipelineSpec[EventT]]
    too_old_explanation: str
    event_type: type[Event] = Event  # of payments


def _select_destination(config: Config, source_name: str | None, monitor_name: str | None) -> _Destination[Any]:
    if monitor_name is None:
        explanation = (
            f"An event adds no order if it is over {format_duration(config.order_retention_seconds)} old "
            "(`order_retention`), or if records of its age have been deleted; load history with `payrate learn FILE`."
        )
        return _Destination(
            create_event_mapper(config, source_name), read_events, build_payment_spec, explanation, config.event_type
        )
    if source_name:
        raise PayrateError("--source cannot be used with --monitor, because a monitor defines its fields")
    monitor = resolve_monitor(config, monitor_name)
    mapper = MonitorMapper(monitor)
    return _Destination(
        mapper,
        partial(read_mapped_events, mapper=mapper),
        partial(build_monitor_spec, monitor=monitor),
        f"An event over {format_duration(monitor.window_spec.hold_seconds)} old is in no window.",
    )


class _FileImport:
    """Reads a file in batches, and accumulates the batches' results."""

    def __init__(self, progress: ProgressReporter) -> None:
        self.totals = IngestResult()
        self.error_summary = ImportErrorSummary(_MAX_LISTED_REJECTIONS)
        self.event_count = 0
        self.is_finished = False
        self._progress = progress
        self._progress_ratio: float | None = None

    def read_batches[EventT](
        self, path: str, encoding: str, destination: _Destination[EventT]
    ) -> Iterator[EventBatch[EventT]]:
        with open_records(path, encoding, mapper=destination.mapper, event_type=destination.event_type) as records:
            for batch in destination.read_events(records):
                self._progress_ratio = records.text_reader.progress_ratio
                yield batch

    def add_result(self, line_numbers: Sequence[int], result: IngestResult) -> None:
        printed_error_count = len(self.error_summary.first_rejections)
        self.error_summary.record_ingest_result(line_numbers, result)
        for error in self.error_summary.error_messages[printed_error_count:]:
            self._progress.print_message(error)
        # `error_summary` keeps a bounded copy of these, so `totals` must not accumulate them.
        result.rejected = []
        result.unrecognized = {}
        self.totals.extend(result)
        self.event_count += len(line_numbers)
        self._progress.update(f"Sent {self.event_count:,} events", self._progress_ratio)

    def has_failed(self) -> bool:
        """An import fails if any event was rejected, or if every event was too old."""
        totals = self.totals
        is_all_too_old = totals.too_old > 0 and totals.too_old == totals.accepted + totals.late
        return bool(self.error_summary.rejected_count) or is_all_too_old

    def count_results(self) -> dict[str, int]:
        totals = self.totals
        return {
            # A monitor's window may be too short for an event that is not yet late.
            "accepted": totals.accepted - max(totals.too_old - totals.late, 0),
            "late": max(totals.late - totals.too_old, 0),
            "too_old": totals.too_old,
            "ignored": totals.ignored,
            "rejected": self.error_summary.rejected_count,
        }


def send_file(
    file: Annotated[str, define_input_file("Events")],
    /,
    *,
    encoding: EncodingOption = DEFAULT_ENCODING,
    source: SourceOption = None,
    monitor_name: Annotated[
        str | None,
        Parameter(name="--monitor", metavar="NAME", help="Record the events in this monitor, not as payments."),
    ] = None,
    output_format: OutputFormat = "table",
    options: CommonOptions = DEFAULT_OPTIONS,
) -> int:
    destination = _select_destination(load_config(options.config_file), source, monitor_name)
    convert_signals_to_interrupt(signal.SIGTERM)
    progress = create_progress_reporter()
    file_import = _FileImport(progress)
    batches = file_import.read_batches(file, encoding, destination)
    try:
        with progress:
            progress.update("Reading")
            run_with_ledger(
                options, lambda storage: send_events(destination.build_spec(storage), batches, file_import.add_result)
            )
        file_import.is_finished = True
    finally:
        if file_import.is_finished or file_import.event_count:
            _print_summary(file_import, output_format)
            for note in _describe_problems(file_import, destination.too_old_explanation):
                print(note, file=sys.stderr)
    return 1 if file_import.has_failed() else 0


def _print_summary(file_import: _FileImport, output_format: str) -> None:
    result_counts = file_import.count_results()
    if output_format == "json":
        print_json(
            {
                "events": file_import.event_count,
                **result_counts,
                "errors": [
                    {"line": line_number, "error": error}
                    for line_number, error in file_import.error_summary.first_rejections
                ],
                "unrecognized": file_import.error_summary.unrecognized_statuses,
                "unusable": file_import.error_summary.unusable_fields,
                "finished": file_import.is_finished,
            }
        )
    else:
        formatted_counts = ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in result_counts.items())
        print(f"Events read: {file_import.event_count:,}. {formatted_counts}.")
    sys.stdout.flush()


def _describe_problems(file_import: _FileImport, too_old_explanation: str) -> Iterator[str]:
    error_summary = file_import.error_summary
    if error_summary.rejected_count > _MAX_LISTED_REJECTIONS:
        yield f"Only the first {_MAX_LISTED_REJECTIONS} rejections are listed."
    if too_old_count := file_import.totals.too_old:
        yield f"Too old to count: {too_old_count:,}. {too_old_explanation}"
    if error_summary.unrecognized_statuses:
        statuses = error_summary.unrecognized_status_summary
        yield f"Counted as unknown: {statuses}. Map them under `statuses`, or give the channel a `preset`."
    if error_summary.unusable_fields:
        yield error_summary.unusable_fields_note
    if not file_import.is_finished:
        yield "Stopped before the end. It is safe to send the file again."
