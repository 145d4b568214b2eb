"""The alerts of one simulated channel. Times are seconds from its first scrape."""

from enum import StrEnum
from typing import NamedTuple

from bench.fleet.model import ChannelModel


class Rule(StrEnum):
    PAYRATE = "payrate"
    PLAIN = "Plain rule"
    BURN_RATE = "Burn rate"


class Alert(NamedTuple):
    start: int
    end: int
    name: str
    subchannel: str = ""

    def __str__(self) -> str:
        subchannel = f" ({self.subchannel})" if self.subchannel else ""
        return f"{self.name}{subchannel} from {self.start} s to {self.end} s"


class ChannelAlerts(NamedTuple):
    """Each list is in order of start time."""

    model: ChannelModel
    pages: dict[Rule, list[Alert]]
    warnings: list[Alert]  # payrate's

    @property
    def incident_start(self) -> int:
        return self.model.incidents[0].start

    def list_incident_pages(self, rule: Rule) -> list[Alert]:
        """Omits the pages that started before the first incident."""
        return [page for page in self.pages[rule] if page.start >= self.incident_start]

    def find_delay(self, rule: Rule) -> int | None:
        """Returns the seconds from the start of the first incident to the next page."""
        pages = self.list_incident_pages(rule)
        return pages[0].start - self.incident_start if pages else None

    def is_firing_before_incident(self, rule: Rule) -> bool:
        return any(page.start < self.incident_start < page.end for page in self.pages[rule])
