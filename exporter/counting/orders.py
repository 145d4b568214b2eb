"""Counts events: applies the counting rules to their orders' records, and writes if those are as expected."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter

from exporter.counting.models import EventRow, WriteReport
from exporter.counting.record_predictor import RecordPredictor
from exporter.counting.records import RecordRepository, StoredRecords, compute_digests
from exporter.counting.script_batching import MAX_CALL_WEIGHT, get_jobs
from exporter.counting.update_jobs import EventChunk, UpdateJob, UpdateJobBuilder
from exporter.domain.durations import HOUR
from exporter.storage.context import StorageContext
from exporter.storage.errors import ShardUnavailableError
from exporter.storage.repository import Repository

# No record is deleted while its order is in the windows, so a channel's horizon is at least this old.
_MIN_HORIZON_AGE_SECONDS = HOUR
_get_order_id = itemgetter(0)


def _split_into_chunks(
    channel: str, rows: Sequence[EventRow], counter_increments: Mapping[str, int]
) -> Iterator[EventChunk]:
    """A channel without rows gets one chunk too, for its counters."""
    # Sorting keeps an order's events in one chunk, and Redis inserts sorted members faster.
    sorted_rows = sorted(rows, key=_get_order_id)
    for start_index in range(0, max(len(rows), 1), MAX_CALL_WEIGHT):
        chunk_rows = sorted_rows[start_index : start_index + MAX_CALL_WEIGHT]
        digests = compute_digests(map(_get_order_id, chunk_rows))
        yield EventChunk(channel, chunk_rows, digests, counter_increments if start_index == 0 else {})


class OrderRepository(Repository):
    def __init__(self, storage: StorageContext) -> None:
        super().__init__(storage)
        self._record_repository = RecordRepository(storage)
        self._predictor = RecordPredictor()
        # A batch may expect the records that the batch before it writes, so writes are serialized.
        self._write_lock = asyncio.Lock()

    async def record_events(
        self,
        rows_by_channel: Mapping[str, Sequence[EventRow]],
        increments_by_channel: Mapping[str, Mapping[str, int]],
        now: int,
        *,
        is_lookup_response: bool = False,
    ) -> WriteReport:
        builder = UpdateJobBuilder(self._storage, now, is_lookup_response=is_lookup_response)
        report = WriteReport([], {})
        jobs = []
        chunks_to_read = []
        for channel, rows in rows_by_channel.items():
            for chunk in _split_into_chunks(channel, rows, increments_by_channel[channel]):
                if not is_lookup_response and (job := self._build_predicted_job(builder, chunk, now)):
                    jobs.append(job)
                else:
                    chunks_to_read.append(chunk)

        for chunk, stored in await self._read_records(chunks_to_read, report):
            # The prediction has the records whose write is still in progress.
            predicted_records = self._predictor.predict_records(chunk.channel, chunk.digests)
            if stored.encoded_by_digest.keys() - predicted_records.keys():
                self._predictor.mark_unpredictable(chunk.channel, now)
            job = builder.build_job(chunk, predicted_records | stored.encoded_by_digest, stored.horizon)
            jobs.append(self._remember_job(job))

        # A conflict means that a prediction was wrong or that another write has succeeded, so this ends.
        while chunks := await self._write_jobs(builder, jobs, report):
            jobs = []
            for chunk, stored in await self._read_records(chunks, report):
                self._predictor.mark_unpredictable(chunk.channel, now)
                jobs.append(self._remember_job(builder.build_job(chunk, *stored)))
        return report

    def _build_predicted_job(self, builder: UpdateJobBuilder, chunk: EventChunk, now: int) -> UpdateJob | None:
        """Returns None if the records must be read."""
        if chunk.rows and not self._predictor.is_predictable(chunk.channel, now):
            return None
        predicted_records = self._predictor.predict_records(chunk.channel, chunk.digests)
        job = builder.build_job(chunk, predicted_records, horizon=now - _MIN_HORIZON_AGE_SECONDS)
        if job.changes.too_old_rows:
            # Only a read gives the real horizon.
            self._predictor.mark_unpredictable(chunk.channel, now)
            return None
        return self._remember_job(job)

    def _remember_job(self, job: UpdateJob) -> UpdateJob:
        if job.changes_pending_orders:
            self._predictor.remember_records(job.chunk.channel, job.changes.changed_records, job.encoded_records)
        return job

    async def _read_records(
        self, chunks: Sequence[EventChunk], report: WriteReport
    ) -> list[tuple[EventChunk, StoredRecords]]:
        """Omits the chunks whose shard is unavailable, and adds their errors to `report`."""
        if not chunks:
            return []
        all_stored = await self._record_repository.read_encoded_records(
            [(chunk.channel, chunk.digests) for chunk in chunks]
        )
        stored_chunks = []
        for chunk, stored in zip(chunks, all_stored, strict=True):
            if isinstance(stored, ShardUnavailableError):
                report.errors_by_channel[chunk.channel] = stored
            else:
                stored_chunks.append((chunk, stored))
        return stored_chunks

    async def _write_jobs(
        self, builder: UpdateJobBuilder, jobs: Sequence[UpdateJob], report: WriteReport
    ) -> list[EventChunk]:
        """Returns the chunks that are still to be written, and adds the results of the others to `report`."""
        calls = builder.build_calls(jobs)
        async with self._write_lock:
            replies, errors = await self._client.execute_pipeline_partial(calls, is_durable=True)

        remaining_chunks = []
        job_iterator = iter(jobs)
        for call_index, (call, conflict_indexes) in enumerate(zip(calls, replies, strict=True)):
            for job_index in range(len(get_jobs(call))):
                job = next(job_iterator)
                chunk, changes = job.chunk, job.changes
                if conflict_indexes is None:
                    report.errors_by_channel[chunk.channel] = errors[call_index]
                elif job_index in conflict_indexes:
                    remaining_chunks.append(chunk)
                else:
                    if changes.too_old_rows:
                        report.too_old_indexes.extend(index for *_, index in changes.too_old_rows)
                    if changes.overflow_rows:
                        remaining_chunks += _split_into_chunks(chunk.channel, changes.overflow_rows, {})
        return remaining_chunks
