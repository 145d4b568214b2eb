"""Changing `timezone` on a store that has data."""

import subprocess
import time

import pytest

from exporter.counting.ledger import LedgerRepository
from exporter.counting.retention import RetentionRepository
from exporter.counting.timezone import TimezoneChangeError, TimezoneRepository
from exporter.domain.durations import DAY, HOUR
from exporter.domain.outcome_counts import sum_counts
from exporter.domain.series import Series
from tests.support.commands import PAYRATE_COMMAND
from tests.support.harness import make_event
from tests.support.http_client import send_request
from tests.support.polling import wait_until
from tests.support.ports import find_free_port
from tests.support.servers import Payrate, Redis

# 2027-04-03 15:00 UTC, when Lord Howe Island's clocks go back by 30 minutes.
LORD_HOWE_TRANSITION = 1_806_764_400


def publish_settings(harness):
    harness.run_coroutine(TimezoneRepository(harness.storage).publish_settings())


@pytest.mark.topologies("standalone", "cluster")
@pytest.mark.parametrize(
    ("old_timezone", "new_timezone", "age_days", "step"),
    [
        (None, "Asia/Kolkata", None, None),
        (None, "UTC", 40, None),
        ("Europe/Paris", "Europe/Berlin", 40, None),
        (None, "America/New_York", 0, None),
        (None, "Asia/Kolkata", 0, "Remove `timezone`"),
        (None, "America/New_York", 40, "Remove `timezone`"),
        ("Asia/Kolkata", "Asia/Kathmandu", 0, "Set `timezone: Asia/Kolkata`"),
        ("Asia/Shanghai", None, 40, "Set `timezone: Asia/Shanghai`"),
        ("America/Phoenix", "America/Denver", 40, "Set `timezone: America/Phoenix`"),
    ],
)
def test_a_change_is_refused_if_counts_have_other_boundaries(make_harness, old_timezone, new_timezone, age_days, step):
    old_harness, new_harness = (
        make_harness(f"timezone: {name}" if name else "") for name in (old_timezone, new_timezone)
    )
    publish_settings(old_harness)
    if age_days is not None:
        old_harness.send_events(make_event(1, "pending"))
        old_harness.now = new_harness.now = old_harness.now + age_days * DAY
        old_harness.run_coroutine(LedgerRepository(old_harness.storage).roll_up_hours(Series("c"), old_harness.now))
    if step:
        with pytest.raises(TimezoneChangeError, match=step):
            publish_settings(new_harness)
    else:
        publish_settings(new_harness)
    stored_timezone = new_harness.run_coroutine(TimezoneRepository(new_harness.storage).read_published_timezone())
    assert stored_timezone == (old_harness if step else new_harness).storage.config.timezone


def test_reasons_that_are_kept_by_day_prevent_a_change(harness, make_harness):
    publish_settings(harness)
    harness.send_events(make_event(1, "fail"))
    harness.now += 3 * HOUR
    harness.run_coroutine(RetentionRepository(harness.storage).archive_ledgers())
    with pytest.raises(TimezoneChangeError, match="days of UTC"):
        publish_settings(make_harness("timezone: America/New_York"))


def test_a_pending_order_counts_once_across_a_30_minute_shift(make_harness):
    harness = make_harness("timezone: Australia/Lord_Howe")
    for offset_seconds, status in ((-600, "pending"), (600, "success")):
        harness.now = LORD_HOWE_TRANSITION + offset_seconds
        harness.send_events(make_event(1, status))
    hours = harness.run_coroutine(LedgerRepository(harness.storage).read_hours(Series("c")))
    assert sum_counts(hours.values()) == [1, 0, 0, 0, 0, 0]


def test_a_reload_a_start_and_commands_refuse_another_timezone(start_payrate, redis, tmp_path):
    server = start_payrate()
    wait_until(lambda: redis.client.exists("pay:timezone"))
    assert send_request(f"{server.url}/api/v1/events", [make_event(1, "pending")]).status == 200
    server.config_file.write_text("timezone: Asia/Kolkata")
    response = send_request(f"{server.url}/-/reload", b"")
    assert (response.status >= 400, "Remove `timezone`" in response.text) == (True, True)

    file = tmp_path / "orders.csv"
    file.write_text(f"order_id,channel,status,time\n1,c,success,{int(time.time())}\n")
    serve_arguments = ["serve", f"--web.listen-address=127.0.0.1:{find_free_port()}"]
    for arguments in (serve_arguments, ["report"], *([name, file] for name in ("learn", "reconcile", "send"))):
        command = [*PAYRATE_COMMAND, *arguments, f"--redis.url={redis.url}", f"--config.file={server.config_file}"]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert (result.returncode, "Remove `timezone`" in result.stderr) == (1, True), result.stderr
    assert redis.client.get("pay:timezone") == ""


def test_an_upgrade_does_not_start_with_another_timezone(redis, tmp_path):
    redis.client.hset("pay:facts", "format", "1")
    redis.client.set("pay:timezone", "")
    redis.client.zadd("pay:series", {"c": int(time.time())})
    redis.client.hset("pay:ledger:c", int(time.time()) // HOUR * HOUR, "[1,0,0,0,0,0]")
    config_file = tmp_path / "payrate.yml"
    config_file.write_text("timezone: Asia/Kolkata")
    flags = [f"--redis.url={redis.url}", f"--config.file={config_file}"]
    command = [*PAYRATE_COMMAND, "serve", f"--web.listen-address=127.0.0.1:{find_free_port()}", *flags]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.returncode, "Remove `timezone`" in result.stderr) == (1, True), result.stderr


def test_a_start_without_redis_writes_nothing_with_another_timezone(tmp_path, exit_stack):
    redis = exit_stack.enter_context(Redis(tmp_path))
    old_hour = (int(time.time()) - 40 * DAY) // HOUR * HOUR
    redis.client.set("pay:timezone", "")
    redis.client.zadd("pay:series", {"c": int(time.time())})
    redis.client.hset("pay:ledger:c", old_hour, "[1,0,0,0,0,0]")
    redis.client.save()
    redis.stop()
    server = exit_stack.enter_context(Payrate(tmp_path, redis.url, "timezone: Asia/Kolkata", ["--role=ingest"]))
    redis.start()
    response = server.post_events([make_event(1, "success")])
    assert (response.status, "Remove `timezone`" in response.text) == (503, True)
    wait_until(lambda: server.scrape_metrics().get_value("payrate_job_failures_total", job_name="archive"))
    assert redis.client.hkeys("pay:ledger:c") == [str(old_hour)]

    server.write_config({})
    assert send_request(f"{server.url}/-/reload", b"").status == 200
    wait_until(lambda: server.post_events([make_event(1, "success")]).status == 200)
