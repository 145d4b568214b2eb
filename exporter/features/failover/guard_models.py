"""The guard's inputs and results. `payrate failover show` prints the structs, so their JSON names are fixed."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Self

import msgspec

from exporter.domain.durations import format_duration
from exporter.domain.percent import format_percent
from exporter.features.failover.models import Failover

# An approver can override a backup that is `unverified`, but not one that is `refused`.
type GuardStatus = Literal["ok", "unverified", "refused"]
# The values of the `cause` label. A check that is `ok` has the empty one.
type Cause = Literal["", "drained", "idle", "sick", "unsure", "paging", "maintenance", "incomplete", "full"]

STATUSES_WORST_FIRST: tuple[GuardStatus, ...] = ("refused", "unverified", "ok")


class WindowCounts(msgspec.Struct, frozen=True):
    """A channel's orders in the last `window_seconds`."""

    window_seconds: int = msgspec.field(name="seconds")
    success_count: int = msgspec.field(name="success")
    failure_count: int = msgspec.field(name="fail")
    order_count: int = msgspec.field(name="orders")  # of every outcome
    completeness: float = 1

    @property
    def result_count(self) -> int:
        return self.success_count + self.failure_count

    @property
    def success_ratio(self) -> float | None:
        return self.success_count / self.result_count if self.result_count else None

    @property
    def orders_per_second(self) -> float:
        return self.order_count / max(self.window_seconds, 1)

    def __str__(self) -> str:
        period = f"in the last {format_duration(self.window_seconds)}" if self.window_seconds else "yet"
        if not self.result_count:
            return f"no results {period}"
        return f"{format_percent(self.success_ratio)} of {self.result_count} orders {period}"


class ChannelStats(msgspec.Struct, frozen=True):
    channel: str
    window: WindowCounts  # over failover.window; for a restore step, since the last weight change
    last_minute: WindowCounts = msgspec.field(name="minute")
    last_15_seconds: WindowCounts = msgspec.field(name="moment")
    critical_alerts: list[str] = msgspec.field(default_factory=list, name="pages")  # the names of those that fire
    is_in_maintenance: bool = msgspec.field(default=False, name="in_maintenance")
    capacity: float | None = None  # in orders per second


class GuardContext(NamedTuple):
    now: int
    threshold: float  # the success ratio that a backup must exceed
    stats_by_channel: Mapping[str, ChannelStats]  # of the evaluated channels, their backups, and all diverted channels
    failovers_by_channel: Mapping[str, Failover]


class GuardCheck(msgspec.Struct, frozen=True):
    name: str = msgspec.field(name="test")
    status: GuardStatus = msgspec.field(name="result")
    reason: str
    cause: Cause = ""


class GuardResult(msgspec.Struct, frozen=True):
    channel: str
    status: GuardStatus = msgspec.field(name="result")  # the worst among `checks`
    checks: list[GuardCheck]

    @classmethod
    def from_checks(cls, channel: str, checks: Sequence[GuardCheck]) -> Self:
        worst_status = min((check.status for check in checks), key=STATUSES_WORST_FIRST.index)
        return cls(channel, worst_status, list(checks))

    @property
    def cause(self) -> Cause:
        return next(check.cause for check in self.checks if check.status == self.status)

    def __str__(self) -> str:
        """Lists the reasons of the checks that did not pass, or of all checks if all passed."""
        failed_checks = [check for check in self.checks if check.status != "ok"]
        unique_reasons = dict.fromkeys(check.reason for check in failed_checks or self.checks)
        return f"{self.channel}: {'; '.join(unique_reasons)}"


class RestoreStep(msgspec.Struct, frozen=True):
    """The guard's evaluation of a channel's next restore step."""

    target_percent: int = msgspec.field(name="to")
    stats: ChannelStats = msgspec.field(name="facts")  # since the last weight change
    guard_result: GuardResult = msgspec.field(name="verdict")
