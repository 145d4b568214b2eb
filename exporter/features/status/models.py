"""The status of one series, as the status pages and `payrate status` show it."""

from typing import NamedTuple

import msgspec

from exporter.counting.completeness import MIN_COMPLETENESS
from exporter.domain.outcomes import FEW_ORDERS
from exporter.domain.series import Series
from exporter.features.incidents.models import Incident


class WindowStatus(msgspec.Struct):
    """One series in one window. The JSON names are those of `payrate status --format=json`."""

    channel: str
    subchannel: str
    owner: str
    outcome_counts: dict[str, int] = msgspec.field(name="orders")
    completeness: float
    realtime_ratio: float | None = msgspec.field(default=None, name="realtime")
    overall_ratio: float | None = msgspec.field(default=None, name="overall")

    @property
    def series(self) -> Series:
        return Series(self.channel, self.subchannel)

    @property
    def order_count(self) -> int:
        return sum(self.outcome_counts.values())

    @property
    def failure_count(self) -> int:
        return self.outcome_counts["fail"]

    @property
    def result_count(self) -> int:
        """The denominator of the realtime ratio."""
        return self.outcome_counts["success"] + self.outcome_counts["fail"]

    def list_caveats(self) -> list[str]:
        """Returns the reasons why the ratios do not show that the series is healthy."""
        order_count = self.order_count
        if not order_count and not self.completeness:
            return ["no data"]
        caveats = []
        if not order_count:
            caveats.append("no traffic")
        elif not self.result_count:
            caveats.append("no results")
        elif self.result_count < FEW_ORDERS:
            caveats.append("few orders")
        if self.completeness < MIN_COMPLETENESS:
            caveats.append("incomplete")
        return caveats


class StatusRow(NamedTuple):
    status: WindowStatus  # in the selected window
    last_minute: WindowStatus
    firing_incidents: list[Incident]  # critical ones first; a channel also has those of its subchannels
    caveats: list[str]
    baseline_ratio: float | None  # the learned mean of the realtime ratio


class CounterRow(NamedTuple):
    """One counter of a channel. The field order is the sort order."""

    event_count: int
    channel: str
    label: str  # such as the status, or empty
