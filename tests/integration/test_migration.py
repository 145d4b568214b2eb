"""The migration gives the counts that format 2 has for the same events, whenever it is interrupted."""

import asyncio
import itertools
import json
import os
import random
import subprocess
import time
from collections import Counter
from contextlib import closing

import pytest

from exporter.config.schema import Config
from exporter.counting.ledger import LedgerRepository
from exporter.counting.reasons import ReasonRepository
from exporter.counting.record_changes import MAX_RESULTS_PER_RECORD
from exporter.counting.registry import SeriesRepository
from exporter.counting.retention import RetentionRepository
from exporter.domain.durations import HOUR
from exporter.domain.outcomes import OUTCOMES
from exporter.jobs.failures import JobFailures
from exporter.migration import scripts
from exporter.migration.component import MigrationComponent
from exporter.storage.health import read_store_format
from exporter.storage.keys import KeySchema
from exporter.storage.scripts import ScriptCall
from exporter.storage.store_format import MigrationPendingError
from tests.support import model
from tests.support.commands import COMMAND_TIMEOUT_SECONDS, PAYRATE_COMMAND, create_state_directory, run_payrate
from tests.support.format_1 import build_store_commands
from tests.support.harness import START_TIME, PipelineHarness, make_event
from tests.support.http_client import send_request
from tests.support.load import WINDOW_SECONDS, LoadGenerator
from tests.support.polling import wait_until
from tests.support.released.source_tree import extract_release, has_release_commit
from tests.support.servers import Payrate, Redis

ALL_TOPOLOGIES = pytest.mark.topologies("standalone", "sentinel", "cluster")
AGES_SECONDS = (0, 1, 14, 15, 60, 300, 1799, 1800, 1801, 3000)


class SimulatedCrashError(Exception):
    pass


def generate_events(seed, event_count, order_count, now=START_TIME, channels=("a", "a/b: {c}")):
    """Orders have several events, with any outcomes, subchannels and attempts."""
    rng = random.Random(seed)
    return [
        make_event(
            f"订单{rng.randrange(order_count)}",
            rng.choice(OUTCOMES),
            now - rng.choice(AGES_SECONDS),
            rng.choice(channels),
            subchannel=rng.choice([None, "x", "y/z"]),
            attempt_id=rng.choice([None, None, None, "1", "2"]),
            confirmed=rng.random() < 0.3,
        )
        for _ in range(event_count)
    ]


def write_released_store(harness, events, last_write_time=START_TIME, **options):
    commands = build_store_commands(harness.storage.keys, events, last_write_time, **options)
    harness.run_coroutine(harness.storage.client.execute_pipeline(commands))


async def migrate_until_done(storage):
    component = MigrationComponent(storage, JobFailures(), writer_stop_seconds=0)
    while await read_store_format(storage) != "2":
        await component.migrate_store()


def migrate_store(harness):
    harness.run_coroutine(migrate_until_done(harness.storage))


def intercept_requests(patch, harness, on_reply):
    """Calls `on_reply` with the requests of each round trip, after Redis has executed them."""
    execute_pipeline = harness.storage.client.execute_pipeline_partial

    async def execute_and_notify(requests, **options):
        request_list = list(requests)
        result = await execute_pipeline(request_list, **options)
        on_reply(request_list)
        return result

    patch.setattr(harness.storage.client, "execute_pipeline_partial", execute_and_notify)


def get_window_counts(samples, window):
    matches = samples.find_all("payrate_orders", window=window)
    return {(labels["channel"], labels["subchannel"], labels["outcome"]): count for labels, count in matches if count}


def read_ledger_counts(harness):
    ledger_counts = Counter()
    for series in harness.run_coroutine(SeriesRepository(harness.storage).list_series_since(0)):
        for hour, counts in harness.run_coroutine(LedgerRepository(harness.storage).read_hours(series)).items():
            ledger_counts.update({(*series, name, hour): count for name, count in zip(OUTCOMES, counts, strict=True)})
    return {key: count for key, count in ledger_counts.items() if count}


