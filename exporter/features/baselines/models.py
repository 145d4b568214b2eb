"""A series' baseline, and the samples that it is computed from."""

from collections.abc import Sequence
from itertools import compress
from typing import Annotated, NamedTuple

import msgspec

HOURS_PER_DAY = 24
# A statistic for one hour of the day, or for one weekday, needs samples from this many days.
MIN_SAMPLE_DAYS = 3

# The mean and the 5th percentile of the hourly success ratio, by ratio type (`realtime` or `overall`).
type RatioStatistics = dict[str, tuple[float, float]]


class OutcomeBaseline(msgspec.Struct, array_like=True, gc=False):
    """The hourly statistics of outcome / (outcome + success). Stored as a JSON array."""

    ratios: Annotated[list[float], msgspec.Meta(min_length=1)]  # one value, or one for each local hour of the day
    drift: float  # the standard deviation of the hourly log-odds
    max_dispersion: float  # an upper bound on the short-term variance, over a binomial's


class Baseline(msgspec.Struct, array_like=True, gc=False):
    """Stored as a JSON array, so the order of the fields is fixed. `outcomes` is stored separately."""

    refresh_at: int
    hours: int  # the number of usable hours
    ratios: RatioStatistics
    outcomes: dict[str, OutcomeBaseline] = {}  # by outcome name; omits one that never occurred, except `fail`


class HourSample(NamedTuple):
    start: int
    hour_of_week: int
    counts: list[int]


class HourlyRatios(NamedTuple):
    """One ratio, `counts[i] / totals[i]`, in each of `hours`, which are in time order. No total is 0."""

    hours: list[HourSample]
    counts: list[int]  # of the adverse outcomes, so an outage raises the ratio
    totals: list[int]

    def select_hours(self, selectors: Sequence[object]) -> HourlyRatios:
        """Returns the hours whose selector is true."""
        return HourlyRatios(
            list(compress(self.hours, selectors)),
            list(compress(self.counts, selectors)),
            list(compress(self.totals, selectors)),
        )
