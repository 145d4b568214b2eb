"""A `serve` process: its process metrics, its reloads, and its background jobs."""

import asyncio
import gc
import json
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from exporter import __version__
from exporter.config.schema import Config
from exporter.jobs.failures import JobFailures
from exporter.jobs.scheduler import PeriodicJob, Scheduler
from exporter.server.application import Application
from exporter.server.settings import ServerSettings
from tests.support.harness import make_event
from tests.support.http_client import send_request
from tests.support.polling import wait_until
from tests.support.ports import find_free_port
from tests.support.servers import Prometheus, Redis

CONFIG = {"channels": {"a": {}, "b": {}}}


def get_failure_counts(server):
    samples = server.scrape_metrics().find_all("payrate_job_failures_total")
    return {labels["job_name"]: count for labels, count in samples if count}


def assert_event_is_counted_and_served(server):
    assert server.post_events(make_event("A1", "success", channel="a")).json()["accepted"] == 1
    assert server.scrape_metrics().get_order_counts("a") == {"success": 1}
    assert send_request(f"{server.url}/").status == 200


@pytest.mark.parametrize("role", ["all", "ingest", "export"])
def test_each_role_exports_process_metrics_without_redis(start_payrate, tmp_path, role):
    server = start_payrate(redis_url=f"unix://{tmp_path}/none.sock", flags=[f"--role={role}"])
    samples = server.scrape_metrics()
    assert samples.get_value("payrate_build_info", version=__version__, role=role) == 1
    assert 2e7 < samples.get_value("process_resident_memory_bytes") < 5e8
    assert samples.get_value("payrate_config_last_reload_successful") == 1
    assert samples.get_value("payrate_queued_events") == samples.get_value("payrate_write_duration_seconds_count") == 0
    assert samples.get_value("payrate_job_failures_total", job_name="failovers") == 0
    assert get_failure_counts(server) == {}
    lint_result = subprocess.run(
        ["promtool", "check", "metrics"], input=send_request(f"{server.url}/metrics").body, capture_output=True
    )
    assert (lint_result.returncode, lint_result.stdout + lint_result.stderr) == (0, b"")


def test_queue_depth_and_write_time_show_a_slow_redis(start_payrate, exit_stack, tmp_path):
    redis = exit_stack.enter_context(Redis(tmp_path))
    server = start_payrate(redis_url=redis.url, flags=["--role=ingest"])
    assert server.post_events(make_event("first", "success")).status == 200
    redis.client.client_pause(60_000, all=False)
    with ThreadPoolExecutor() as pool:
        pending_response = pool.submit(server.post_events, [make_event(index, "success") for index in range(70)])
        wait_until(lambda: server.scrape_metrics().get_value("payrate_queued_events") == 70)
        redis.client.client_unpause()
    samples = server.scrape_metrics()
    assert (pending_response.result().status, samples.get_value("payrate_queued_events")) == (200, 0)
    assert samples.get_value("payrate_write_duration_seconds_count") == 2
    assert samples.get_value("payrate_write_duration_seconds_sum") > 0


def test_sighup_reports_a_failed_reload_until_one_succeeds(start_payrate):
    server = start_payrate(flags=["--role=ingest"])
    loaded_at_metric = "payrate_config_last_reload_success_timestamp_seconds"
    first_loaded_at = server.scrape_metrics().get_value(loaded_at_metric)
    for config, is_successful in (("chanels: {}", 0), (CONFIG, 1)):
        server.write_config(config)
        server.process.send_signal(signal.SIGHUP)
        wait_until(
            lambda expected=is_successful: (
                server.scrape_metrics().get_value("payrate_config_last_reload_successful") == expected
            )
        )
        assert (server.scrape_metrics().get_value(loaded_at_metric) > first_loaded_at) == is_successful


def test_a_reload_that_is_requested_during_another_survives_a_garbage_collection():
    async def count_reloads():
        settings = ServerSettings("127.0.0.1", 0, "unix:///none.sock", None, lambda: None, role="ingest")
        reloader = Application(settings, Config()).reloader
        completed_reloads = asyncio.Queue()

        async def reload_config():
            if completed_reloads.empty():
                reloader.request_reload()
            await asyncio.sleep(0)
            gc.collect()
            completed_reloads.put_nowait(None)

        reloader.reload_config = reload_config
        reloader.request_reload()
        task = asyncio.create_task(reloader.run())
        for _ in range(20):
            await asyncio.sleep(0)
        task.cancel()
        return completed_reloads.qsize()

    assert asyncio.run(count_reloads()) == 2


def test_a_malformed_baseline_fails_one_run_of_one_job_and_is_learned_again(start_payrate, redis):
    redis.client.hset("pay:baselines", mapping={"a": "{broken", "x/y/z": "[]"})
    server = start_payrate(CONFIG)
    assert wait_until(lambda: get_failure_counts(server)) == {"learn": 1}
    assert "job learn failed: malformed values in pay:baselines: 2" in server.log_file.read_text()
    field_counts = {name: len(json.loads(text)) for name, text in redis.client.hgetall("pay:baselines").items()}
    assert field_counts == {"a": 3, "b": 3}
    assert_event_is_counted_and_served(server)