def assert_counts(harness, events, hour_offset_seconds=0):
    samples = harness.scrape_metrics()
    for window, window_seconds in WINDOW_SECONDS.items():
        assert get_window_counts(samples, window) == model.count_window(events, harness.now, window_seconds)
    assert read_ledger_counts(harness) == model.count_ledger(events, hour_offset_seconds)


@pytest.fixture
def small_steps(monkeypatch):
    monkeypatch.setattr(scripts, "MAX_ENTRIES_PER_STEP", 3)


@ALL_TOPOLOGIES
@pytest.mark.usefixtures("small_steps")
def test_counts_equal_the_model_after_migration_resends_and_corrections(harness, redis):
    events = generate_events(1, 500, 60)
    write_released_store(harness, events)
    migrate_store(harness)
    assert_counts(harness, events)
    assert [key for key in redis.client.scan_iter() if ("result:" in key and "/" in key) or "migration_" in key] == []

    corrections = generate_events(2, 200, 70)
    harness.send_events(*corrections)
    assert_counts(harness, events + corrections)
    harness.send_events(*events)
    assert_counts(harness, events + corrections)


def test_ledger_hours_may_start_at_half_past(make_harness):
    harness = make_harness("timezone: Asia/Kolkata")
    events = generate_events(3, 200, 30)
    write_released_store(harness, events, hour_offset_seconds=1800)
    migrate_store(harness)
    assert_counts(harness, events, hour_offset_seconds=1800)


@ALL_TOPOLOGIES
@pytest.mark.usefixtures("small_steps")
def test_a_crash_after_any_redis_call_loses_nothing(harness, redis, request):
    events = generate_events(4, 20, 4, channels=["a"])
    # Every call is tested on one topology, and a sample on the others.
    stride = 1 if request.node.get_closest_marker("standalone") else 7
    for crash_index in itertools.count(step=stride):
        redis.client.flushall()
        write_released_store(harness, events)
        call_indexes = itertools.count()

        def crash_if_due(_requests, call_indexes=call_indexes, crash_index=crash_index):
            if next(call_indexes) == crash_index:
                raise SimulatedCrashError

        with pytest.MonkeyPatch.context() as patch:
            intercept_requests(patch, harness, crash_if_due)
            try:
                migrate_store(harness)
            except SimulatedCrashError:
                pass
            else:
                break
        migrate_store(harness)
        harness.send_events(*events)
        assert_counts(harness, events)
    assert crash_index > 50


@ALL_TOPOLOGIES
@pytest.mark.usefixtures("small_steps")
def test_concurrent_migrations_give_the_same_counts(harness):
    async def migrate_concurrently():
        await asyncio.gather(*(migrate_until_done(harness.storage) for _ in range(3)))

    events = generate_events(5, 300, 40)
    write_released_store(harness, events)
    harness.run_coroutine(migrate_concurrently())
    assert_counts(harness, events)


@pytest.mark.usefixtures("small_steps")
def test_writes_that_redis_loses_during_the_migration_are_repeated(harness, redis, monkeypatch):
    """A promoted replica has the state of an earlier step."""
    events = generate_events(6, 200, 40, channels=["a"])
    write_released_store(harness, events)
    step_numbers = itertools.count()
    dumps_by_key = {}

    def save_or_roll_back(requests):
        if isinstance(requests[0], ScriptCall) and requests[0].script_name == "write_migration_changes":
            step_number = next(step_numbers)
            if step_number == 3:
                dumps_by_key.update({key: redis.client.dump(key) for key in redis.client.scan_iter()})
            elif step_number == 9:
                redis.client.flushall()
                for key, dump in dumps_by_key.items():
                    redis.client.restore(key, 0, dump)

    intercept_requests(monkeypatch, harness, save_or_roll_back)
    migrate_store(harness)
    assert next(step_numbers) > 10
    harness.send_events(*events)
    assert_counts(harness, events)


