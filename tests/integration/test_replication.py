"""Replica promotion, shard failure and slot migration under load, compared with the reference model."""

import json
import random
import signal
import threading
import time
from collections import Counter
from functools import partial
from itertools import count

import pytest
from redis.crc import key_slot

from exporter.storage.keys import escape_key_part
from tests.support import model
from tests.support.broker_servers import Kafka
from tests.support.brokers import KafkaTopic
from tests.support.harness import make_event
from tests.support.http_client import send_request
from tests.support.polling import wait_until
from tests.support.topologies import ClusterTopology, SentinelTopology

SCRAPE_TIMEOUT_SECONDS = 5
SENDER_COUNT = 2
SEND_INTERVAL_SECONDS = 0.02
BATCH_SIZE = 20
CHANNELS = ["a", "b", "c", "d", "e", "f", "g", "{a} b", "}:{"]


class BackgroundSender:
    """Each post has the events of one channel. `finish` resends the events that got 503."""

    def __init__(self, *servers):
        self.servers = servers
        self.acknowledged_events = []
        self.refused_events = []
        self.http_statuses = set()
        self._stop_requested = threading.Event()
        self._threads = [threading.Thread(target=self._send_batches, args=(seed,)) for seed in range(SENDER_COUNT)]
        for thread in self._threads:
            thread.start()

    def _send_batches(self, seed):
        rng = random.Random(seed)
        for batch_index in count():
            if self._stop_requested.wait(SEND_INTERVAL_SECONDS):
                return
            # Order ids repeat with other outcomes, within a thread and across threads.
            order_ids = (max(0, batch_index * 5 - rng.randrange(40)) for _ in range(BATCH_SIZE))
            channel = CHANNELS[batch_index % len(CHANNELS)]
            event_time = int(time.time()) - 2
            events = [
                make_event(order_id, rng.choice(model.OUTCOMES_BY_PRECEDENCE), event_time, channel, subchannel="s")
                for order_id in order_ids
            ]
            status = rng.choice(self.servers).post_events(events).status
            self.http_statuses.add(status)
            if status == 200:
                self.acknowledged_events.extend(events)
            else:
                self.refused_events.extend(events)

    def wait_for_progress(self, channels=CHANNELS):
        """Waits until a new event of each of `channels` is acknowledged."""
        start_index = len(self.acknowledged_events)
        wait_until(lambda: {event["channel"] for event in self.acknowledged_events[start_index:]} >= set(channels))

    def stop(self):
        self._stop_requested.set()
        for thread in self._threads:
            thread.join()

    def finish(self):
        """Stops, waits until every event is acknowledged, and returns all events."""
        self.stop()
        assert self.http_statuses <= {200, 503}
        if self.refused_events:
            wait_until(lambda: self.servers[0].post_events(self.refused_events).status == 200)
        return self.acknowledged_events + self.refused_events


@pytest.fixture
def start_sender(exit_stack):
    def start_background_sender(*servers):
        sender = BackgroundSender(*servers)
        exit_stack.callback(sender.stop)
        sender.wait_for_progress()
        return sender

    return start_background_sender


def scrape_within_timeout(server):
    started_at = time.monotonic()
    samples = server.scrape_metrics({"X-Prometheus-Scrape-Timeout-Seconds": str(SCRAPE_TIMEOUT_SECONDS)})
    assert time.monotonic() - started_at < SCRAPE_TIMEOUT_SECONDS
    return samples


def get_order_counts(samples):
    return Counter(
        {
            (labels["channel"], labels["subchannel"], labels["outcome"]): value
            for labels, value in samples.find_all("payrate_orders", window="1h")
            if value
        }
    )


def compute_expected_counts(events):
    return model.count_window(events, time.time(), 3600)


def sum_ledger_counts(client):
    return sum(sum(json.loads(counts)) for key in client.keys("pay:ledger:*") for counts in client.hvals(key))


