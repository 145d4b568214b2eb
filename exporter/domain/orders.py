"""The counting rules: how the events of one order combine into its record. Their order does not matter."""

from collections.abc import Iterator

import msgspec

from exporter.domain.outcomes import PENDING

# The keys of `Result.details` other than the configured dimensions.
AMOUNT_FIELD = "amount"  # a decimal in major units, a space and a currency code
LATENCY_FIELD = "latency_ms"  # an integer
# The attempt id of the events that have none, which describe the order as a whole.
WHOLE_ORDER = ""

# The key of the subchannel in `Result.inherited_strengths`. It is short, because it is stored in records.
_SUBCHANNEL_FIELD = ""
_TIME_LIMIT = 2**33
_CONFIRMED_STRENGTH = 2**40
_OUTCOME_SCALE = 8

type Details = dict[str, str | int]


class Result(msgspec.Struct, array_like=True, gc=False):
    """What one event reports, or the merger of several events. Records store the fields in this order.

    An instance and its dicts are never modified.
    """

    outcome_index: int
    time: int
    subchannel: str = ""
    reason: str = ""  # masked; only a failure or a decline has one
    is_confirmed: bool = False
    details: Details | None = None  # the dimensions by name, AMOUNT_FIELD and LATENCY_FIELD
    # For each field that the winning event lacks, the strength of the event that supplied it.
    inherited_strengths: dict[str, int] | None = None


# The results by attempt id, or only the result if no event had an attempt id.
type OrderRecord = Result | dict[str, Result]


def compute_strength(result: Result) -> int:
    """The latest confirmed event is the strongest. Without one, it is the earliest event of the highest precedence."""
    precedence = PENDING - result.outcome_index
    if result.is_confirmed:
        return _CONFIRMED_STRENGTH + result.time * _OUTCOME_SCALE + precedence
    return (precedence + 1) * _TIME_LIMIT - result.time


def merge_results(stored: Result, incoming: Result) -> Result:
    """Each field comes from the strongest event that has it. Returns `stored` itself if `incoming` changes nothing."""
    stored_strength = compute_strength(stored)
    incoming_strength = compute_strength(incoming)
    winner, loser = (incoming, stored) if incoming_strength > stored_strength else (stored, incoming)
    if stored_strength != incoming_strength and _has_every_field(winner, loser):
        return winner

    # Among events of equal strength the greatest value wins, so that the arrival order does not matter.
    winner_strength = max(stored_strength, incoming_strength)
    candidates = sorted([*_list_fields(stored, stored_strength), *_list_fields(incoming, incoming_strength)])
    values = {name: value for name, _, value in candidates}
    strengths = {name: strength for name, strength, _ in candidates}
    merged = Result(
        winner.outcome_index,
        winner.time,
        subchannel=str(values.pop(_SUBCHANNEL_FIELD, "")),
        reason=max(stored.reason, incoming.reason) if stored_strength == incoming_strength else winner.reason,
        is_confirmed=winner.is_confirmed,
        details=values or None,
        inherited_strengths={name: strength for name, strength in strengths.items() if strength < winner_strength}
        or None,
    )
    return stored if merged == stored else merged


def _has_every_field(winner: Result, loser: Result) -> bool:
    """Whether the winning event itself has each field of `loser`."""
    if winner.inherited_strengths or (loser.subchannel and not winner.subchannel):
        return False
    return not loser.details or (winner.details is not None and loser.details.keys() <= winner.details.keys())


def _list_fields(result: Result, strength: int) -> Iterator[tuple[str, int, str | int]]:
    """Yields each field's name, the strength of its event, and its value."""
    inherited_strengths = result.inherited_strengths or {}
    if result.subchannel:
        yield _SUBCHANNEL_FIELD, inherited_strengths.get(_SUBCHANNEL_FIELD, strength), result.subchannel
    for name, value in (result.details or {}).items():
        yield name, inherited_strengths.get(name, strength), value


def apply_result(record: OrderRecord | None, attempt_id: str, incoming: Result) -> OrderRecord:
    """Returns the record after an event, or `record` itself if the event changes nothing."""
    if not attempt_id and not isinstance(record, dict):
        return incoming if record is None else merge_results(record, incoming)
    results = get_results(record)
    stored = results.get(attempt_id)
    merged = incoming if stored is None else merge_results(stored, incoming)
    return results if merged is stored else results | {attempt_id: merged}


def get_results(record: OrderRecord | None) -> dict[str, Result]:
    """Returns the results by attempt id, including one that is not counted."""
    if record is None:
        return {}
    return record if isinstance(record, dict) else {WHOLE_ORDER: record}


def select_counted_results(record: OrderRecord | None) -> dict[str, Result]:
    """The order as a whole counts only while none of its attempts has an equal or higher precedence."""
    results = get_results(record)
    whole_order = results.get(WHOLE_ORDER)
    if whole_order is None or len(results) == 1:
        return results
    attempts = {attempt_id: result for attempt_id, result in results.items() if attempt_id}
    if any(attempt.outcome_index <= whole_order.outcome_index for attempt in attempts.values()):
        return attempts
    return results
