"""Converts the members of format 1's ZSets to records, and derives the changes that make the counts match. No I/O."""

from collections import Counter
from collections.abc import Iterable, Mapping

from exporter.counting.record_changes import MAX_RESULTS_PER_RECORD
from exporter.domain.events import parse_member
from exporter.domain.orders import (
    WHOLE_ORDER,
    OrderRecord,
    Result,
    apply_result,
    compute_strength,
    get_results,
    select_counted_results,
)
from exporter.migration.models import WindowEntry

# A subchannel, or the empty string for the channel; a second; and an outcome's index.
type Cell = tuple[str, int, int]


def list_record_ids(entries: Iterable[WindowEntry]) -> list[str]:
    """Returns the order ids under which the records of `entries` may be stored."""
    return list({record_id for entry in entries for record_id in (entry.member, parse_member(entry.member)[0])})


class MigrationChanges:
    """The writes of one step, for one channel."""

    def __init__(self, stored_records: Mapping[str, OrderRecord] = frozendict()) -> None:
        """`stored_records` has those of `list_record_ids` that exist."""
        self._records = dict(stored_records)
        self.changed_records: dict[str, OrderRecord] = {}  # by order id
        self.removed_members: dict[tuple[str, int], list[str]] = {}  # by subchannel and outcome index
        self.ledger_deltas: Counter[Cell] = Counter()
        self.page_deltas: Counter[Cell] = Counter()

    def add_channel_entry(self, entry: WindowEntry) -> None:
        """Does nothing if the entry is already in a record."""
        order_id, attempt_id = self._locate_result(entry.member)
        record = self._records.get(order_id)
        if attempt_id in get_results(record):
            return
        result = Result(entry.outcome_index, entry.time, is_confirmed=entry.is_confirmed)
        new_record = self._apply_result(order_id, attempt_id, result)

        # Format 1 counted an order as a whole even if one of its attempts supersedes it.
        if isinstance(new_record, dict) and WHOLE_ORDER not in select_counted_results(new_record):
            whole_order = select_counted_results(record).get(WHOLE_ORDER) if attempt_id else result
            if whole_order:
                self._remove_member("", order_id, whole_order.outcome_index)
                self.ledger_deltas["", whole_order.time, whole_order.outcome_index] -= 1
                self._add_to_subchannel(whole_order, -1)

    def add_subchannel_entry(self, subchannel: str, entry: WindowEntry, horizon: int) -> None:
        """Requires the records of all the channel's entries. The channel's result prevails over the subchannel's."""
        self._remove_member(subchannel, entry.member, entry.outcome_index)
        order_id, attempt_id = self._locate_result(entry.member)
        stored = get_results(self._records.get(order_id)).get(attempt_id)
        if stored is None and entry.time <= horizon:
            return  # the channel's result has expired, so both ledgers keep the order as it is
        self.ledger_deltas[subchannel, entry.time, entry.outcome_index] -= 1
        if stored is None:
            return

        # Of several subchannels, the counting rules select the one that has the strongest result.
        incoming = Result(entry.outcome_index, entry.time, subchannel, is_confirmed=entry.is_confirmed)
        if compute_strength(incoming) > compute_strength(stored):
            incoming = Result(stored.outcome_index, stored.time, subchannel, is_confirmed=stored.is_confirmed)
        counted_results = select_counted_results(self._apply_result(order_id, attempt_id, incoming))
        if attempt_id in counted_results:
            self._add_to_subchannel(stored, -1)
            self._add_to_subchannel(counted_results[attempt_id], 1)

    def _locate_result(self, member: str) -> tuple[str, str]:
        """Returns an order id and an attempt id. An attempt that does not fit in its order's record has its own."""
        order_id, attempt_id = parse_member(member)
        if attempt_id:
            results = get_results(self._records.get(order_id))
            if attempt_id not in results and len(results) >= MAX_RESULTS_PER_RECORD:
                return member, WHOLE_ORDER
        return order_id, attempt_id

    def _apply_result(self, order_id: str, attempt_id: str, result: Result) -> OrderRecord:
        record = apply_result(self._records.get(order_id), attempt_id, result)
        self._records[order_id] = self.changed_records[order_id] = record
        return record

    def _remove_member(self, subchannel: str, member: str, outcome_index: int) -> None:
        self.removed_members.setdefault((subchannel, outcome_index), []).append(member)

    def _add_to_subchannel(self, result: Result, delta: int) -> None:
        if result.subchannel:
            cell = result.subchannel, result.time, result.outcome_index
            self.ledger_deltas[cell] += delta
            self.page_deltas[cell] += delta
