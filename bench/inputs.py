"""Compares each input with HTTP batches, and with its bare client or reader: python -m bench.inputs [BENCHMARK...]"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import aio_pika
import msgspec
import uvloop
from aio_pika.abc import AbstractIncomingMessage
from confluent_kafka import Consumer

from bench.event_formats import (
    CSV,
    ISO_TIMES,
    JSON_LINES,
    MAPPED,
    PLAIN,
    SOURCES,
    STRIPE,
    FileFormat,
    MessageFormat,
    exhaust_iterable,
)
from bench.harness import get_used_memory, measure_seconds, run_benchmarks, run_servers
from bench.load_client import EVENTS_PATH, post_bodies
from bench.workloads import Event, encode_batches, generate_events
from tests.support.broker_servers import Epmd, Kafka, RabbitMQ
from tests.support.brokers import KafkaTopic, RabbitQueue
from tests.support.commands import run_payrate
from tests.support.http_client import send_request
from tests.support.polling import wait_until
from tests.support.servers import Payrate, Redis

CHANNEL_COUNT = 30
ROUND_COUNT = 3
BATCH_SIZE = 1000
HTTP_EVENT_COUNT = 200_000
FILE_EVENT_COUNT = 1_000_000

FIRST_WRITE_POLL_SECONDS = 0.02
BACKLOG_TIMEOUT_SECONDS = 300

KAFKA_EVENT_COUNT = 400_000
# The mock cluster retains about 5 MB per partition, so the events are distributed over several topics.
KAFKA_TOPIC_COUNT = 6
KAFKA_FETCH_SIZE = 5000
KAFKA_FETCH_TIMEOUT_SECONDS = 0.1
KAFKA_JOIN_TIMEOUT_SECONDS = 30

RABBITMQ_EVENT_COUNT = 60_000
RABBITMQ_PREFETCH_COUNT = 2000
RABBITMQ_ACK_INTERVAL = 500

# The `monitors` section of the config.
MONITORS = frozendict(top={"kind": "top", "hits": 50}, slow={"kind": "slow"}, spike={"kind": "spike"})
MONITOR_VALUE_RANGE = 520
MERCHANT_COUNTS = (1000, 100_000)
HITS_PER_MERCHANT = 3
TOP_WINDOW_SECONDS = 300
TOP_REQUEST_REPETITION_COUNT = 31
# The hits expire after a delay that grows with their number, so that they outlast the measurement.
MIN_EXPIRY_DELAY_SECONDS = 5
MERCHANTS_PER_DELAY_SECOND = 7000
EXPIRY_MARGIN_SECONDS = 0.1


class Throughputs(NamedTuple):
    """Events per second."""

    payrate: float
    bare: float  # of the input's client or reader alone


def count_events_by_key(events: list[Event]) -> Counter[str]:
    return Counter(f"pay:result:{event['channel']}:{event['status']}" for event in events)


def read_order_counts(redis: Redis, keys: Iterable[str]) -> list[int]:
    pipeline = redis.client.pipeline(transaction=False)
    for key in keys:
        pipeline.zcard(key)
    return list(pipeline.execute())


def assert_order_counts(redis: Redis, expected_counts: Counter[str]) -> None:
    actual_counts = read_order_counts(redis, expected_counts)
    assert actual_counts == list(expected_counts.values()), "the stored counts differ from the sent events"


def compare_with_http(
    input_name: str, variants: dict[str, Callable[[], Throughputs]], directory: Path, event_count: int
) -> None:
    """The HTTP baseline gets the variants' `event_count`, because Redis slows down as its ZSets grow."""
    http_results = []
    results_by_variant: dict[str, list[Throughputs]] = {name: [] for name in variants}
    for _ in range(ROUND_COUNT):
        http_results.append(measure_http_throughput(directory, event_count).payrate)
        for name, measure_variant in variants.items():
            results_by_variant[name].append(measure_variant())

    http_throughput = median(http_results)
    for name, results in results_by_variant.items():
        throughput = median(result.payrate for result in results)
        bare_throughput = median(result.bare for result in results)
        print(
            f"{input_name}, {name}: {throughput:,.0f}/s, {throughput / min(bare_throughput, http_throughput):.0%} "
            f"of the slower of plain HTTP batches ({http_throughput:,.0f}/s) "
            f"and the bare client or reader ({bare_throughput:,.0f}/s)"
        )


