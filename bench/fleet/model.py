"""The parameters of a simulated channel. Times are seconds from the first scrape, and negative in the history."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from enum import StrEnum
from math import exp
from typing import NamedTuple

from exporter.domain.durations import HOUR, MINUTE

type TimeRange = tuple[int, int]

EMPTY_RANGE = (0, 0)
SPIKE_SECONDS = 15
_MONDAY_MIDNIGHT = int(datetime(2027, 1, 4, tzinfo=UTC).timestamp())


class Clustering(StrEnum):
    """All but NONE give the failure ratio about three times the variance of a binomial distribution."""

    NONE = "none"
    BURSTS = "bursts"  # failures come in bursts, as when a customer tries again with a new order
    FLUCTUATIONS = "fluctuations"  # the failure ratio is redrawn twice a minute
    RUNS = "runs"  # all orders come in runs with one outcome, which also triples the variance of the volume


class Subchannel(NamedTuple):
    name: str  # empty for the orders that have no subchannel
    share: float
    log_odds_offset: float = 0  # is added to the log-odds of a failure


@dataclass(frozen=True)
class Incident:
    """Applies to the orders that are created in [start, end)."""

    start: int
    end: int
    subchannel: str | None = None  # None affects the whole channel
    success_factor: float = 1  # multiplies the successes; the others fail
    volume_factor: float = 1
    outcome_ratios: Mapping[str, float] = frozendict()  # the ratio of orders that each outcome takes over, in order
    clock_lag_seconds: int = 0
    delivery_delay_seconds: int = 0  # of results
    success_delay_seconds: int = 0

    def __str__(self) -> str:
        return _format_changed_fields(self)


@dataclass(frozen=True, kw_only=True)
class ChannelModel:
    """Equal models give equal traffic."""

    seed: int = 0
    duration_seconds: int
    history_hours: int = 0
    start_hour_of_week: int = 2 * 24 + 12

    order_rate: float  # per second, at the peak hour of a weekday
    peak_hour: float = 14
    night_volume_factor: float = 1  # 12 hours from the peak
    weekend_volume_factor: float = 1
    volume_drift: float = 0.1  # the standard deviation between hours of the logarithm of the volume
    volume_profile: tuple[tuple[int, float], ...] = ((0, 1),)  # (time, factor), interpolated linearly

    success_ratio: float = 0.96  # the median of success / (success + fail), after retries
    drift: float = 0.2  # the standard deviation between hours of each outcome's log-odds
    drift_correlation_seconds: int = HOUR
    daily_log_odds_amplitude: float = 0  # failures are most likely at night
    clustering: Clustering = Clustering.NONE
    spikes_per_day: float = 0
    subchannels: tuple[Subchannel, ...] = (Subchannel("", 1),)

    # Ratios of all orders.
    declined_ratio: float = 0
    closed_ratio: float = 0
    unknown_ratio: float = 0
    abandoned_ratio: float = 0  # these stay pending

    payment_seconds: float = 0  # the mean time from creation to result; if positive, `pending` is sent at creation
    lag_seconds: float = 0  # the mean delivery lag of every event
    success_lag_seconds: int = 0  # is added to the lag of successes
    retry_ratio: float = 0  # the ratio of failed first attempts that are then paid
    retry_seconds: float = MINUTE  # the mean time from the failure to the payment
    resend_ratio: float = 0

    incidents: tuple[Incident, ...] = ()
    source_backlog: TimeRange = EMPTY_RANGE  # events that are sent in this range arrive at its end
    maintenance: TimeRange = EMPTY_RANGE
    maintenance_subchannel: str = ""
    scrape_outage: TimeRange = EMPTY_RANGE
    has_flaky_scrapes: bool = False

    @property
    def start_timestamp(self) -> int:
        return _MONDAY_MIDNIGHT + self.start_hour_of_week * HOUR

    @property
    def failure_ratio(self) -> float:
        """The normal ratio of the whole channel, without drift and the daily pattern."""
        odds = 1 / self.success_ratio - 1
        return sum(share / (1 + exp(-offset) / odds) for _, share, offset in self.subchannels)

    def __str__(self) -> str:
        return _format_changed_fields(self)


def _format_changed_fields(record: Incident | ChannelModel) -> str:
    """Omits the fields that have their default value."""
    arguments = []
    for field in fields(record):
        value = getattr(record, field.name)
        if value != field.default:
            text = f"({', '.join(map(str, value))},)" if isinstance(value, tuple) else value
            arguments.append(f"{field.name}={text}")
    return f"{type(record).__name__}({', '.join(arguments)})"
