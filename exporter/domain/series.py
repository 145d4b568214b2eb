"""The series and the sliding windows by which events are counted."""

from typing import NamedTuple

from exporter.domain.durations import DAY, MINUTE

# A read of the widest window, as of a moment ago, must still find its oldest orders.
_RETENTION_MARGIN_SECONDS = MINUTE
# Periodic jobs delete what has left the windows. A key expires only if its job has not run for this long.
TTL_MARGIN_SECONDS = 10 * MINUTE


class WindowSpec(NamedTuple):
    """The parameters of one set of sliding windows in Redis: those of payments, or of an entry under `monitors`."""

    key_prefix: str
    outcomes: tuple[str, ...]  # In descending precedence. For payments, the last is `pending`.
    windows_seconds: tuple[int, ...]  # In ascending order.
    hold_seconds: int  # How long the windows keep an order. A monitor also deduplicates for this long.
    is_payments: bool = True  # Only payments have records and a ledger.
    is_keyed: bool = False  # Members have the form `key, U+001F, id`, and are counted per key.

    @property
    def retention_seconds(self) -> int:
        return self.hold_seconds + _RETENTION_MARGIN_SECONDS

    @property
    def pending_retention_seconds(self) -> int:
        return max(DAY, self.retention_seconds)


class Series(NamedTuple):
    """The labels under which orders are counted. An empty `subchannel` selects the whole channel."""

    channel: str
    subchannel: str = ""
