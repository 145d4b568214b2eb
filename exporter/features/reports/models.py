"""The contents of a report. The structs are also its JSON output, so their encoded names and order are fixed."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from enum import StrEnum
from typing import NamedTuple

import msgspec

from exporter.counting.models import ReasonCount
from exporter.domain.outcomes import OUTCOMES, compute_success_ratios
from exporter.domain.periods import Period
from exporter.features.reports.slices import AmountSummary, DimensionSummary

# In the order of OUTCOMES.
type OutcomeCounts = Sequence[int]


class ReportQuery(NamedTuple):
    period: Period
    channels: tuple[str, ...] = ()  # Empty selects every channel.
    owner: str | None = None
    dimension: str | None = None  # Each channel's orders are also listed by its values.


class OrderSummary(msgspec.Struct, frozen=True, gc=False):
    """A ratio is None if its denominator is 0."""

    counts_by_outcome: dict[str, int] = msgspec.field(name="orders")
    realtime_ratio: float | None = msgspec.field(name="realtime")
    overall_ratio: float | None = msgspec.field(name="overall")

    @property
    def order_count(self) -> int:
        return sum(self.counts_by_outcome.values())


class IntervalSummary(msgspec.Struct, frozen=True, gc=False):
    """The OrderSummary of one day or hour."""

    start: date | datetime
    counts_by_outcome: dict[str, int] = msgspec.field(name="orders")
    realtime_ratio: float | None = msgspec.field(name="realtime")
    overall_ratio: float | None = msgspec.field(name="overall")

    @property
    def order_count(self) -> int:
        return sum(self.counts_by_outcome.values())


def summarize_orders(counts: OutcomeCounts) -> OrderSummary:
    ratios = compute_success_ratios(counts)
    return OrderSummary(dict(zip(OUTCOMES, counts, strict=True)), ratios.get("realtime"), ratios.get("overall"))


def summarize_interval(start: date | datetime, counts: OutcomeCounts) -> IntervalSummary:
    summary = summarize_orders(counts)
    return IntervalSummary(start, summary.counts_by_outcome, summary.realtime_ratio, summary.overall_ratio)


class PackedIntervals:
    """Days or hours, with their counts serialized. As objects, the 400 days of one row would take 200 kB."""

    __slots__ = ("_packed_counts", "_starts")

    def __init__(self, starts: Sequence[date | datetime], counts_per_interval: Sequence[OutcomeCounts]) -> None:
        self._starts = starts
        self._packed_counts = msgspec.msgpack.encode(counts_per_interval)

    def unpack_summaries(self) -> list[IntervalSummary]:
        counts_per_interval = msgspec.msgpack.decode(self._packed_counts)
        return list(map(summarize_interval, self._starts, counts_per_interval, strict=True))


class RatioChanges(msgspec.Struct, frozen=True, gc=False):
    """Each ratio minus that of the previous period, or None if either period has no such ratio."""

    realtime: float | None
    overall: float | None


class TrendDirection(StrEnum):
    DECLINING = "declining"
    IMPROVING = "improving"


class Trend(msgspec.Struct, frozen=True):
    """The two ratios are the medians of the first third and of the last third of the days."""

    direction: TrendDirection
    ratio_type: str = msgspec.field(name="caliber")
    start_ratio: float = msgspec.field(name="early")
    end_ratio: float = msgspec.field(name="late")

    @property
    def is_declining(self) -> bool:
        return self.direction is TrendDirection.DECLINING


class IncidentSummary(msgspec.Struct, frozen=True):
    id: str
    alert_name: str = msgspec.field(name="alert")
    subchannel: str
    severity: str
    state: str
    started_at: datetime = msgspec.field(name="started")
    ended_at: datetime | None = msgspec.field(name="ended")


class ReportRow(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One channel or subchannel over the report's period."""

    channel: str
    subchannel: str
    counts_by_outcome: dict[str, int] = msgspec.field(name="orders")
    realtime_ratio: float | None = msgspec.field(name="realtime")
    overall_ratio: float | None = msgspec.field(name="overall")
    owner: str
    first_day: date = msgspec.field(name="from")
    last_day: date = msgspec.field(name="to")
    is_unfinished: bool = msgspec.field(name="unfinished")
    coverage_ratio: float = msgspec.field(name="covered")
    previous_summary: OrderSummary = msgspec.field(name="previous")
    ratio_changes: RatioChanges = msgspec.field(name="change")
    trend: Trend | None
    days: PackedIntervals
    # The days that the ledger has only as totals.
    rolled_up_day_count: int = msgspec.field(name="days_without_hours")
    worst_hours: list[IntervalSummary] | None  # None if the ledger has only daily totals.
    # These three are None for a subchannel, because they are stored per channel.
    failure_reasons: list[ReasonCount] | None = msgspec.field(name="reasons")
    decline_reasons: list[ReasonCount] | None
    too_old_event_count: int | None = msgspec.field(name="too_old_events")
    incidents: list[IncidentSummary]
    # Only a channel has these two: with `amounts` in the config, and with a dimension in the query.
    amounts: AmountSummary | None = None
    dimension_summary: DimensionSummary | None = msgspec.field(name="by", default=None)

    @property
    def order_count(self) -> int:
        return sum(self.counts_by_outcome.values())

    @property
    def is_declining(self) -> bool:
        return self.trend is not None and self.trend.is_declining


class ChannelData(NamedTuple):
    """What is stored for the report's period per channel, and not per subchannel."""

    failure_reasons: list[ReasonCount]
    decline_reasons: list[ReasonCount]
    too_old_counts_by_hour: dict[int, int]


class ChannelSection(NamedTuple):
    """The rows of one channel, and the data that only its charts use."""

    channel_row: ReportRow
    subchannel_rows: list[ReportRow]
    trend_days: PackedIntervals
    hours: PackedIntervals  # Empty unless the report is on a single day.

    @property
    def rows(self) -> list[ReportRow]:
        return [self.channel_row, *self.subchannel_rows]

    @property
    def has_declining_row(self) -> bool:
        return any(row.is_declining for row in self.rows)

    @property
    def declining_subchannel_rows(self) -> list[ReportRow]:
        return [row for row in self.subchannel_rows if row.is_declining]


# asyncio calls repr() on a task's result, which for a report would be megabytes.
@dataclass(frozen=True, repr=False)
class Report:
    period: Period
    trend_period: Period
    timezone_name: str
    notes: list[str]  # The limitations of the data.
    sections: list[ChannelSection]  # Declining channels are first.
    dimension: str | None = None  # See ReportQuery.

    @property
    def rows(self) -> list[ReportRow]:
        return [row for section in self.sections for row in section.rows]
