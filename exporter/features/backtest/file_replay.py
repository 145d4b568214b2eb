"""Reads, orders and classifies the events of a backtest, and then gives the scrapes of one channel at a time."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from exporter.config.schema import Config
from exporter.domain.durations import format_duration
from exporter.domain.errors import PayrateError
from exporter.domain.times import format_time
from exporter.features.backtest.arrivals import ArrivalQueue
from exporter.features.backtest.classified_events import ClassifiedEvents
from exporter.features.backtest.history_file import HistoryStore
from exporter.features.backtest.models import BacktestRequest
from exporter.features.backtest.order_replay import replay_orders
from exporter.features.backtest.replayed_scrapes import ReplayedScrapes
from exporter.features.backtest.result_file import ResultFile, SharedResultFile
from exporter.features.backtest.scrapes import Timeline
from exporter.features.backtest.series_limit import SeriesLimiter
from exporter.features.backtest.time_ranges import TimeRange
from exporter.features.history.spill_file import SpillFile
from exporter.ingest.files.error_summary import ImportErrorSummary
from exporter.ingest.files.records import open_records
from exporter.ingest.mapping import create_event_mapper

_MAX_QUOTED_ERRORS = 3

# Takes the name of a stage, and its completed fraction if that is known.
type ProgressCallback = Callable[[str, float | None], None]


class FileReplay:
    """The input of a backtest. Its temporary files last until `exit_stack` closes."""

    def __init__(
        self, request: BacktestRequest, config: Config, exit_stack: ExitStack, report_progress: ProgressCallback
    ) -> None:
        self._config = config
        series_limiter = SeriesLimiter(config)
        self._history = exit_stack.enter_context(HistoryStore(config, series_limiter))
        self._shared_file: SharedResultFile = exit_stack.enter_context(SpillFile(bytes))
        self.error_summary = ImportErrorSummary()
        self._events = exit_stack.enter_context(ClassifiedEvents(config, series_limiter, self.error_summary))

        with ArrivalQueue(config, self.error_summary) as queue:
            _load_events(request, config, queue, partial(report_progress, "Reading"))
            _require_events(request, queue.event_count, self.error_summary)
            self.time_ranges = queue.plan_time_ranges()
            _validate_duration(request, config, self.time_ranges)
            self.timeline = Timeline(self.time_ranges)
            self.history_summary = None
            if request.history_file:
                report_progress("Learning", None)
                self.history_summary = asyncio.run(
                    self._history.import_file(
                        request.history_file, request.encoding, request.source_name, self.timeline.start
                    )
                )
            replayed_count = sum(map(queue.count_events, self.time_ranges))
            accepted_count = self._classify_events(queue, replayed_count, partial(report_progress, "Classifying"))
            _require_events(request, accepted_count, self.error_summary)
            self.event_count = accepted_count + queue.ignored_event_count
            self.excluded_event_count = queue.event_count - replayed_count
        # A channel that is only in the config or the history would alert on missing traffic, so it is omitted.
        self.channels = sorted(self._events.row_counts)

    def replay_channel(self, channel: str) -> ReplayedScrapes:
        """Call it once for each channel."""
        result_file = ResultFile(channel, self._config.dimensions, self._shared_file)
        arrivals = self._events.iterate_arrivals(channel)
        replay_orders(arrivals, self._events.row_counts[channel], self._config, result_file)
        return ReplayedScrapes(result_file, self._config, self.timeline, self._history.read_history(channel))

    def _classify_events(self, queue: ArrivalQueue, event_count: int, report_progress: Callable[[float], None]) -> int:
        """Returns how many of the `event_count` events in the time ranges are accepted."""
        earlier_rejection_count = self.error_summary.rejected_count
        classified_count = 0
        for time_range in self.time_ranges:
            for scrape_time, batch in queue.iterate_events(time_range):
                self._events.add_events(scrape_time, batch)
                classified_count += len(batch.events)
                report_progress(classified_count / event_count)
        self._events.flush_events()
        return event_count - (self.error_summary.rejected_count - earlier_rejection_count)


def _load_events(
    request: BacktestRequest, config: Config, queue: ArrivalQueue, report_progress: Callable[[float | None], None]
) -> None:
    mapper = create_event_mapper(config, request.source_name)
    with open_records(request.events_file, request.encoding, mapper=mapper, event_type=config.event_type) as records:
        queue.load_records(records, report_progress)


def _require_events(request: BacktestRequest, event_count: int, error_summary: ImportErrorSummary) -> None:
    if not event_count:
        causes = "".join(f"\n  {message}" for message in error_summary.error_messages[:_MAX_QUOTED_ERRORS])
        raise PayrateError(f"{request.events_file} holds no usable event{causes}")


def _validate_duration(request: BacktestRequest, config: Config, time_ranges: list[TimeRange]) -> None:
    if sum(end - start for start, end in time_ranges) > request.max_duration_seconds:
        start_text = format_time(time_ranges[0].start, config.timezone)
        end_text = format_time(time_ranges[-1].end, config.timezone)
        raise PayrateError(
            f"{request.events_file} runs from {start_text} to {end_text}, "
            f"which is over {format_duration(request.max_duration_seconds)}; "
            "shorten it, or raise --longest"
        )
