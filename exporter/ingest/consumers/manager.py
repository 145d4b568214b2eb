"""Starts and stops the queue consumers of a pipeline."""

import asyncio
from collections.abc import Callable, Collection
from typing import NamedTuple

from exporter.config.brokers import Kafka, RabbitMQ
from exporter.config.schema import Config
from exporter.ingest.consumers.consumer import QueueConsumer
from exporter.ingest.consumers.queues import QueueRegistry
from exporter.ingest.messages import MessageDecoder
from exporter.ingest.pipeline import Pipeline
from exporter.ingest.source import Source

_STOP_TIMEOUT_SECONDS = 10


class _RunningConsumer[EventT](NamedTuple):
    settings: Kafka | RabbitMQ
    consumer: QueueConsumer[EventT]
    task: asyncio.Task[None]


class ConsumerManager[EventT]:
    def __init__(self, pipeline: Pipeline[EventT], queue_registry: QueueRegistry) -> None:
        self._queue_registry = queue_registry
        self._pipeline = pipeline
        self._running: dict[str, _RunningConsumer[EventT]] = {}

    async def apply_config(
        self, config: Config, create_decoder: Callable[[str], MessageDecoder[EventT]]
    ) -> dict[str, Source]:
        """Returns the source of each consumer, by name. A queue whose settings are unchanged stays connected."""
        settings_by_name = {
            name: settings for name, source in config.sources.items() if (settings := source.kafka or source.rabbitmq)
        }
        await self._stop_consumers(
            [name for name, running in self._running.items() if settings_by_name.get(name) != running.settings]
        )
        for name, settings in settings_by_name.items():
            decoder = create_decoder(name)
            if name in self._running:
                self._running[name].consumer.decoder = decoder
                continue
            source = Source(name, lag_seconds=None)
            consumer = QueueConsumer(source, self._queue_registry.queues[name], self._pipeline, decoder)
            self._running[name] = _RunningConsumer(settings, consumer, asyncio.create_task(consumer.run()))
        return {name: running.consumer.source for name, running in self._running.items()}

    async def stop_all(self) -> None:
        await self._stop_consumers(list(self._running))

    async def _stop_consumers(self, names: Collection[str]) -> None:
        """What cannot be written in time stays unacknowledged, and is delivered again."""
        if not names:
            return
        for name in names:
            self._running[name].consumer.request_stop()
        tasks = [self._running[name].task for name in names]
        await asyncio.wait(tasks, timeout=_STOP_TIMEOUT_SECONDS)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=_STOP_TIMEOUT_SECONDS)
        for name in names:
            del self._running[name]
