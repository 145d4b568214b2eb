"""Redis servers that are read-only, full, incompatible or unresponsive. test_faults.py has faults under load."""

import asyncio

import pytest

from exporter.counting.coverage import CoverageRepository
from exporter.domain.events import Event
from exporter.ingest.source import Source
from exporter.storage.errors import IncompatibleRedisError, StorageUnavailableError
from exporter.storage.health import check_redis_health
from exporter.storage.nodes import REDIS_TIMEOUT_SECONDS
from tests.support.commands import run_payrate
from tests.support.harness import make_event
from tests.support.polling import wait_until
from tests.support.ports import find_free_port
from tests.support.servers import Redis


@pytest.fixture
def dedicated_redis(exit_stack, tmp_path):
    """A server that the test may reconfigure."""
    return exit_stack.enter_context(Redis(tmp_path))


def test_a_replica_gives_503_until_it_is_a_primary_again(dedicated_redis, start_payrate):
    server = start_payrate(redis_url=dedicated_redis.url)
    server.post_events(make_event(1, "fail"))
    dedicated_redis.client.replicaof("127.0.0.1", find_free_port())
    assert [server.post_events(make_event(order_id, "fail")).status for order_id in (1, 2)] == [503, 503]
    dedicated_redis.client.replicaof("NO", "ONE")
    assert server.post_events(make_event(2, "fail")).status == 200
    assert server.scrape_metrics().get_order_counts("c") == {"fail": 2}


def test_a_full_redis_gives_503_and_writes_nothing(dedicated_redis, start_payrate):
    server = start_payrate(redis_url=dedicated_redis.url)
    server.post_events(make_event(1, "fail"))
    dedicated_redis.client.config_set("maxmemory", 1)
    assert server.post_events([make_event(1, "success"), make_event(2, "fail")]).status == 503
    assert server.scrape_metrics().get_order_counts("c") == {"fail": 1}


def test_a_key_of_the_wrong_type_fails_the_script_before_it_writes(harness, redis):
    harness.send_events(make_event(1, "fail"))
    redis.client.set("pay:counters:c", "x")
    with pytest.raises(StorageUnavailableError, match="WRONGTYPE"):
        harness.send_events(make_event(1, "success"))
    assert redis.client.keys("pay:result:*") == ["pay:result:c:fail"]


def test_an_evicting_redis_is_refused_even_where_config_is_forbidden(exit_stack, tmp_path):
    settings = "--maxmemory", "100mb", "--maxmemory-policy", "volatile-lru", "--rename-command", "CONFIG", ""
    evicting_redis = exit_stack.enter_context(Redis(tmp_path, *settings))
    result = run_payrate("serve", "--redis.url", evicting_redis.url, "--web.listen-address=127.0.0.1:0")
    assert result.returncode == 1 and "noeviction" in result.stderr


def test_a_redis_older_than_6_2_is_refused(harness, monkeypatch):
    execute_pipeline = harness.storage.client.execute_pipeline

    async def report_version_6_0(requests):
        server_info, *other_replies = await execute_pipeline(requests)
        return [server_info | {"redis_version": "6.0.16"}, *other_replies]

    monkeypatch.setattr(harness.storage.client, "execute_pipeline", report_version_6_0)
    with pytest.raises(IncompatibleRedisError, match=r"6\.0\.16 is too old"):
        harness.run_coroutine(check_redis_health(harness.storage))


def test_a_newer_store_format_is_not_modified(start_payrate, redis):
    server = start_payrate()
    redis.client.hset("pay:facts", "format", "3")
    wait_until(lambda: "upgrade payrate" in server.post_events(make_event(1, "fail")).text)
    assert (redis.client.hget("pay:facts", "format"), server.scrape_metrics().get_value("payrate_redis_up")) == ("3", 0)


def test_queued_submissions_fail_together_when_redis_times_out(harness, monkeypatch):
    timeout_count = 0

    async def raise_timeout(*_arguments, **_options):
        nonlocal timeout_count
        await asyncio.sleep(0.01)
        timeout_count += 1
        raise TimeoutError

    async def submit_from_alternating_sources():
        sources = [harness.source, Source("other")] * 10
        submissions = (harness.pipeline.submit_events(source, [Event(1, "c", "fail")]) for source in sources)
        return await asyncio.gather(*submissions, return_exceptions=True)

    with monkeypatch.context() as patch:
        patch.setattr(harness.storage.client.transport, "send", raise_timeout)
        errors = harness.run_coroutine(submit_from_alternating_sources())
        assert {type(error) for error in errors} == {StorageUnavailableError}
    assert timeout_count <= 2
    assert harness.send_events(make_event(1, "fail")).accepted == 1


def test_a_heartbeat_past_its_deadline_does_not_cover_the_delay(harness, redis):
    harness.advance_clock(1)
    sent_at = harness.now
    harness.now += REDIS_TIMEOUT_SECONDS
    harness.run_coroutine(CoverageRepository(harness.storage).record_heartbeat("http", 0, sent_at, {}, sent_at))
    assert redis.client.zrange("pay:seconds:http", 0, -1) == [str(sent_at), str(harness.now)]


@pytest.mark.parametrize("loop_iterations", range(1, 9))
def test_a_call_can_be_cancelled_at_any_point(harness, loop_iterations):
    """Shutdown on SIGTERM and the scrape timeout both depend on cancellation."""

    async def start_and_cancel_call():
        await harness.storage.client.execute_command("TIME")
        call = asyncio.create_task(harness.storage.client.execute_command("BLPOP", "nothing", 1))
        for _ in range(loop_iterations):
            await asyncio.sleep(0)
        call.cancel()
        await asyncio.wait([call])
        return call.cancelled()

    assert harness.run_coroutine(start_and_cancel_call())