@pytest.mark.parametrize(
    ("command", "job_name"),
    [
        (("HSET", "pay:failovers", "b", "{broken"), "failovers"),
        (("ZADD", "pay:maintenance", "+inf", "{broken"), "learn"),
    ],
)
def test_a_malformed_value_fails_neither_ingestion_nor_scrapes(start_payrate, redis, command, job_name):
    redis.client.execute_command(*command)
    server = start_payrate(CONFIG)
    wait_until(lambda: job_name in get_failure_counts(server))
    assert_event_is_counted_and_served(server)
    assert server.scrape_metrics().get_value("payrate_redis_malformed_values", key=command[1].removeprefix("pay:")) == 1
    assert server.log_file.read_text().count(f"job {job_name} failed") == 1


def test_a_scrape_skips_only_the_malformed_baseline(harness, redis):
    harness.send_events(make_event(1, "success", channel="a"), make_event(1, "success", channel="b"))
    redis.client.hset("pay:baselines", mapping={"a": '[0,30,{"realtime":[0.9,0.8]}]', "b": "[0,1],[2"})
    samples = harness.scrape_metrics()
    assert samples.find_all("payrate_baseline_observations") == [({"channel": "a", "subchannel": ""}, 30)]
    assert samples.get_order_counts("b") == {"success": 1}
    assert samples.get_value("payrate_redis_malformed_values", key="baselines") == 1


def test_a_key_of_the_wrong_type_counts_as_a_job_failure(start_payrate, redis):
    redis.client.set("pay:incidents_heard", "text")
    server = start_payrate(CONFIG, flags=["--role=ingest"])
    wait_until(lambda: "incidents" in get_failure_counts(server))
    assert "WRONGTYPE" in server.log_file.read_text()
    assert server.post_events(make_event("A1", "success")).json()["accepted"] == 1


@pytest.mark.parametrize("state", ["{broken", "7", '{"lag": "x"}'])
def test_a_malformed_source_state_is_replaced_by_the_next_heartbeat(harness, redis, state):
    redis.client.hset("pay:sources", "http", state)
    assert harness.scrape_metrics() == [("payrate_redis_up", {}, 0)]
    assert (harness.send_events(make_event(1, "success")).accepted, harness.get_order_counts()) == (1, {"success": 1})


def test_a_malformed_heartbeat_counter_is_reset(start_payrate, redis):
    server = start_payrate()
    redis.client.hset("pay:sidecars", "rejected:malformed:http", "x")
    assert server.post_events({"order_id": 1}).status == 400
    wait_until(lambda: redis.client.hget("pay:sidecars", "rejected:malformed:http") == "1")
    assert server.post_events(make_event(1, "success")).status == 200


def test_a_job_that_hangs_or_fails_delays_no_other(harness):
    async def run_until_the_last_job_has_run():
        failures = JobFailures()
        has_run = asyncio.Event()

        async def raise_error(_):
            raise KeyError("a bug")

        async def record_run(_):
            has_run.set()

        functions = {"hanging": lambda _: asyncio.Event().wait(), "failing": raise_error, "last": record_run}
        jobs = [PeriodicJob(name, function, 60) for name, function in functions.items()]
        scheduler = asyncio.create_task(Scheduler(harness.storage, jobs, failures).run())
        async with asyncio.timeout(20):
            while not (has_run.is_set() and failures.counts["failing"]):
                await asyncio.sleep(0.01)
        assert scheduler.cancel()
        await asyncio.wait([scheduler])
        return failures.counts

    assert harness.run_coroutine(run_until_the_last_job_has_run()) == {"hanging": 0, "failing": 1, "last": 0}


def test_prometheus_scrapes_a_sidecar_and_alerts_on_its_job(start_payrate, redis, exit_stack, tmp_path):
    redis.client.hset("pay:baselines", "a", "{broken")
    ports = {"ingest": find_free_port(), "export": find_free_port()}
    addresses = {"sidecars": f"127.0.0.1:{ports['ingest']}", "exporters": f"127.0.0.1:{ports['export']}"}
    config = CONFIG | {"stack": addresses | {"alertmanagers": []}}
    servers = [start_payrate(config, port=port, flags=[f"--role={role}"]) for role, port in ports.items()]
    assert servers[0].run_command("generate", "--out", tmp_path / "out").returncode == 0
    prometheus = exit_stack.enter_context(Prometheus(tmp_path / "out"))
    [(alert, _)] = wait_until(
        lambda: prometheus.run_query('ALERTS{alertstate="firing", severity!="none"}'),
        timeout_seconds=90,
        interval_seconds=1,
    )
    assert (alert["alertname"], alert["job_name"], alert["job"]) == ("PayrateJobFailing", "learn", "payrate")
    wait_until(lambda: {labels["role"] for labels, _ in prometheus.run_query("payrate_build_info")} == set(ports))
