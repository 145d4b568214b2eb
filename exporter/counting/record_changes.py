"""Applies a channel's events to the records of their orders. No I/O."""

from collections.abc import Mapping, Sequence

from exporter.counting.models import EventRow
from exporter.counting.records import decode_record
from exporter.domain.events import format_member
from exporter.domain.orders import (
    WHOLE_ORDER,
    OrderRecord,
    Result,
    apply_result,
    get_results,
    merge_results,
    select_counted_results,
)

# Each event rewrites its order's record, so a record must not grow without limit.
MAX_RESULTS_PER_RECORD = 1000

# The member and the result that stop counting, then those that start. A side that is absent has None as its result.
type Move = tuple[str, Result | None, str, Result | None]


class RecordChanges:
    def __init__(self, encoded_by_digest: Mapping[bytes, bytes]) -> None:
        """Starts from the stored records."""
        self._encoded_by_digest = encoded_by_digest
        self.changed_records: dict[bytes, OrderRecord] = {}  # by digest
        self.moves: list[Move] = []
        self.duplicate_count = 0
        self.too_old_rows: list[EventRow] = []
        # The attempts that do not fit in their order's record, each as an order whose id is its member.
        self.overflow_rows: list[EventRow] = []

    def get_stored_record(self, digest: bytes) -> OrderRecord | None:
        encoded_record = self._encoded_by_digest.get(digest)
        return decode_record(encoded_record) if encoded_record else None

    def apply_rows(self, rows: Sequence[EventRow], digests: Sequence[bytes], expired_time: int, horizon: int) -> None:
        """An event is too old at or before `expired_time`. At or before `horizon`, it can only update a known order."""
        encoded_by_digest = self._encoded_by_digest
        changed_records = self.changed_records
        moves = self.moves
        horizon = max(horizon, expired_time)
        for row, digest in zip(rows, digests, strict=True):
            order_id, attempt_id, incoming, _ = row
            record: OrderRecord | None = None
            if digest in changed_records:
                record = changed_records[digest]
            elif digest in encoded_by_digest:
                record = decode_record(encoded_by_digest[digest])

            if incoming.time <= horizon and (incoming.time <= expired_time or attempt_id not in get_results(record)):
                self.too_old_rows.append(row)
            elif record is None and not attempt_id:
                changed_records[digest] = incoming
                moves.append((order_id, None, order_id, incoming))
            elif attempt_id or type(record) is not Result:
                self._apply_with_attempts(row, digest, record)
            elif (merged := merge_results(record, incoming)) is record:
                self.duplicate_count += 1
            else:
                changed_records[digest] = merged
                moves.append((order_id, record, order_id, merged))

    def _apply_with_attempts(self, row: EventRow, digest: bytes, record: OrderRecord | None) -> None:
        order_id, attempt_id, incoming, index = row
        member = format_member(order_id, attempt_id)
        results = get_results(record)
        if attempt_id and attempt_id not in results and len(results) >= MAX_RESULTS_PER_RECORD:
            self.overflow_rows.append((member, WHOLE_ORDER, incoming, index))
            return
        new_record = apply_result(record, attempt_id, incoming)
        if new_record is record:
            self.duplicate_count += 1
            return

        self.changed_records[digest] = new_record
        old_results = select_counted_results(record)
        new_results = select_counted_results(new_record)
        old_whole, new_whole = old_results.get(WHOLE_ORDER), new_results.get(WHOLE_ORDER)
        if attempt_id and attempt_id not in old_results and old_whole and not new_whole:
            # The order is now known by its attempt: one order moves, and none is added.
            self.moves.append((order_id, old_whole, member, new_results[attempt_id]))
            return
        if attempt_id:
            self.moves.append((member, old_results.get(attempt_id), member, new_results[attempt_id]))
        if old_whole is not new_whole:
            self.moves.append((order_id, old_whole, order_id, new_whole))
