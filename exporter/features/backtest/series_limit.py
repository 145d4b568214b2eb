"""Applies `limits.series` in memory, as register_series.lua does in Redis."""

from collections import OrderedDict
from collections.abc import Iterable

from exporter.config.schema import Config
from exporter.domain.series import Series


class SeriesLimiter:
    def __init__(self, config: Config) -> None:
        self._config = config
        # When each active series was last registered, the oldest first.
        self._registration_times = OrderedDict[Series, int]()

    def register_series(self, candidates: Iterable[Series], now: int) -> set[Series]:
        """Returns the series that the limit refuses. `now` must not decrease from call to call."""
        registration_times = self._registration_times
        while registration_times and next(iter(registration_times.values())) <= now - self._config.limits.idle:
            registration_times.popitem(last=False)
        new_series = []
        for series in candidates:
            if series in registration_times:
                registration_times[series] = now
                registration_times.move_to_end(series)
            else:
                new_series.append(series)
        refused_series = set()
        # Sorting puts each channel before its subchannels.
        for series in sorted(new_series):
            if self._can_register(series):
                registration_times[series] = now
            else:
                refused_series.add(series)
        return refused_series

    def _can_register(self, series: Series) -> bool:
        has_capacity = len(self._registration_times) < self._config.limits.series
        if series.subchannel:
            return has_capacity and Series(series.channel) in self._registration_times
        return has_capacity or series.channel in self._config.channels
