"""Injects faults into a real `payrate serve` under load. The counts must still equal the reference model's."""

import asyncio
import os
import random
import resource
import selectors
import shutil
import signal
import socket
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager, suppress
from email.utils import parsedate_to_datetime
from pathlib import Path

import pytest
import redis as redis_py

from exporter.config.schema import Config
from exporter.counting.ledger import LedgerRepository
from exporter.domain.series import Series
from exporter.storage.context import open_storage
from exporter.storage.nodes import REDIS_TIMEOUT_SECONDS
from tests.support import model
from tests.support.commands import create_state_directory, run_payrate
from tests.support.harness import make_event
from tests.support.http_client import send_request
from tests.support.load import NO_RESPONSE, REDIS_DOWN_SAMPLES, SCRAPE_TIMEOUT_SECONDS, LoadGenerator
from tests.support.polling import wait_until
from tests.support.servers import Payrate, Redis

REPLY_LOSS_PROBABILITY = 0.4
RECEIVE_BUFFER_BYTES = 1 << 20
# An argument name that only update_orders.lua has.
WRITE_MARKER = b"digests"


class LossyProxy:
    """While `is_dropping_replies`, it closes the connection instead of forwarding some of Redis's replies."""

    def __init__(self, redis_port):
        self.redis_port = redis_port
        self.is_dropping_replies = False
        self.dropped_write_reply_count = 0
        self.rng = random.Random(1)
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                threading.Thread(target=self._forward_traffic, args=(client,), daemon=True).start()

    def _forward_traffic(self, client):
        with (
            suppress(OSError),
            client,
            socket.create_connection(("127.0.0.1", self.redis_port)) as server,
            selectors.DefaultSelector() as selector,
        ):
            selector.register(client, selectors.EVENT_READ, server)
            selector.register(server, selectors.EVENT_READ, client)
            is_write = False
            while True:
                selector_key, _ = selector.select()[0]
                data = selector_key.fileobj.recv(RECEIVE_BUFFER_BYTES)
                if not data:
                    return
                if selector_key.fileobj is client:
                    is_write = WRITE_MARKER in data
                elif self.is_dropping_replies and self.rng.random() < REPLY_LOSS_PROBABILITY:
                    self.dropped_write_reply_count += is_write
                    return
                selector_key.data.sendall(data)

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()


class LoadedDeployment:
    """Redis and payrate under load. With `has_split_roles`, the sidecar and the exporter are separate processes."""

    def __init__(
        self,
        directory,
        exit_stack,
        *,
        uses_embedded_redis=False,
        has_split_roles=False,
        uses_proxy=False,
        clock_offset_seconds=0,
        fsync_policy="always",
    ):
        self.env = exit_stack.enter_context(create_state_directory())
        # A fault sets these three, which the final assertions read.
        self.uncovered_seconds = range(0)
        self.has_exact_counters = True
        self.is_exporter_killed = False

        if uses_embedded_redis:
            socket_path = f"{self.env['XDG_STATE_HOME']}/payrate/redis.sock"
            self.redis_url = f"unix://{socket_path}"
            self.client = redis_py.Redis(unix_socket_path=socket_path)
            configured_url = None
        else:
            self.redis = exit_stack.enter_context(
                Redis(directory, "--appendonly", "yes", "--appendfsync", fsync_policy)
            )
            self.redis_url = self.redis.url
            self.client = self.redis.client
            configured_url = self.redis.url
        if uses_proxy:
            self.proxy = exit_stack.enter_context(closing(LossyProxy(self.redis.port)))
            configured_url = self.proxy.url
        if clock_offset_seconds:
            (directory / "sitecustomize.py").write_text(
                f"import time\nreal_time = time.time\ntime.time = lambda: real_time() + {clock_offset_seconds}\n"
                "time.time_ns = lambda: int(time.time() * 1e9)\n"
            )
            self.env["PYTHONPATH"] = str(directory)

        def start_role(role):
            config = {"channels": {"a": {"threshold": 0.8}}}
            server = Payrate(directory, configured_url, config, [f"--role={role}"], env=self.env)
            return exit_stack.enter_context(server)

        self.sidecar = start_role("ingest" if has_split_roles else "all")
        self.exporter = start_role("export") if has_split_roles else self.sidecar
        self.load = exit_stack.enter_context(closing(LoadGenerator(self.sidecar, self.exporter)))

    def get_redis_pid(self):
        return self.client.info("server")["process_id"]

    @contextmanager
    def record_outage(self):
        """Waits for a post to fail, and sets `uncovered_seconds` to at least one whole second from then."""
        retry_count = len(self.load.retry_statuses)
        wait_until(lambda: len(self.load.retry_statuses) > retry_count)
        first_second = int(time.time()) + 1
        yield
        time.sleep(max(0, first_second + 1 - time.time()))
        self.uncovered_seconds = range(first_second, int(time.time()))

    @contextmanager
    def pause_redis(self):
        self.redis.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.redis.process.send_signal(signal.SIGCONT)

    def is_redis_reported_down(self):
        return self.load.record_scrape().samples == REDIS_DOWN_SAMPLES

    def read_ledger_counts(self, all_series):
        async def read_ledgers():
            async with open_storage(self.redis_url, Config()) as storage:
                return {series: await LedgerRepository(storage).read_hours(Series(*series)) for series in all_series}

        return Counter(
            {
                (*series, outcome, hour): count
                for series, hours in asyncio.run(read_ledgers()).items()
                for hour, counts in hours.items()
                for outcome, count in zip(reversed(model.OUTCOMES_BY_PRECEDENCE), counts, strict=True)
                if count
            }
        )