def read_covered_seconds(client, source="http"):
    return {int(second) for second in client.zrange(f"pay:seconds:{source}", 0, -1)}


def break_replication(primary, replica):
    """The replica receives no further writes, while the primary still accepts them."""
    replica.execute_command("CONFIG", "SET", "masterauth", "wrong")
    primary.execute_command("CLIENT", "KILL", "TYPE", "replica")


def promote_replica(topology):
    sentinel = topology.sentinels[0]
    wait_until(lambda: sentinel.execute_command("SENTINEL", "REPLICAS", "main"))
    sentinel.execute_command("SENTINEL", "FAILOVER", "main")
    wait_until(
        lambda: sentinel.execute_command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main")[1] == str(topology.replica.port)
    )


@pytest.mark.sentinel
def test_with_wait_a_promotion_loses_no_acknowledged_event(start_payrate, exit_stack, tmp_path, start_sender):
    topology = exit_stack.enter_context(SentinelTopology(tmp_path, tls=True))
    dead_sentinel = topology.start_node(is_sentinel=True)
    dead_sentinel.kill()
    server = start_payrate({"wait_for_replicas": 1}, topology.url.replace("@", f"@{dead_sentinel.address},"))
    sender = start_sender(server)
    break_replication(topology.primary, topology.replica)
    wait_until(lambda: sender.refused_events)
    assert "wait_for_replicas" in server.post_events(sender.refused_events[0]).text
    topology.primary.kill()
    assert scrape_within_timeout(server).get_value("payrate_redis_up") == 0
    assert get_order_counts(scrape_within_timeout(server)) == {}
    promote_replica(topology)
    topology.start_node(f"replicaof 127.0.0.1 {topology.replica.port}")
    sender.wait_for_progress()
    events = sender.finish()
    assert get_order_counts(scrape_within_timeout(server)) == compute_expected_counts(events)
    assert sum_ledger_counts(topology.replica.client) == compute_expected_counts(events).total()


@pytest.mark.sentinel
def test_writes_lost_at_a_promotion_lower_completeness_and_are_replayed_from_kafka(start_payrate, exit_stack, tmp_path):
    topology = exit_stack.enter_context(SentinelTopology(tmp_path))
    topic = KafkaTopic(exit_stack.enter_context(Kafka(tmp_path)))
    old_primary = topology.primary.client
    new_primary = topology.replica.client
    server = start_payrate({"sources": {"q": topic.build_source_config()}}, topology.url)
    events = [make_event(index, "fail" if index % 7 else "success", int(time.time())) for index in range(3000)]

    def has_order_count(expected_count):
        return old_primary.zcard("pay:result:c:fail") + old_primary.zcard("pay:result:c:success") == expected_count

    def wait_for_offset_commit():
        now = int(time.time())
        return wait_until(lambda: max(read_covered_seconds(old_primary, "q"), default=0) > now + 2)

    topic.publish_messages(events[:1000])
    assert wait_until(lambda: has_order_count(1000)) and wait_for_offset_commit()
    break_replication(topology.primary, topology.replica)
    first_lost_second = int(time.time()) + 1
    topic.publish_messages(events[1000:])
    assert wait_until(lambda: has_order_count(3000)) and wait_for_offset_commit()
    lost_seconds = {second for second in read_covered_seconds(old_primary) if second >= first_lost_second}
    assert sum_ledger_counts(new_primary) == 1000
    # The old primary stays up, and would continue to accept writes.
    promote_replica(topology)
    wait_until(lambda: sum_ledger_counts(new_primary) == 3000, timeout_seconds=60)
    samples = scrape_within_timeout(server)
    assert get_order_counts(samples) == compute_expected_counts(events)
    assert lost_seconds and not lost_seconds & read_covered_seconds(new_primary)
    assert samples.get_value("payrate_events_total", age="15s") < 4000
    assert "may be lost" in server.log_file.read_text()


