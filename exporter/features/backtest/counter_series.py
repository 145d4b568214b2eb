"""A channel's counters at each scrape, under the names and labels that the exporter gives them."""

from collections.abc import Iterator, Mapping
from math import nan

import numpy as np

from exporter.counting.metrics import build_counter_metrics
from exporter.features.backtest.counted_results import CounterIncrements
from exporter.features.backtest.scrapes import SampleSeries
from exporter.features.backtest.step_series import SeriesKey, index_samples
from exporter.features.backtest.window_counts import Times

# No alert rule reads it, and a replay does not count its fields.
_OMITTED_METRIC_NAME = "payrate_results_total"


class CounterSeriesSet:
    def __init__(self, channel: str, counters: Mapping[str, CounterIncrements]) -> None:
        # The exporter has these before their first increment.
        self._required_keys = index_samples(build_counter_metrics([(channel, {})])).keys()
        fields_by_key: dict[SeriesKey, list[str]] = {key: [] for key in self._required_keys}
        for field in counters:
            for key, value in index_samples(build_counter_metrics([(channel, {field: 1})])).items():
                if value:
                    fields_by_key.setdefault(key, []).append(field)
        self._totals = {
            key: _accumulate_increments([counters[field] for field in fields])
            for key, fields in fields_by_key.items()
            if key[0] != _OMITTED_METRIC_NAME
        }

    def read_series(self, times: Times) -> Iterator[SampleSeries]:
        for key, (increment_times, totals) in self._totals.items():
            values = totals[np.searchsorted(increment_times, times, side="right") - 1].astype(np.float64)
            if key not in self._required_keys:
                values[values == 0] = nan
            name, labels = key
            yield SampleSeries(name, dict(labels), values)


def _accumulate_increments(all_increments: list[CounterIncrements]) -> tuple[Times, Times]:
    """Returns the sorted times, from 0, and the total at each."""
    times = np.concatenate([[0], *(increments.times for increments in all_increments)], dtype=np.int64)
    counts = np.concatenate([[0], *(increments.counts for increments in all_increments)], dtype=np.int64)
    order = np.argsort(times, kind="stable")
    return times[order], counts[order].cumsum()