@pytest.fixture(autouse=True)
def _ignore_sigxfsz_in_redis(tmp_path, monkeypatch):
    """Exceeding RLIMIT_FSIZE sends SIGXFSZ. A process that ignores it gets a write error, as on a full disk."""
    program = tmp_path / "bin" / "redis-server"
    program.parent.mkdir()
    program.write_text(f'#!/bin/sh\ntrap "" XFSZ\nexec "{shutil.which("redis-server")}" "$@"\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent), prepend=os.pathsep)


def set_file_size_limit(pid, limit_bytes=resource.RLIM_INFINITY):
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (limit_bytes, resource.RLIM_INFINITY))


def kill_sidecar(deployment):
    deployment.sidecar.kill()
    with deployment.record_outage():
        deployment.load.check_scrape(deployment.load.record_scrape())
    deployment.sidecar.start()


def terminate_sidecar(deployment):
    assert deployment.sidecar.stop() == 0
    with deployment.record_outage():
        assert set(deployment.load.retry_statuses) == {NO_RESPONSE}
    deployment.sidecar.start()


def kill_redis(deployment):
    deployment.redis.kill()
    with deployment.record_outage():
        assert deployment.is_redis_reported_down()
    deployment.redis.start()


def kill_serve_and_orphan_embedded_redis(deployment):
    orphan_pid = deployment.get_redis_pid()
    deployment.is_exporter_killed = True
    second_serve_result = run_payrate("serve", "--web.listen-address=127.0.0.1:0", env=deployment.env)
    assert second_serve_result.returncode == 1 and "another payrate is using" in second_serve_result.stderr
    assert (deployment.get_redis_pid(), deployment.load.retry_statuses) == (orphan_pid, [])
    deployment.sidecar.kill()
    with deployment.record_outage():
        assert deployment.get_redis_pid() == orphan_pid
    deployment.sidecar.start()
    assert deployment.get_redis_pid() != orphan_pid


def kill_embedded_redis(deployment):
    # With `everysec`, Redis replies before it writes whenever the disk is slow.
    assert deployment.client.config_get("appendfsync") == {"appendfsync": "always"}
    os.kill(deployment.get_redis_pid(), signal.SIGKILL)
    deployment.has_exact_counters = False
    wait_until(lambda: "starting it again" in deployment.sidecar.log_file.read_text())


