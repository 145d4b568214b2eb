"""Batches the events of sources for Redis. The events that are waiting when a writer is free become its next batch."""

import asyncio
import time
from bisect import bisect_right
from collections import deque
from collections.abc import Awaitable, Callable, Container, Mapping, Sequence, Set
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

from exporter.counting.models import WriteReport
from exporter.counting.orders import OrderRepository
from exporter.domain.errors import release_tracebacks
from exporter.domain.events import Event, InvalidEvent
from exporter.domain.series import Series
from exporter.ingest.batch import Batch, Classifier, IngestResult
from exporter.ingest.classifier import EventClassifier
from exporter.ingest.heartbeat import Heartbeat
from exporter.ingest.mapping import create_payment_decoder
from exporter.ingest.messages import MessageDecoder
from exporter.ingest.registration import SeriesRegistrar
from exporter.ingest.source import Source
from exporter.storage.context import StorageContext
from exporter.storage.errors import ShardUnavailableError, StorageUnavailableError

MAX_BATCH_EVENTS = 5000
# With two, Python prepares one batch while Redis writes the other.
MAX_WRITERS = 2

# Returns the raw message of the event at an index.
type MessageGetter = Callable[[int], bytes]
# Takes the seconds that one write to Redis took.
type WriteObserver = Callable[[float], None]
# Takes a batch's rows, its counters and its time.
type BatchWriter = Callable[[Mapping[str, Sequence[Any]], Mapping[str, Mapping[str, int]], int], Awaitable[WriteReport]]


class PipelineSpec[EventT](NamedTuple):
    """The stages that depend on the type of event."""

    storage: StorageContext
    create_decoder: Callable[[str], MessageDecoder[EventT]]  # takes the name of a source in `storage.config`
    classifier: Classifier[EventT]
    record_events: BatchWriter


def build_payment_spec(storage: StorageContext) -> PipelineSpec[Event]:
    create_decoder = partial(create_payment_decoder, storage.config)
    return PipelineSpec(
        storage, create_decoder, EventClassifier(storage.config), OrderRepository(storage).record_events
    )


class QueueFullError(StorageUnavailableError):
    pass


class _Submission[EventT](NamedTuple):
    source: Source
    events: Sequence[EventT | InvalidEvent]
    result: asyncio.Future[IngestResult]
    get_message: MessageGetter | None
    first_index: int  # of `events` in the caller's sequence


