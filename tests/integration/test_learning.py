"""Baselines and expected volumes: the import of history, training, and `payrate learn`."""

import gzip
import json
import os
import random
import subprocess
import time
from collections import Counter

import pytest
from prometheus_client import generate_latest

from exporter.counting.ledger import LedgerRepository
from exporter.counting.retention import RetentionRepository
from exporter.domain.durations import DAY, HOUR
from exporter.domain.errors import PayrateError
from exporter.domain.series import Series
from exporter.domain.times import format_time
from exporter.features.baselines.history_import import import_history
from exporter.features.baselines.training import refresh_baselines
from exporter.features.history.order_merging import MAX_RESULTS_IN_MEMORY
from exporter.metrics.collector import RedisCollector
from tests.support.commands import PAYRATE_COMMAND
from tests.support.harness import START_TIME, make_event

pytestmark = pytest.mark.topologies("standalone", "cluster")
CURRENT_HOUR = START_TIME - HOUR // 2


@pytest.fixture
def import_rows(tmp_path):
    def write_and_import(harness, rows, header="hour,channel,subchannel,success,fail"):
        """Writes CSV, or JSON Lines if `header` is None."""
        if header is None:
            lines = [json.dumps(row) for row in rows]
        else:
            lines = [header, *(",".join(map(str, row)) for row in rows)]
        (tmp_path / "history").write_text("\n".join(lines))
        return harness.run_coroutine(import_history(harness.storage, tmp_path / "history"))

    return write_and_import


def read_ledger(harness, *series):
    return harness.run_coroutine(LedgerRepository(harness.storage).read_hours(Series(*series)))


def test_counts_are_imported_idempotently_and_their_baselines_are_exported(harness, import_rows, redis):
    rows = [
        (CURRENT_HOUR - hour_index * HOUR, "c", subchannel, 480, 20)
        for hour_index in range(40 * 24)
        for subchannel in "ab"
    ]
    result = import_rows(harness, rows)
    assert (result.imported_hour_count, result.skipped_hour_count) == (840, 120)
    samples = harness.scrape_metrics()
    assert samples.get_value("payrate_baseline_observations", subchannel="") == 720
    assert {value for _, value in samples.find_all("payrate_baseline_ratio")} == {0.96}
    exposition = generate_latest(RedisCollector(harness.storage, harness.runner, 30))
    assert subprocess.run(["promtool", "check", "metrics"], input=exposition).returncode == 0
    assert {labels["subchannel"] for labels, _ in samples.find_all("payrate_baseline_ratio", caliber="overall")} == {""}
    assert samples.get_value("payrate_usual_orders_per_second") == 1000 / HOUR
    assert not any(value for _, value in samples.find_all("payrate_orders") + samples.find_all("payrate_events_total"))

    def read_all_hashes():
        return {key: redis.client.hgetall(key) for key in redis.client.scan_iter(_type="hash")}

    hashes_before = read_all_hashes()
    import_rows(harness, rows)
    assert read_all_hashes() == hashes_before
    harness.now += 3 * DAY
    harness.run_coroutine(RetentionRepository(harness.storage).archive_ledgers())
    hashes_before = {key: value for key, value in read_all_hashes().items() if ":daily:" in str(key)}
    import_rows(harness, rows)
    harness.run_coroutine(RetentionRepository(harness.storage).archive_ledgers())
    assert hashes_before
    assert hashes_before.items() <= read_all_hashes().items()


@pytest.mark.parametrize(("without_subchannel", "total"), [(150, 150), (30, 130)])
def test_a_row_with_no_subchannel_is_the_total_or_the_remainder(harness, import_rows, without_subchannel, total):
    import_rows(harness, [(CURRENT_HOUR - DAY, "c", "s", 100, 0), (CURRENT_HOUR - DAY, "c", "", without_subchannel, 0)])
    assert read_ledger(harness, "c")[CURRENT_HOUR - DAY][0] == total


