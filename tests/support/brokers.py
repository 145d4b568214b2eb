"""A new Kafka topic or RabbitMQ queue. Both have `publish_messages` and `build_source_config`."""

import asyncio
from datetime import UTC, datetime
from uuid import uuid4

import aiormq
from confluent_kafka import Producer

from tests.support.http_client import encode_body

METADATA_TIMEOUT_SECONDS = 30
FLUSH_TIMEOUT_SECONDS = 60
# Less than the capacity of the producer's queue.
MESSAGES_PER_FLUSH = 50_000


class KafkaTopic:
    def __init__(self, server):
        self.server = server
        self.name = uuid4().hex
        self.producer = Producer({"bootstrap.servers": server.address, "log_level": 0, "compression.type": "lz4"})
        metadata = self.producer.list_topics(self.name, METADATA_TIMEOUT_SECONDS)
        self.partition_count = len(metadata.topics[self.name].partitions)

    def build_source_config(self, **overrides):
        defaults = {
            "brokers": [self.server.address],
            "topics": [self.name],
            "group": self.name,
            "start": "earliest",
            # The mock cluster waits for the session timeout at each rebalance.
            "settings": {"session.timeout.ms": 3000, "heartbeat.interval.ms": 300},
        }
        return {"kafka": defaults | overrides}

    def publish_messages(self, messages, timestamp=None):
        """Leaves the last partition idle. `timestamp` is in seconds, and defaults to the current time."""
        # To librdkafka, 0 means the current time.
        timestamp_milliseconds = 1000 * (timestamp or 0)
        for index, message in enumerate(messages):
            if (index + 1) % MESSAGES_PER_FLUSH == 0:
                self.producer.flush(FLUSH_TIMEOUT_SECONDS)
            partition = index % (self.partition_count - 1)
            self.producer.produce(
                self.name, encode_body(message), partition=partition, timestamp=timestamp_milliseconds
            )
        assert self.producer.flush(FLUSH_TIMEOUT_SECONDS) == 0


class RabbitQueue:
    def __init__(self, server):
        self.server = server
        self.name = f"payrate.{uuid4().hex}"
        self.run_on_channel(lambda channel: channel.queue_declare(self.name, durable=True))

    def build_source_config(self, **overrides):
        return {"rabbitmq": {"url": self.server.url, "queue": self.name} | overrides}

    def run_on_channel(self, operation):
        """Awaits `operation(channel)` on a new connection, and returns its result."""

        async def connect_and_run():
            connection = await aiormq.connect(self.server.url)
            try:
                channel = await connection.channel(publisher_confirms=False)
                return await operation(channel)
            finally:
                await connection.close()

        return asyncio.run(connect_and_run())

    def count_ready_messages(self):
        return self.run_on_channel(lambda channel: channel.queue_declare(self.name, passive=True)).message_count

    def publish_messages(self, messages, timestamp=None, exchange="", routing_key=None, **properties):
        published_at = datetime.fromtimestamp(timestamp, UTC) if timestamp else None

        async def publish_on_channel(channel):
            for message in messages:
                await channel.basic_publish(
                    encode_body(message) or b"",
                    exchange=exchange,
                    routing_key=routing_key or self.name,
                    properties=aiormq.spec.Basic.Properties(timestamp=published_at, **properties),
                    wait=False,
                )
            # The broker responds to this after it has read all earlier frames.
            await channel.basic_qos(prefetch_count=1)

        self.run_on_channel(publish_on_channel)
