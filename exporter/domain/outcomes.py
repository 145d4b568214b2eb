"""Outcomes, the mapping from status and reason codes to outcomes, and the two success ratios."""

import re
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

# In descending precedence. Every sequence of outcome counts has this order.
OUTCOMES = ("success", "fail", "declined", "closed", "unknown", "pending")
SUCCESS, FAIL, DECLINED, CLOSED, UNKNOWN, PENDING = range(len(OUTCOMES))
IGNORE = "ignore"
# The indexes of the outcomes whose reasons are counted.
OUTCOMES_WITH_REASONS = (FAIL, DECLINED)
# A reason code can override only these outcomes.
REFINABLE_OUTCOMES = ("fail", "declined", "unknown")

DEFAULT_STATUSES = frozendict(
    {
        **{outcome: outcome for outcome in (*OUTCOMES, IGNORE)},
        "trade_success": "success",
        "pay_fail": "fail",
        "system_error": "fail",
        "failed": "fail",
        "trade_closed": "closed",
        "processing": "pending",
    }
)


def normalize_code(code: str) -> str:
    """Returns the form in which statuses and reasons are compared."""
    return code.strip().casefold()


class CodeLayer(NamedTuple):
    """Maps the normalized codes of one config section to outcome names."""

    name: str
    statuses: Mapping[str, str]
    reasons: Mapping[str, str]
    prefix: re.Pattern[str] | None = None  # Matches an optional prefix of a code.
    failed_with_reason: Container[str] = ()  # Statuses that mean `fail` if the event has a reason.
    repeats: Container[str] = ()  # Statuses that routinely repeat a result after its order has been forgotten.

    def find_outcome(self, outcomes_by_code: Mapping[str, str], code: str) -> str | None:
        """Looks up `code` in `statuses` or `reasons`, first unchanged and then without the optional prefix."""
        if outcome := outcomes_by_code.get(code):
            return outcome
        if self.prefix and (prefix_match := self.prefix.match(code)):
            return outcomes_by_code.get(code[prefix_match.end() :])
        return None


class StatusMatch(NamedTuple):
    outcome: str | None  # None if the status is unmapped.
    status_layer_name: str = ""  # The layer that maps the status.
    reason_layer_name: str = ""  # The layer that maps the reason, if the reason determined the outcome.


class StatusMap(NamedTuple):
    layers: Sequence[CodeLayer]  # In descending precedence.

    def match_codes(self, status: str, reason: str) -> StatusMatch:
        """Returns the outcome of `status` and `reason`, with the names of the layers that determined it."""
        status_match = self._match_status(normalize_code(status), has_reason=bool(reason.strip()))
        if status_match.outcome in REFINABLE_OUTCOMES:
            reason_code = normalize_code(reason)
            for layer in self.layers:
                if outcome := layer.find_outcome(layer.reasons, reason_code):
                    return StatusMatch(outcome, status_match.status_layer_name, layer.name)
        return status_match

    def get_outcome(self, status: str, reason: str) -> str | None:
        return self.match_codes(status, reason).outcome

    def is_repeat(self, status: str) -> bool:
        return any(normalize_code(status) in layer.repeats for layer in self.layers)

    def _match_status(self, status_code: str, *, has_reason: bool) -> StatusMatch:
        for layer in self.layers:
            if outcome := layer.find_outcome(layer.statuses, status_code):
                if has_reason and status_code in layer.failed_with_reason:
                    outcome = "fail"
                return StatusMatch(outcome, layer.name)
        return StatusMatch(None)


def compute_success_ratios(outcome_counts: Sequence[int]) -> dict[str, float]:
    """Returns the `realtime` (technical success) and `overall` (approval) ratios, omitting any with no orders."""
    denominators = {"realtime": outcome_counts[SUCCESS] + outcome_counts[FAIL], "overall": sum(outcome_counts)}
    return {
        ratio_type: outcome_counts[SUCCESS] / order_count
        for ratio_type, order_count in denominators.items()
        if order_count
    }


# A ratio of fewer results carries a caveat.
FEW_ORDERS = 20
