"""The payment event, and the record of an event that failed validation."""

from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, cast

import msgspec

from exporter.domain.orders import AMOUNT_FIELD, LATENCY_FIELD

# Joins an order id and an attempt id into one member of a ZSet.
ATTEMPT_SEPARATOR = "\x1f"
CURRENCY_FIELD = "currency"

# The unvalidated value of a detail field: a dimension, the amount, the currency or the latency.
# JSON is left undecoded, so any type is accepted, a number keeps its digits, and a structure costs no memory.
if TYPE_CHECKING:
    type DetailValue = msgspec.Raw | str | int | None
else:
    DetailValue = msgspec.Raw


def format_member(order_id: str, attempt_id: str) -> str:
    """Returns the member of a window's ZSet. `attempt_id` is empty for an order as a whole."""
    return f"{order_id}{ATTEMPT_SEPARATOR}{attempt_id}" if attempt_id else order_id


def parse_member(member: str) -> tuple[str, str]:
    """Returns the order id and the attempt id."""
    order_id, _separator, attempt_id = member.partition(ATTEMPT_SEPARATOR)
    return order_id, attempt_id


class Event(msgspec.Struct, gc=False, omit_defaults=True):
    """`create_event_type` derives a subclass for a config's detail fields, so test the type with isinstance()."""

    attributes_by_detail_field: ClassVar[frozendict[str, str]] = frozendict({LATENCY_FIELD: LATENCY_FIELD})

    order_id: str | int
    channel: str | int
    status: str | int
    subchannel: str | int | None = None
    reason: str | int | None = None
    attempt_id: str | int | None = None
    time: int | float | str | None = None
    confirmed: bool | None = False
    received: Any = None  # The arrival time. Only a replay reads it.
    # The source whose code tables apply. The control character keeps its JSON name distinct from a producer's fields.
    source: str = msgspec.field(default="", name="\x7fsource")
    # True if the event is from a file in which `1.234` may mean 1234.
    is_point_ambiguous: bool = msgspec.field(default=False, name="\x7fpoint")
    latency_ms: DetailValue = None


@cache
def create_event_type(dimensions: tuple[str, ...], *, has_amounts: bool) -> type[Event]:
    """The detail fields are the last parameters of the type's constructor, in the order of its table of them."""
    fields = (*dimensions, AMOUNT_FIELD, CURRENCY_FIELD) if has_amounts else dimensions
    if not fields:
        return Event
    # The prefix keeps a dimension such as `source` distinct from the attributes of Event.
    attributes = {field: f"detail_{field}" for field in fields}
    event_type = msgspec.defstruct(
        "DetailedEvent",
        [(attribute, msgspec.Raw, msgspec.field(default=None, name=field)) for field, attribute in attributes.items()],
        bases=(Event,),
        namespace={"attributes_by_detail_field": Event.attributes_by_detail_field | attributes},
    )
    return cast("type[Event]", event_type)


# The fields that a producer can set, other than the detail fields.
EVENT_FIELDS = Event.__struct_fields__[: Event.__struct_fields__.index("source")]
REQUIRED_EVENT_FIELDS = ("order_id", "channel", "status")
# The accepted text values of `confirmed`.
CONFIRMED_VALUES_BY_TEXT = frozendict(
    {"": False, "false": False, "no": False, "0": False, "true": True, "yes": True, "1": True}
)
REJECTION_CAUSES = ("malformed", "time", "future", "limit")


class InvalidEvent(NamedTuple):
    """Replaces a rejected event in a batch, so that the other events keep their indexes."""

    error: str
    cause: str = "malformed"  # The `cause` label of the rejection counter.
