"""The stages of a lookup: its claim, the order service's answer, and the result that is counted."""

from enum import StrEnum
from typing import NamedTuple


class LookupResult(StrEnum):
    """The values of the `result` label of payrate_lookups_total."""

    CONFIRMED = "confirmed"
    CORRECTED = "corrected"
    INCONCLUSIVE = "inconclusive"
    UNRECOGNIZED = "unrecognized"
    NOT_FOUND = "not_found"
    FAILED = "failed"
    EXPIRED = "expired"


class LookupClaim(NamedTuple):
    channel: str
    member: str  # an order id, or an order id, ATTEMPT_SEPARATOR and an attempt id
    score: str  # the claim is valid while the member has this score in the lookup queue


class ClaimBatch(NamedTuple):
    claims: list[LookupClaim]
    expired_count: int  # lookups that were removed, as their order is no longer stored
    pending_channels: list[str]  # channels that may have more due lookups; those that got no claim come first


class LookupAnswer(NamedTuple):
    """A final outcome that the order service reported."""

    outcome_index: int
    time: int | None
    reason: str  # masked; the status if the response has no reason
    has_reason: bool
    is_order_level: bool  # the claim is for one attempt, but the request could identify only the order


# An answer that is still to be compared with the stored order, or the result of a lookup that got no answer.
type LookupResponse = LookupAnswer | LookupResult