@pytest.mark.cluster
def test_write_loss_on_one_shard_invalidates_coverage_stored_on_another(start_payrate, exit_stack, tmp_path):
    cluster = exit_stack.enter_context(ClusterTopology(tmp_path, tls=True, shard_count=2))
    channel = next(name for name in CHANNELS if cluster.get_slot_owner(name) is not cluster.get_slot_owner("pay"))
    primary = cluster.get_slot_owner(channel)
    replica = cluster.add_replica(primary)
    server = start_payrate(redis_url=cluster.url)
    assert server.post_events(make_event(1, "fail", channel=channel)).status == 200
    wait_until(lambda: len(read_covered_seconds(cluster.client)) >= 3)
    break_replication(primary, replica)
    first_lost_second = int(time.time()) + 1
    assert server.post_events(make_event(2, "fail", channel=channel)).status == 200
    wait_until(lambda: first_lost_second + 1 in read_covered_seconds(cluster.client))
    primary.kill()
    replica.execute_command("CLUSTER", "FAILOVER", "TAKEOVER")
    wait_until(lambda: server.post_events(make_event(3, "fail", channel=channel)).status == 200)
    wait_until(lambda: not {first_lost_second, first_lost_second + 1} & read_covered_seconds(cluster.client))
    now = int(time.time())
    wait_until(lambda: max(read_covered_seconds(cluster.client)) > now)
    assert min(read_covered_seconds(cluster.client)) < first_lost_second
    assert sum(map(int, cluster.client.hvals("pay:hours:http"))) >= len(read_covered_seconds(cluster.client)) - 1
    assert scrape_within_timeout(server).get_order_counts(channel) == {"fail": 2}


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    with ClusterTopology(tmp_path_factory.mktemp("cluster"), is_durable=True) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    shared_cluster.client.flushall()
    return shared_cluster


uses_shared_cluster = pytest.mark.xdist_group("cluster")


@pytest.mark.cluster
@uses_shared_cluster
def test_with_a_shard_down_the_other_channels_are_counted_and_exported(
    cluster, start_payrate, start_sender, exit_stack, tmp_path
):
    topic = KafkaTopic(exit_stack.enter_context(Kafka(tmp_path)))
    server = start_payrate({"sources": {"q": topic.build_source_config()}}, cluster.url)
    sender = start_sender(server)
    queued_events = []
    assert server.run_command("maintenance", "add", "a", "--for", "1h").returncode == 0
    global_keys_node = cluster.get_slot_owner("pay")
    other_node = next(node for node in cluster.nodes if node is not global_keys_node)
    wait_until(
        lambda: (
            scrape_within_timeout(server)
            and any(
                "until" in (other_node.execute_command("GET", key))
                for key in other_node.execute_command("KEYS", "*spare*")
            )
        )
    )

    for node, fault_signal in ((other_node, signal.SIGSTOP), (global_keys_node, signal.SIGKILL)):
        unavailable_channels = {name for name in CHANNELS if cluster.get_slot_owner(name) is node}
        available_channels = set(CHANNELS) - unavailable_channels
        assert unavailable_channels and available_channels
        warning_count = server.log_file.read_text().count("cannot count")
        node.process.send_signal(fault_signal)
        first_down_second = int(time.time()) + 1
        samples = scrape_within_timeout(server)
        assert [samples.get_value(f"payrate_redis_{name}") for name in ("up", "shards_down")] == [1, 1]
        assert samples.get_value("payrate_redis_unreadable_channels") == len(unavailable_channels)
        assert {labels["channel"] for labels, _ in samples.find_all("payrate_channel_info")} == set(CHANNELS)
        assert {channel for channel, _, _ in get_order_counts(samples)} == available_channels
        assert samples.get_value("payrate_maintenance_ratio", channel="a", window="15s")
        for name in unavailable_channels:
            assert not samples.find_all("payrate_orders", channel=name)
            assert not samples.find_all("payrate_events_total", channel=name)
            assert samples.get_value("payrate_window_completeness_ratio", channel=name, window="1h") == 0
        sender.wait_for_progress(available_channels)
        assert send_request(f"{server.url}/-/ready").status == 200
        # The consumer of a replayable queue does not block on the unavailable channels.
        new_events = [
            make_event(f"q{fault_signal}", "fail", int(time.time()), name, subchannel="s") for name in CHANNELS
        ]
        queued_events += new_events
        topic.publish_messages(new_events)
        available_channel = next(name for name in available_channels if name.isalpha())
        wait_until(partial(cluster.client.zscore, f"pay:result:{available_channel}:fail", f"q{fault_signal}"))
        # A pause shorter than the sidecar's timeout refuses no event, so its seconds stay covered.
        wait_until(
            lambda warning_count=warning_count: server.log_file.read_text().count("cannot count") > warning_count
        )
        last_down_second = int(time.time()) - 1

        if fault_signal == signal.SIGSTOP:
            node.process.send_signal(signal.SIGCONT)
        else:
            node.process.wait()
            node.start()
        sender.wait_for_progress()
        wait_until(
            lambda last_down_second=last_down_second: (
                max(read_covered_seconds(cluster.client), default=0) > last_down_second + 1
            )
        )
        assert not read_covered_seconds(cluster.client) & set(range(first_down_second, last_down_second + 1))

    events = sender.finish() + queued_events
    wait_until(
        lambda: get_order_counts(scrape_within_timeout(server)) == compute_expected_counts(events), interval_seconds=0.5
    )
    assert sum(sum_ledger_counts(node.client) for node in cluster.nodes) == compute_expected_counts(events).total()


