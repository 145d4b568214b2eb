"""Selects the orders of a batch that may need a lookup in the order service. queue_lookups.lua decides. No I/O."""

from collections.abc import Sequence
from typing import Any

from exporter.counting.models import EventRow
from exporter.counting.record_changes import RecordChanges
from exporter.domain.events import format_member
from exporter.domain.orders import get_results, select_counted_results
from exporter.domain.outcomes import SUCCESS, UNKNOWN


def _get_outcome_bit(outcome_index: int) -> int:
    """Only a final outcome has a bit."""
    return 1 << outcome_index if outcome_index < UNKNOWN else 0


def select_lookups(
    rows: Sequence[EventRow], digests: Sequence[bytes], changes: RecordChanges, min_time: int
) -> dict[str, Any]:
    """Returns the `lookups` of queue_lookups.lua. An order whose result is before `min_time` is not looked up."""
    settled_members = set()
    bits_by_member: dict[str, int] = {}
    confirmed_members = set()
    for (order_id, attempt_id, incoming, _), digest in zip(rows, digests, strict=True):
        member = format_member(order_id, attempt_id)
        if incoming.is_confirmed:
            settled_members.add(member)
            continue
        stored_record = changes.get_stored_record(digest)
        counted = select_counted_results(changes.changed_records.get(digest, stored_record)).get(attempt_id)
        bits = _get_outcome_bit(incoming.outcome_index)
        if not bits or not counted or counted.time < min_time:
            continue
        stored = get_results(stored_record).get(attempt_id)
        if stored and stored.is_confirmed:
            # A customer may pay after a lookup has found the order unpaid.
            if incoming.outcome_index != SUCCESS or stored.outcome_index == SUCCESS:
                continue
            confirmed_members.add(member)
        elif stored:
            bits |= _get_outcome_bit(stored.outcome_index)
        bits_by_member[member] = bits_by_member.get(member, 0) | bits
    return {
        "settled": list(settled_members),
        "candidates": [
            (member, bits, member in confirmed_members)
            for member, bits in bits_by_member.items()
            if member not in settled_members
        ],
    }
