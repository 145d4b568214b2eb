"""Consumes a queue of any broker: fetches a batch, writes it to Redis, and only then acknowledges it."""

import asyncio
import logging
import time
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate, chain

from exporter.domain.durations import MINUTE
from exporter.domain.events import InvalidEvent
from exporter.ingest.consumers.broker import BrokerError, Connection, FetchedBatch, Queue, redact_secrets
from exporter.ingest.consumers.lag import LagEstimator
from exporter.ingest.items import RawMessage
from exporter.ingest.messages import DecodedMessages, MessageDecoder
from exporter.ingest.pipeline import MAX_BATCH_EVENTS, MessageGetter, Pipeline
from exporter.ingest.source import Source
from exporter.storage.errors import ShardUnavailableError, StorageUnavailableError

log = logging.getLogger(__name__)
_OFFSET_QUERY_PERIOD_SECONDS = 1
_MIN_RETRY_DELAY_SECONDS = 0.5
_MAX_RETRY_DELAY_SECONDS = 5
_ERROR_LOG_PERIOD_SECONDS = MINUTE
# One batch is prepared while Redis writes the previous one.
_MAX_BATCHES_IN_FLIGHT = 2


class QueueConsumer[EventT]:
    def __init__(
        self, source: Source, queue: Queue, pipeline: Pipeline[EventT], decoder: MessageDecoder[EventT]
    ) -> None:
        self.source = source
        self.decoder = decoder  # a reload replaces it
        self._queue = queue
        self._pipeline = pipeline
        self._heartbeat = pipeline.heartbeat
        self._stop_requested = asyncio.Event()
        self._lag_estimator = LagEstimator()
        self._last_message_timestamp: int | None = None
        self._log_times_by_error_type: dict[str, float] = {}
        self._reconnect_delay_seconds = _MIN_RETRY_DELAY_SECONDS
        self._is_rewind_pending = False
        # When this connection first skipped events because their cluster shard was unavailable.
        self._first_skipped_at: float | None = None

    def request_stop(self) -> None:
        self._stop_requested.set()

    async def run(self) -> None:
        """Returns after request_stop(), once the batches in flight are written."""
        listeners = self._heartbeat.write_losses.listeners
        if self._queue.is_replayable:
            listeners.add(self._rewind_queue)
        try:
            while not self._stop_requested.is_set():
                try:
                    await self._run_connection()
                except Exception as error:
                    self._log_error(error)
                    await self._wait_before_reconnecting()
        finally:
            listeners.discard(self._rewind_queue)

    async def _run_connection(self) -> None:
        self._is_rewind_pending = False
        self._first_skipped_at = None
        async with self._queue.connect() as connection:
            self._lag_estimator.clear_checkpoints()
            lag_task = asyncio.create_task(self._track_lag(connection))
            try:
                await self._consume_batches(connection)
            finally:
                lag_task.cancel()
                self.source.lag_seconds = None

    async def _wait_before_reconnecting(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stop_requested.wait(), self._reconnect_delay_seconds)
        self._reconnect_delay_seconds = min(2 * self._reconnect_delay_seconds, _MAX_RETRY_DELAY_SECONDS)

    def _rewind_queue(self, since: float) -> None:
        log.warning("source %s will be read again from %.0f s ago", self.source.name, time.monotonic() - since)
        self._queue.rewind_offsets(since)
        self._is_rewind_pending = True

    def _should_reconnect(self) -> bool:
        """A new connection applies a pending rewind, and redelivers the skipped events."""
        if self._is_rewind_pending:
            return True
        if self._first_skipped_at is None or self._heartbeat.health.shard_error:
            return False
        return time.monotonic() - self._first_skipped_at > _MAX_RETRY_DELAY_SECONDS

    async def _consume_batches(self, connection: Connection) -> None:
        write_tasks: list[asyncio.Task[None]] = []
        try:
            while not self._stop_requested.is_set() and not self._should_reconnect():
                if batch := await connection.fetch_messages():
                    previous_task = write_tasks[-1] if write_tasks else None
                    write_tasks.append(asyncio.create_task(self._write_and_acknowledge(batch, previous_task)))
                while write_tasks and (len(write_tasks) >= _MAX_BATCHES_IN_FLIGHT or write_tasks[0].done()):
                    await write_tasks.pop(0)
            await asyncio.gather(*write_tasks)
        finally:
            for task in write_tasks:
                task.cancel()
            await asyncio.gather(*write_tasks, return_exceptions=True)

    async def _write_and_acknowledge(self, batch: FetchedBatch, previous_task: asyncio.Task[None] | None) -> None:
        if batch.messages:
            await self._write_messages(batch.messages)
            _, self._last_message_timestamp = batch.messages[-1]
        # An acknowledgement also applies to all earlier batches.
        if previous_task:
            await previous_task
        if self._first_skipped_at is None:
            await batch.acknowledge()

    def _decode_messages(self, messages: Sequence[RawMessage]) -> DecodedMessages[EventT]:
        """Never raises, because the message that caused the exception would be redelivered indefinitely."""
        try:
            return self.decoder(messages)
        except Exception as error:
            if len(messages) == 1:
                return [InvalidEvent(f"the message could not be read: {type(error).__name__}")], [1]
        events_by_message = [self._decode_messages([message])[0] for message in messages]
        end_indexes = list(accumulate(len(events) for events in events_by_message))
        return list(chain.from_iterable(events_by_message)), end_indexes

    async def _write_messages(self, messages: Sequence[RawMessage]) -> None:
        events, end_indexes = self._decode_messages(messages)

        def get_message(first_index: int, index: int) -> bytes:
            body, _ = messages[bisect_right(end_indexes, first_index + index)]
            return body

        for first_index in range(0, len(events), MAX_BATCH_EVENTS):
            await self._submit_with_retries(
                events[first_index : first_index + MAX_BATCH_EVENTS], partial(get_message, first_index)
            )

    async def _submit_with_retries(self, events: Sequence[EventT | InvalidEvent], get_message: MessageGetter) -> None:
        while True:
            try:
                await self._pipeline.submit_events(self.source, events, get_message)
            except ShardUnavailableError:
                if self._queue.is_replayable:
                    # Consumption continues for the other shards. Acknowledgements stop, so the events are redelivered.
                    if self._first_skipped_at is None:
                        self._first_skipped_at = time.monotonic()
                    return
                await self._wait_for_shards()
            except StorageUnavailableError:  # the heartbeat logs it
                await asyncio.sleep(_MIN_RETRY_DELAY_SECONDS)
            else:
                return

    async def _wait_for_shards(self) -> None:
        await asyncio.sleep(_MIN_RETRY_DELAY_SECONDS)
        while self._heartbeat.health.shard_error:
            await asyncio.sleep(_MIN_RETRY_DELAY_SECONDS)

    async def _track_lag(self, connection: Connection) -> None:
        while True:
            queried_at = time.monotonic()
            try:
                end_offsets, written_offsets = await connection.fetch_offsets()
            except Exception as error:
                self.source.lag_seconds = self._lag_estimator.get_lag_after_failure(time.monotonic())
                self._log_error(error)
            else:
                self.source.lag_seconds = self._lag_estimator.update_lag(
                    queried_at, end_offsets, written_offsets, self._get_last_message_age_seconds()
                )
                self._reset_error_state()
            await asyncio.sleep(_OFFSET_QUERY_PERIOD_SECONDS)

    def _get_last_message_age_seconds(self) -> int:
        if not self._last_message_timestamp:
            return 0
        return self._heartbeat.clock.get_time() - self._last_message_timestamp

    def _reset_error_state(self) -> None:
        self._reconnect_delay_seconds = _MIN_RETRY_DELAY_SECONDS
        if self._log_times_by_error_type:
            log.info("source %s is back", self.source.name)
            self._log_times_by_error_type.clear()

    def _log_error(self, error: Exception) -> None:
        """Logs each type of error at most once in _ERROR_LOG_PERIOD_SECONDS."""
        error_type = type(error).__name__
        now = time.monotonic()
        logged_at = self._log_times_by_error_type.get(error_type)
        if logged_at is not None and now - logged_at < _ERROR_LOG_PERIOD_SECONDS:
            return
        self._log_times_by_error_type[error_type] = now
        message = str(error) if isinstance(error, BrokerError) else f"{error_type}: {error}".removesuffix(": ")
        log.error("cannot read source %s: %s", self.source.name, redact_secrets(message, self._queue.secrets))
