"""Consumes Kafka topics in a consumer group."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

from confluent_kafka import OFFSET_END, Consumer, KafkaError, KafkaException, TopicPartition

from exporter.config.brokers import Kafka
from exporter.ingest.consumers.broker import (
    BROKER_TIMEOUT_SECONDS,
    BrokerError,
    Connection,
    FetchedBatch,
    Queue,
    redact_secrets,
)
from exporter.ingest.consumers.lag import PartitionOffsets, downsample_history
from exporter.ingest.items import RawMessage
from exporter.ingest.pipeline import MAX_BATCH_EVENTS

type Offsets = dict[Any, int]  # by (topic, partition number)

_SECRET_SETTING_NAME = re.compile(r"password|secret|passphrase|jaas|key\.pem|oauthbearer\.config")
_FETCH_TIMEOUT_SECONDS = 0.1
_MAX_COMMIT_HISTORY_LENGTH = 600
# A sidecar rewinds every partition that is assigned to it within this time of its first assignment,
# so that a partition that moves during a rebalance is also rewound.
_REWIND_PERIOD_SECONDS = 60
_MILLISECONDS_PER_SECOND = 1000
# The client rejoins the group after the first, and the offset query reports the second.
_IGNORED_CONSUMER_ERRORS = (KafkaError._MAX_POLL_EXCEEDED, KafkaError.UNKNOWN_TOPIC_OR_PART)
_DEFAULT_SETTINGS = frozendict(
    {
        "client.id": "payrate",
        # The partitions of a killed sidecar are reassigned after this time.
        "session.timeout.ms": 10_000,
        "auto.commit.interval.ms": 500,
        "topic.metadata.refresh.interval.ms": 10_000,
        "queued.max.messages.kbytes": 16_384,
        "fetch.queue.backoff.ms": 10,
        "log_level": 0,
    }
)
_ENFORCED_SETTINGS = frozendict(
    {
        # The client commits only the offsets that were stored after a write, also on rebalance and on close.
        "enable.auto.offset.store": False,
        "enable.auto.commit": True,
        # A new group commits its initial offsets, so this applies only to a new partition or an expired offset.
        "auto.offset.reset": "earliest",
        "enable.partition.eof": True,
    }
)


class _CommitSnapshot(NamedTuple):
    observed_at: float  # monotonic
    offsets: Offsets


class KafkaQueue(Queue):
    """Contains the state that outlives a connection: the initial offsets, the commit history and a pending rewind."""

    is_replayable = True

    def __init__(self, source_name: str, settings: Kafka) -> None:
        self.topics = settings.topics
        self.secrets = [value for name, value in settings.settings.items() if _SECRET_SETTING_NAME.search(name)]
        # The offsets that a new group has yet to commit. With `start: latest`, they are the end offsets of the first
        # offset query, and None until that query.
        self.initial_offsets: Offsets | None = None if settings.start == "latest" else {}
        self._commit_history: list[_CommitSnapshot] = []
        self._rewind_offsets: Offsets = {}
        self._rewind_deadline: float | None = None  # None until the first assignment after a rewind

        group_id = settings.group or f"payrate.{source_name}"
        client_settings = {**_DEFAULT_SETTINGS, **settings.settings, **_ENFORCED_SETTINGS, "group.id": group_id}
        try:
            # Without `bootstrap.servers`, this validates the settings and opens no connection.
            Consumer(client_settings).close()
        except (KafkaException, ValueError, TypeError) as error:
            raise BrokerError(f"settings: {redact_secrets(_format_error(error), self.secrets)}") from None
        self.client_settings = client_settings | {"bootstrap.servers": ",".join(settings.brokers)}

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Connection]:
        connection = _KafkaConnection(self)
        try:
            yield connection
        finally:
            await connection.close()

    def record_committed_offsets(self, offsets: Offsets) -> None:
        self._commit_history.append(_CommitSnapshot(time.monotonic(), offsets))
        downsample_history(self._commit_history, _MAX_COMMIT_HISTORY_LENGTH)

    def rewind_offsets(self, since: float) -> None:
        earlier_snapshots = [snapshot for snapshot in self._commit_history if snapshot.observed_at <= since]
        self._commit_history = earlier_snapshots or self._commit_history[:1]
        if not self._commit_history:
            return
        # An unfinished earlier rewind may have lower offsets.
        pending_offsets = self._get_pending_rewind_offsets()
        self._rewind_offsets = {
            partition: min(offset, pending_offsets.get(partition, offset))
            for partition, offset in self._commit_history[-1].offsets.items()
        }
        self._rewind_deadline = None

    def commit_initial_offsets(self, consumer: Consumer) -> None:
        """Commits unassigned partitions too, so that no later restart or rebalance can skip a message."""
        if not self.initial_offsets:
            return
        started_topics = {topic for topic, _ in _fetch_committed_offsets(consumer, self.initial_offsets)}
        new_offsets = {
            (topic, partition_number): offset
            for (topic, partition_number), offset in self.initial_offsets.items()
            if topic not in started_topics
        }
        _commit_offsets(consumer, new_offsets)
        self.initial_offsets = {}

    def commit_rewind_offsets(self, consumer: Consumer, assignment: list[TopicPartition]) -> None:
        """Applies a pending rewind to the partitions in `assignment`. It never increases a committed offset."""
        if self._rewind_deadline is None:
            self._rewind_deadline = time.monotonic() + _REWIND_PERIOD_SECONDS
        pending_offsets = self._get_pending_rewind_offsets()
        assigned_partitions = {(partition.topic, partition.partition) for partition in assignment}
        target_offsets = {
            partition: pending_offsets[partition] for partition in assigned_partitions & pending_offsets.keys()
        }
        committed_offsets = _fetch_committed_offsets(consumer, target_offsets)
        lower_offsets = {
            partition: offset
            for partition, offset in target_offsets.items()
            if offset < committed_offsets.get(partition, 0)
        }
        _commit_offsets(consumer, lower_offsets)
        for partition in target_offsets:
            del pending_offsets[partition]

    def _get_pending_rewind_offsets(self) -> Offsets:
        deadline = self._rewind_deadline  # read once, because the event loop and the consumer thread both set it
        if deadline is None or time.monotonic() < deadline:
            return self._rewind_offsets
        return {}


class _ThreadedConsumer:
    """Runs all calls of a consumer on one thread, because they block and it must not be closed during a call."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._consumer = Consumer(settings)
        self._executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="kafka")

    def submit_call[T](self, function: Callable[[Consumer], T]) -> asyncio.Future[T]:
        return asyncio.wrap_future(self._executor.submit(function, self._consumer))

    async def close(self) -> None:
        close_future = self.submit_call(Consumer.close)
        self._executor.shutdown(wait=False)
        await asyncio.shield(close_future)


