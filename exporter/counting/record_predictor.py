"""Predicts the stored records of a batch's orders, which saves reading them. A wrong prediction costs a retry."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from exporter.domain.orders import OrderRecord, Result
from exporter.domain.outcomes import PENDING

_MAX_PENDING_RECORDS = 100_000
# After a wrong prediction, a channel's records are read for this long.
_READ_SECONDS = 10


class RecordPredictor:
    """Expects an order to be new, unless this process has written it as pending."""

    def __init__(self) -> None:
        self._pending_records: defaultdict[str, dict[bytes, bytes]] = defaultdict(dict)  # by channel, then by digest
        self._pending_count = 0
        self._read_deadlines: dict[str, int] = {}  # by channel

    def is_predictable(self, channel: str, now: int) -> bool:
        return now >= self._read_deadlines.get(channel, 0)

    def mark_unpredictable(self, channel: str, now: int) -> None:
        self._read_deadlines[channel] = now + _READ_SECONDS

    def predict_records(self, channel: str, digests: Sequence[bytes]) -> dict[bytes, bytes]:
        pending_records = self._pending_records.get(channel)
        if not pending_records:
            return {}
        return {digest: pending_records[digest] for digest in digests if digest in pending_records}

    def remember_records(
        self, channel: str, records_by_digest: Mapping[bytes, OrderRecord], encoded_records: Sequence[bytes]
    ) -> None:
        if self._pending_count > _MAX_PENDING_RECORDS:
            # What has accumulated are orders that stayed pending, or that ended in another process.
            self._pending_records.clear()
            self._pending_count = 0
        pending_records = self._pending_records[channel]
        initial_count = len(pending_records)
        for (digest, record), encoded_record in zip(records_by_digest.items(), encoded_records, strict=True):
            if type(record) is Result and record.outcome_index == PENDING:
                pending_records[digest] = encoded_record
            elif digest in pending_records:
                del pending_records[digest]
        self._pending_count += len(pending_records) - initial_count
