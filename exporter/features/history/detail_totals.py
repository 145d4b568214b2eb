"""Sums a file's dimensions and amounts into hourly tables. Only one channel's tables are in memory at a time."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Self

from exporter.domain.orders import AMOUNT_FIELD, LATENCY_FIELD, Details, Result
from exporter.domain.outcomes import OUTCOMES
from exporter.domain.times import floor_to_hour
from exporter.features.history.spill_file import SpillFile
from exporter.features.slices.ledger_tables import Resolution, Table, add_amounts
from exporter.features.slices.models import OTHER_VALUE

MAX_ROWS_IN_MEMORY = 50_000
# While the most frequent values are sought, the rare ones are dropped whenever a dimension has this many.
_MAX_CANDIDATE_VALUES = 50_000
_RETAINED_CANDIDATE_VALUES = 5_000

# A result's time, its outcome's index and its details.
type _Row = tuple[int, int, Details]


class DetailTotals:
    def __init__(self, hour_offset_seconds: int) -> None:
        self._spill_file = SpillFile[str, _Row](_Row)
        self._hour_offset_seconds = hour_offset_seconds
        self._rows_by_channel: defaultdict[str, list[_Row]] = defaultdict(list)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._spill_file.__exit__(*exception_info)

    def record_results(self, results: Iterable[tuple[str, Result]]) -> Iterator[tuple[str, Result]]:
        """Passes on `results`, each with its channel."""
        rows_by_channel = self._rows_by_channel
        for index, channel_result in enumerate(results, 1):
            channel, result = channel_result
            if result.details:
                rows_by_channel[channel].append((result.time, result.outcome_index, result.details))
            if index % MAX_ROWS_IN_MEMORY == 0:
                for row_channel, rows in rows_by_channel.items():
                    self._spill_file.write_rows(row_channel, rows)
                rows_by_channel.clear()
            yield channel_result

    def read_tables(self, channel: str) -> dict[int, dict[str, Table]]:
        """Returns the tables by hour, then by name."""
        listed_values = self._find_frequent_values(channel)
        tables_by_hour: defaultdict[int, dict[str, Table]] = defaultdict(lambda: defaultdict(dict))
        amounts: defaultdict[tuple[int, int], list[str]] = defaultdict(list)  # by hour and outcome index
        amount_count = 0
        for rows in self._read_batches(channel):
            for time, outcome_index, details in rows:
                hour = floor_to_hour(time, self._hour_offset_seconds)
                tables = tables_by_hour[hour]
                for name, value in details.items():
                    if name == AMOUNT_FIELD:
                        amounts[hour, outcome_index].append(str(value))
                    elif name != LATENCY_FIELD:
                        row_name = listed_values[name].get(value, OTHER_VALUE)
                        if (counts := tables[name].get(row_name)) is None:
                            counts = tables[name][row_name] = [0] * len(OUTCOMES)
                        counts[outcome_index] += 1
            amount_count += len(rows)
            if amount_count >= MAX_ROWS_IN_MEMORY:
                _move_amounts(amounts, tables_by_hour)
                amount_count = 0
        _move_amounts(amounts, tables_by_hour)
        return tables_by_hour

    def _find_frequent_values(self, channel: str) -> dict[str, dict[object, str]]:
        """Returns as many values of each dimension as a day's table can have. Each maps to one shared string."""
        counts_by_name: defaultdict[str, Counter[str | int | None]] = defaultdict(Counter)
        for rows in self._read_batches(channel):
            all_details = [details for _, _, details in rows]
            for name in set().union(*all_details) - {AMOUNT_FIELD, LATENCY_FIELD}:
                counts = counts_by_name[name]
                counts.update([details[name] for details in all_details if name in details])
                if len(counts) > _MAX_CANDIDATE_VALUES:
                    counts_by_name[name] = Counter(dict(counts.most_common(_RETAINED_CANDIDATE_VALUES)))
        return {
            name: {value: str(value) for value, _ in counts.most_common(Resolution.DAY.max_values)}
            for name, counts in counts_by_name.items()
        }

    def _read_batches(self, channel: str) -> Iterator[list[_Row]]:
        yield from self._spill_file.read_batches(channel)
        yield self._rows_by_channel.get(channel, [])


def _move_amounts(amounts: dict[tuple[int, int], list[str]], tables_by_hour: dict[int, dict[str, Table]]) -> None:
    """Empties `amounts`."""
    for (hour, outcome_index), hour_amounts in amounts.items():
        add_amounts(tables_by_hour[hour][AMOUNT_FIELD], hour_amounts, outcome_index, 1)
    amounts.clear()
