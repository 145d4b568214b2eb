"""Reads a channel's scrapes in chunks, so that memory use does not depend on the length of a backtest."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from exporter.features.backtest.interpreter.vectors import Labels, freeze_labels
from exporter.features.backtest.rule_groups import ALERTS_METRIC
from exporter.features.backtest.scrapes import ChannelScrapes, SampleSeries
from exporter.features.backtest.tick_ranges import clip_ranges, merge_ranges

_MAX_CHUNK_SAMPLES = 4_000_000
_MIN_CHUNK_TICKS = 1440
_MAX_CHUNK_TICKS = 17_280

# The tick ranges of each alert, by its labels in ALERTS.
type AlertRanges = dict[Labels, list[range]]


class Chunk(NamedTuple):
    """`series` has the samples from `first_tick`: a warm-up, and then `ticks`."""

    series: list[SampleSeries]
    first_tick: int
    ticks: range

    def slice_series(self, ticks: range) -> list[SampleSeries]:
        indexes = slice(ticks.start - self.first_tick, ticks.stop - self.first_tick)
        return [SampleSeries(name, labels, values[indexes]) for name, labels, values in self.series]


def read_chunks(scrapes: ChannelScrapes, ticks: range, warm_up_ticks: int = 0) -> Iterator[Chunk]:
    """Sizes each chunk for the series count of the previous one."""
    start_tick = ticks.start
    min_tick_count = tick_count = max(_MIN_CHUNK_TICKS, warm_up_ticks)
    while start_tick < ticks.stop:
        first_tick, stop_tick = max(0, start_tick - warm_up_ticks), min(start_tick + tick_count, ticks.stop)
        series = scrapes.read_series(first_tick, stop_tick)
        tick_count = max(
            min_tick_count, min(_MAX_CHUNK_SAMPLES // (len(series) or 1) - warm_up_ticks, _MAX_CHUNK_TICKS)
        )
        yield Chunk(series, first_tick, range(start_tick, stop_tick))
        start_tick = stop_tick


def read_selected_series(
    scrapes: ChannelScrapes, ticks: range, is_selected: Callable[[str, Mapping[str, str]], bool]
) -> list[SampleSeries]:
    """Returns all of `ticks` for each series that has a sample in them, and whose name and labels are selected."""
    all_series: dict[tuple[str, Labels], SampleSeries] = {}
    for chunk in read_chunks(scrapes, ticks):
        for name, labels, values in chunk.series:
            if is_selected(name, labels) and not np.isnan(values).all():
                key = name, freeze_labels(labels)
                if key not in all_series:
                    all_series[key] = SampleSeries(name, labels, np.full(len(ticks), np.nan))
                all_series[key].values[chunk.ticks.start - ticks.start : chunk.ticks.stop - ticks.start] = values
    return list(all_series.values())


def build_alert_series(alerts: AlertRanges, ticks: range, metric_name: str = ALERTS_METRIC) -> list[SampleSeries]:
    all_series = []
    for labels, tick_ranges in clip_alert_ranges(alerts, ticks).items():
        values = np.full(len(ticks), np.nan)
        for alert_ticks in tick_ranges:
            values[alert_ticks.start - ticks.start : alert_ticks.stop - ticks.start] = 1
        all_series.append(SampleSeries(metric_name, dict(labels), values))
    return all_series


def clip_alert_ranges(alerts: AlertRanges, ticks: range) -> AlertRanges:
    return {
        labels: clipped_ranges
        for labels, tick_ranges in alerts.items()
        if (clipped_ranges := clip_ranges(tick_ranges, ticks.start, ticks.stop))
    }


def merge_alert_ranges(all_alerts: Iterable[AlertRanges]) -> AlertRanges:
    result: AlertRanges = {}
    for alerts in all_alerts:
        for labels, tick_ranges in alerts.items():
            result.setdefault(labels, []).extend(tick_ranges)
    return {labels: merge_ranges(tick_ranges) for labels, tick_ranges in result.items() if any(tick_ranges)}
