"""`payrate serve` on real Redis, real RabbitMQ and librdkafka's mock cluster."""

import asyncio
import json
import signal
import time

import pytest
from pamqp.commands import Basic

from exporter.config.schema import Config
from exporter.counting.ledger import LedgerRepository
from exporter.domain.series import Series
from exporter.storage.context import open_storage
from tests.support.broker_servers import Kafka
from tests.support.brokers import KafkaTopic, RabbitQueue
from tests.support.commands import run_payrate
from tests.support.harness import make_event
from tests.support.http_client import send_request
from tests.support.polling import wait_until
from tests.support.ports import find_free_port
from tests.support.servers import Redis

on_rabbitmq = pytest.mark.xdist_group("rabbitmq")
on_each_broker = pytest.mark.parametrize(
    "queue", ["topic", pytest.param("rabbit_queue", marks=on_rabbitmq)], indirect=True
)


@pytest.fixture
def rabbit_queue(rabbitmq):
    return RabbitQueue(rabbitmq)


@pytest.fixture
def topic(tmp_path, exit_stack):
    return KafkaTopic(exit_stack.enter_context(Kafka(tmp_path)))


@pytest.fixture
def queue(request):
    return request.getfixturevalue(request.param)


def build_queue_config(queue, **overrides):
    return {"sources": {"q": queue.build_source_config(**overrides)}}


def make_orders(start, stop, timestamp=None):
    return [
        make_event(f"order-{number}", "success" if number % 10 else "fail", timestamp) for number in range(start, stop)
    ]


def count_stored_orders(redis):
    return redis.client.zcard("pay:result:c:success") + redis.client.zcard("pay:result:c:fail")


def count_ledger_orders(redis):
    async def read_hours():
        async with open_storage(redis.url, Config()) as storage:
            return await LedgerRepository(storage).read_hours(Series("c"))

    return sum(map(sum, asyncio.run(read_hours()).values()))


def scrape_lag_seconds(sidecar):
    return sidecar.scrape_metrics().get_value("payrate_source_lag_seconds", source="q")


def has_recent_coverage(redis, source="q"):
    return redis.client.zcount(f"pay:seconds:{source}", redis.client.time()[0] - 1, "+inf")


def reload_config(sidecar, config):
    sidecar.write_config(config)
    return send_request(f"{sidecar.url}/-/reload", b"")


@on_each_broker
def test_killing_the_sidecar_during_a_batch_loses_and_duplicates_no_event(queue, start_payrate, redis):
    order_count = 60_000 if isinstance(queue, KafkaTopic) else 12_000
    sidecar = start_payrate(build_queue_config(queue), flags=["--role=ingest"])
    wait_until(lambda: has_recent_coverage(redis))
    sidecar.process.send_signal(signal.SIGSTOP)
    queue.publish_messages(make_orders(0, order_count, int(time.time())))
    sidecar.process.send_signal(signal.SIGCONT)
    wait_until(lambda: count_stored_orders(redis), interval_seconds=0.001)
    # Batches are fetched while Redis blocks writes, so an early acknowledgement would lose them.
    redis.client.execute_command("CLIENT", "PAUSE", 1500, "WRITE")
    time.sleep(1.2)
    sidecar.kill()
    assert 0 < count_stored_orders(redis) < order_count

    second_sidecar = start_payrate(build_queue_config(queue))
    wait_until(
        lambda: count_stored_orders(redis) == order_count and scrape_lag_seconds(second_sidecar) == 0,
        timeout_seconds=60,
    )
    assert second_sidecar.scrape_metrics().get_order_counts("c") == {
        "success": order_count * 0.9,
        "fail": order_count * 0.1,
    }
    assert count_ledger_orders(redis) == order_count


@on_each_broker
def test_invalid_messages_are_rejected_and_a_graceful_stop_causes_no_redelivery(queue, start_payrate, redis):
    card = {"pan": "4111111111111111", "holder": "Li Lei", "4111111111111111": 1, "reason": "033899:1111:03/2030"}
    queue.publish_messages(
        [b"\xff\x00Li Lei", None, card, make_event("x", "success", "Li Lei"), b"[" * 5000, b" " * 9000]
    )
    queue.publish_messages(make_orders(0, 100), timestamp=int(time.time()) - 1800)
    config = build_queue_config(queue) | {"limits": {"body_bytes": 8000}}
    sidecar = start_payrate(config)
    wait_until(lambda: count_stored_orders(redis) == 100 and has_recent_coverage(redis))
    scrape = sidecar.scrape_metrics()
    assert (scrape.get_order_counts("c", "1h"), scrape.get_order_counts("c", "5m")) == ({"success": 90, "fail": 10}, {})
    rejected = {
        labels["cause"]: count for labels, count in scrape.find_all("payrate_rejected_events_total", source="q")
    }
    assert rejected == {"malformed": 3, "time": 1, "future": 0, "limit": 1}
    rejects_output = sidecar.run_command("rejects").stdout
    assert "{pan: text, holder: text, ?: number, reason: text}" in rejects_output
    assert "time 'aa aaa'" in rejects_output
    assert not any(
        secret in rejects_output + sidecar.log_file.read_text() for secret in ("1111111", ":1111:", "Lei", "033899")
    )

    # Events that were written before a graceful stop are not redelivered.
    queue.publish_messages(make_orders(100, 3000))
    wait_until(lambda: count_stored_orders(redis) > 100, interval_seconds=0.001)
    assert sidecar.stop() == 0
    sidecar.start()
    wait_until(lambda: count_stored_orders(redis) == 3000 and has_recent_coverage(redis))
    assert sidecar.scrape_metrics().get_value("payrate_duplicate_events_total", channel="c") == 0


