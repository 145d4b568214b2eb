"""Decodes a batch of queue messages, or one request body, to events of any type."""

from collections.abc import Callable, Sequence
from itertools import batched
from typing import Any

from exporter.domain.events import InvalidEvent
from exporter.ingest.items import Mapper, RawMessage, build_item_batch

# The events and the end indexes. The end index of a message is the index after its last event.
type DecodedMessages[EventT] = tuple[list[EventT | InvalidEvent], list[int]]
type MessageDecoder[EventT] = Callable[[Sequence[RawMessage]], DecodedMessages[EventT]]
type BodyDecoder[EventT] = Callable[[bytes], list[EventT | InvalidEvent]]

_MAX_BATCH_SIZE = 5000  # bounds the memory for the columns of a large body


def parse_messages(
    parse_body: Callable[[bytes], list[Any]], messages: Sequence[RawMessage], max_body_bytes: int
) -> DecodedMessages[Any]:
    """Concatenates the results of `parse_body`. An error replaces each body that exceeds `max_body_bytes`."""
    items: list[Any] = []
    end_indexes = []
    for body, _ in messages:
        if len(body) > max_body_bytes:
            items.append(InvalidEvent(f"the message is over {max_body_bytes} bytes (limits.body_bytes)", "limit"))
        else:
            items += parse_body(body)
        end_indexes.append(len(items))
    return items, end_indexes


def map_messages[EventT](
    mapper: Mapper[EventT], messages: Sequence[RawMessage], max_body_bytes: int
) -> DecodedMessages[EventT]:
    """The items of all messages are mapped together, because a message usually contains only one."""
    items, end_indexes = parse_messages(mapper.parser.parse_body, messages, max_body_bytes)
    events: list[EventT | InvalidEvent] = []
    for batch in batched(items, _MAX_BATCH_SIZE):
        events += mapper.map_events(build_item_batch(batch))
    if has_broker_timestamps(messages):
        mapper.apply_broker_timestamps(events, messages, end_indexes)
    return events, end_indexes


def has_broker_timestamps(messages: Sequence[RawMessage]) -> bool:
    return any(timestamp for _, timestamp in messages)


def create_body_decoder[EventT](decode_messages: MessageDecoder[EventT]) -> BodyDecoder[EventT]:
    """Returns a function that decodes a request body as one message without a timestamp."""

    def decode_body(body: bytes) -> list[EventT | InvalidEvent]:
        events, _ = decode_messages([(body, None)])
        return events

    return decode_body
