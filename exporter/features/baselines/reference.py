"""What is normal for a series' live windows, and the samples that it is learned from."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from exporter.domain.durations import HOUR, MINUTE

# The windows that the alert rules test. Every sequence "by window" in this package has this order.
TESTED_WINDOWS_SECONDS = (MINUTE, 5 * MINUTE, HOUR)
SHORT_WINDOW, MEDIUM_WINDOW, LONG_WINDOW = range(len(TESTED_WINDOWS_SECONDS))


class WindowSample(NamedTuple):
    time: int
    hour_of_day: int  # local
    counts: Sequence[Sequence[int]]  # by window, then by outcome
    completeness: Sequence[float]  # by window
    # False if the channel's 15s window is incomplete, if the channel is below its full failover weight, or if the 5m
    # window overlaps maintenance of the series, of its channel or, for a channel, of one of its subchannels.
    is_usable: bool


class OutcomeReference(msgspec.Struct, array_like=True, gc=False):
    """Describes outcome / (outcome + success)."""

    ratios: list[float]  # by window
    dispersion: float  # the short-term variance, over a binomial's
    drift: float  # the standard deviation of the log-odds around `ratios`, including the error of that estimate
    recent_excess: float  # how far the last hour was above its ratio, or 0


class Reference(msgspec.Struct, array_like=True, gc=False):
    """Stored as a JSON array, so the order of the fields is fixed."""

    outcomes: dict[str, OutcomeReference]  # by outcome name
    order_rate: float | None  # per second, in all outcomes; a low estimate
    paid_rate: float | None  # per second
