"""The input and the result of a reconciliation, and the stored summary of drift."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, tzinfo
from pathlib import Path
from typing import NamedTuple

import msgspec

from exporter.domain.outcome_counts import sum_counts
from exporter.domain.series import Series
from exporter.features.history.models import HourlyCounts
from exporter.ingest.files.error_summary import ImportErrorSummary


class Tolerance(NamedTuple):
    """A difference is tolerated up to the larger of `ratio` of the reference count, and `order_count`."""

    ratio: float
    order_count: int

    def is_exceeded(self, ledger_count: int, reference_count: int) -> bool:
        return abs(ledger_count - reference_count) > max(self.order_count, self.ratio * reference_count)


ZERO_TOLERANCE = Tolerance(0, 0)


class Gap(NamedTuple):
    """A difference between the ledger and the reference file."""

    series: Series
    hour: int | None  # None for the whole day
    outcome_index: int
    ledger_count: int
    reference_count: int

    @property
    def missing_count(self) -> int:
        """Negative if the ledger has more orders than the file."""
        return self.reference_count - self.ledger_count


@dataclass(frozen=True)
class ReconciliationRequest:
    """The arguments of `payrate reconcile`."""

    path: Path | str
    tolerance: Tolerance
    day_text: str | None = None  # a date, `today` or `yesterday`; by default, inferred from the file
    outcome_indexes: Sequence[int] = ()  # the outcomes that the file lists completely; by default, inferred from it
    repair: bool = False
    force: bool = False
    dry_run: bool = False
    encoding: str = "utf-8"
    source_name: str | None = None


@dataclass(frozen=True, kw_only=True)
class ComparisonScope:
    """The day, hours and outcomes that are compared."""

    day: date
    timezone: tzinfo
    day_start: int
    day_end: int  # exclusive
    final_at: int  # from this time on, the day has no open hours
    outcome_indexes: Sequence[int]
    start_times: Sequence[int]  # of the compared ledger entries: hours, or the day itself if it is rolled up
    is_rolled_up: bool
    is_hourly: bool  # if False, only the day's totals are compared
    open_hour_count: int  # hours that are omitted, as they ended within `hold` and their results may be in transit
    is_provisional: bool  # such hours are compared, because omitting them is impossible or leaves nothing
    has_dates: bool  # if False, the request supplied the day
    other_day_order_count: int  # the file's orders that are omitted, as they are on other days


@dataclass(kw_only=True)
class Comparison:
    """`ledger_counts` and `reference_counts` have the same keys, which are masked series."""

    scope: ComparisonScope
    error_summary: ImportErrorSummary
    ledger_counts: dict[Series, HourlyCounts] = field(default_factory=dict)
    reference_counts: dict[Series, HourlyCounts] = field(default_factory=dict)
    uncompared_series: list[Series] = field(default_factory=list)  # in the ledger, but not in the file
    unmasked_series: dict[Series, list[Series]] = field(default_factory=dict)  # stored series, by their masked series
    gaps: list[Gap] = field(default_factory=list)  # those over the tolerance
    changes: list[Gap] = field(default_factory=list)  # what a repair changed, or would change in a dry run
    refusal: str | None = None  # the reason why nothing was stored
    is_repaired: bool = False

    @property
    def has_unrepaired_gaps(self) -> bool:
        return bool(self.gaps) and not self.is_repaired

    @property
    def channel_count(self) -> int:
        return sum(not series.subchannel for series in self.reference_counts)

    @property
    def ledger_totals(self) -> list[int]:
        """The orders of all the compared channels, for every outcome."""
        return _sum_channel_counts(self.ledger_counts)

    @property
    def ledger_order_count(self) -> int:
        return self.count_compared_orders(self.ledger_totals)

    @property
    def reference_order_count(self) -> int:
        return self.count_compared_orders(_sum_channel_counts(self.reference_counts))

    def count_compared_orders(self, counts: Sequence[int]) -> int:
        return sum(counts[outcome_index] for outcome_index in self.scope.outcome_indexes)


def _sum_channel_counts(counts_by_series: dict[Series, HourlyCounts]) -> list[int]:
    return sum_counts(
        counts
        for series, hourly_counts in counts_by_series.items()
        if not series.subchannel
        for counts in hourly_counts.values()
    )


class DriftSummary(msgspec.Struct):
    """The unrepaired gaps of all recent runs. record_drift.lua writes it."""

    last_run_at: int = msgspec.field(name="time")
    order_count: int = msgspec.field(name="orders")
    channel_count: int = msgspec.field(name="channels")
    # The `day`, `channel` and `outcome` with the most drift.
    largest_drift_labels: dict[str, str] = msgspec.field(name="worst", default_factory=dict)
