"""Reads a file of counts, which has either a column for each outcome, or the columns `status` and `count`."""

from collections import defaultdict
from datetime import date
from typing import Any

from exporter.config.schema import Config
from exporter.counting.overlay import limit_total
from exporter.domain.counter_fields import STATUS_FIELD_PREFIX
from exporter.domain.durations import HOUR
from exporter.domain.events import InvalidEvent
from exporter.domain.outcome_counts import add_counts_in_place, sum_counts
from exporter.domain.outcomes import OUTCOMES, SUCCESS
from exporter.domain.times import floor_to_day, floor_to_hour, get_hour_offset_seconds
from exporter.features.history.count_cells import (
    DATE_COLUMNS,
    OUTCOME_INDEX_BY_COLUMN,
    TIME_COLUMNS,
    MissingDayError,
    get_time_text,
    is_footer_title,
    parse_count,
    parse_row_time,
)
from exporter.features.history.models import LIMIT_FACTOR, FileCounts, FileHour
from exporter.ingest.classifier import Classification, EventClassifier
from exporter.ingest.field_checks import InvalidEventError
from exporter.ingest.files.records import RecordReader

# A row's channel, subchannel, status and reason. The names are unmasked, since two names can have the same mask.
type _RowLabels = tuple[str, str, str, str]


class _ConflictingRowError(Exception):
    """Two rows have the same labels and time, and different counts."""


def read_count_file(config: Config, records: RecordReader, now: int, default_day: date | None) -> FileCounts:
    """`default_day` applies only if the file has no date column."""
    has_date_column = any(column in records.field_names for column in DATE_COLUMNS)
    has_time_column = any(column in records.field_names for column in TIME_COLUMNS)
    file_counts = FileCounts(has_dates=has_date_column or has_time_column)
    accumulator = _RowAccumulator(file_counts, config, now, None if has_date_column else default_day)
    accumulator.add_records(records)
    # A database exports a date as its midnight.
    if not has_time_column and accumulator.has_only_midnights():
        file_counts.has_hours = False
    hours_by_channel = accumulator.hours_by_channel
    for hours in hours_by_channel.values():
        _add_channel_totals(hours)
        for file_hour in hours.values():
            # A channel's total row and its subchannels' rows have the same reasons.
            for index, reasons in file_hour.reasons.items():
                file_hour.reasons[index] = limit_total(reasons, file_hour.channel_counts[index])
    file_counts.counts_by_channel = {
        channel: {hour: file_hour.channel_counts for hour, file_hour in hours.items()}
        for channel, hours in hours_by_channel.items()
    }
    file_counts.read_hours = hours_by_channel.__getitem__
    return file_counts


