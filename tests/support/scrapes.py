"""A channel's scrapes, from arrays."""

import numpy as np
import yaml

from exporter.features.backtest.scrapes import SampleSeries


class ArrayScrapes:
    def __init__(self, channel, tick_count):
        self.channel = channel
        self.tick_count = tick_count
        self.all_series = []

    def add_series(self, name, values, **labels):
        values = np.broadcast_to(np.asarray(values, dtype=np.float64), self.tick_count)
        self.all_series.append(SampleSeries(name, {"channel": self.channel, **labels}, values))
        return self

    def read_series(self, start_tick, stop_tick):
        assert 0 <= start_tick < stop_tick <= self.tick_count
        return [series._replace(values=series.values[start_tick:stop_tick]) for series in self.all_series]


def build_rule_files(rules_by_interval):
    groups = [{"name": interval, "interval": interval, "rules": rules} for interval, rules in rules_by_interval.items()]
    return {"rules.yml": yaml.safe_dump({"groups": groups})}
