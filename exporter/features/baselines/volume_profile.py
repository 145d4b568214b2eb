"""A series' recent volume, which follows day and night but not an outage. No I/O."""

from math import sqrt
from statistics import fmean

import msgspec

from exporter.counting.completeness import MIN_COMPLETENESS
from exporter.domain.durations import DAY
from exporter.domain.outcomes import SUCCESS
from exporter.features.baselines.reference import MEDIUM_WINDOW, SHORT_WINDOW, TESTED_WINDOWS_SECONDS, WindowSample
from exporter.generate.parameters import LOW_PAID_RATIO

_ORDER_RATE_SAMPLE_COUNT = 12
# One burst of orders is not a rate.
_MIN_ORDER_RATE_SAMPLE_COUNT = 3
_PAID_RATE_SAMPLE_COUNT = 3
_QUARTILE_COUNT = 4
_FADING_TRAFFIC_RATIO = 0.7
# Traffic at this fraction of the recent rate is excluded as lost, if the window should have had this many orders.
_LOST_TRAFFIC_RATIO = 0.15
_MIN_LOST_ORDER_COUNT = 15
_LOW_PAID_STANDARD_DEVIATIONS = 1
# After this time, the excluded level is the new normal.
_MAX_EXCLUSION_SECONDS = DAY
_DECIMAL_PLACES = 5


class VolumeProfile(msgspec.Struct, array_like=True):
    """Rates are per second, oldest first."""

    order_rates: list[float] = []
    paid_rates: list[float] = []
    sampled_at: int = 0

    @property
    def order_rate(self) -> float | None:
        """The lower quartile, or the newest rate if that is lower, so that the end of a sale is not lost traffic.

        It is 0 while traffic fades, because any lower volume may then be normal.
        """
        if len(self.order_rates) < _MIN_ORDER_RATE_SAMPLE_COUNT:
            return None
        lower_quartile = sorted(self.order_rates)[len(self.order_rates) // _QUARTILE_COUNT]
        # At a low volume, the newest sample can have the first minutes of an abrupt loss.
        is_busy = lower_quartile * TESTED_WINDOWS_SECONDS[SHORT_WINDOW] >= _MIN_LOST_ORDER_COUNT
        reliable_rates = self.order_rates if is_busy else self.order_rates[:-1]
        if reliable_rates and reliable_rates[-1] < _FADING_TRAFFIC_RATIO * lower_quartile:
            return 0
        return min(lower_quartile, self.order_rates[-1])

    @property
    def paid_rate(self) -> float | None:
        return round(fmean(self.paid_rates), _DECIMAL_PLACES) if self.paid_rates else None

    def is_paid_rate_low(self, sample: WindowSample) -> bool:
        if not self.paid_rates:
            return False
        for window_index in (SHORT_WINDOW, MEDIUM_WINDOW):
            expected_count = fmean(self.paid_rates) * TESTED_WINDOWS_SECONDS[window_index]
            margin = _LOW_PAID_STANDARD_DEVIATIONS * sqrt(expected_count)
            count = sample.counts[window_index][SUCCESS]
            if sample.completeness[window_index] >= MIN_COMPLETENESS and (
                count == 0 < expected_count or count < LOW_PAID_RATIO * expected_count - margin
            ):
                return True
        return False

    def add_sample(self, sample: WindowSample, *, has_surge: bool) -> None:
        """Uses the 5m window, or the 1m window while only that is complete.

        `has_surge` means that an outcome is far above normal. That neither adds traffic nor lowers the paid rate.
        """
        window_index = MEDIUM_WINDOW if sample.completeness[MEDIUM_WINDOW] >= MIN_COMPLETENESS else SHORT_WINDOW
        completeness = sample.completeness[window_index]
        elapsed_seconds = sample.time - self.sampled_at
        if completeness < MIN_COMPLETENESS or elapsed_seconds < TESTED_WINDOWS_SECONDS[window_index] * MIN_COMPLETENESS:
            return
        if self._is_traffic_lost(sample) and elapsed_seconds < _MAX_EXCLUSION_SECONDS:
            return
        self.sampled_at = sample.time
        counts = sample.counts[window_index]
        covered_seconds = TESTED_WINDOWS_SECONDS[window_index] * completeness
        order_rate = round(sum(counts) / covered_seconds, _DECIMAL_PLACES)
        if has_surge and self.order_rates:
            order_rate = min(order_rate, max(self.order_rates))
        self.order_rates = [*self.order_rates, order_rate][-_ORDER_RATE_SAMPLE_COUNT:]
        if not (has_surge and self.is_paid_rate_low(sample)):
            paid_rate = round(counts[SUCCESS] / covered_seconds, _DECIMAL_PLACES)
            self.paid_rates = [*self.paid_rates, paid_rate][-_PAID_RATE_SAMPLE_COUNT:]

    def _is_traffic_lost(self, sample: WindowSample) -> bool:
        order_rate = self.order_rate or 0
        for window_index in (SHORT_WINDOW, MEDIUM_WINDOW):
            expected_count = order_rate * TESTED_WINDOWS_SECONDS[window_index]
            count = sum(sample.counts[window_index])
            if expected_count >= _MIN_LOST_ORDER_COUNT and count <= _LOST_TRAFFIC_RATIO * expected_count:
                return True
        return False
