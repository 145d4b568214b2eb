"""The values that the counting repositories take and return."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from exporter.domain.orders import Details, Result
from exporter.domain.series import Series
from exporter.storage.errors import ShardUnavailableError

# One event: its order id, its attempt id or WHOLE_ORDER, its result, and its index in its batch.
# A plain tuple, because the write path allocates one for every event.
type EventRow = tuple[str, str, Result, int]

# The series, the end of the window, and the window's length in seconds.
type WindowQuery = tuple[Series, int, int]


class SeriesCounts(msgspec.Struct, gc=False):
    counts: list[list[int]]  # by window, then by outcome
    counters: dict[str, int] = {}  # by name; only a channel's series has any
    streak: int = 0  # successes since the last failure; if negative, failures since the last success


class RecordUsage(NamedTuple):
    record_count: int = 0
    evicted_until: int = 0  # the newest result time of any record that was deleted before its retention ended


class SourceState(msgspec.Struct):
    lag_seconds: float = msgspec.field(name="lag")
    read_at: int = 0
    coverage_ratios: list[float] = []  # by window


class HeartbeatReply(NamedTuple):
    time: float
    store_created_at: str  # changes when Redis is emptied


class Ledger(msgspec.Struct, array_like=True):
    """Outcome counts by the start of their hour or day. No order is in both `hours` and `days`."""

    hours: Mapping[int, Sequence[int]]
    days: Mapping[int, Sequence[int]]
    imported_ranges: list[tuple[int, int]]  # the start and end of each range of hours that a file covered completely


class WriteReport(NamedTuple):
    too_old_indexes: list[int]  # in the batch, of the events that were not counted because of their age
    errors_by_channel: dict[str, ShardUnavailableError]  # the channels whose events may not have been written


class CountedOrder(NamedTuple):
    """An order or an attempt, in one series. The field names are part of the JSON output."""

    channel: str
    subchannel: str
    attempt_id: str | None
    outcome: str
    time: int
    confirmed: bool
    reason: str | None
    fields: Details  # its dimensions, amount and latency


class ReasonCount(msgspec.Struct, frozen=True):
    reason: str
    count: int


class RejectionSample(NamedTuple):
    """The field names are part of the JSON output."""

    source: str  # empty for a file
    time: int  # of the last rejection with this cause, error and shape
    cause: str
    error: str
    shape: str  # the JSON structure of the message, without its values


class RangeQuery(NamedTuple):
    series: Series
    start: int
    step_seconds: int  # in seconds
    step_count: int


class Point(msgspec.Struct, frozen=True):
    """The orders of `(time - seconds, time]`."""

    time: int
    seconds: int
    counts: dict[str, int]  # by outcome


class TimeSeries(msgspec.Struct, frozen=True):
    """Step `i` is `(start + i * step, start + (i + 1) * step]`. Orders older than `hold` may have been deleted."""

    start: int
    step_seconds: int
    counts: dict[str, list[int]]  # by outcome, oldest step first

    def list_points(self) -> list[Point]:
        points = []
        for step_number, step_counts in enumerate(zip(*self.counts.values(), strict=True), start=1):
            end_time = self.start + step_number * self.step_seconds
            points.append(Point(end_time, self.step_seconds, dict(zip(self.counts, step_counts, strict=True))))
        return points
