"""The rules by which the order service's answer changes a stored order. No I/O."""

from exporter.domain.orders import Result
from exporter.domain.outcomes import DECLINED, FAIL, OUTCOMES_WITH_REASONS, SUCCESS
from exporter.features.order_lookup.models import LookupAnswer


def resolve_outcome(answer: LookupAnswer, stored: Result) -> int | None:
    """Returns the index of the outcome to confirm, or None if `answer` is inconclusive."""
    if stored.is_confirmed and answer.outcome_index != SUCCESS:
        return None
    # An order's success does not identify the attempt that succeeded, and its failure does not explain each attempt.
    if answer.is_order_level and stored.outcome_index not in (SUCCESS, answer.outcome_index):
        return None
    # A failure without a reason is consistent with a decline, and must not be attributed to the channel.
    if answer.outcome_index == FAIL and stored.outcome_index == DECLINED and not answer.has_reason:
        return DECLINED
    return answer.outcome_index


def build_confirmed_result(answer: LookupAnswer, outcome_index: int, stored: Result) -> Result:
    """The order keeps its subchannel and its other fields, as the result has none."""
    time = stored.time if answer.time is None else answer.time
    if stored.is_confirmed:
        # Among confirmed results the latest takes precedence, so this one must not be earlier.
        time = max(time, stored.time)
    reason = ""
    if outcome_index in OUTCOMES_WITH_REASONS:
        is_reason_unchanged = outcome_index == stored.outcome_index and not answer.has_reason
        reason = stored.reason if is_reason_unchanged else answer.reason
    return Result(outcome_index, time, reason=reason, is_confirmed=True)