class _RowAccumulator:
    """Adds rows to `file_counts`. A file can have millions, so values are passed as arguments and plain tuples."""

    def __init__(self, file_counts: FileCounts, config: Config, now: int, default_day: date | None) -> None:
        self._file_counts = file_counts
        self._config = config
        self._max_reasons = LIMIT_FACTOR * config.limits.labels
        self._now = now
        self._default_day = default_day
        self._classifier = EventClassifier(config)
        self._hour_offset_seconds = get_hour_offset_seconds(config.timezone, now)
        self._counts_by_row: dict[tuple[_RowLabels, int], list[int]] = {}
        self.hours_by_channel: dict[str, dict[int, FileHour]] = defaultdict(lambda: defaultdict(FileHour))

    def add_records(self, records: RecordReader) -> None:
        error_summary = self._file_counts.error_summary
        for line_number, fields in records:
            if isinstance(fields, InvalidEvent):
                error_summary.record_rejection(line_number, fields.error)
                continue
            try:
                self._add_row(fields)
            except (ValueError, InvalidEventError) as error:
                error_summary.record_rejection(line_number, error.args[0])
                if isinstance(error, MissingDayError):
                    self._file_counts.mark_undated_rejection(line_number, error.args[0])
            except _ConflictingRowError:
                message = "an earlier row has other counts for this channel and time; keep one"
                raise records.text_reader.make_error(message, line_number) from None

    def has_only_midnights(self) -> bool:
        timezone = self._config.timezone
        return bool(self._counts_by_row) and all(
            floor_to_day(timezone, time) == time for _, time in self._counts_by_row
        )

    def _add_row(self, fields: dict[str, Any]) -> None:
        status = str(fields.get("status") or fields.get("outcome") or "")
        channel = _convert_to_text(fields.get("channel"))
        subchannel = _convert_to_text(fields.get("subchannel"))
        reason = _convert_to_text(fields.get("reason"))
        if channel not in self._config.channels:
            first_cell = _convert_to_text(next(iter(fields.values()), None))
            if is_footer_title(channel) or is_footer_title(first_cell):
                return
        if is_footer_title(subchannel):
            subchannel = ""

        # A row without a status is classified only to validate and mask its names.
        classification = self._classifier[channel, subchannel, status or OUTCOMES[SUCCESS], reason, ""]
        counts = self._parse_status_count(fields, classification) if status else self._parse_outcome_columns(fields)
        labels = (channel.strip(), subchannel.strip(), status, reason)
        self._add_counts(classification, labels, get_time_text(fields, self._default_day), counts)

    def _add_counts(
        self, classification: Classification, labels: _RowLabels, time_text: str, counts: list[int]
    ) -> None:
        """Ignores an exact duplicate of an earlier row."""
        file_counts = self._file_counts
        time, later_time, has_hour = parse_row_time(time_text, self._config.timezone, self._now)
        if has_hour != file_counts.has_hours:
            if self._counts_by_row:
                raise ValueError(f"the row has {'an' if has_hour else 'no'} `hour`, unlike those before it")
            file_counts.has_hours = has_hour

        if time != later_time:
            if later_time - time == HOUR:
                file_counts.ambiguous_hours.add((self._floor_to_hour(time), self._floor_to_hour(later_time)))
            # Where daylight saving repeats an hour, a second row belongs to its second occurrence.
            if (labels, time) in self._counts_by_row:
                time = later_time
        first_counts = self._counts_by_row.setdefault((labels, time), counts)
        if first_counts != counts:
            raise _ConflictingRowError
        if first_counts is not counts:
            return

        file_hour = self.hours_by_channel[classification.channel][self._floor_to_hour(time)]
        totals = file_hour.counts_by_subchannel.setdefault(classification.subchannel, [0] * len(OUTCOMES))
        add_counts_in_place(totals, counts)
        if classification.reason and classification.outcome_index is not None and any(counts):
            file_hour.add_reason(classification.outcome_index, classification.reason, sum(counts), self._max_reasons)

    def _floor_to_hour(self, time: int) -> int:
        return floor_to_hour(time, self._hour_offset_seconds)

    def _parse_status_count(self, fields: dict[str, Any], classification: Classification) -> list[int]:
        counts = [0] * len(OUTCOMES)
        order_count = parse_count(str(fields.get("count", fields.get("orders"))))
        outcome_index = classification.outcome_index
        if outcome_index is not None:
            self._file_counts.status_outcomes.add(outcome_index)
            counts[outcome_index] = order_count
        if classification.unrecognized_counter:
            status = classification.unrecognized_counter.removeprefix(STATUS_FIELD_PREFIX)
            self._file_counts.error_summary.unrecognized_statuses[status] += order_count
        return counts

    def _parse_outcome_columns(self, fields: dict[str, Any]) -> list[int]:
        """In JSON, the outcomes can also be in an object under `orders`."""
        counts = [0] * len(OUTCOMES)
        nested_fields = fields.get("orders")
        count_fields = nested_fields if isinstance(nested_fields, dict) else fields
        for column, cell in count_fields.items():
            outcome_index = OUTCOME_INDEX_BY_COLUMN.get(column)
            if outcome_index is not None:
                counts[outcome_index] = parse_count(str(cell or ""))
                self._file_counts.column_outcomes.add(outcome_index)
        return counts


def _convert_to_text(cell: object) -> str:
    return "" if cell is None else str(cell)


def _add_channel_totals(hours: dict[int, FileHour]) -> None:
    """Makes a channel's counts include those of its subchannels.

    Rows without a subchannel are the channel's total, unless in some hour they are less than the subchannels' sum.
    They are then the remainder, which is what a GROUP BY produces.
    """
    subchannel_sums = {
        hour: sum_counts(counts for subchannel, counts in file_hour.counts_by_subchannel.items() if subchannel)
        for hour, file_hour in hours.items()
    }
    is_remainder = any(
        "" in file_hour.counts_by_subchannel and sum(file_hour.channel_counts) < sum(subchannel_sums[hour])
        for hour, file_hour in hours.items()
    )
    for hour, file_hour in hours.items():
        if "" not in file_hour.counts_by_subchannel:
            file_hour.counts_by_subchannel[""] = subchannel_sums[hour]
        elif is_remainder:
            add_counts_in_place(file_hour.channel_counts, subchannel_sums[hour])
