"""Consumes a RabbitMQ queue that is dedicated to payrate."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any
from urllib.parse import unquote, urlsplit

import aio_pika
from aio_pika.abc import AbstractConnection
from aiormq.abc import AbstractChannel, DeliveredMessage
from aiormq.exceptions import ChannelPreconditionFailed

from exporter.config.brokers import RabbitMQ
from exporter.domain.durations import DAY
from exporter.ingest.consumers.amqp_decoding import install_lenient_decoders
from exporter.ingest.consumers.broker import BROKER_TIMEOUT_SECONDS, BrokerError, Connection, FetchedBatch, Queue
from exporter.ingest.consumers.lag import PartitionOffsets
from exporter.ingest.items import RawMessage

log = logging.getLogger(__name__)

_PREFETCH_COUNT = 2000
_FETCH_INTERVAL_SECONDS = 0.02
_SETUP_TIMEOUT_SECONDS = 3 * BROKER_TIMEOUT_SECONDS
_QUEUE_QUERY_TIMEOUT_SECONDS = 2 * BROKER_TIMEOUT_SECONDS
# A queue without a consumer must not fill the broker's disk, which would block the payment system's publishers.
_MESSAGE_TTL_MILLISECONDS = DAY * 1000
# From RabbitMQ 4.0, a quorum queue drops a message after 20 redeliveries, and every reconnection causes one.
# The value -1 disables that limit on 4.x, but on 3.10 it drops a message at its first redelivery.
_QUORUM_DELIVERY_LIMIT = 2**31 - 1
_CONSUMER_TAG = "payrate"

# These libraries log every failed connection attempt, and at debug level the password and every message.
for _logger_name in ("aio_pika", "aiormq", "pamqp"):
    logging.getLogger(_logger_name).setLevel(logging.CRITICAL)
install_lenient_decoders()


class RabbitMQQueue(Queue):
    def __init__(self, source_name: str, settings: RabbitMQ) -> None:
        self._settings = settings
        self._queue_name = settings.queue or f"payrate.{source_name}"
        password = urlsplit(settings.url).password or ""
        self.secrets = [password, unquote(password)]

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Connection]:
        amqp_connection = await aio_pika.connect(self._settings.url, timeout=BROKER_TIMEOUT_SECONDS)
        try:
            async with asyncio.timeout(_SETUP_TIMEOUT_SECONDS):
                # aio_pika's channel allocates a wrapper per message, which costs more than counting the event.
                # So messages are consumed on the underlying aiormq channel.
                channel_wrapper = await amqp_connection.channel(publisher_confirms=False)
                channel = await channel_wrapper.get_underlay_channel()
                if self._settings.exchange:
                    await self._declare_queue(amqp_connection)
                    for routing_key in self._settings.routing_keys:
                        await channel.queue_bind(self._queue_name, self._settings.exchange, routing_key)
                connection = _RabbitMQConnection(channel, self._queue_name)
                await channel.basic_qos(prefetch_count=_PREFETCH_COUNT)
                await channel.basic_consume(self._queue_name, connection.buffer_message, consumer_tag=_CONSUMER_TAG)
            yield connection
        finally:
            with suppress(Exception):
                await asyncio.wait_for(amqp_connection.close(), BROKER_TIMEOUT_SECONDS)

    async def _declare_queue(self, amqp_connection: AbstractConnection) -> None:
        async def declare_with_arguments(arguments: dict[str, Any]) -> None:
            # The broker closes the channel of a declaration that it rejects.
            async with amqp_connection.channel(publisher_confirms=False) as channel:
                await channel.declare_queue(self._queue_name, durable=True, arguments=arguments)

        arguments = {"x-message-ttl": _MESSAGE_TTL_MILLISECONDS} | self._settings.arguments
        if arguments.get("x-queue-type") != "quorum":
            await declare_with_arguments(arguments)
            return
        try:
            await declare_with_arguments({"x-delivery-limit": _QUORUM_DELIVERY_LIMIT} | arguments)
        except ChannelPreconditionFailed:
            # The arguments of an existing queue cannot change.
            await declare_with_arguments(arguments)
            log.warning(
                "queue %s has no x-delivery-limit, so RabbitMQ 4 drops a message after 20 redeliveries; "
                "raise delivery-limit with a policy, or delete the queue so that payrate declares it again",
                self._queue_name,
            )


class _RabbitMQConnection(Connection):
    """Uses delivery tags as offsets. They number the messages of this channel from 1."""

    def __init__(self, channel: AbstractChannel, queue_name: str) -> None:
        self._channel = channel
        self._queue_name = queue_name
        self._buffer: list[RawMessage] = []
        self._received_count = 0
        self._acknowledged_count = 0

    async def buffer_message(self, message: DeliveredMessage) -> None:
        published_at = message.header.properties.timestamp
        timestamp = int(published_at.timestamp()) if published_at else None
        self._buffer.append((message.body, timestamp or None))  # a timestamp of 0 means that it is unset
        self._received_count = message.delivery_tag or 0

    async def fetch_messages(self) -> FetchedBatch | None:
        await asyncio.sleep(_FETCH_INTERVAL_SECONDS)
        if self._channel.is_closed:
            raise BrokerError("the connection to the broker was lost")
        if _CONSUMER_TAG not in self._channel.consumers:  # type: ignore[attr-defined]
            raise BrokerError(f"the broker stopped delivering from {self._queue_name}; it may have been deleted")
        if not self._buffer:
            return None
        messages = self._buffer
        self._buffer = []
        return FetchedBatch(messages, partial(self._acknowledge_messages, self._received_count))

    async def _acknowledge_messages(self, last_delivery_tag: int) -> None:
        await self._channel.basic_ack(last_delivery_tag, multiple=True)
        self._acknowledged_count = last_delivery_tag

    async def fetch_offsets(self) -> tuple[PartitionOffsets, PartitionOffsets]:
        queue_state = await self._channel.queue_declare(
            self._queue_name, passive=True, timeout=_QUEUE_QUERY_TIMEOUT_SECONDS
        )
        # The broker delivers round-robin, so every consumer receives an equal fraction of the backlog.
        backlog_per_consumer = (queue_state.message_count or 0) / (queue_state.consumer_count or 1)
        end_offset = self._received_count + backlog_per_consumer
        return {self._queue_name: end_offset}, {self._queue_name: self._acknowledged_count}