class _KafkaConnection(Connection):
    """Has two clients: a group member that consumes, and an observer that queries offsets.

    The observer queries every partition, so the lag includes the partitions that are assigned to other sidecars.
    """

    def __init__(self, queue: KafkaQueue) -> None:
        self._queue = queue
        self._last_broker_error: str | None = None
        self._last_consumer_error: str | None = None
        self._is_subscribed = False
        self._member = _ThreadedConsumer(queue.client_settings)
        self._observer = _ThreadedConsumer(queue.client_settings | {"error_cb": self._record_broker_error})

    async def close(self) -> None:
        await asyncio.gather(self._member.close(), self._observer.close())

    async def fetch_messages(self) -> FetchedBatch | None:
        if self._queue.initial_offsets is None:
            await asyncio.sleep(_FETCH_TIMEOUT_SECONDS)
            return None
        messages, next_offsets = await self._member.submit_call(self._consume_batch)
        return FetchedBatch(messages, partial(self._acknowledge_offsets, next_offsets)) if next_offsets else None

    async def fetch_offsets(self) -> tuple[PartitionOffsets, PartitionOffsets]:
        initial_offsets = self._queue.initial_offsets
        end_offsets, committed_offsets = await self._observer.submit_call(self._query_offsets)
        if initial_offsets is None:
            initial_offsets = end_offsets
        # A partition without a commit starts at its initial offset, or else at offset 0.
        self._queue.record_committed_offsets(dict.fromkeys(end_offsets, 0) | initial_offsets | committed_offsets)
        return end_offsets, committed_offsets

    def _consume_batch(self, consumer: Consumer) -> tuple[list[RawMessage], Offsets]:
        """Returns the messages, and the offsets to store after they are written."""
        if not self._is_subscribed:
            consumer.subscribe(self._queue.topics, on_assign=self._handle_assignment)
            self._is_subscribed = True
        messages = []
        next_offsets: Offsets = {}
        batch: list[Any] = consumer.consume(MAX_BATCH_EVENTS, _FETCH_TIMEOUT_SECONDS)
        for message in batch:
            error = message.error()
            if error is None:
                _, milliseconds = message.timestamp()
                timestamp = milliseconds // _MILLISECONDS_PER_SECOND if milliseconds > 0 else None
                messages.append((message.value() or b"", timestamp))
                next_offsets[message.topic(), message.partition()] = message.offset() + 1
            elif error.code() == KafkaError._PARTITION_EOF:
                # A partition may end with a transaction marker, which is never delivered.
                next_offsets[message.topic(), message.partition()] = message.offset()
            elif error.fatal():
                raise BrokerError(error.str())
            elif error.code() not in _IGNORED_CONSUMER_ERRORS:
                self._last_consumer_error = error.str()
        return messages, next_offsets

    def _handle_assignment(self, consumer: Consumer, assignment: list[TopicPartition]) -> None:
        self._queue.commit_initial_offsets(consumer)
        self._queue.commit_rewind_offsets(consumer, assignment)

    async def _acknowledge_offsets(self, offsets: Offsets) -> None:
        def store_offsets(consumer: Consumer) -> None:
            for partition in _build_topic_partitions(offsets):
                # This fails for a reassigned partition. Its new consumer repeats the messages, which is idempotent.
                with suppress(KafkaException):
                    consumer.store_offsets(offsets=[partition])

        # Not awaited: the call is queued behind a fetch that may still be blocking.
        self._member.submit_call(store_offsets)

    def _query_offsets(self, consumer: Consumer) -> tuple[Offsets, Offsets]:
        """Returns (end offsets, committed offsets). Also raises the member's last error, so that it is reported."""
        try:
            partitions, topic_errors = _list_partitions(consumer, self._queue.topics)
            end_offsets = _fetch_end_offsets(consumer, partitions)
            if self._queue.initial_offsets is None:
                self._queue.initial_offsets = end_offsets
            committed_offsets = _fetch_committed_offsets(consumer, partitions)
        except KafkaException as error:
            consumer.poll(0)  # runs the pending error callbacks
            cause = self._last_broker_error or "no broker gave a reason"
            raise BrokerError(f"{_format_error(error)} ({cause})") from None
        consumer.poll(0)
        consumer_error = self._last_consumer_error
        self._last_consumer_error = None
        self._last_broker_error = None
        if topic_errors:
            raise BrokerError("; ".join(topic_errors))
        if consumer_error:
            raise BrokerError(consumer_error)
        return end_offsets, committed_offsets

    def _record_broker_error(self, error: KafkaError) -> None:
        # "All brokers down" follows the specific errors and would overwrite them.
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_broker_error = error.str()