def test_migrating_a_channel_again_changes_nothing(harness, redis):
    events = generate_events(7, 200, 30)
    write_released_store(harness, events)
    migrate_store(harness)
    redis.client.delete(*redis.client.keys("pay:migration:*"))
    redis.client.hset("pay:facts", "format", "1-to-2")
    migrate_store(harness)
    assert_counts(harness, events)


def test_large_orders_and_sparse_subchannels_are_migrated(harness):
    attempts = [
        make_event("A", "fail", START_TIME - 3 * index, subchannel="x", attempt_id=str(index))
        for index in range(MAX_RESULTS_PER_RECORD + 5)
    ]
    write_released_store(harness, attempts)
    migrate_store(harness)
    assert_counts(harness, attempts)
    corrections = [event | {"status": "success"} for event in attempts]
    harness.send_events(*corrections)
    assert_counts(harness, corrections)


def test_a_forgotten_order_is_too_old_and_a_backlog_is_counted(harness):
    stop_time = START_TIME - 3 * HOUR
    forgotten_event = make_event("forgotten", "success", stop_time - 2 * HOUR, subchannel="x")
    kept_event = make_event("kept", "fail", stop_time - 100, subchannel="x")
    write_released_store(harness, [forgotten_event, kept_event], stop_time)
    migrate_store(harness)

    new_events = [
        kept_event | {"status": "success"},
        make_event("delayed", "success", stop_time - HOUR),
        make_event("backlog", "success", stop_time + 2),
    ]
    assert harness.send_events(forgotten_event).too_old == 1
    assert harness.send_events(*new_events).too_old == 0
    assert_counts(harness, [forgotten_event, *new_events])


def test_the_horizon_is_the_last_write_if_the_windows_have_expired(harness, redis):
    stop_time = START_TIME - 3 * HOUR
    last_event = make_event("last", "success", stop_time)
    write_released_store(harness, [last_event], stop_time)
    redis.client.delete("pay:result:c:success")
    migrate_store(harness)
    backlog_event = make_event("backlog", "success", stop_time + 2)
    assert harness.send_events(last_event, backlog_event).too_old == 1
    assert_counts(harness, [last_event, backlog_event])


def test_a_subchannel_entry_without_a_channel_entry_is_not_counted_twice(harness, redis):
    """The release wrote the subchannel, failed before the channel, and did not acknowledge the event."""
    event = make_event("A", "fail", START_TIME, subchannel="x")
    write_released_store(harness, [event])
    redis.client.delete("pay:result:c:fail", "pay:ledger:c")
    migrate_store(harness)
    harness.send_events(event)
    assert_counts(harness, [event])


def test_a_resend_does_not_count_the_reason_of_a_migrated_failure_again(harness, redis):
    event = make_event("A", "fail", START_TIME, reason="timeout")
    write_released_store(harness, [event])
    redis.client.hset("pay:reasons:c", START_TIME, '{"timeout":1}')
    migrate_store(harness)
    repository = ReasonRepository(harness.storage)
    for status, expected_counts in (("fail", [1]), ("success", [])):
        harness.send_events(event | {"status": status})
        reasons = harness.run_coroutine(repository.read_days("c", 0, START_TIME + HOUR))
        assert [reason.count for reason in reasons] == expected_counts


def test_migrated_records_expire(harness, redis):
    write_released_store(harness, generate_events(8, 100, 20))
    migrate_store(harness)
    assert redis.client.keys("pay:records:*") and all(redis.client.ttl(key) > 0 for key in redis.client.keys("*:rec*"))
    harness.now += 73 * HOUR
    harness.run_coroutine(RetentionRepository(harness.storage).delete_expired())
    assert redis.client.keys("pay:records:*") == []


