"""The message formats and file formats in which the input benchmarks send events."""

import csv
from collections import deque
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from bench.workloads import Event

# The `sources` section of the config.
SOURCES: frozendict[str, dict[str, Any]] = frozendict(
    mapped={"fields": {"order_id": "order.id", "channel": "gateway", "status": "result.code", "time": "at"}},
    stripe={"preset": "stripe"},
)
# Fields that payrate does not read. They bring a Stripe message to a realistic size of about 1 kB.
PADDING_VALUES = ("some text", 1999, None, {"enabled": False})
PADDING_FIELD_COUNT = 36
PADDING_FIELDS = frozendict(
    {f"detail_{index}": PADDING_VALUES[index % len(PADDING_VALUES)] for index in range(PADDING_FIELD_COUNT)}
)
STRIPE_TYPES = frozendict(success="payment_intent.succeeded", fail="payment_intent.payment_failed")
STRIPE_ERRORS = frozendict(success=None, fail={"code": "processing_error"})


class MessageFormat(NamedTuple):
    convert_events: Callable[[list[Event]], list[Event]]
    source_name: str | None = None  # a key of SOURCES, or None if the format needs no mapping


class FileFormat(NamedTuple):
    write_file: Callable[[list[Event], Path], None]
    read_file: Callable[[Path], None]  # only parses, as a baseline


def convert_to_iso_times(events: list[Event]) -> list[Event]:
    """Adds microseconds, so that consecutive times differ as text."""
    second = f"{datetime.fromtimestamp(events[0]['time'], UTC):%Y-%m-%dT%H:%M:%S}"
    return [event | {"time": f"{second}.{index % 10**6:06}+00:00"} for index, event in enumerate(events)]


def convert_to_nested_fields(events: list[Event]) -> list[Event]:
    return [
        {
            "order": {"id": event["order_id"]},
            "gateway": event["channel"],
            "result": {"code": event["status"]},
            "at": event["time"],
        }
        for event in events
    ]


def convert_to_stripe(events: list[Event]) -> list[Event]:
    return [
        {
            "type": STRIPE_TYPES[event["status"]],
            "channel": event["channel"],
            "created": event["time"],
            "livemode": True,
            "data": {
                "object": {
                    "id": event["order_id"],
                    "last_payment_error": STRIPE_ERRORS[event["status"]],
                    **PADDING_FIELDS,
                }
            },
        }
        for event in events
    ]


def exhaust_iterable(values: Iterable[object]) -> None:
    deque(values, maxlen=0)


def write_json_lines(messages: list[Event], file: Path) -> None:
    file.write_bytes(msgspec.json.Encoder().encode_lines(messages))


def read_json_lines(file: Path) -> None:
    with file.open("rb") as lines:
        exhaust_iterable(map(msgspec.json.decode, lines))


def write_csv(messages: list[Event], file: Path) -> None:
    with file.open("w", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(messages[0].keys())
        writer.writerows(message.values() for message in messages)


def read_csv(file: Path) -> None:
    with file.open(newline="") as stream:
        exhaust_iterable(csv.reader(stream))


PLAIN = MessageFormat(lambda events: events)
ISO_TIMES = MessageFormat(convert_to_iso_times)
MAPPED = MessageFormat(convert_to_nested_fields, "mapped")
STRIPE = MessageFormat(convert_to_stripe, "stripe")

JSON_LINES = FileFormat(write_json_lines, read_json_lines)
CSV = FileFormat(write_csv, read_csv)
