"""Quorum queues that payrate declares. From RabbitMQ 4.0, their default delivery limit is 20."""

import asyncio

import pytest
from aiormq.exceptions import ChannelPreconditionFailed

from exporter.config.brokers import RabbitMQ
from exporter.ingest.consumers.rabbitmq import RabbitMQQueue
from tests.support import brokers

pytestmark = [pytest.mark.integration, pytest.mark.xdist_group("quorum queues")]
EXCHANGE = "amq.topic"
QUORUM = {"x-queue-type": "quorum"}
ONE_DAY_TTL = {"x-message-ttl": 86_400_000}


@pytest.fixture
def publisher(rabbitmq):
    return brokers.RabbitQueue(rabbitmq)


def build_queue(publisher, arguments):
    """Its name is `payrate.` and the publisher's name, which is also its routing key."""
    settings = RabbitMQ(publisher.server.url, exchange=EXCHANGE, routing_keys=[publisher.name], arguments=arguments)
    return RabbitMQQueue(publisher.name, settings)


def declare_queue(publisher, arguments):
    """Raises ChannelPreconditionFailed if the queue exists with other arguments."""
    publisher.run_on_channel(
        lambda channel: channel.queue_declare(f"payrate.{publisher.name}", durable=True, arguments=arguments)
    )


async def connect_once(queue):
    async with queue.connect():
        pass


async def fetch_without_acknowledging(queue):
    async with queue.connect() as connection, asyncio.timeout(10):
        while not (batch := await connection.fetch_messages()):
            pass
        return [body for body, _ in batch.messages]


def test_an_unacknowledged_message_survives_more_than_20_reconnections(publisher):
    queue = build_queue(publisher, QUORUM)
    asyncio.run(connect_once(queue))
    publisher.publish_messages([b"event"], exchange=EXCHANGE)
    for _ in range(25):
        assert asyncio.run(fetch_without_acknowledging(queue)) == [b"event"]


def test_a_configured_delivery_limit_is_used(publisher):
    arguments = QUORUM | {"x-delivery-limit": 3}
    asyncio.run(connect_once(build_queue(publisher, arguments)))
    declare_queue(publisher, ONE_DAY_TTL | arguments)


def test_a_queue_declared_without_a_delivery_limit_is_consumed(publisher, caplog):
    declare_queue(publisher, ONE_DAY_TTL | QUORUM)
    queue = build_queue(publisher, QUORUM)
    asyncio.run(connect_once(queue))
    publisher.publish_messages([b"event"], exchange=EXCHANGE)
    assert asyncio.run(fetch_without_acknowledging(queue)) == [b"event"]
    assert "has no x-delivery-limit" in caplog.text


def test_a_queue_with_other_arguments_is_rejected(publisher):
    declare_queue(publisher, {"x-message-ttl": 1000} | QUORUM)
    with pytest.raises(ChannelPreconditionFailed, match="x-message-ttl"):
        asyncio.run(connect_once(build_queue(publisher, QUORUM)))