@pytest.mark.parametrize("stored_format", ["1", "1-to-2"])
def test_events_are_refused_until_the_store_is_migrated(harness, redis, stored_format):
    redis.client.hset("pay:facts", "format", stored_format)
    with pytest.raises(MigrationPendingError, match="start `payrate serve`"):
        harness.send_events(make_event("A", "fail"))
    assert redis.client.keys() == ["pay:facts"]


def test_commands_neither_read_nor_migrate_an_old_store(redis):
    redis.client.hset("pay:facts", "format", "1")
    for command_line in ("status", "order A", "send -", "learn -"):
        event_json = json.dumps(make_event("A", "fail", int(time.time())))
        result = run_payrate(*command_line.split(), f"--redis.url={redis.url}", input=event_json)
        assert (result.returncode, "start `payrate serve`" in result.stderr) == (1, True), result.stderr
    assert (redis.client.keys(), redis.client.hgetall("pay:facts")) == (["pay:facts"], {"format": "1"})


def restore_released_store(client, events, now):
    """Replaces the whole store atomically, as loading a backup does."""
    with client.pipeline() as transaction:
        transaction.flushall()
        for command in build_store_commands(KeySchema(Config().window_spec), events, now):
            transaction.execute_command(*command)
        transaction.execute()


def wait_until_ready(server):
    wait_until(lambda: send_request(f"{server.url}/-/ready").status == 200, timeout_seconds=60)


def assert_served_counts(server, events, now):
    assert get_window_counts(server.scrape_metrics(), "1h") == model.count_window(events, now, HOUR)


def test_serve_resumes_after_sigkill(start_payrate, redis):
    now = int(time.time())
    events = generate_events(9, 30_000, 20_000, now, channels=["a"])
    restore_released_store(redis.client, events, now)
    first_server = start_payrate(flags=["--role=ingest"])
    wait_until(lambda: redis.client.exists("pay:records:a"), interval_seconds=0.001)
    first_server.kill()
    assert redis.client.hget("pay:facts", "format") == "1-to-2"

    servers = [start_payrate(flags=[f"--role={role}"]) for role in ("export", "ingest")]
    wait_until_ready(servers[1])
    assert servers[1].post_events(events[:2000]).status == 200
    assert_served_counts(servers[0], events, now)


def test_serve_reports_an_unfinished_migration_and_migrates_a_restored_backup(start_payrate, redis):
    server = start_payrate()
    wait_until_ready(server)
    now = int(time.time())
    events = generate_events(10, 100, 20, now, channels=["a"])
    restore_released_store(redis.client, events, now)
    # This key fails a step until it is deleted.
    redis.client.set("pay:records:a", "wrong type")
    wait_until(lambda: server.scrape_metrics().get_value("payrate_job_failures_total", job_name="migration"))

    responses = [send_request(server.url + path) for path in ("/-/ready", "/", "/order?id=A", "/report")]
    responses.append(server.post_events(events))
    assert {(response.status, "migration" in response.text) for response in responses} == {(503, True)}
    assert [send_request(server.url + path).status for path in ("/-/healthy", "/api/v1/weights")] == [200, 200]
    samples = server.scrape_metrics()
    assert (samples.get_value("payrate_redis_up"), samples.get_value("payrate_migration_remaining_channels")) == (0, 1)
    assert samples.find_all("payrate_orders") == []

    redis.client.delete("pay:records:a")
    wait_until_ready(server)
    assert_served_counts(server, events, now)
    wait_until(lambda: server.scrape_metrics().get_value("payrate_migration_remaining_channels") is None)


def test_serve_migrates_a_store_that_only_learn_has_written(start_payrate, redis):
    now = int(time.time())
    hour = model.floor_to_hour(now - 5 * HOUR, 0)
    redis.client.zadd("pay:series", {"c": now})
    redis.client.hset("pay:ledger:c", hour, "[1,0,0,0,0,0]")
    redis.client.hset("pay:loaded:c", hour, "[]")
    server = start_payrate(flags=["--role=ingest"])
    wait_until_ready(server)
    assert server.post_events([make_event("A", "success", hour)]).json()["too_old"] == 1