def test_imported_events_produce_the_same_ledger_as_live_events(make_harness, import_rows, redis):
    rng = random.Random(3)
    events = []
    for order_id in range(1500):
        start = START_TIME + rng.randrange(6 * HOUR)
        subchannel = rng.choice([None, "s"])
        for _ in range(rng.choice([1, 1, 2, 4])):
            status = rng.choice(["success", "fail", "declined", "pending", "NEW", "ignore"])
            events.append(
                make_event(
                    order_id, status, start + rng.randrange(1500), subchannel=subchannel, confirmed=order_id % 7 == 0
                )
            )
    live_harness = make_harness("key_prefix: live")
    import_harness = make_harness()
    for now in range(START_TIME, START_TIME + 7 * HOUR, 600):
        live_harness.now = now
        if due_events := [event for event in events if live_harness.now - 600 < event["time"] <= live_harness.now]:
            live_harness.send_events(*due_events)
    import_harness.now += DAY
    result = import_rows(import_harness, [*events, make_event(0, "fail")], None)
    assert (result.error_summary.rejected_count, list(result.error_summary.unrecognized_statuses)) == (1, ["NEW"])
    assert read_ledger(import_harness, "c") == read_ledger(live_harness, "c") != {}
    assert read_ledger(import_harness, "c", "s") == read_ledger(live_harness, "c", "s")
    assert redis.client.keys("pay:result*") + redis.client.keys("pay:records*") == []


def test_a_new_channel_has_a_baseline_after_its_24th_complete_hour(harness, redis):
    observations = Counter()
    for hour_index in range(27):
        harness.now = CURRENT_HOUR + hour_index * HOUR + 60
        harness.advance_clock(1)
        harness.send_events(
            *(
                make_event(f"{hour_index}-{order_index}", "success" if order_index else "fail")
                for order_index in range(25)
            )
        )
        harness.run_coroutine(refresh_baselines(harness.storage))
        observations[hour_index] = sum(
            value for _, value in harness.scrape_metrics().find_all("payrate_baseline_observations")
        )
        redis.client.hset("pay:hours:http", CURRENT_HOUR + hour_index * HOUR, 3239 if hour_index in (3, 4) else 3240)
    assert (observations[0], observations[26]) == (0, 24)
    harness.now += 3 * DAY
    harness.run_coroutine(refresh_baselines(harness.storage))
    assert redis.client.keys("pay:usual*") + redis.client.keys("pay:baselines") == []


def test_a_baseline_without_outcomes_is_exported_and_retrained_at_once(harness, import_rows, redis):
    import_rows(harness, [(CURRENT_HOUR - hour_index * HOUR, "c", "", 960, 40) for hour_index in range(1, 31)])
    key = "pay:outcome_baselines"
    stored_outcomes = redis.client.hget(key, "c")
    assert list(json.loads(stored_outcomes)) == ["fail"]
    redis.client.delete(key)
    assert harness.scrape_metrics().get_value("payrate_baseline_observations") == 30
    harness.run_coroutine(refresh_baselines(harness.storage))
    assert redis.client.hget(key, "c") == stored_outcomes