@on_each_broker
def test_consumption_pauses_while_redis_is_unavailable(queue, start_payrate, tmp_path, exit_stack):
    redis_server = exit_stack.enter_context(Redis(tmp_path))
    sidecar = start_payrate(build_queue_config(queue), redis_server.url, flags=["--role=ingest"])
    wait_until(lambda: has_recent_coverage(redis_server))
    redis_server.kill()
    queue.publish_messages(make_orders(0, 5000))
    time.sleep(1.5)
    if isinstance(queue, RabbitQueue):
        assert queue.count_ready_messages() == 3000
    redis_server.start()
    wait_until(lambda: count_stored_orders(redis_server) == 5000 and has_recent_coverage(redis_server))
    assert "cannot count events" in sidecar.log_file.read_text()


@on_each_broker
def test_no_event_is_lost_when_one_of_two_consumers_stops(queue, start_payrate, redis):
    sidecars = [start_payrate(build_queue_config(queue), flags=["--role=ingest"]) for _ in range(2)]
    queue.publish_messages(make_orders(0, 3000))
    wait_until(lambda: count_stored_orders(redis) == 3000 and has_recent_coverage(redis))
    queue.publish_messages(make_orders(3000, 6000))
    assert sidecars[0].stop() == 0
    queue.publish_messages(make_orders(6000, 7000))
    wait_until(lambda: count_stored_orders(redis) == 7000 and has_recent_coverage(redis))
    assert count_ledger_orders(redis) == 7000


def test_a_new_group_starts_at_the_end_offsets_and_skips_no_later_message(topic, start_payrate, redis):
    topic.publish_messages(make_orders(0, 50))
    config = build_queue_config(topic)
    del config["sources"]["q"]["kafka"]["start"]
    sidecar = start_payrate(config, flags=["--role=ingest"])
    wait_until(lambda: has_recent_coverage(redis))
    sidecar.kill()
    topic.publish_messages(make_orders(50, 80))
    sidecar.start()
    wait_until(lambda: count_stored_orders(redis) >= 30 and has_recent_coverage(redis))
    assert count_stored_orders(redis) == 30

    topic.server.kill()
    wait_until(lambda: "cannot read source q" in sidecar.log_file.read_text())
    wait_until(lambda: not has_recent_coverage(redis))


def test_unreachable_sources_are_reported_and_a_reload_removes_them(topic, start_payrate, redis):
    closed_address = f"127.0.0.1:{find_free_port()}"
    sasl = {"security.protocol": "sasl_ssl", "sasl.mechanism": "PLAIN", "sasl.username": "u", "sasl.password": "s3cr3t"}
    unreachable_sources = {
        "no_kafka": {"kafka": {"brokers": [closed_address], "topics": ["t"], "settings": sasl}},
        "no_topic": topic.build_source_config(topics=[topic.name, "missing"]),
        "no_rabbit": {"rabbitmq": {"url": f"amqp://u:s3cr3t@{closed_address}/", "queue": "payrate"}},
    }
    sidecar = start_payrate({"sources": unreachable_sources | {"posted": {}}}, flags=["--log.level=debug"])
    topic.publish_messages(make_orders(0, 10))
    wait_until(
        lambda: (
            all(f"cannot read source {name}" in sidecar.log_file.read_text() for name in unreachable_sources)
            and count_stored_orders(redis)
        )
    )
    assert "topic missing" in sidecar.log_file.read_text()
    assert "Connection refused" in sidecar.log_file.read_text()
    assert "s3cr3t" not in sidecar.log_file.read_text()
    scrape = sidecar.scrape_metrics()
    covered = {labels["source"]: bool(ratio) for labels, ratio in scrape.find_all("payrate_source_coverage_ratio")}
    assert covered == dict.fromkeys(unreachable_sources, False) | {"http": True, "posted": True}
    assert all(0 < scrape.get_value("payrate_source_lag_seconds", source=name) < 100 for name in unreachable_sources)
    assert scrape.get_value("payrate_window_completeness_ratio", channel="c", window="15s") == 0

    reply = reload_config(sidecar, build_queue_config(topic, settings={"sasl.pasword": "s3cr3t"}))
    assert (reply.status, "sasl.pasword" in reply.text, "s3cr3t" in reply.text) == (400, True, False)
    assert reload_config(sidecar, {}).status == 200
    wait_until(lambda: len(sidecar.scrape_metrics().find_all("payrate_source_lag_seconds")) == 1)
    assert sidecar.scrape_metrics().get_value("payrate_window_completeness_ratio", channel="c", window="15s") > 0.5


