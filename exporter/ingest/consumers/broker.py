"""The interface that each message broker implements."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple

from exporter.domain.escaping import escape_control_characters
from exporter.ingest.consumers.lag import PartitionOffsets
from exporter.ingest.items import RawMessage

BROKER_TIMEOUT_SECONDS = 3


class BrokerError(Exception):
    """The queue cannot be read. The message states the cause, so it is logged without the exception's type."""


class FetchedBatch(NamedTuple):
    messages: Sequence[RawMessage]
    acknowledge: Callable[[], Awaitable[None]]  # also acknowledges all earlier batches


class Connection(ABC):
    @abstractmethod
    async def fetch_messages(self) -> FetchedBatch | None:
        """Returns within a fraction of a second. An exception closes the connection."""

    @abstractmethod
    async def fetch_offsets(self) -> tuple[PartitionOffsets, PartitionOffsets]:
        """Returns (end offsets, acknowledged offsets)."""


class Queue(ABC):
    """The queue of one source. The constructor validates the settings and opens no connection."""

    secrets: Iterable[str]  # redacted from log messages
    # True if delivery continues past any number of unacknowledged messages, and rewind_offsets() is implemented.
    is_replayable = False

    def rewind_offsets(self, since: float) -> None:
        """Makes the next connection redeliver the messages that were acknowledged after the monotonic time `since`."""
        raise NotImplementedError

    @abstractmethod
    def connect(self) -> AbstractAsyncContextManager[Connection]: ...


def redact_secrets(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        if secret:
            text = text.replace(secret, "***")
    return escape_control_characters(text)
