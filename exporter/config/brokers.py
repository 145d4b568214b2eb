"""The `kafka` and `rabbitmq` sections of a source."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from exporter.config.value_types import Boolean, ConfigValidationError, make_choice_parser, make_url_parser

# Maps each librdkafka setting that cannot be overridden to the explanation in its error message.
_RESERVED_KAFKA_SETTINGS = frozendict(
    {
        "bootstrap.servers": "use `brokers`",
        "metadata.broker.list": "use `brokers`",
        "group.id": "use `group`",
        "auto.offset.reset": "use `start`",
        "enable.auto.commit": "payrate commits once Redis has the events",
        "enable.auto.offset.store": "payrate commits once Redis has the events",
        "enable.partition.eof": "payrate measures lag with it",
    }
)
_parse_amqp_url = make_url_parser(("amqp", "amqps"), "amqp://user:password@host:5672/vhost or amqps://…")


@dataclass(frozen=True)
class Kafka:
    brokers: list[str]
    topics: list[str]
    group: str | None = None  # Defaults to payrate.SOURCE_NAME.
    start: Annotated[str, make_choice_parser("latest", "earliest")] = "latest"
    # Passed through to librdkafka.
    settings: dict[str, str] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        for key, names in (("brokers", self.brokers), ("topics", self.topics)):
            if not names or not all(names):
                raise ConfigValidationError("name at least one, and leave none empty", key)
        if any(topic.startswith("^") for topic in self.topics):
            raise ConfigValidationError("name each topic; with a pattern, a missing one would go unnoticed", "topics")
        for key in self.settings:
            if key in _RESERVED_KAFKA_SETTINGS:
                raise ConfigValidationError(f"cannot be set here; {_RESERVED_KAFKA_SETTINGS[key]}", "settings", key)


@dataclass(frozen=True)
class RabbitMQ:
    url: Annotated[str, _parse_amqp_url] = field(repr=False)
    queue: str | None = None  # Defaults to payrate.SOURCE_NAME.
    # With an exchange, payrate declares the queue and binds it.
    exchange: str | None = None
    routing_keys: list[str] = field(default_factory=list)
    arguments: dict[str, Any] = field(default_factory=dict)
    dedicated: Boolean = False

    def __post_init__(self) -> None:
        if not self.queue and not self.exchange:
            raise ConfigValidationError("add `exchange` and `routing_keys`, or the `queue` that you made for payrate")
        if self.exchange and not self.routing_keys:
            raise ConfigValidationError('add `routing_keys`; ["#"] takes all of a topic or fanout exchange', "exchange")
        if not self.exchange and (self.routing_keys or self.arguments):
            raise ConfigValidationError("`routing_keys` and `arguments` need `exchange`")
        if self.queue and "payrate" not in self.queue.lower() and not self.dedicated:
            raise ConfigValidationError(
                "payrate removes what it reads, so another reader of this queue would lose messages; "
                "give `exchange` instead, or add `dedicated: true` if nothing else reads it",
                "queue",
            )