def suspend_redis(deployment):
    with deployment.pause_redis():
        first_second = int(time.time()) + 1
        assert deployment.is_redis_reported_down()
        wait_until(lambda: 503 in deployment.load.retry_statuses)
        deployment.uncovered_seconds = range(first_second, int(time.time()))


def fill_redis_with_expired_orders(deployment):
    expired_orders = dict.fromkeys((f"{index:0200}" for index in range(20_000)), int(time.time()) - 7200)
    max_memory_bytes = deployment.client.info("memory")["used_memory"] + 3_000_000
    transaction = deployment.client.pipeline()
    transaction.zadd("pay:result:a:success", expired_orders)
    transaction.config_set("maxmemory", max_memory_bytes)
    transaction.execute()
    wait_until(lambda: 503 in deployment.load.retry_statuses)
    deployment.load.check_scrape(deployment.load.record_scrape())
    wait_until(lambda: not deployment.client.zcount("pay:result:a:success", 0, time.time() - 7000))


def flush_redis(deployment):
    deployment.load.post_events([make_event("before", "fail", int(time.time()), "rare")])
    wait_until(lambda: deployment.client.zcard("pay:seconds:http") > 1)
    started_at = time.time()
    deployment.client.flushall()
    ended_at = time.time()
    deployment.load.post_events([make_event("after", "success", int(time.time()), "rare")])
    # Until the sidecar's next heartbeat, a scrape may lack a channel.
    wait_until(lambda: deployment.exporter.scrape_metrics().get_order_counts("rare"), timeout_seconds=10)
    deployment.load.discard_lost_posts(started_at, ended_at)
    assert not deployment.load.retry_statuses
    deployment.uncovered_seconds = range(int(started_at) - 60, int(started_at))
    deployment.has_exact_counters = False


def flush_scripts(deployment):
    for _ in range(10):
        deployment.client.script_flush()
        time.sleep(0.1)
    assert not deployment.load.retry_statuses


def drop_redis_replies(deployment):
    deployment.proxy.is_dropping_replies = True
    deployment.has_exact_counters = False
    wait_until(lambda: deployment.proxy.dropped_write_reply_count >= 10 and 503 in deployment.load.retry_statuses)
    deployment.proxy.is_dropping_replies = False


def fill_disk(deployment):
    set_file_size_limit(deployment.get_redis_pid(), deployment.client.info("persistence")["aof_current_size"] + 1000)
    with deployment.record_outage():
        assert deployment.client.info("persistence")["aof_last_write_status"] == "err"
        wait_until(lambda: "Errors writing to the AOF" in send_request(f"{deployment.sidecar.url}/-/ready").text)
        deployment.load.check_scrape(deployment.load.record_scrape())
    set_file_size_limit(deployment.get_redis_pid())


def fill_disk_of_embedded_redis(deployment):
    limit_bytes = deployment.client.info("persistence")["aof_current_size"] + 1000
    log_file = deployment.sidecar.log_file
    # Each Redis that `serve` starts inherits its limit.
    for pid in (deployment.sidecar.process.pid, deployment.get_redis_pid()):
        set_file_size_limit(pid, limit_bytes)
    wait_until(lambda: log_file.read_text().count("starting it again") >= 2)
    set_file_size_limit(deployment.sidecar.process.pid)
    assert "AOF write error" in Path(deployment.env["XDG_STATE_HOME"], "payrate", "redis.log").read_text()
    assert 503 in deployment.load.retry_statuses and "are free on that disk" in log_file.read_text()
    deployment.has_exact_counters = False


def check_clock_offset(deployment, offset_seconds):
    server_time = parsedate_to_datetime(send_request(f"{deployment.sidecar.url}/-/healthy").headers["Date"]).timestamp()
    assert server_time - time.time() == pytest.approx(offset_seconds, abs=60)
    undated_event = make_event("undated", "fail", channel="b")
    started_at = int(time.time())
    deployment.load.post_events([undated_event])
    undated_event["time"] = int(deployment.client.zscore("pay:result:b:fail", "undated"))
    assert started_at - REDIS_TIMEOUT_SECONDS <= undated_event["time"] <= time.time()
    with deployment.pause_redis():
        assert deployment.is_redis_reported_down()