@pytest.mark.cluster
@uses_shared_cluster
def test_slot_migration_preserves_counts_with_two_servers(cluster, start_payrate, start_sender):
    servers = [start_payrate(redis_url=cluster.url) for _ in range(2)]
    sender = start_sender(*servers)
    for channel in ("a", "pay", "}:{", "a"):
        slot = key_slot(escape_key_part(channel).encode())
        assert cluster.get_slot_owner(channel).execute_command("CLUSTER", "COUNTKEYSINSLOT", slot) > 1
        cluster.migrate_slot(channel, on_key_migrated=lambda: time.sleep(0.04))
        sender.wait_for_progress()
    events = sender.finish()
    assert sum(
        int(node.client.info("errorstats").get("errorstat_TRYAGAIN", {}).get("count", 0)) for node in cluster.nodes
    )
    for samples in map(scrape_within_timeout, servers):
        assert get_order_counts(samples) == compute_expected_counts(events)
        if not sender.refused_events:
            assert sum(value for _, value in samples.find_all("payrate_events_total")) == len(events)
    assert sum(sum_ledger_counts(node.client) for node in cluster.nodes) == compute_expected_counts(events).total()


@pytest.mark.cluster
@uses_shared_cluster
def test_stalled_migration_affects_one_channel_and_lowers_completeness(cluster, start_payrate):
    server = start_payrate(redis_url=cluster.url)
    assert server.post_events([make_event(1, "fail", channel=name) for name in "ab"]).status == 200
    migration_scrapes = []

    def check_stalled_migration():
        if not migration_scrapes:
            migration_scrapes.append(scrape_within_timeout(server))
            assert server.post_events(make_event(2, "fail", channel="a")).status == 503
            second = int(time.time()) + 1
            assert server.post_events(make_event(2, "fail", channel="b")).status == 200
            wait_until(lambda: time.time() > second + 1)
            assert second not in read_covered_seconds(cluster.client)

    cluster.migrate_slot("a", check_stalled_migration)
    assert get_order_counts(migration_scrapes[0]) == {("b", "", "fail"): 1}
    assert migration_scrapes[0].get_value("payrate_redis_unreadable_channels") == 1
    assert server.post_events(make_event(2, "fail", channel="a")).status == 200
    assert get_order_counts(scrape_within_timeout(server)) == {("a", "", "fail"): 2, ("b", "", "fail"): 2}
