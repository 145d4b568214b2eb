"""Records the scrapes of a real collector, and evaluates the shipped rules on them."""

import numpy as np

from exporter.features.backtest.engine import evaluate_rules
from exporter.features.backtest.scrapes import SampleSeries, Timeline
from exporter.generate.rules import RULE_FILES
from tests.support.scrapes import ArrayScrapes


class RecordedMetrics:
    """Tick 0 is at `start`, in Unix seconds."""

    def __init__(self, start):
        self.start = start
        self.tick_count = 0
        # By metric name and labels, then by tick.
        self._samples = {}

    def append_scrape(self, families):
        """Empty `families` record a failed scrape."""
        families = list(families)
        samples = [sample[:3] for family in families for sample in family.samples]
        for name, labels, value in [*samples, ("up", {}, bool(families))]:
            self._samples.setdefault((name, frozendict(labels)), {})[self.tick_count] = value
        self.tick_count += 1

    def read_series(self, stop_tick, **extra_labels):
        return [
            SampleSeries(
                name,
                {label: value for label, value in labels.items() if value} | extra_labels,
                np.array([values.get(tick, np.nan) for tick in range(stop_tick)], dtype=np.float64),
            )
            for (name, labels), values in self._samples.items()
        ]


def evaluate_recording(recording, config, file_names=RULE_FILES):
    """promtool evaluates every tick of all channels together, so the backtest's interpreter has no effect."""
    scrapes = ArrayScrapes("", recording.tick_count)
    scrapes.all_series = recording.read_series(recording.tick_count)
    timeline = Timeline.from_tick_count(recording.start, recording.tick_count)
    return evaluate_rules([scrapes], timeline, config, file_names, skips_ticks=False)
