"""Alerts, incidents and their evidence. Timestamps are Unix seconds, and JSON names are part of the stored format."""

from datetime import datetime
from typing import Annotated, Literal, NamedTuple

import msgspec

from exporter.counting.models import Point, ReasonCount
from exporter.domain.series import Series

CHANNEL_DEGRADED_ALERT = "PaymentChannelDegraded"

# `unreported`: the alert is neither repeated nor resolved. It is silenced or interrupted, or the resolve was lost.
type IncidentState = Literal["firing", "resolved", "unreported"]
type OutcomeCounts = dict[str, int]
type _AwareDatetime = Annotated[datetime, msgspec.Meta(tz=True)]


class WebhookAlert(msgspec.Struct, rename="camel"):
    status: Literal["firing", "resolved"]
    labels: dict[str, str]
    starts_at: _AwareDatetime
    ends_at: _AwareDatetime | None = None
    annotations: dict[str, str] | None = None


class Alert(msgspec.Struct, frozen=True, kw_only=True):
    alert: str  # the `alertname` label
    channel: str  # empty for an alert about payrate itself
    subchannel: str
    severity: str
    owner: str
    summary: str
    description: str
    labels: dict[str, str]  # the labels that have no field above

    @property
    def series(self) -> Series:
        return Series(self.channel, self.subchannel)

    @property
    def is_critical(self) -> bool:
        """PaymentChannelDegraded counts as critical even if its severity label was changed or dropped."""
        return self.severity == "critical" or self.alert == CHANNEL_DEGRADED_ALERT


class Incident(Alert, frozen=True, kw_only=True):
    """One firing of an alert, from its start to its resolve."""

    id: str
    state: IncidentState
    started: int
    # Later than `started` if the alert resumed after an interruption.
    last_started: int
    ended: int | None
    last_reported_at: int = msgspec.field(name="heard")
    # The end of the stored time series. The JSON output has 0 until evidence is captured; test `has_evidence`.
    series_end: int = msgspec.field(name="drawn")

    @property
    def is_firing(self) -> bool:
        return self.state == "firing"

    @property
    def has_evidence(self) -> bool:
        return self.series_end != 0

    @property
    def last_active_at(self) -> int:
        """The incident's end, or else the last time at which it was known to fire."""
        return self.ended or max(self.last_reported_at, self.started)


class SampledOrder(msgspec.Struct, frozen=True):
    order_id: str
    attempt_id: str | None
    time: int


class Evidence(msgspec.Struct, frozen=True):
    """The state of an incident's series at `captured_at`. Windows are named by their duration, such as `5m`."""

    captured_at: int = msgspec.field(name="time")
    # Both omit a window if some of its orders may have expired.
    counts_by_window: dict[str, OutcomeCounts] = msgspec.field(name="counts")
    completeness_by_window: dict[str, float] = msgspec.field(name="completeness")
    # The window that `reasons`, `counts_by_subchannel` and `orders` cover.
    detail_window: str = msgspec.field(name="window")
    # Of the whole channel, even for a subchannel's incident.
    reasons: list[ReasonCount]
    # The subchannels with the most orders in `sampled_outcome`, in descending order.
    counts_by_subchannel: dict[str, OutcomeCounts] = msgspec.field(name="subchannels")
    # The outcome that the alert is about.
    sampled_outcome: str = msgspec.field(name="sampled")
    orders: list[SampledOrder]
    # The outcome that `reasons` are of. Evidence that was stored without this field has failure reasons.
    reason_outcome: str = "fail"

    @property
    def reason_noun(self) -> str:
        return "decline" if self.reason_outcome == "declined" else "failure"


class IncidentDetails(NamedTuple):
    incident: Incident
    evidence: Evidence | None  # None for an alert about payrate, and briefly after the first notification
    time_series: list[Point]  # later points are longer, and there may be gaps between points


class AlertNotification(NamedTuple):
    alert: Alert
    started: int
    ended: int | None  # None unless the alert's rule has resolved it
    is_interrupted: bool = False


class EvidenceUpdate(NamedTuple):
    incident: Incident
    series_end: int  # the end of the time series once `points` are appended
    evidence: Evidence | None  # only in an incident's first update
    points: list[Point]


class EvidenceQuery(NamedTuple):
    """The orders that an incident's evidence describes: those of `series` with `outcome` in `(start, end]`."""

    series: Series
    outcome: str
    reason_outcome: str
    end: int
    window_seconds: int

    @property
    def start(self) -> int:
        return self.end - self.window_seconds
