"""Generates payment events for the benchmarks."""

import random
import time
from enum import StrEnum
from typing import Any

import msgspec

type Event = dict[str, Any]

ORDER_ID_BYTES = 16  # 32 hexadecimal characters
SUCCESS_RATIO = 0.96
# The number of events between two events of one order.
REPEAT_DISTANCE = 2000
DUPLICATE_INTERVAL = 5
SUBCHANNEL_COUNT = 4
BACKLOG_SECONDS = 300
OUTCOME_WEIGHTS = frozendict(success=80, fail=3, declined=8, closed=4, unknown=1, pending=4)

# Each pair is a minimum and a maximum. Latency exceeds lag, so a result arrives after its pending event.
RESULT_LATENCY_SECONDS = (3, 10)
DELIVERY_LAG_SECONDS = (0, 2)
REASON_COUNT = 12
# All but the country count are those of a public data set of 20 gateways.
DIMENSION_CARDINALITIES = frozendict(issuer=318, method=5, country=20, merchant=8)
DIMENSION_COMBINATION_COUNT = 1333
CURRENCY_WEIGHTS = frozendict(USD=80, EUR=15, GBP=5)
MAX_AMOUNT = 500


class Workload(StrEnum):
    PLAIN = "plain"
    DUPLICATES = "duplicates"
    PENDING_PAIRS = "pending pairs"
    SUBCHANNELS = "subchannels"
    BACKLOG = "backlog"
    ALL_OUTCOMES = "all outcomes"


def choose_skewed[Value](rng: random.Random, values: list[Value], count: int) -> list[Value]:
    """Returns `count` of `values`, whose frequencies are in the proportion 1, 1/2, 1/3 and so on."""
    return rng.choices(values, [1 / (index + 1) for index in range(len(values))], k=count)


def list_names(prefix: str, count: int) -> list[str]:
    return [f"{prefix}_{index}" for index in range(count)]


def generate_events(
    event_count: int, channel_count: int, workload: Workload = Workload.PLAIN, age_seconds: int = 0
) -> list[Event]:
    rng = random.Random()
    event_time = int(time.time()) - age_seconds
    events: list[Event] = []
    for index, channel in enumerate(choose_skewed(rng, list_names("channel", channel_count), event_count)):
        event: Event = {"order_id": rng.randbytes(ORDER_ID_BYTES).hex(), "channel": channel, "time": event_time}
        event["status"] = "success" if rng.random() < SUCCESS_RATIO else "fail"
        match workload:
            case Workload.DUPLICATES if index > REPEAT_DISTANCE and index % DUPLICATE_INTERVAL == 0:
                event = events[index - REPEAT_DISTANCE - 1]
            case Workload.PENDING_PAIRS if index // REPEAT_DISTANCE % 2 == 0:
                event = event | {"status": "pending"}
            case Workload.PENDING_PAIRS:
                event = events[index - REPEAT_DISTANCE] | {"status": event["status"]}
            case Workload.SUBCHANNELS:
                event["subchannel"] = f"bank_{rng.randrange(SUBCHANNEL_COUNT)}"
            case Workload.BACKLOG:
                event["time"] = event_time - BACKLOG_SECONDS * (event_count - index) // event_count
            case Workload.ALL_OUTCOMES:
                [event["status"]] = rng.choices(list(OUTCOME_WEIGHTS), list(OUTCOME_WEIGHTS.values()))
        events.append(event)
    return events


def generate_order_history(order_count: int, channel_count: int, workload: Workload, span_seconds: int) -> list[Event]:
    """Returns events whose times are spread evenly over the last `span_seconds`, oldest first."""
    events = generate_events(order_count, channel_count, workload)
    for index, event in enumerate(reversed(events)):
        event["time"] -= span_seconds * index // order_count
    return events


def generate_realistic_mix(order_count: int, channel_count: int, span_seconds: int) -> list[Event]:
    """Returns the events of the last `span_seconds`, in order of arrival.

    Each order has a subchannel and a pending event. Unless it stays pending, its result follows some seconds later.
    """
    rng = random.Random()
    orders = generate_order_history(order_count, channel_count, Workload.SUBCHANNELS, span_seconds)
    outcomes = rng.choices(list(OUTCOME_WEIGHTS), list(OUTCOME_WEIGHTS.values()), k=order_count)
    reasons = choose_skewed(rng, list_names("reason", REASON_COUNT), order_count)
    events: list[Event] = []
    for order, outcome, reason in zip(orders, outcomes, reasons, strict=True):
        events.append(order | {"status": "pending", "time": order["time"] - rng.randint(*RESULT_LATENCY_SECONDS)})
        if outcome in ("fail", "declined"):
            events.append(order | {"status": outcome, "reason": reason})
        elif outcome != "pending":
            events.append(order | {"status": outcome})
    return sorted(events, key=lambda event: event["time"] + rng.random() + rng.randint(*DELIVERY_LAG_SECONDS))


def generate_dimension_combinations() -> list[Event]:
    """Returns the same distinct combinations at each call. Every value of every dimension is in at least one."""
    rng = random.Random(0)
    names_by_dimension = [list_names(dimension, count) for dimension, count in DIMENSION_CARDINALITIES.items()]
    combinations = {
        tuple(names[index % len(names)] for names in names_by_dimension)
        for index in range(max(DIMENSION_CARDINALITIES.values()))
    }
    while len(combinations) < DIMENSION_COMBINATION_COUNT:
        combinations.add(tuple(choose_skewed(rng, names, 1)[0] for names in names_by_dimension))
    shuffled_combinations = rng.sample(sorted(combinations), len(combinations))
    return [dict(zip(DIMENSION_CARDINALITIES, values, strict=True)) for values in shuffled_combinations]


def add_dimensions_and_amounts(events: list[Event]) -> list[Event]:
    """Returns copies of `events`. All events of an order get the same dimensions, amount and currency."""
    rng = random.Random()
    order_ids = {event["order_id"] for event in events}
    combinations = choose_skewed(rng, generate_dimension_combinations(), len(order_ids))
    currencies = rng.choices(list(CURRENCY_WEIGHTS), list(CURRENCY_WEIGHTS.values()), k=len(order_ids))
    fields_by_order_id = {
        order_id: dimensions | {"amount": f"{rng.uniform(1, MAX_AMOUNT):.2f}", "currency": currency}
        for order_id, dimensions, currency in zip(order_ids, combinations, currencies, strict=True)
    }
    return [event | fields_by_order_id[event["order_id"]] for event in events]


def generate_event_per_channel(channel_count: int) -> list[Event]:
    return [event | {"channel": f"channel_{index}"} for index, event in enumerate(generate_events(channel_count, 1))]


def encode_batches(events: list[Event], batch_size: int) -> list[bytes]:
    return [msgspec.json.encode(events[start : start + batch_size]) for start in range(0, len(events), batch_size)]