def measure_http_throughput(
    directory: Path, event_count: int, message_format: MessageFormat = PLAIN, config: dict[str, Any] | None = None
) -> Throughputs:
    """The bare throughput is that of msgspec on the same bodies."""
    path = f"{EVENTS_PATH}/{message_format.source_name}" if message_format.source_name else EVENTS_PATH
    config = config or {"sources": dict(SOURCES)}
    with run_servers(directory, "--role=ingest", **config) as (redis, server):
        events = generate_events(event_count, CHANNEL_COUNT)
        bodies = encode_batches(message_format.convert_events(events), BATCH_SIZE)
        expected_counts = count_events_by_key(events)
        post_seconds = measure_seconds(lambda: post_bodies(server.port, bodies, path=path))
        assert_order_counts(redis, expected_counts)
    decode_seconds = measure_seconds(lambda: exhaust_iterable(map(msgspec.json.decode, bodies)))
    return Throughputs(event_count / post_seconds, event_count / decode_seconds)


def measure_http(directory: Path) -> None:
    measure_variant = partial(measure_http_throughput, directory, HTTP_EVENT_COUNT)
    variants: dict[str, Callable[[], Throughputs]] = {
        "ISO times": partial(measure_variant, ISO_TIMES),
        "four mapped fields": partial(measure_variant, MAPPED),
        "the stripe preset, 1 kB each": partial(measure_variant, STRIPE),
        "plain, with three idle monitors": partial(measure_variant, PLAIN, {"monitors": dict(MONITORS)}),
    }
    compare_with_http("HTTP", variants, directory, HTTP_EVENT_COUNT)


def measure_send_throughput(directory: Path, file_format: FileFormat, message_format: MessageFormat) -> Throughputs:
    """Times the whole `payrate send` command, including its startup."""
    events_file = directory / "events"
    config_file = directory / "send.yml"
    config_file.write_bytes(msgspec.json.encode({"sources": dict(SOURCES)}))
    flags = [f"--config.file={config_file}"]
    if message_format.source_name:
        flags.append(f"--source={message_format.source_name}")
    with Redis(directory) as redis:
        events = generate_events(FILE_EVENT_COUNT, CHANNEL_COUNT)
        file_format.write_file(message_format.convert_events(events), events_file)
        expected_counts = count_events_by_key(events)
        send_seconds = measure_seconds(
            lambda: run_payrate("send", events_file, f"--redis.url={redis.url}", *flags, check=True)
        )
        assert_order_counts(redis, expected_counts)
    read_seconds = measure_seconds(lambda: file_format.read_file(events_file))
    return Throughputs(FILE_EVENT_COUNT / send_seconds, FILE_EVENT_COUNT / read_seconds)


def measure_files(directory: Path) -> None:
    measure_variant = partial(measure_send_throughput, directory)
    variants: dict[str, Callable[[], Throughputs]] = {
        "JSON Lines": partial(measure_variant, JSON_LINES, PLAIN),
        "JSON Lines, ISO times": partial(measure_variant, JSON_LINES, ISO_TIMES),
        "JSON Lines, four mapped fields": partial(measure_variant, JSON_LINES, MAPPED),
        "CSV": partial(measure_variant, CSV, PLAIN),
        "CSV, ISO times": partial(measure_variant, CSV, ISO_TIMES),
    }
    compare_with_http("send", variants, directory, FILE_EVENT_COUNT)


def measure_consumer_throughput(directory: Path, source_config: dict[str, Any], expected_counts: Counter[str]) -> float:
    """Returns the events per second at which payrate consumes a backlog, from its first write to its last."""
    with run_servers(directory, "--role=ingest", sources={"q": source_config}) as (redis, _):

        def count_stored_orders() -> int:
            return sum(read_order_counts(redis, expected_counts))

        initial_count: int = wait_until(count_stored_orders, interval_seconds=FIRST_WRITE_POLL_SECONDS)
        consume_seconds = measure_seconds(
            lambda: wait_until(lambda: count_stored_orders() == expected_counts.total(), BACKLOG_TIMEOUT_SECONDS)
        )
        assert_order_counts(redis, expected_counts)
    return (expected_counts.total() - initial_count) / consume_seconds


