"""The scrapes of a simulated channel: the backtest's, with the model's maintenance, backlog and failed scrapes."""

from functools import partial

import numpy as np

from bench.fleet.model import EMPTY_RANGE, ChannelModel, TimeRange
from bench.fleet.traffic import Traffic
from exporter.config.schema import Channel, Config
from exporter.features.backtest.channel_state import ChannelState
from exporter.features.backtest.replayed_scrapes import ReplayedScrapes
from exporter.features.backtest.scrapes import SampleSeries, Timeline
from exporter.features.backtest.window_counts import Counts, Times
from exporter.features.maintenance.config import MaintenanceConfig
from exporter.generate.parameters import EVALUATION_INTERVAL_SECONDS

# With `has_flaky_scrapes`, one scrape in this many fails.
_FLAKY_SCRAPE_PERIOD = 4


class _BackloggedState(ChannelState):
    """The seconds of a backlog are not covered until the source has caught up."""

    def __init__(self, backlog: TimeRange, *arguments) -> None:
        super().__init__(*arguments)
        self._backlog = backlog

    def compute_completeness(self, times: Times, window_seconds: int) -> Counts:
        start, end = self._backlog
        missing_seconds = np.where(times < end, np.clip(times - start, 0, None), 0)
        return np.clip(super().compute_completeness(times, window_seconds) - missing_seconds / window_seconds, 0, None)


class SimulatedScrapes:
    """A ChannelScrapes that holds every sample, so that each rule set reads them at no further cost."""

    def __init__(self, model: ChannelModel, traffic: Traffic) -> None:
        self.channel = traffic.results.channel
        self.tick_count = model.duration_seconds // EVALUATION_INTERVAL_SECONDS
        backlog = tuple(model.start_timestamp + time for time in model.source_backlog)
        scrapes = ReplayedScrapes(
            traffic.results,
            _build_config(model, self.channel),
            Timeline.from_tick_count(model.start_timestamp, self.tick_count),
            traffic.history,
            state_factory=partial(_BackloggedState, backlog),
        )
        self._all_series = scrapes.read_series(0, self.tick_count)

        ticks = np.arange(self.tick_count)
        times = ticks * EVALUATION_INTERVAL_SECONDS
        outage_start, outage_end = model.scrape_outage
        has_failed = (times >= outage_start) & (times < outage_end)
        if model.has_flaky_scrapes:
            has_failed |= (ticks + 1) % _FLAKY_SCRAPE_PERIOD == 0
        for series in self._all_series:
            series.values[has_failed] = 0 if series.name == "up" else np.nan

    def read_series(self, start_tick: int, stop_tick: int) -> list[SampleSeries]:
        return [series._replace(values=series.values[start_tick:stop_tick]) for series in self._all_series]


def _build_config(model: ChannelModel, channel: str) -> Config:
    if model.maintenance == EMPTY_RANGE:
        return Config()
    start, end = (str(model.start_timestamp + time) for time in model.maintenance)
    window = MaintenanceConfig(start, end, subchannel=model.maintenance_subchannel)
    return Config(channels={channel: Channel(maintenance=[window])})
