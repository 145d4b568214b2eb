"""The counts that a history file contains."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from sys import intern

import msgspec

from exporter.counting.reasons import OVERFLOW_REASON
from exporter.domain.outcome_counts import ZERO_COUNTS, add_counts_in_place
from exporter.domain.outcomes import FAIL, PENDING, SUCCESS, UNKNOWN
from exporter.features.slices.ledger_tables import Table, sum_exact_rows
from exporter.ingest.files.error_summary import ImportErrorSummary, LineRejection

# A file may have this many times `limits.series` and `limits.labels`. The limits themselves apply when it is stored.
LIMIT_FACTOR = 10

# Outcome counts by the start time of their hour.
type HourlyCounts = dict[int, list[int]]


class FileHour(msgspec.Struct):
    """What a file has for one hour of one channel. The field names are stored."""

    counts_by_subchannel: dict[str, list[int]] = {}  # the empty name has the channel's total
    reasons: dict[int, dict[str, int]] = {}  # counts by outcome index, then by reason
    tables: dict[str, Table] = {}  # by dimension, and that of the amounts

    @property
    def channel_counts(self) -> list[int]:
        return self.counts_by_subchannel[""]

    @property
    def order_count(self) -> int:
        return sum(self.channel_counts)

    def add_reason(self, outcome_index: int, reason: str, count: int, max_reasons: int) -> None:
        counts = self.reasons.setdefault(outcome_index, {})
        if reason in counts:
            counts[reason] += count
        else:
            label = intern(reason) if len(counts) < max_reasons else OVERFLOW_REASON
            counts[label] = counts.get(label, 0) + count


class FilePart(msgspec.Struct):
    """What one file has of an hour, from `start_time` through `end_time`. The field names are stored."""

    start_time: int
    end_time: int
    content: FileHour


def sum_file_hours(file_hours: Sequence[FileHour]) -> FileHour:
    if len(file_hours) == 1:
        return file_hours[0]
    total = FileHour()
    for file_hour in file_hours:
        for subchannel, counts in file_hour.counts_by_subchannel.items():
            add_counts_in_place(total.counts_by_subchannel.setdefault(subchannel, list(ZERO_COUNTS)), counts)
        for outcome_index, reasons in file_hour.reasons.items():
            total.reasons[outcome_index] = dict(Counter(total.reasons.get(outcome_index)) + Counter(reasons))
    for name in {name for file_hour in file_hours for name in file_hour.tables}:
        total.tables[name] = sum_exact_rows([file_hour.tables.get(name, {}) for file_hour in file_hours])
    return total


@dataclass
class FileCounts:
    counts_by_channel: Mapping[str, HourlyCounts] = field(default_factory=dict)
    # Returns the hours of one of those channels. It works only while the file is open.
    read_hours: Callable[[str], dict[int, FileHour]] = field(default=lambda _channel: {})
    # Returns the hours' tables of dimensions and amounts, if those were requested. The same restriction applies.
    read_tables: Callable[[str], Mapping[int, dict[str, Table]]] = field(default=lambda _channel: {})
    # The times of each hour's first and last result. A file of counts has none.
    time_ranges_by_hour: Mapping[int, Sequence[int]] = field(default_factory=dict)
    # Both occurrences of each hour that daylight saving repeats, if the file's times do not distinguish them.
    ambiguous_hours: set[tuple[int, int]] = field(default_factory=set)
    column_outcomes: set[int] = field(default_factory=set)  # indexes of the outcomes that have a column
    status_outcomes: set[int] = field(default_factory=set)  # indexes of the outcomes that a row's status maps to
    has_hours: bool = True  # if False, all the orders of a day are in one hour
    has_dates: bool = True  # if False, the caller supplied the day
    error_summary: ImportErrorSummary = field(default_factory=ImportErrorSummary)
    first_undated_rejection: LineRejection | None = None  # the first row that was rejected for having no time or day

    @property
    def is_first_rejection_undated(self) -> bool:
        return self.error_summary.first_rejections[:1] == [self.first_undated_rejection]

    @property
    def listed_outcomes(self) -> set[int]:
        """The indexes of the outcomes of which the file has every order."""
        outcome_indexes = self.column_outcomes | self.status_outcomes
        # A file that lists failures too has a final result for the orders that the ledger has as unknown or pending.
        if self.status_outcomes >= {SUCCESS, FAIL}:
            outcome_indexes |= {UNKNOWN, PENDING}
        return outcome_indexes

    def count_orders_by_hour(self) -> Counter[int]:
        """Includes the hours whose rows have only zeros."""
        order_counts: Counter[int] = Counter()
        for hourly_counts in self.counts_by_channel.values():
            for hour, counts in hourly_counts.items():
                order_counts[hour] += sum(counts)
        return order_counts

    def mark_undated_rejection(self, line_number: int, error: str) -> None:
        if self.first_undated_rejection is None:
            self.first_undated_rejection = LineRejection(line_number, error)
