"""Counts a file of events by the same rules as live events."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from functools import lru_cache

from exporter.config.schema import Config
from exporter.domain.durations import HOUR
from exporter.domain.events import Event, InvalidEvent
from exporter.domain.times import get_hour_offset_seconds
from exporter.features.history.dates import is_date_only, parse_to_noon
from exporter.features.history.detail_totals import DetailTotals
from exporter.features.history.hour_totals import HourTotals, TooManyChannelsError
from exporter.features.history.models import FileCounts
from exporter.features.history.order_merging import KeyedResult, merge_orders
from exporter.ingest.classifier import EventClassifier, PaymentBatch
from exporter.ingest.files.events import read_events
from exporter.ingest.files.records import RecordReader

_TIME_COLUMNS = ("time", "date", "day")  # in order of preference
_NOON_CACHE_SIZE = 4096
_UNDATED_EVENT = InvalidEvent("an event in a history needs `time`")


@contextmanager
def count_event_file(
    config: Config, records: RecordReader, now: int, default_day: date | None, *, should_sum_details: bool
) -> Iterator[FileCounts]:
    """`default_day` applies only if the file has no time or date column."""
    time_column = next((column for column in _TIME_COLUMNS if column in records.field_names), None)
    if not records.mapper:
        records.field_names = ["time" if column == time_column else column for column in records.field_names]
    file_counts = FileCounts()
    row_reader = _EventRowReader(file_counts, config, now, None if time_column else default_day)
    hour_offset_seconds = get_hour_offset_seconds(config.timezone, now)
    with HourTotals(config, hour_offset_seconds) as totals, DetailTotals(hour_offset_seconds) as detail_totals:
        results = merge_orders(row_reader.read_batches(records))
        try:
            totals.add_results(detail_totals.record_results(results) if should_sum_details else results)
        except TooManyChannelsError as error:
            raise records.text_reader.make_error(str(error)) from None
        file_counts.counts_by_channel = totals.counts_by_channel
        file_counts.read_hours = totals.read_hours
        file_counts.read_tables = detail_totals.read_tables
        file_counts.time_ranges_by_hour = totals.time_ranges_by_hour
        file_counts.ambiguous_hours = _find_ambiguous_hours(config, set(totals.time_ranges_by_hour))
        for hourly_counts in totals.counts_by_channel.values():
            for counts in hourly_counts.values():
                file_counts.status_outcomes.update(index for index, count in enumerate(counts) if count)
        yield file_counts


def _find_ambiguous_hours(config: Config, hours: set[int]) -> set[tuple[int, int]]:
    """A repeated local time is parsed as its second occurrence, so a file of local times has nothing in the first."""
    timezones = {config.timezone, *(source.timezone for source in config.sources.values())} - {None}
    return {
        (hour - HOUR, hour)
        for hour in hours
        if hour - HOUR not in hours and any(datetime.fromtimestamp(hour, timezone).fold for timezone in timezones)
    }


class _EventRowReader:
    """Classifies a file's events, and records its rejections and its time resolution in `file_counts`."""

    def __init__(self, file_counts: FileCounts, config: Config, now: int, default_day: date | None) -> None:
        self._file_counts = file_counts
        self._now = now
        self._default_day = default_day
        self._classifier = EventClassifier(config)
        self._parse_to_noon = lru_cache(maxsize=_NOON_CACHE_SIZE)(
            lambda text: parse_to_noon(text, config.timezone, now)
        )

    def read_batches(self, records: RecordReader) -> Iterator[list[KeyedResult]]:
        has_valid_event = False
        for line_numbers, events in read_events(records):
            if not has_valid_event:
                self._detect_time_resolution(events)
            timed_events = self._assign_times(events)
            batch = PaymentBatch(self._classifier, self._now)
            ingest_result = batch.add_events(timed_events)
            self._file_counts.error_summary.record_ingest_result(line_numbers, ingest_result)
            for rejection in ingest_result.rejected:
                if timed_events[rejection.index] is _UNDATED_EVENT:
                    self._file_counts.mark_undated_rejection(line_numbers[rejection.index], rejection.error)
            has_valid_event = has_valid_event or any(batch.rows.values())
            yield [
                ((channel, order_id, attempt_id), result)
                for channel, rows in batch.rows.items()
                for order_id, attempt_id, result, _ in rows
            ]

    def _detect_time_resolution(self, events: Sequence[Event | InvalidEvent]) -> None:
        """The first batch with a valid event determines whether the file has times, only dates, or neither."""
        times = [time for event in events if isinstance(event, Event) and (time := event.time or event.received)]
        if times:
            self._file_counts.has_dates = True
            self._file_counts.has_hours = not all(map(is_date_only, times))
        else:
            # Without a default day, each event is rejected for its missing time.
            self._file_counts.has_dates = self._default_day is None
            self._file_counts.has_hours = self._default_day is None

    def _assign_times(self, events: Sequence[Event | InvalidEvent]) -> list[Event | InvalidEvent]:
        if self._file_counts.has_hours:
            # The condition is inline, so that an event with a time costs no call.
            return [
                self._assign_arrival_time(event) if isinstance(event, Event) and not event.time else event
                for event in events
            ]
        default_day = None if self._file_counts.has_dates else self._default_day
        return [self._assign_noon(event, default_day) if isinstance(event, Event) else event for event in events]

    def _assign_arrival_time(self, event: Event) -> Event | InvalidEvent:
        event.time = event.received
        return event if event.time or self._classifier.is_ignored(event) else _UNDATED_EVENT

    def _assign_noon(self, event: Event, default_day: date | None) -> Event | InvalidEvent:
        try:
            event.time = self._parse_to_noon(str(event.time or event.received or default_day or ""))
        except ValueError as error:
            return event if self._classifier.is_ignored(event) else InvalidEvent(str(error))
        return event
