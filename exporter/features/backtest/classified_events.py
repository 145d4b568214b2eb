"""Classifies events as the sidecar would have at their arrival, and partitions them by channel in a temporary file."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Self

import msgspec

from exporter.config.schema import Config
from exporter.counting.models import EventRow
from exporter.features.backtest.series_limit import SeriesLimiter
from exporter.features.history.spill_file import SpillFile
from exporter.ingest.classifier import EventClassifier
from exporter.ingest.files.error_summary import ImportErrorSummary
from exporter.ingest.files.events import EventBatch

MAX_BUFFERED_EVENTS = 50_000


class Arrival(msgspec.Struct, array_like=True, gc=False):
    """Events of one channel that arrived before the same scrape."""

    time: int
    rows: list[EventRow]
    counter_increments: dict[str, int]


class ClassifiedEvents:
    def __init__(self, config: Config, series_limiter: SeriesLimiter, error_summary: ImportErrorSummary) -> None:
        self.row_counts = Counter[str]()  # by channel
        self._classifier = EventClassifier(config)
        self._series_limiter = series_limiter
        self._error_summary = error_summary
        self._spill_file = SpillFile[str, Arrival](Arrival)
        self._buffered_arrivals: defaultdict[str, list[Arrival]] = defaultdict(list)
        self._buffered_event_count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._spill_file.__exit__(*exception_info)

    def add_events(self, now: int, event_batch: EventBatch) -> None:
        """`now` must not decrease from call to call."""
        line_numbers, events = event_batch
        batch = self._classifier.create_batch(now)
        ingest_result = batch.add_events(events)
        if refused_series := self._series_limiter.register_series(batch.all_series, now):
            batch = self._classifier.create_batch(now, refused_series)
            ingest_result = batch.add_events(events)
        self._error_summary.record_ingest_result(line_numbers, ingest_result)
        for channel, rows in batch.rows.items():
            self._buffered_arrivals[channel].append(Arrival(now, rows, batch.counters[channel]))
        self._buffered_event_count += len(events)
        if self._buffered_event_count >= MAX_BUFFERED_EVENTS:
            self.flush_events()

    def flush_events(self) -> None:
        """Call it after the last `add_events`."""
        for channel, arrivals in self._buffered_arrivals.items():
            self._spill_file.write_rows(channel, arrivals)
            self.row_counts[channel] += sum([len(arrival.rows) for arrival in arrivals])
        self._buffered_arrivals.clear()
        self._buffered_event_count = 0

    def iterate_arrivals(self, channel: str) -> Iterator[Arrival]:
        """Yields them in the order of their times."""
        for arrivals in self._spill_file.read_batches(channel):
            yield from arrivals
