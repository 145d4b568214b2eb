"""Sends a file's events through a pipeline. A thread reads ahead while Redis writes."""

import asyncio
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from exporter.ingest.batch import IngestResult
from exporter.ingest.files.events import EventBatch
from exporter.ingest.pipeline import MAX_BATCH_EVENTS, MAX_WRITERS, Pipeline, PipelineSpec
from exporter.ingest.source import Source

# Takes the line numbers of some consecutive events, and their result.
type ResultHandler = Callable[[Sequence[int], IngestResult], None]

# The pipeline joins chunks into batches.
_MAX_CHUNK_EVENTS = 1000
# One batch for each writer, and one that waits.
_MAX_EVENTS_IN_FLIGHT = (MAX_WRITERS + 1) * MAX_BATCH_EVENTS


class _PendingWrite(NamedTuple):
    line_numbers: Sequence[int]
    task: asyncio.Task[IngestResult]


async def send_events[EventT](
    spec: PipelineSpec[EventT], batches: Iterator[EventBatch[EventT]], handle_result: ResultHandler
) -> None:
    """Calls `handle_result` for each chunk of `batches`, in order, once Redis has it."""
    await _FileSender(spec).send_batches(batches, handle_result)


class _FileSender[EventT]:
    def __init__(self, spec: PipelineSpec[EventT]) -> None:
        self._loop = asyncio.get_running_loop()
        self._pipeline = Pipeline(spec)
        self._source = Source()
        max_events_in_flight = min(_MAX_EVENTS_IN_FLIGHT, spec.storage.config.limits.queued_events)
        self._chunk_size = min(_MAX_CHUNK_EVENTS, max_events_in_flight)
        self._chunk_semaphore = threading.Semaphore(max_events_in_flight // self._chunk_size)
        # The last entry is the reader's exception, or None at the end of the file.
        self._pending_writes: asyncio.Queue[_PendingWrite | Exception | None] = asyncio.Queue()

    async def send_batches(self, batches: Iterator[EventBatch[EventT]], handle_result: ResultHandler) -> None:
        heartbeat = self._pipeline.heartbeat
        await heartbeat.send_heartbeat()
        # A daemon thread, because a read from a pipe cannot be interrupted.
        threading.Thread(target=self._read_batches, args=(batches,), daemon=True).start()
        while write := await self._pending_writes.get():
            if isinstance(write, Exception):
                raise write
            handle_result(write.line_numbers, await write.task)
            self._chunk_semaphore.release()
            if heartbeat.pending_counters:
                await heartbeat.send_heartbeat()

    def _read_batches(self, batches: Iterator[EventBatch[EventT]]) -> None:
        """Runs in the reader thread."""
        read_error = None
        try:
            for line_numbers, events in batches:
                for start in range(0, len(line_numbers), self._chunk_size):
                    self._chunk_semaphore.acquire()
                    end = start + self._chunk_size
                    chunk = EventBatch(line_numbers[start:end], events[start:end])
                    self._loop.call_soon_threadsafe(self._submit_chunk, chunk)
        except Exception as error:
            read_error = error
        with suppress(RuntimeError):  # the loop is closed
            self._loop.call_soon_threadsafe(self._pending_writes.put_nowait, read_error)

    def _submit_chunk(self, chunk: EventBatch[EventT]) -> None:
        task = self._loop.create_task(self._pipeline.submit_events(self._source, chunk.events))
        task.add_done_callback(_retrieve_exception)
        self._pending_writes.put_nowait(_PendingWrite(chunk.line_numbers, task))


def _retrieve_exception(task: asyncio.Task[IngestResult]) -> None:
    """After one write fails, the later tasks are never awaited, and asyncio would log their exceptions."""
    if not task.cancelled():
        task.exception()