def measure_kafka_client(address: str, topic_names: list[str]) -> float:
    consumer = Consumer(
        {
            "bootstrap.servers": address,
            "group.id": topic_names[0] + "bare",
            "auto.offset.reset": "earliest",
            "fetch.queue.backoff.ms": 10,
        }
    )
    consumer.subscribe(topic_names)
    # The first message is not timed, because it waits for the consumer to join its group.
    consumer.poll(KAFKA_JOIN_TIMEOUT_SECONDS)
    remaining_count = KAFKA_EVENT_COUNT - 1
    started_at = time.perf_counter()
    while remaining_count:
        fetch_size = min(remaining_count, KAFKA_FETCH_SIZE)
        remaining_count -= len(
            [message.value() for message in consumer.consume(fetch_size, KAFKA_FETCH_TIMEOUT_SECONDS)]
        )
    throughput = KAFKA_EVENT_COUNT / (time.perf_counter() - started_at)
    consumer.close()
    return throughput


def measure_kafka_throughput(directory: Path, broker: Kafka, message_format: MessageFormat) -> Throughputs:
    topics = [KafkaTopic(broker) for _ in range(KAFKA_TOPIC_COUNT)]
    events = generate_events(KAFKA_EVENT_COUNT, CHANNEL_COUNT)
    for index, topic in enumerate(topics):
        topic_events = events[index::KAFKA_TOPIC_COUNT]
        topic.publish_messages(map(msgspec.json.encode, message_format.convert_events(topic_events)))
    topic_names = [topic.name for topic in topics]
    source_config = topics[0].build_source_config(topics=topic_names, settings={})
    if message_format.source_name:
        source_config |= SOURCES[message_format.source_name]
    throughput = measure_consumer_throughput(directory, source_config, count_events_by_key(events))
    return Throughputs(throughput, measure_kafka_client(broker.address, topic_names))


def measure_kafka(directory: Path) -> None:
    with Kafka(directory) as broker:
        variants: dict[str, Callable[[], Throughputs]] = {
            "plain": partial(measure_kafka_throughput, directory, broker, PLAIN),
            "four mapped fields": partial(measure_kafka_throughput, directory, broker, MAPPED),
        }
        compare_with_http("Kafka", variants, directory, KAFKA_EVENT_COUNT)


async def measure_rabbitmq_client(url: str, queue_name: str) -> float:
    async with await aio_pika.connect(url) as connection:
        channel = await connection.channel()
        await channel.set_qos(RABBITMQ_PREFETCH_COUNT)
        all_received = asyncio.Event()

        async def handle_message(message: AbstractIncomingMessage) -> None:
            assert message.delivery_tag is not None
            if message.delivery_tag % RABBITMQ_ACK_INTERVAL == 0:
                await message.ack(multiple=True)
            if message.delivery_tag == RABBITMQ_EVENT_COUNT:
                all_received.set()

        started_at = time.perf_counter()
        queue = await channel.get_queue(queue_name)
        await queue.consume(handle_message)
        await all_received.wait()
        return RABBITMQ_EVENT_COUNT / (time.perf_counter() - started_at)


def measure_rabbitmq_throughput(directory: Path, broker: RabbitMQ) -> Throughputs:
    queue = RabbitQueue(broker)
    events = generate_events(RABBITMQ_EVENT_COUNT, CHANNEL_COUNT)
    queue.publish_messages(map(msgspec.json.encode, events))
    bare_throughput = uvloop.run(measure_rabbitmq_client(broker.url, queue.name))
    queue.publish_messages(map(msgspec.json.encode, events))
    throughput = measure_consumer_throughput(directory, queue.build_source_config(), count_events_by_key(events))
    return Throughputs(throughput, bare_throughput)