def _list_partitions(consumer: Consumer, topics: list[str]) -> tuple[Offsets, list[str]]:
    """Returns every partition of `topics` with the logical offset OFFSET_END, and the topics' error messages."""
    partitions: Offsets = {}
    topic_errors = []
    for topic in topics:
        metadata = consumer.list_topics(topic, BROKER_TIMEOUT_SECONDS).topics[topic]
        partitions |= {(topic, partition_number): OFFSET_END for partition_number in metadata.partitions}
        if metadata.error:
            topic_errors.append(f"topic {topic}: {metadata.error.str()}")
    return partitions, topic_errors


def _fetch_end_offsets(consumer: Consumer, partitions: Offsets) -> Offsets:
    """`partitions` has OFFSET_END as every value, which `offsets_for_times` resolves to the end offset."""
    if not partitions:
        return {}
    return _extract_offsets(consumer.offsets_for_times(_build_topic_partitions(partitions), BROKER_TIMEOUT_SECONDS))


def _fetch_committed_offsets(consumer: Consumer, partitions: Offsets) -> Offsets:
    """Only the keys of `partitions` are significant."""
    if not partitions:
        return {}
    return _extract_offsets(consumer.committed(_build_topic_partitions(partitions), BROKER_TIMEOUT_SECONDS))


def _commit_offsets(consumer: Consumer, offsets: Offsets) -> None:
    if offsets:
        consumer.commit(offsets=_build_topic_partitions(offsets), asynchronous=False)


def _build_topic_partitions(offsets: Offsets) -> list[TopicPartition]:
    return [TopicPartition(topic, partition_number, offset) for (topic, partition_number), offset in offsets.items()]


def _extract_offsets(partitions: list[TopicPartition]) -> Offsets:
    """Omits the partitions that have no offset, for which the client returns a negative value."""
    offsets: Offsets = {}
    for partition in partitions:
        if partition.error:
            raise KafkaException(partition.error)
        if partition.offset >= 0:
            offsets[partition.topic, partition.partition] = partition.offset
    return offsets


def _format_error(error: Exception) -> str:
    if error.args and isinstance(error.args[0], KafkaError):
        return str(error.args[0].str())
    return str(error)
