"""Redis URLs, and many processes on one store."""

import asyncio
from contextlib import closing

import pytest

from exporter.config.schema import Config
from exporter.counting.ledger import LedgerRepository
from exporter.counting.order_search import OrderSearchRepository
from exporter.counting.rejections import RejectionRepository
from exporter.counting.retention import RetentionRepository
from exporter.domain.durations import DAY, HOUR
from exporter.domain.errors import PayrateError
from exporter.domain.series import Series
from exporter.features.baselines.training import train_baselines
from exporter.jobs.repository import JobLeaseRepository
from exporter.storage.address import parse_address
from exporter.storage.context import open_storage
from exporter.storage.errors import IncompatibleRedisError, StorageUnavailableError
from exporter.storage.health import check_redis_health
from tests.support.harness import START_TIME, PipelineHarness, make_event
from tests.support.topologies import PAYRATE_PASSWORD, TOPOLOGY_FACTORIES, URL_CREDENTIALS


def check_health(url):
    with closing(PipelineHarness(url, Config())) as harness:
        return harness.run_coroutine(check_redis_health(harness.storage))


@pytest.mark.parametrize(
    ("url", "topology", "seeds", "data_url"),
    [
        ("valkey://h/2", "", [], "redis://h/2"),
        ("redis+sentinel://:pw@a,b:1/main/3", "sentinel", [("a", 26379), ("b", 1)], "redis://:pw@{}/3?"),
        ("Sentinel://a/main?sentinel_password=x", "sentinel", [("a", 26379)], "redis://{}/0?"),
        ("rediss+cluster://u:{p}@[::1]:7000,b/", "cluster", [("::1", 7000), ("b", 6379)], "rediss://u:%7Bp%7D@{}/0?"),
        ("redis-cluster://a/0", "cluster", [("a", 6379)], "redis://{}/0?"),
    ],
)
def test_url_variants_are_parsed(url, topology, seeds, data_url):
    address = parse_address(url)
    assert (address.topology, address.seeds, address.data_url) == (topology, seeds, data_url)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("h:6379", "must look like"),
        ("redis://:hunter2@a:1,b:2", "several hosts"),
        ("redis+sentinel://:hunter2@a:1", "/mymaster"),
        ("redis+cluster://:hunter2@a:x", "must look like"),
        ("redis+cluster://:hunter2@a/1", "only database 0"),
        ("redis+cluster://:hunter2@a?colour=red", "must look like"),
        ("redis+cluster://:hunter2@a?ssl_ca_certs=x", r"rediss\+cluster://"),
        ("rediss://:hunter2@a?ssl_ca_certs=/no/ca.pem", "names no file"),
    ],
)
def test_the_error_for_an_invalid_url_omits_the_password(url, message):
    with pytest.raises(PayrateError, match=message) as error_info:
        open_storage(url, Config())
    assert "hunter2" not in str(error_info.value)


@pytest.mark.topologies("cluster")
def test_a_standalone_url_for_a_cluster_node_and_an_evicting_shard_are_refused(redis):
    with pytest.raises(IncompatibleRedisError, match=r"write redis\+cluster://"):
        check_health(f"redis://{URL_CREDENTIALS}{redis.nodes[0].address}")
    node = redis.nodes[-1]
    node.client.config_set("maxmemory", 10**9)
    node.client.config_set("maxmemory-policy", "allkeys-lru")
    try:
        with pytest.raises(IncompatibleRedisError, match=f"port {node.port} has a memory limit"):
            check_health(redis.url)
    finally:
        node.client.config_set("maxmemory", 0)
        node.client.config_set("maxmemory-policy", "noeviction")


@pytest.mark.topologies("sentinel")
def test_sentinel_url_errors_give_a_hint_and_omit_passwords(redis):
    for url, message in (
        (f"redis://:sentinel%2Bsecret@{redis.sentinels[0].address}", r"write redis\+sentinel://"),
        (redis.url.partition("?")[0], "sentinel_password="),
        (redis.url.replace("/main", "/other"), "unknown name"),
        (f"redis+cluster://{URL_CREDENTIALS}{redis.primary.address}", "write redis://"),
    ):
        with pytest.raises(StorageUnavailableError, match=message) as error_info:
            check_health(url)
        assert "secret" not in str(error_info.value) and PAYRATE_PASSWORD not in str(error_info.value)


@pytest.mark.topologies("tls")
def test_a_server_with_an_untrusted_certificate_is_refused(redis):
    with pytest.raises(StorageUnavailableError, match="certificate verify failed"):
        check_health(redis.url.partition("?")[0])


def test_callers_wait_for_a_connection(redis):
    with closing(PipelineHarness(f"{redis.url}?max_connections=3", Config())) as harness:
        initial_connection_count = redis.client.info("stats")["total_connections_received"]

        async def increment_concurrently():
            return await asyncio.gather(*(harness.storage.client.execute_command("INCR", "n") for _ in range(300)))

        assert sorted(harness.run_coroutine(increment_concurrently())) == list(range(1, 301))
        assert redis.client.info("stats")["total_connections_received"] - initial_connection_count == 3


@pytest.mark.topologies(*TOPOLOGY_FACTORIES)
def test_concurrent_runs_of_a_periodic_job_equal_a_single_run(make_harness, redis):
    harnesses = [make_harness("timezone: UTC") for _ in range(3)]
    harness = harnesses[0]
    harness.send_events(
        *(
            make_event(order_id, "fail" if order_id % 4 else "success", channel=channel, attempt_id="1")
            for order_id in range(40)
            for channel in "ab"
        )
    )
    harness.send_events(make_event(1, "fail", "never"))
    harness.advance_clock(1)
    assert len(harness.run_coroutine(OrderSearchRepository(harness.storage).find_order("7"))) == 2
    assert len(harness.run_coroutine(RejectionRepository(harness.storage).read_samples())) == 1

    def run_concurrently(run_job):
        async def gather_runs():
            return await asyncio.gather(*(run_job(harness.storage) for _ in harnesses))

        return harness.run_coroutine(gather_runs())

    lease_results = [
        contender.run_coroutine(JobLeaseRepository(contender.storage).try_acquire_lease("trim", 60))
        for contender in harnesses
    ]
    assert sorted(lease_results) == [False, False, True]
    harness.advance_clock(1)
    harness.now += 3 * HOUR
    first_result, *other_results = run_concurrently(lambda storage: train_baselines(storage, ["a", "b"]))
    assert first_result and other_results == [first_result, first_result]
    run_concurrently(lambda storage: RetentionRepository(storage).delete_expired())
    assert redis.client.keys("pay:result:*") == []
    harness.now += 36 * DAY
    run_concurrently(lambda storage: RetentionRepository(storage).archive_ledgers())
    assert harness.run_coroutine(LedgerRepository(harness.storage).read_hours(Series("a"))) == {}
    assert redis.client.hgetall("pay:daily:a") == {str(START_TIME - START_TIME % DAY): "[10,30,0,0,0,0]"}
    assert redis.client.hvals("pay:reasons:b") == ['{"fail":30}']