def test_the_baseline_excludes_maintenance(make_harness, import_rows):
    harness = make_harness(
        f"channels: {{c: {{maintenance: [{{from: {CURRENT_HOUR - 3 * HOUR - 1}, for: 2s}},"
        f" {{from: {CURRENT_HOUR - 10 * HOUR}, for: 5h, subchannel: b}}]}}}}"
    )
    rows = [(CURRENT_HOUR - hour_index * HOUR, "c", "a", 960, 40) for hour_index in range(1, 31)]
    rows += [
        (CURRENT_HOUR - hour_index * HOUR, "c", "b", *((93, 7) if 5 < hour_index <= 10 else (96, 4)))
        for hour_index in range(1, 31)
    ]
    statistics_by_subchannel = {
        series.subchannel: (baseline.hours, baseline.ratios["realtime"])
        for series, baseline in import_rows(harness, rows).baselines.items()
    }
    assert statistics_by_subchannel == {"": (28, (0.96, 0.96)), "a": (28, (0.96, 0.96)), "b": (23, (0.96, 0.96))}


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("Date,Hour,Channel,Successes,Failed", [("2027/1/14", 5, "c", '"1,200"', "3.0")] * 2),
        (
            "time,channel,status,count",
            [("2027-01-14 05:00", "c", "TRADE_SUCCESS", 1200), ("2027-01-14 05:30", "c", "fail", 3)],
        ),
        (None, [{"hour": "2027-01-14T05:00+05:30", "channel": "c", "orders": {"success": 1200, "fail": 3}}]),
    ],
)
def test_each_format_of_hourly_counts_is_imported(make_harness, import_rows, header, rows):
    harness = make_harness("timezone: Asia/Kolkata")
    import_rows(harness, rows, header)
    [(hour, counts)] = read_ledger(harness, "c").items()
    assert (format_time(hour, harness.storage.config.timezone), counts[:2]) == ("2027-01-14 05:00:00+05:30", [1200, 3])


def test_an_ignored_event_needs_no_time(harness, import_rows):
    result = import_rows(
        harness, [(1, "c", "ignore", ""), (2, "c", "fail", START_TIME - DAY)], "order_id,channel,status,time"
    )
    assert (result.imported_hour_count, result.error_summary.rejected_count) == (1, 0)


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        ("hour,channel,success,total", [(START_TIME - DAY, "c", 9, 10)], "`success` and `fail`"),
        (
            "hour,channel,success,fail",
            [(START_TIME - DAY, "c", 9, 1), (START_TIME - DAY, "c", 8, 1)],
            "line 3: an earlier row",
        ),
        ("hour,channel,success,fail", [(START_TIME - DAY, "c", -9, 1)], "line 2: '-9' is not a count"),
        ("hour,channel,success,fail", [(START_TIME - 50 * DAY, "c", 9, 1)], "last 35 days"),
        ("order_id,channel,status", [(1, "c", "fail")], "needs `time`"),
    ],
)
def test_an_invalid_file_changes_nothing(harness, import_rows, redis, header, rows, message):
    with pytest.raises(PayrateError, match=message):
        import_rows(harness, rows, header)
    assert redis.client.keys() == []


def test_the_learn_command_updates_a_running_exporter(start_payrate, tmp_path):
    server = start_payrate()
    now = int(time.time())
    rows = "".join(f"{now - hour_index * HOUR},c,700,300\n" for hour_index in range(1, 49))
    (tmp_path / "counts.csv").write_text(f"hour,channel,success,fail\n{rows}")
    assert server.run_command("learn", str(tmp_path / "counts.csv")).stdout.split()[-4:] == [
        "c",
        "48",
        "70.0%",
        "70.0%",
    ]
    assert server.scrape_metrics().get_value("payrate_baseline_ratio", caliber="realtime", statistic="p5") == 0.7


def test_learn_spills_gzip_from_standard_input_and_leaves_no_file(redis, tmp_path):
    order_count = MAX_RESULTS_IN_MEMORY + 1
    order_time = int(time.time()) - 5 * DAY
    rows = "".join(f"{index},c,success,{order_time}\n" for index in (*range(order_count), 0))
    temporary_directory = tmp_path / "temporary"
    temporary_directory.mkdir()
    subprocess.run(
        [*PAYRATE_COMMAND, "learn", "-", f"--redis.url={redis.url}"],
        input=gzip.compress(f"order_id,channel,status,time\n{rows}".encode(), compresslevel=1),
        env=os.environ | {"TMPDIR": str(temporary_directory)},
        check=True,
    )
    [ledger_key] = redis.client.keys("pay:ledger:*")
    assert redis.client.hvals(ledger_key) == [f"[{order_count},0,0,0,0,0]"]
    assert list(temporary_directory.iterdir()) == []
