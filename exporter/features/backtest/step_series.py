"""Series whose values change rarely, stored as the ticks at which they change."""

from array import array
from collections.abc import Iterable, Iterator
from math import nan

import numpy as np
from prometheus_client import Metric

from exporter.features.backtest.scrapes import SampleSeries

# A metric's name, and the items of its labels.
type SeriesKey = tuple[str, tuple[tuple[str, str], ...]]


def index_samples(families: Iterable[Metric]) -> dict[SeriesKey, float]:
    return {
        (sample.name, tuple(sample.labels.items())): sample.value for family in families for sample in family.samples
    }


class StepSeriesSet:
    def __init__(self) -> None:
        self._steps: dict[SeriesKey, tuple[array[int], array[float]]] = {}

    def record_samples(self, tick: int, families: Iterable[Metric]) -> None:
        """Replaces all samples from `tick` on. `tick` must not decrease from call to call."""
        values_by_key = index_samples(families)
        for key in values_by_key.keys() - self._steps.keys():
            self._steps[key] = array("q", [0]), array("d", [nan])
        for key, (ticks, values) in self._steps.items():
            ticks.append(tick)
            values.append(values_by_key.get(key, nan))

    def read_series(self, start_tick: int, stop_tick: int) -> Iterator[SampleSeries]:
        for (name, labels), (ticks, values) in sorted(self._steps.items()):
            step_lengths = np.diff(np.clip(ticks, start_tick, stop_tick), append=stop_tick)
            yield SampleSeries(name, dict(labels), np.repeat(values, step_lengths))