def measure_rabbitmq(directory: Path) -> None:
    with Epmd(directory) as epmd, RabbitMQ(directory, epmd) as broker:
        measure_variant = partial(measure_rabbitmq_throughput, directory, broker)
        compare_with_http("RabbitMQ", {"plain": measure_variant}, directory, RABBITMQ_EVENT_COUNT)


def measure_monitor_throughput(server: Payrate, monitor_name: str, events: list[Event]) -> float:
    """Returns events per second, with the batch size and connection count that payments use."""
    path = f"/api/v1/monitors/{monitor_name}"
    bodies = encode_batches(events, BATCH_SIZE)
    post_seconds = measure_seconds(lambda: post_bodies(server.port, bodies, path=path))
    summary = send_request(server.url + path).json()
    assert summary["events"] == len(events), "the monitor's event count differs from the posted events"
    assert summary["keys"] == len({event["key"] for event in events}), "the monitor's key count is wrong"
    return len(events) / post_seconds


def measure_request_ms(url: str) -> float:
    return 1000 * measure_seconds(lambda: send_request(url), TOP_REQUEST_REPETITION_COUNT)


def measure_top_monitor(directory: Path, merchant_count: int, payment_throughput: float) -> None:
    """All hits expire in the same second, which is the worst case."""
    with run_servers(directory, monitors=dict(MONITORS)) as (redis, server):
        initial_bytes = get_used_memory(redis)

        def get_added_megabytes() -> float:
            return (get_used_memory(redis) - initial_bytes) / 1e6

        events = generate_events(HITS_PER_MERCHANT * merchant_count, CHANNEL_COUNT)
        expires_at = int(time.time()) + MIN_EXPIRY_DELAY_SECONDS + merchant_count // MERCHANTS_PER_DELAY_SECOND
        hits = [
            {"id": event["order_id"], "key": f"M{index % merchant_count:09}", "time": expires_at - TOP_WINDOW_SECONDS}
            for index, event in enumerate(events)
        ]
        throughput = measure_monitor_throughput(server, "top", hits)
        scrape_ms = measure_request_ms(f"{server.url}/metrics")
        lookup_ms = measure_request_ms(f"{server.url}/api/v1/monitors/top?key=M000000777")
        print(
            f"Monitor top, {merchant_count:,} merchants: {throughput:,.0f}/s, "
            f"{throughput / payment_throughput:.0%} of payments; "
            f"scrape {scrape_ms:.1f} ms, lookup {lookup_ms:.1f} ms, {get_added_megabytes():.1f} MB of Redis"
        )

        time.sleep(expires_at - time.time() + EXPIRY_MARGIN_SECONDS)
        expiry_scrape_seconds = measure_seconds(server.scrape_metrics)
        assert server.scrape_metrics().get_value("payrate_monitor_recent_keys", monitor="top") == 0
        print(f"  as all expire: scrape {1000 * expiry_scrape_seconds:.0f} ms, then {get_added_megabytes():.1f} MB")


def measure_monitors(directory: Path) -> None:
    payment_throughput = measure_http_throughput(directory, HTTP_EVENT_COUNT).payrate
    for monitor_name in ("slow", "spike"):
        with run_servers(directory, monitors=dict(MONITORS)) as (_, server):
            events = [
                {
                    "id": payment["order_id"],
                    "key": payment["channel"],
                    "time": payment["time"],
                    "value": index % MONITOR_VALUE_RANGE,
                }
                for index, payment in enumerate(generate_events(HTTP_EVENT_COUNT, CHANNEL_COUNT))
            ]
            throughput = measure_monitor_throughput(server, monitor_name, events)
        print(
            f"Monitor {monitor_name}: {throughput:,.0f}/s, "
            f"{throughput / payment_throughput:.0%} of payments ({payment_throughput:,.0f}/s)"
        )
    for merchant_count in MERCHANT_COUNTS:
        measure_top_monitor(directory, merchant_count, payment_throughput)


BENCHMARKS = (measure_http, measure_files, measure_kafka, measure_rabbitmq, measure_monitors)

if __name__ == "__main__":
    run_benchmarks(BENCHMARKS)
