"""A bounded summary of the rejected records, unrecognized statuses and unusable fields in a file."""

from bisect import insort
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from exporter.domain.escaping import escape_control_characters
from exporter.ingest.batch import IngestResult

_MAX_DISTINCT_STATUSES = 1000
_OVERFLOW_STATUS = "(other)"
_TOP_STATUS_COUNT = 5


class LineRejection(NamedTuple):
    line_number: int
    error: str


@dataclass
class ImportErrorSummary:
    max_listed_rejections: int = 10
    rejected_count: int = 0
    first_rejections: list[LineRejection] = field(default_factory=list)  # those with the lowest line numbers, sorted
    unrecognized_statuses: Counter[str] = field(default_factory=Counter)  # event counts by status
    unusable_fields: Counter[str] = field(default_factory=Counter)  # event counts by field name

    def record_rejection(self, line_number: int, error: str) -> None:
        """Accepts rejections in any order of `line_number`."""
        self.rejected_count += 1
        if (
            len(self.first_rejections) < self.max_listed_rejections
            or line_number < self.first_rejections[-1].line_number
        ):
            insort(self.first_rejections, LineRejection(line_number, error))
            del self.first_rejections[self.max_listed_rejections :]

    def record_ingest_result(self, line_numbers: Sequence[int], result: IngestResult) -> None:
        """`line_numbers` has one entry for each event of the batch that produced `result`."""
        for rejection in result.rejected:
            self.record_rejection(line_numbers[rejection.index], rejection.error)
        self.unusable_fields.update(result.unusable)
        for status, count in result.unrecognized.items():
            has_capacity = (
                status in self.unrecognized_statuses or len(self.unrecognized_statuses) < _MAX_DISTINCT_STATUSES
            )
            self.unrecognized_statuses[status if has_capacity else _OVERFLOW_STATUS] += count

    @property
    def error_messages(self) -> list[str]:
        return [
            f"line {line_number}: {escape_control_characters(error)}" for line_number, error in self.first_rejections
        ]

    @property
    def unusable_fields_note(self) -> str:
        counts = ", ".join(f"{name} ({count:,})" for name, count in self.unusable_fields.most_common())
        return f"Counted without an unusable field: {counts}. `payrate explain` gives the causes."

    @property
    def unrecognized_status_summary(self) -> str:
        top_statuses = self.unrecognized_statuses.most_common(_TOP_STATUS_COUNT)
        return ", ".join(f"{status} ({count:,})" for status, count in top_statuses)
