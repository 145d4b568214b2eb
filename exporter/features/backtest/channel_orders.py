"""A channel's successes and failures at every scrape, for the reference rule and the chart."""

from math import ceil, isnan

import numpy as np

from exporter.domain.durations import MINUTE, format_duration
from exporter.domain.outcomes import OUTCOMES, SUCCESS
from exporter.features.backtest.scrapes import SampleSeries
from exporter.features.backtest.window_counts import Counts
from exporter.generate.parameters import EVALUATION_INTERVAL_SECONDS
from exporter.web.charts import LineSample

_MAX_SAMPLE_COUNT = 400
# The 1m window is drawn for a channel that has this many successes in it on average, and otherwise the 5m window.
_MIN_SUCCESSES_PER_MINUTE = 100
# The first minute is not drawn, because its few orders would set the scale. At most 1 in 10 ticks is skipped.
_WARM_UP_TICKS = MINUTE // EVALUATION_INTERVAL_SECONDS
_WARM_UP_DIVISOR = 10


class ChannelOrders:
    """A ChannelScrapes that has only those series."""

    WINDOWS_SECONDS = (MINUTE, 5 * MINUTE)

    def __init__(self, channel: str, counts: Counts) -> None:
        """`counts` is by window, then by outcome up to `fail`, then by tick."""
        self.channel = channel
        self.tick_count = counts.shape[-1]
        self._counts_by_window = dict(zip(map(format_duration, self.WINDOWS_SECONDS), counts, strict=True))

    def read_series(self, start_tick: int, stop_tick: int) -> list[SampleSeries]:
        return [
            SampleSeries(
                "payrate_orders",
                {"channel": self.channel, "window": window, "outcome": outcome},
                values[start_tick:stop_tick],
            )
            for window, counts in self._counts_by_window.items()
            for outcome, values in zip(OUTCOMES, counts, strict=False)
        ]

    def downsample_ratios(self) -> tuple[str, list[LineSample]]:
        """Returns a window, and its minimum ratio in each range of ticks, so that a short drop stays visible."""
        window = "1m" if self._counts_by_window["1m"][SUCCESS].mean() >= _MIN_SUCCESSES_PER_MINUTE else "5m"
        counts = self._counts_by_window[window]
        with np.errstate(invalid="ignore"):
            ratios = counts[SUCCESS] / counts.sum(axis=0)
        first_tick = min(_WARM_UP_TICKS, self.tick_count // _WARM_UP_DIVISOR)
        start_ticks = range(first_tick, self.tick_count, ceil(self.tick_count / _MAX_SAMPLE_COUNT))
        min_ratios = np.fmin.reduceat(ratios, start_ticks).tolist()
        return window, [
            (tick, None if isnan(ratio) else ratio) for tick, ratio in zip(start_ticks, min_ratios, strict=True)
        ]