class Pipeline[EventT]:
    def __init__(self, spec: PipelineSpec[EventT], observe_write: WriteObserver = lambda _: None) -> None:
        self._spec = spec
        self._observe_write = observe_write
        self._registrar = SeriesRegistrar(spec.storage)
        self.heartbeat = Heartbeat(spec.storage, self._restore_registry)
        self.queued_event_count = 0  # events that wait or are being written
        self._waiting_submissions: deque[_Submission[EventT]] = deque()
        self._waiting_event_count = 0
        self._second_writer_threshold = 0  # in waiting events
        self._writer_tasks: set[asyncio.Task[None]] = set()

    def apply_config(self, spec: PipelineSpec[EventT]) -> None:
        self._spec = spec
        self._registrar.apply_config(spec.storage)
        self.heartbeat.apply_config(spec.storage)

    def add_source(self, name: str) -> Source:
        """Returns a source whose coverage each heartbeat reports."""
        source = Source(name)
        self.heartbeat.coverage.sources.append(source)
        return source

    async def submit_events(
        self, source: Source, events: Sequence[EventT | InvalidEvent], get_message: MessageGetter | None = None
    ) -> IngestResult:
        """Returns once Redis has the events."""
        # Only one batch of them is queued at a time, so a large request leaves capacity for the others.
        event_count = min(len(events), MAX_BATCH_EVENTS)
        limit = self._spec.storage.config.limits.queued_events
        if self.queued_event_count and self.queued_event_count + event_count > limit:
            source.mark_gap()
            raise QueueFullError(f"more than {limit} events are waiting for Redis (limits.queued_events)")

        self.queued_event_count += event_count
        try:
            result = await self._enqueue_batch(source, events, get_message, 0)
            for first_index in range(MAX_BATCH_EVENTS, len(events), MAX_BATCH_EVENTS):
                result.extend(await self._enqueue_batch(source, events, get_message, first_index))
        except StorageUnavailableError:
            source.mark_gap()
            raise
        finally:
            self.queued_event_count -= event_count
        return result

    def _enqueue_batch(
        self,
        source: Source,
        events: Sequence[EventT | InvalidEvent],
        get_message: MessageGetter | None,
        first_index: int,
    ) -> asyncio.Future[IngestResult]:
        events = events[first_index : first_index + MAX_BATCH_EVENTS]
        submission = _Submission(source, events, asyncio.get_running_loop().create_future(), get_message, first_index)
        self._waiting_submissions.append(submission)
        self._waiting_event_count += len(events)
        if len(self._writer_tasks) < MAX_WRITERS and self._should_write(other_writer_count=len(self._writer_tasks)):
            self._writer_tasks.add(asyncio.create_task(self._run_writer()))
        return submission.result

    def _should_write(self, other_writer_count: int) -> bool:
        """While Redis is busy, a batch may as well grow: each series in it costs Redis as much as several events."""
        if not self._waiting_submissions:
            return False
        return other_writer_count == 0 or self._waiting_event_count >= self._second_writer_threshold

    async def _run_writer(self) -> None:
        try:
            while self._should_write(other_writer_count=len(self._writer_tasks) - 1):
                await self._write_next_batch()
        finally:
            self._writer_tasks.discard(asyncio.current_task())

    async def _write_next_batch(self) -> None:
        submissions = self._dequeue_batch()
        results: Sequence[IngestResult | Exception]
        try:
            results = await self._write_submissions(submissions)
        except StorageUnavailableError as error:
            # Otherwise each waiting batch would take a timeout of its own to find Redis unavailable.
            while self._waiting_submissions and self.heartbeat.health.last_error:
                submissions += self._dequeue_batch()
            release_tracebacks(error)
            results = [error] * len(submissions)
        except Exception as error:
            results = [error] * len(submissions)

        self._second_writer_threshold = min(self.queued_event_count // MAX_WRITERS, MAX_BATCH_EVENTS)
        for submission, result in zip(submissions, results, strict=True):
            if submission.result.cancelled():
                continue
            if isinstance(result, Exception):
                submission.result.set_exception(result)
            else:
                submission.result.set_result(result)

    def _dequeue_batch(self) -> list[_Submission[EventT]]:
        """Returns consecutive submissions of one source."""
        waiting = self._waiting_submissions
        source = waiting[0].source
        submissions = []
        event_count = 0
        while waiting and waiting[0].source is source and event_count < MAX_BATCH_EVENTS:
            submissions.append(waiting.popleft())
            event_count += len(submissions[-1].events)
        self._waiting_event_count -= event_count
        return submissions

    async def _write_submissions(self, submissions: list[_Submission[EventT]]) -> Sequence[IngestResult | Exception]:
        spec = self._spec  # a reload may replace it meanwhile
        heartbeat = self.heartbeat
        if heartbeat.health.last_error:
            await heartbeat.send_heartbeat()
        now = heartbeat.clock.get_time()
        batch, results = _classify_submissions(spec.classifier, submissions, now, refused_series=())

        # Only a cluster can fail for some channels and not for others.
        errors_by_channel: dict[str, ShardUnavailableError] = {}
        store_version = heartbeat.coverage.store_created_at, heartbeat.write_losses.count
        try:
            refused_series = await self._registrar.register_series(
                submissions[0].source, batch.all_series, now, store_version
            )
        except ShardUnavailableError as error:
            release_tracebacks(error)
            unknown_series = batch.all_series - self._registrar.list_known_series()
            errors_by_channel = {series.channel: error for series in unknown_series}
        else:
            if refused_series:
                batch, results = _classify_submissions(spec.classifier, submissions, now, refused_series)

        report = await self._write_batch(spec, batch, skipped_channels=errors_by_channel.keys())
        _count_too_old_events(submissions, results, report.too_old_indexes)
        errors_by_channel |= report.errors_by_channel
        final_results: list[IngestResult | Exception] = list(results)
        if errors_by_channel:
            for index, submission in enumerate(submissions):
                if failed_channels := _list_channels(spec.classifier, submission, batch) & errors_by_channel.keys():
                    final_results[index] = ShardUnavailableError(str(errors_by_channel[min(failed_channels)]))
        if batch.invalid_events:
            self._record_rejections(batch, submissions, results, final_results)
        return final_results

    async def _write_batch(
        self, spec: PipelineSpec[EventT], batch: Batch[EventT], skipped_channels: Set[str]
    ) -> WriteReport:
        rows: Mapping[str, list[Any]] = batch.rows
        if skipped_channels:
            rows = {channel: rows[channel] for channel in rows.keys() - skipped_channels}

        started_at = time.monotonic()
        try:
            report = await spec.record_events(rows, batch.counters, batch.now)
        finally:
            self._observe_write(time.monotonic() - started_at)
        for error in report.errors_by_channel.values():
            self.heartbeat.health.record_write_error(error)
        return report

    def _record_rejections(
        self,
        batch: Batch[EventT],
        submissions: list[_Submission[EventT]],
        results: list[IngestResult],
        final_results: list[IngestResult | Exception],
    ) -> None:
        """Skips the submissions that failed, as they will be sent again."""
        invalid_events = iter(batch.invalid_events)
        for submission, result, final_result in zip(submissions, results, final_results, strict=True):
            for rejection, invalid_event in zip(result.rejected, invalid_events, strict=False):
                if isinstance(final_result, Exception):
                    continue
                get_message = None
                if submission.get_message:
                    get_message = partial(submission.get_message, submission.first_index + rejection.index)
                self.heartbeat.rejections.record_rejection(submission.source.name, invalid_event, get_message)

    async def _restore_registry(self) -> None:
        await self._registrar.restore_recent_series(self.heartbeat.clock.get_time())


def _classify_submissions[EventT](
    classifier: Classifier[EventT], submissions: list[_Submission[EventT]], now: int, refused_series: Container[Series]
) -> tuple[Batch[EventT], list[IngestResult]]:
    batch = classifier.create_batch(now, refused_series)
    return batch, [batch.add_events(submission.events) for submission in submissions]


def _count_too_old_events[EventT](
    submissions: list[_Submission[EventT]], results: list[IngestResult], too_old_indexes: list[int]
) -> None:
    if too_old_indexes:
        end_indexes = list(accumulate(len(submission.events) for submission in submissions))
        for index in too_old_indexes:
            results[bisect_right(end_indexes, index)].too_old += 1


def _list_channels[EventT](
    classifier: Classifier[EventT], submission: _Submission[EventT], batch: Batch[EventT]
) -> Set[str]:
    """Returns the channels to which `submission` added rows in `batch`."""
    submission_batch, _ = _classify_submissions(classifier, [submission], batch.now, batch.refused_series)
    return submission_batch.rows.keys()