def test_serve_names_maxmemory_and_migrates_when_it_is_raised(tmp_path, exit_stack):
    redis = exit_stack.enter_context(Redis(tmp_path))
    now = int(time.time())
    events = generate_events(12, 100, 20, now)
    restore_released_store(redis.client, events, now)
    redis.client.config_set("maxmemory", 1)
    server = exit_stack.enter_context(Payrate(tmp_path, redis.url))
    wait_until(lambda: "raise its `maxmemory`" in (tmp_path / f"payrate-{server.port}.log").read_text())
    redis.client.config_set("maxmemory", 0)
    wait_until_ready(server)
    assert_served_counts(server, events, now)


def test_serve_migrates_when_redis_comes_back(tmp_path, exit_stack):
    redis = exit_stack.enter_context(Redis(tmp_path))
    now = int(time.time())
    events = generate_events(11, 100, 20, now)
    restore_released_store(redis.client, events, now)
    redis.client.save()
    redis.stop()
    server = exit_stack.enter_context(Payrate(tmp_path, redis.url, flags=["--role=export"]))
    redis.start()
    wait_until_ready(server)
    assert_served_counts(server, events, now)


@pytest.fixture
def release_environment(tmp_path):
    """The environment in which `python -m exporter` is the release."""
    if not has_release_commit():
        pytest.skip("this clone lacks the commit of the release")
    extract_release(tmp_path / "release")
    return {"PYTHONPATH": str(tmp_path / "release"), "PYTHONSAFEPATH": "1"}


def test_a_running_release_loses_no_acknowledged_event(start_payrate, release_environment, exit_stack, redis):
    old_server = start_payrate(env=release_environment)
    load = exit_stack.enter_context(closing(LoadGenerator(old_server, old_server)))
    load.wait_for_progress()
    assert redis.client.hget("pay:facts", "format") == "1"

    new_server = start_payrate()
    wait_until_ready(new_server)
    assert old_server.post_events(make_event("late", "fail")).status == 503
    load.sidecar = load.exporter = new_server
    load.wait_for_progress()
    load.finish()
    load.check_windows(load.record_scrape())
    with closing(PipelineHarness(redis.url, Config())) as harness:
        assert read_ledger_counts(harness) == model.count_ledger(load.get_events())


def test_a_send_command_of_the_release_fails_after_the_migration(release_environment, redis):
    """It checks the format only when it starts."""
    now = int(time.time())
    events = [make_event(str(index), "fail", now, subchannel="x") for index in range(2)]
    command = [*PAYRATE_COMMAND, "send", "-", f"--redis.url={redis.url}"]
    environment = os.environ | release_environment
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, text=True, env=environment) as sender,
        closing(PipelineHarness(redis.url, Config())) as harness,
    ):
        print(json.dumps(events[0]), file=sender.stdin, flush=True)
        wait_until(lambda: redis.client.exists("pay:result:c/x:fail"))
        harness.now = now
        migrate_store(harness)
        sender.communicate(json.dumps(events[1]), timeout=COMMAND_TIMEOUT_SECONDS)
        assert sender.returncode == 1
        assert_counts(harness, events[:1])


def test_the_embedded_redis_of_the_release_is_migrated(release_environment, tmp_path, exit_stack):
    state_environment = exit_stack.enter_context(create_state_directory())
    now = int(time.time())
    events = generate_events(12, 100, 20, now)
    with Payrate(tmp_path, env=release_environment | state_environment) as old_server:
        assert old_server.post_events(events).status == 200
    new_server = exit_stack.enter_context(Payrate(tmp_path, env=state_environment))
    wait_until_ready(new_server)
    assert_served_counts(new_server, events, now)
