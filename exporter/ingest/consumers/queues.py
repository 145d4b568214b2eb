"""The queues that the config names. Creating one validates its settings, and opens no connection."""

from exporter.config.brokers import Kafka, RabbitMQ
from exporter.config.schema import Config
from exporter.domain.errors import PayrateError
from exporter.ingest.consumers.broker import BrokerError, Queue

# The libraries of these two are optional extras.
lazy from exporter.ingest.consumers.kafka import KafkaQueue
lazy from exporter.ingest.consumers.rabbitmq import RabbitMQQueue


def create_queues(config: Config) -> dict[str, Queue]:
    """Returns the queue of each source and monitor that has one, by name. Raises if one could never be read."""
    return {
        name: _create_queue(section_name, name, settings)
        for section_name in ("sources", "monitors")
        for name, section in getattr(config, section_name).items()
        if (settings := section.kafka or section.rabbitmq)
    }


def _create_queue(section_name: str, name: str, settings: Kafka | RabbitMQ) -> Queue:
    extra_name = type(settings).__name__.lower()  # also its key in the config
    config_path = f"{section_name}.{name}.{extra_name}"
    try:
        return KafkaQueue(name, settings) if isinstance(settings, Kafka) else RabbitMQQueue(name, settings)
    except ImportError as error:
        raise PayrateError(f"{config_path}: {error}; install payrate with its extra, [{extra_name}]") from None
    except BrokerError as error:
        raise PayrateError(f"{config_path}.{error}") from None


class QueueRegistry:
    """The queues of the config in force. They are created before a reload is accepted, so applying it cannot fail."""

    def __init__(self) -> None:
        self.queues: dict[str, Queue] = {}
