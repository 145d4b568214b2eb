"""The stored types. Their JSON field names, and the values NEVER and "" for an unset field, are the store format."""

from typing import Literal, NamedTuple

import msgspec

from exporter.domain.times import MAX_TIMESTAMP

type Phase = Literal["blocked", "proposed", "rejected", "lapsed", "drained", "restoring", "restored"]
type DeliveryKind = Literal["push", "ticket"]

DELIVERY_KINDS: tuple[DeliveryKind, ...] = ("push", "ticket")
DRAINED_PERCENT = 0
FULL_WEIGHT_PERCENT = 100
NEVER = 0  # the stored form of a time that is not set
_WEIGHT_DECIMALS = 6


class Delivery(msgspec.Struct):
    """The progress of one outgoing request: the push of a weight, or the creation of a ticket."""

    # `none`: the request is not configured, or not needed yet.
    state: Literal["none", "pending", "failed", "done"] = "none"
    error: str = ""
    failure_count: int = msgspec.field(default=0, name="tries")
    due_at: int = msgspec.field(default=NEVER, name="due")
    # Until the lease expires, only its owner may send the request.
    lease_expires_at: int = msgspec.field(default=NEVER, name="held_until")
    lease_owner: str = msgspec.field(default="", name="holder")
    # An attempt that got no response may still reach the receiver.
    has_unanswered_attempt: bool = msgspec.field(default=False, name="unanswered")

    @property
    def is_pending(self) -> bool:
        """Whether the request has yet to succeed. This includes the state `failed`, which is retried."""
        return self.state in ("pending", "failed")

    @property
    def is_scheduled(self) -> bool:
        return self.due_at > NEVER

    def is_due(self, now: int) -> bool:
        return self.is_scheduled and self.due_at <= now and self.lease_expires_at <= now


class WeightChange(NamedTuple):
    time: int  # when `percent` took effect
    percent: int


class WeightPeriod(NamedTuple):
    start: int
    end: int  # MAX_TIMESTAMP while `percent` is in effect
    percent: int


class Failover(msgspec.Struct, kw_only=True):
    id: str
    channel: str
    backup: str = ""  # empty while no backup qualifies
    phase: Phase = "blocked"
    incident_ids: list[str] = msgspec.field(name="incidents")
    opened_at: int = msgspec.field(name="opened")
    changed_at: int = msgspec.field(name="changed")
    expires_at: int = msgspec.field(default=NEVER, name="expires")  # set when it is first proposed
    # While it is blocked: the cause of the guard's result, by backup.
    blocking_causes: dict[str, str] = msgspec.field(default_factory=dict, name="obstacles")
    orders_per_second: float = msgspec.field(default=0, name="traffic")  # the traffic that a drain moves
    original_weight: float = msgspec.field(default=FULL_WEIGHT_PERCENT, name="original")
    decided_percent: int = msgspec.field(default=FULL_WEIGHT_PERCENT, name="percent")  # of `original_weight`
    approver: str = ""
    sequence: int = 0  # increases with each decision on the channel's weight
    weight_changes: list[WeightChange] = msgspec.field(default_factory=list, name="moves")
    push: Delivery = msgspec.field(default_factory=Delivery)
    ticket: Delivery = msgspec.field(default_factory=Delivery)
    revision: str = ""  # random, so that the JSON of each write is unique

    @property
    def state(self) -> str:
        """The phase, except that a weight that has not reached the routing system is not reported as in effect."""
        if self.push.state == "pending":
            return "pushing"
        if self.push.state == "failed":
            return "push_failed"
        return self.phase

    @property
    def state_token(self) -> str:
        """Changes with every decision. A form submits it, so that a decision on an outdated page is refused."""
        return f"{self.phase}-{self.sequence}"

    @property
    def weight(self) -> float:
        """The decided weight. A whole number is an `int`, so that it is formatted without a fraction."""
        weight = round(self.original_weight * self.decided_percent / FULL_WEIGHT_PERCENT, _WEIGHT_DECIMALS)
        return int(weight) if weight == int(weight) else weight

    @property
    def applied_percent(self) -> int:
        """The percentage that is in effect. It differs from `decided_percent` while a push is pending."""
        return self.weight_changes[-1].percent if self.weight_changes else FULL_WEIGHT_PERCENT

    @property
    def is_waiting(self) -> bool:
        """Whether it waits for a backup to qualify, or for an approval."""
        return self.phase in ("blocked", "proposed")

    @property
    def is_drained(self) -> bool:
        return self.decided_percent == DRAINED_PERCENT

    @property
    def has_reduced_weight(self) -> bool:
        return self.decided_percent < FULL_WEIGHT_PERCENT

    @property
    def has_pending_push(self) -> bool:
        return self.push.is_pending

    @property
    def is_diverting(self) -> bool:
        """Whether the backup may be receiving traffic of the channel."""
        return self.has_reduced_weight or self.has_pending_push

    @property
    def is_open(self) -> bool:
        return self.is_waiting or self.is_diverting

    def get_delivery(self, kind: DeliveryKind) -> Delivery:
        return self.push if kind == "push" else self.ticket

    def list_reduced_weight_periods(self) -> list[WeightPeriod]:
        """Returns each period in which less than the full weight was in effect."""
        end_times = [change.time for change in self.weight_changes[1:]] + [MAX_TIMESTAMP]
        return [
            WeightPeriod(change.time, end_time, change.percent)
            for change, end_time in zip(self.weight_changes, end_times, strict=False)
            if change.percent < FULL_WEIGHT_PERCENT
        ]


class AuditLogEntry(msgspec.Struct, frozen=True):
    time: int
    action: str
    actor: str = msgspec.field(name="by")
    detail: str  # includes the evidence for the action
    override_reason: str = msgspec.field(default="", name="override")