def check_fast_clock(deployment):
    check_clock_offset(deployment, 600)


def check_slow_clock(deployment):
    check_clock_offset(deployment, -600)


def reload_invalid_then_valid_config(deployment):
    def get_threshold():
        return deployment.exporter.scrape_metrics().get_value("payrate_configured_threshold_ratio")

    deployment.sidecar.write_config("channels: {a: {threshold: [")
    deployment.sidecar.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "keeping the old config" in deployment.sidecar.log_file.read_text())
    deployment.load.wait_for_progress()
    assert get_threshold() == 0.8
    deployment.sidecar.write_config("channels: {a: {threshold: 0.7}}")
    deployment.sidecar.process.send_signal(signal.SIGHUP)
    wait_until(lambda: get_threshold() == 0.7, interval_seconds=0.25)
    assert not deployment.load.retry_statuses


# The keyword arguments of LoadedDeployment, by the function that injects the fault.
OPTIONS_BY_FAULT = frozendict(
    {
        kill_sidecar: {"has_split_roles": True},
        terminate_sidecar: {"has_split_roles": True},
        kill_redis: {},
        kill_serve_and_orphan_embedded_redis: {"uses_embedded_redis": True},
        kill_embedded_redis: {"uses_embedded_redis": True},
        suspend_redis: {},
        fill_redis_with_expired_orders: {},
        flush_redis: {},
        flush_scripts: {},
        drop_redis_replies: {"uses_proxy": True},
        fill_disk: {"fsync_policy": "everysec"},
        fill_disk_of_embedded_redis: {"uses_embedded_redis": True},
        check_fast_clock: {"clock_offset_seconds": 600},
        check_slow_clock: {"clock_offset_seconds": -600},
        reload_invalid_then_valid_config: {},
    }
)


@pytest.mark.parametrize("inject_fault", OPTIONS_BY_FAULT, ids=lambda fault: fault.__name__)
def test_each_acknowledged_event_counts_once(inject_fault, tmp_path, exit_stack):
    deployment = LoadedDeployment(tmp_path, exit_stack, **OPTIONS_BY_FAULT[inject_fault])
    load = deployment.load
    load.wait_for_progress()
    inject_fault(deployment)
    recovered_at = int(time.time())
    load.wait_for_progress()
    load.finish()
    wait_until(lambda: deployment.client.zcount("pay:seconds:http", recovered_at, "+inf"))
    assert send_request(f"{deployment.sidecar.url}/-/ready").status == 200

    final_scrape = load.record_scrape()
    events = load.get_events()
    load.check_windows(final_scrape)
    expected = model.count_ledger(events)
    assert deployment.read_ledger_counts({key[:2] for key in expected}) == expected
    if deployment.has_exact_counters and not load.retry_statuses:
        assert sum(value for _, value in final_scrape.samples.find_all("payrate_events_total")) == len(events)
    failed_order_ids = {event["order_id"] for event in events if event["status"] == "fail"}
    assert sum(value for _, value in final_scrape.samples.find_all("payrate_failures_total")) <= len(failed_order_ids)

    for scrape in load.scrapes:
        assert scrape.ended_at - scrape.started_at < SCRAPE_TIMEOUT_SECONDS
        if scrape.samples is None:
            assert deployment.is_exporter_killed
        elif scrape.samples != REDIS_DOWN_SAMPLES and scrape.started_at > load.comparable_since:
            load.check_scrape(scrape)

    covered_seconds = {int(second) for second in deployment.client.zrange("pay:seconds:http", 0, -1)}
    assert not covered_seconds.intersection(deployment.uncovered_seconds)
    completeness_ratio = final_scrape.samples.get_value("payrate_window_completeness_ratio", channel="a", window="1h")
    assert round(completeness_ratio * 3600) <= len(covered_seconds)
    assert "Traceback" not in deployment.sidecar.log_file.read_text() + deployment.exporter.log_file.read_text()
