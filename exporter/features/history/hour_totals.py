"""Sums a file's counted results by channel and hour. Only one channel's hours are in memory at a time."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Self

from exporter.config.schema import Config
from exporter.domain.durations import HOUR
from exporter.domain.orders import Result
from exporter.domain.outcomes import OUTCOMES
from exporter.features.history.models import LIMIT_FACTOR, FileHour, HourlyCounts
from exporter.features.history.spill_file import SpillFile

MAX_CELLS_IN_MEMORY = 100_000

# A channel, an hour, a subchannel, an outcome's index and a reason.
type _Cell = tuple[str, int, str, int, str]
type _CellCount = tuple[_Cell, int]


class TooManyChannelsError(Exception):
    pass


class HourTotals:
    def __init__(self, config: Config, hour_offset_seconds: int) -> None:
        self._max_series = LIMIT_FACTOR * config.limits.series
        self._max_reasons = LIMIT_FACTOR * config.limits.labels
        self._hour_offset_seconds = hour_offset_seconds
        self._spill_file = SpillFile[str, _CellCount](_CellCount)
        self._unspilled_cells: dict[str, list[_CellCount]] = {}
        self.counts_by_channel: dict[str, HourlyCounts] = {}
        self.time_ranges_by_hour: dict[int, list[int]] = {}  # the times of the hour's first and last result

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._spill_file.__exit__(*exception_info)

    def add_results(self, results: Iterable[tuple[str, Result]]) -> None:
        """Call it once, with each result and its channel."""
        hour_offset_seconds = self._hour_offset_seconds
        time_ranges_by_hour = self.time_ranges_by_hour
        counts: defaultdict[_Cell, int] = defaultdict(int)
        for channel, result in results:
            time = result.time
            hour = time - (time - hour_offset_seconds) % HOUR  # floor_to_hour, inlined
            counts[channel, hour, result.subchannel, result.outcome_index, result.reason] += 1
            time_range = time_ranges_by_hour.get(hour)
            if time_range is None:
                time_ranges_by_hour[hour] = [time, time]
            elif time < time_range[0]:
                time_range[0] = time
            elif time > time_range[1]:
                time_range[1] = time
            if len(counts) >= MAX_CELLS_IN_MEMORY:
                for cell_channel, cells in self._collect_cells(counts).items():
                    self._spill_file.write_rows(cell_channel, cells)
        self._unspilled_cells = self._collect_cells(counts)

    def _collect_cells(self, counts: dict[_Cell, int]) -> dict[str, list[_CellCount]]:
        """Adds `counts` to the channels' totals and empties it. Returns its items by channel."""
        cells_by_channel: defaultdict[str, list[_CellCount]] = defaultdict(list)
        for cell_count in counts.items():
            cells_by_channel[cell_count[0][0]].append(cell_count)
        counts.clear()
        for channel, cells in cells_by_channel.items():
            hourly_counts = self.counts_by_channel.setdefault(channel, defaultdict(lambda: [0] * len(OUTCOMES)))
            for (_, hour, _, outcome_index, _), count in cells:
                hourly_counts[hour][outcome_index] += count
        if len(self.counts_by_channel) > self._max_series:
            raise TooManyChannelsError(f"it has more than {self._max_series:,} channels; check the `channel` column")
        return cells_by_channel

    def read_hours(self, channel: str) -> dict[int, FileHour]:
        hours = {hour: FileHour({"": list(counts)}) for hour, counts in self.counts_by_channel[channel].items()}
        subchannels: dict[str, str] = {}  # so that all hours share one string for each name
        for cells in self._read_cell_batches(channel):
            for (_, hour, subchannel, outcome_index, reason), count in cells:
                file_hour = hours[hour]
                if subchannel and (subchannel in subchannels or len(subchannels) < self._max_series):
                    counts = file_hour.counts_by_subchannel.get(subchannel)
                    if counts is None:
                        counts = [0] * len(OUTCOMES)
                        file_hour.counts_by_subchannel[subchannels.setdefault(subchannel, subchannel)] = counts
                    counts[outcome_index] += count
                if reason:
                    file_hour.add_reason(outcome_index, reason, count, self._max_reasons)
        return hours

    def _read_cell_batches(self, channel: str) -> Iterable[list[_CellCount]]:
        yield from self._spill_file.read_batches(channel)
        yield self._unspilled_cells.get(channel, [])