@on_rabbitmq
def test_undecodable_properties_do_not_block_the_queue(rabbit_queue, start_payrate, redis, monkeypatch):
    marshal = Basic.Properties.marshal
    placeholder_timestamp = 1_700_000_000
    invalid_values = {
        b"GBK!": "中文".encode("gbk"),
        placeholder_timestamp.to_bytes(8): (placeholder_timestamp * 10**9).to_bytes(8),
    }

    def marshal_with_invalid_values(properties):
        encoded = marshal(properties)
        for placeholder, invalid_value in invalid_values.items():
            encoded = encoded.replace(placeholder, invalid_value)
        return encoded

    monkeypatch.setattr(Basic.Properties, "marshal", marshal_with_invalid_values)
    rabbit_queue.publish_messages(make_orders(1, 2), timestamp=placeholder_timestamp)
    rabbit_queue.publish_messages(
        make_orders(2, 3), timestamp=int(time.time()) - 600, headers={"GBK!": 1}, correlation_id="GBK!"
    )
    sidecar = start_payrate(build_queue_config(rabbit_queue))
    wait_until(lambda: count_stored_orders(redis) == 2)
    assert sidecar.scrape_metrics().get_order_counts("c", "5m") == {"success": 1}


@on_rabbitmq
def test_a_bound_queue_leaves_other_queues_intact_and_recovers_from_broker_failures(
    rabbit_queue, rabbitmq, start_payrate, redis
):
    rabbit_queue.run_on_channel(lambda channel: channel.queue_bind(rabbit_queue.name, "amq.topic", "paid.#"))
    sidecar = start_payrate()
    source = {"rabbitmq": {"url": rabbitmq.url, "exchange": "amq.topic", "routing_keys": ["paid.*"]}}
    assert reload_config(sidecar, {"sources": {"q": source}}).status == 200
    wait_until(lambda: has_recent_coverage(redis))
    rabbit_queue.publish_messages(make_orders(0, 10), exchange="amq.topic", routing_key="paid.card")
    wait_until(lambda: count_stored_orders(redis) == 10)
    assert rabbit_queue.count_ready_messages() == 10

    assert reload_config(sidecar, {"sources": {"q": source | {"fields": {"order_id": "id"}}}}).status == 200
    rabbit_queue.run_on_channel(lambda channel: channel.queue_delete("payrate.q"))
    wait_until(lambda: "source q is back" in sidecar.log_file.read_text())
    rabbit_queue.publish_messages(
        [{"id": 1, "channel": "c", "status": "success"}], exchange="amq.topic", routing_key="paid.card"
    )
    wait_until(lambda: count_stored_orders(redis) == 11)

    rabbitmq.kill()
    wait_until(lambda: not has_recent_coverage(redis))
    rabbitmq.start()
    wait_until(lambda: has_recent_coverage(redis))
    rabbit_queue.publish_messages(
        [{"id": 2, "channel": "c", "status": "success"}], exchange="amq.topic", routing_key="paid.card"
    )
    wait_until(lambda: count_stored_orders(redis) == 12)
    assert rabbitmq.PASSWORD not in sidecar.log_file.read_text()


@pytest.mark.parametrize(
    ("source", "expected_hint"),
    [
        ({"rabbitmq": {"url": "amqp://127.0.0.1", "queue": "orders"}}, "dedicated: true"),
        ({"rabbitmq": {"url": "amqp://u:s3cr3t/x@127.0.0.1", "queue": "payrate"}}, "percent-encode"),
        (
            {"kafka": {"brokers": "127.0.0.1:1", "topics": "t", "settings": {"enable.auto.commit": True}}},
            "commits once",
        ),
        ({"kafka": {"brokers": "127.0.0.1:1", "topics": "t"}}, "extra, [kafka]"),
    ],
)
def test_an_invalid_queue_config_fails_at_startup(source, expected_hint, tmp_path, redis):
    (tmp_path / "confluent_kafka.py").write_text("raise ImportError('no confluent_kafka')")
    (tmp_path / "payrate.yml").write_text(json.dumps({"sources": {"q": source}}))
    flags = f"--config.file={tmp_path / 'payrate.yml'}", f"--redis.url={redis.url}"
    result = run_payrate("serve", *flags, env={"PYTHONPATH": str(tmp_path)})
    assert (result.returncode, expected_hint in result.stderr, "s3cr3t" in result.stderr) == (1, True, False)
