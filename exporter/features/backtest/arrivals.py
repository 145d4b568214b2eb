"""Orders the events of a file by their arrival time, in a temporary file."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import tzinfo
from itertools import groupby
from typing import Self

import msgspec

from exporter.config.schema import Config
from exporter.domain.durations import HOUR
from exporter.domain.events import Event, InvalidEvent
from exporter.domain.times import MAX_TIMESTAMP, MIN_TIMESTAMP, parse_time
from exporter.features.backtest.time_ranges import EventRange, TimeRange, select_time_ranges
from exporter.features.history.spill_file import SpillFile
from exporter.generate.parameters import EVALUATION_INTERVAL_SECONDS
from exporter.ingest.classifier import EventClassifier
from exporter.ingest.decoding import get_event_decoder
from exporter.ingest.detail_values import truncate_oversized_values
from exporter.ingest.files.error_summary import ImportErrorSummary
from exporter.ingest.files.events import EventBatch, read_events
from exporter.ingest.files.records import RecordReader

# The JSON of the events that are in memory at a time, both before they are written and when they are sorted.
MAX_BUFFERED_BYTES = 8 * 1024 * 1024
_EVENT_ENCODER = msgspec.json.Encoder()
# As `now`, it resolves a local time that daylight saving repeats to the earlier instant.
_UNIX_EPOCH = 0


class _Block(msgspec.Struct, array_like=True):
    """Events in the order of the file. They are stored as JSON lines, which keep the text of their detail fields."""

    scrape_times: list[int] = []
    line_numbers: list[int] = []
    json_lines: list[bytes] = []


class ArrivalQueue:
    """Holds each event under the time of the first scrape at or after its arrival."""

    def __init__(self, config: Config, error_summary: ImportErrorSummary) -> None:
        self.ignored_event_count = 0
        self._error_summary = error_summary
        self._config = config
        self._classifier = EventClassifier(config)
        # A result that is later than its own arrival has a wrong clock, and does not advance this.
        self._latest_result_time = 0
        # These are by the hour of the scrape, counted from the Unix epoch.
        self._spill_file = SpillFile[int, _Block](_Block)
        self._buffered_blocks: defaultdict[int, _Block] = defaultdict(_Block)
        self._ranges_by_hour: dict[int, EventRange] = {}
        self._sizes_by_hour: defaultdict[int, int] = defaultdict(int)
        self._buffered_bytes = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._spill_file.__exit__(*exception_info)

    @property
    def event_count(self) -> int:
        return sum(event_range.event_count for event_range in self._ranges_by_hour.values())

    def load_records(self, records: RecordReader, report_progress: Callable[[float | None], None]) -> None:
        for batch in read_events(records):
            self._add_batch(batch)
            if self._buffered_bytes >= MAX_BUFFERED_BYTES:
                self._spill_blocks()
            report_progress(records.text_reader.progress_ratio)
        self._spill_blocks()

    def plan_time_ranges(self) -> list[TimeRange]:
        """Returns the ranges to replay. The queue must not be empty."""
        latest_result_time = _round_up_to_scrape(self._latest_result_time)
        return select_time_ranges(sorted(self._ranges_by_hour.values()), latest_result_time, self.count_events)

    def count_events(self, time_range: TimeRange) -> int:
        start, end = time_range
        event_count = 0
        for hour in self._list_hours(time_range):
            event_range = self._ranges_by_hour[hour]
            if start <= event_range.start and event_range.end <= end:
                event_count += event_range.event_count
            else:
                blocks = _read_blocks(self._spill_file, hour)
                event_count += sum(start <= time <= end for block in blocks for time in block.scrape_times)
        return event_count

    def iterate_events(self, time_range: TimeRange) -> Iterator[tuple[int, EventBatch]]:
        """Yields each batch with its scrape time, in the order of those times and then of the file."""
        for hour in self._list_hours(time_range):
            blocks = _read_blocks(self._spill_file, hour)
            is_small = self._sizes_by_hour[hour] <= MAX_BUFFERED_BYTES
            for block in [_concatenate_blocks(blocks)] if is_small else _sort_blocks(blocks):
                events = get_event_decoder(self._config.event_type).decode_lines(b"\n".join(block.json_lines))
                for scrape_time, indexes in _group_by_scrape_time(block):
                    if time_range.start <= scrape_time <= time_range.end:
                        line_numbers = [block.line_numbers[index] for index in indexes]
                        yield scrape_time, EventBatch(line_numbers, [events[index] for index in indexes])

    def _list_hours(self, time_range: TimeRange) -> list[int]:
        hours = range(time_range.start // HOUR, time_range.end // HOUR + 1)
        return [hour for hour in hours if hour in self._ranges_by_hour]

    def _add_batch(self, batch: EventBatch) -> None:
        # The loop runs for every event of the file, so a valid integer time is not parsed and allocates nothing.
        for line_number, event in zip(*batch, strict=True):
            if isinstance(event, InvalidEvent):
                self._error_summary.record_rejection(line_number, event.error)
                continue
            # A refund has no time, or that of its payment, which may be far outside the file's time range.
            if self._classifier.is_ignored(event):
                self.ignored_event_count += 1
                continue
            if type(event.time) is int and MIN_TIMESTAMP <= event.time < MAX_TIMESTAMP and event.received is None:
                arrival_time = result_time = event.time
            else:
                try:
                    arrival_time, result_time = _parse_event_times(event, self._config.timezone)
                except ValueError as error:
                    self._error_summary.record_rejection(line_number, str(error))
                    continue
                event.time = result_time
                event.received = None
            if self._latest_result_time < result_time <= arrival_time:
                self._latest_result_time = result_time
            scrape_time = _round_up_to_scrape(arrival_time)
            block = self._buffered_blocks[scrape_time // HOUR]
            block.scrape_times.append(scrape_time)
            block.line_numbers.append(line_number)
            truncate_oversized_values(event)
            json_line = _EVENT_ENCODER.encode(event)
            block.json_lines.append(json_line)
            self._buffered_bytes += len(json_line)

    def _spill_blocks(self) -> None:
        for hour, block in self._buffered_blocks.items():
            self._spill_file.write_rows(hour, [block])
            self._sizes_by_hour[hour] += sum(map(len, block.json_lines))
            start, end = min(block.scrape_times), max(block.scrape_times)
            previous = self._ranges_by_hour.get(hour, EventRange(start, end, 0))
            event_count = previous.event_count + len(block.scrape_times)
            self._ranges_by_hour[hour] = EventRange(min(start, previous.start), max(end, previous.end), event_count)
        self._buffered_blocks.clear()
        self._buffered_bytes = 0


def _read_blocks(spill_file: SpillFile[int, _Block], partition: int) -> Iterator[_Block]:
    return (block for [block] in spill_file.read_batches(partition))


def _concatenate_blocks(blocks: Iterable[_Block]) -> _Block:
    total = _Block()
    for block in blocks:
        total.scrape_times += block.scrape_times
        total.line_numbers += block.line_numbers
        total.json_lines += block.json_lines
    return total


def _group_by_scrape_time(block: _Block) -> Iterator[tuple[int, list[int]]]:
    """Yields each scrape time in ascending order, with the indexes of its events."""
    get_scrape_time = block.scrape_times.__getitem__
    for scrape_time, indexes in groupby(sorted(range(len(block.scrape_times)), key=get_scrape_time), get_scrape_time):
        yield scrape_time, list(indexes)


def _sort_blocks(blocks: Iterable[_Block]) -> Iterator[_Block]:
    """Yields blocks that each have one scrape time, in ascending order. Only one of `blocks` is in memory at a time."""
    with SpillFile[int, _Block](_Block) as spill_file:
        for block in blocks:
            for scrape_time, indexes in _group_by_scrape_time(block):
                part = _Block(
                    [scrape_time] * len(indexes),
                    [block.line_numbers[index] for index in indexes],
                    [block.json_lines[index] for index in indexes],
                )
                spill_file.write_rows(scrape_time, [part])
        for scrape_time in sorted(spill_file.list_partitions()):
            yield from _read_blocks(spill_file, scrape_time)


def _round_up_to_scrape(timestamp: int) -> int:
    return timestamp + -timestamp % EVALUATION_INTERVAL_SECONDS


def _parse_event_times(event: Event, timezone: tzinfo | None) -> tuple[int, int]:
    """Returns the arrival time and the result time. If one is missing, it defaults to the other."""
    time = None if event.time == "" else event.time
    received = None if event.received == "" else event.received
    if received is None:
        if time is None:
            raise ValueError("a replay needs `time` or `received`")
        result_time = parse_time(time, timezone, now=_UNIX_EPOCH)
        return result_time, result_time
    try:
        arrival_time = parse_time(received if type(received) is int else str(received), timezone, now=_UNIX_EPOCH)
    except ValueError as error:
        raise ValueError(f"received {error}") from None
    result_time = arrival_time if time is None else parse_time(time, timezone, now=arrival_time)
    return arrival_time, result_time
