"""An order's record: what it makes exact for `order_retention`, and how it is deleted."""

import asyncio
import json

import pytest

from exporter.counting.ledger import LedgerRepository
from exporter.counting.order_search import OrderSearchRepository, SampleQuery
from exporter.counting.reasons import ReasonRepository
from exporter.counting.record_changes import MAX_RESULTS_PER_RECORD
from exporter.counting.record_retention import MAX_MEMORY_USAGE_RATIO
from exporter.counting.retention import RetentionRepository
from exporter.counting.time_series import TimeSeriesRepository
from exporter.domain.durations import DAY, HOUR, MINUTE
from exporter.domain.outcomes import OUTCOMES
from exporter.domain.series import Series
from exporter.ingest.decoding import decode_events
from exporter.storage.errors import RedisCommandError
from tests.support.harness import START_TIME, make_event

pytestmark = pytest.mark.topologies("standalone", "cluster")


def read_ledger_totals(harness, channel="c", subchannel=""):
    hours = harness.run_coroutine(LedgerRepository(harness.storage).read_hours(Series(channel, subchannel)))
    return {
        outcome: sum(counts)
        for outcome, counts in zip(OUTCOMES, zip(*hours.values(), strict=True), strict=False)
        if any(counts)
    }


def skip_time(harness, seconds):
    """Advances the clock, and runs the retention job."""
    harness.now += seconds
    harness.run_coroutine(harness.pipeline.heartbeat.send_heartbeat())
    harness.run_coroutine(RetentionRepository(harness.storage).delete_expired())


def find_outcomes(harness, order_id):
    orders = harness.run_coroutine(OrderSearchRepository(harness.storage).find_order(str(order_id)))
    return [order.outcome for order in orders if not order.subchannel]


def get_record_count(harness):
    records_key = harness.storage.keys.get_channel_keys("c").records
    return harness.run_coroutine(harness.storage.client.execute_command("HLEN", records_key))


def test_a_backlog_of_three_hours_is_counted_whole(harness):
    result = harness.send_events(*(make_event(index, "success", START_TIME - 3 * index) for index in range(3600)))
    assert (result.too_old, read_ledger_totals(harness)) == (0, {"success": 3600})
    assert harness.get_order_counts() == {"success": 1200}


@pytest.mark.parametrize("delay_seconds", [62 * MINUTE, 71 * HOUR])
def test_a_resend_with_a_new_time_is_a_duplicate(harness, delay_seconds):
    harness.send_events(make_event("A", "success"))
    skip_time(harness, delay_seconds)
    harness.send_events(make_event("A", "success"), sidecar=harness.create_sidecar())
    assert (read_ledger_totals(harness), harness.get_order_counts()) == ({"success": 1}, {})
    assert find_outcomes(harness, "A") == ["success"]


@pytest.mark.parametrize("is_confirmed", [False, True])
@pytest.mark.parametrize("success_time", [START_TIME, START_TIME + 2 * HOUR])
def test_a_success_corrects_a_failure_hours_later(harness, success_time, is_confirmed):
    harness.send_events(make_event("A", "fail", subchannel="s"))
    skip_time(harness, 2 * HOUR)
    harness.send_events(make_event("A", "success", success_time, confirmed=is_confirmed))
    assert read_ledger_totals(harness) == read_ledger_totals(harness, subchannel="s") == {"success": 1}


def test_a_longer_hold_or_retention_counts_no_resend_again(make_harness):
    harness = make_harness("order_retention: 2h")
    harness.send_events(make_event("deleted", "success"))
    skip_time(harness, 3 * HOUR)
    harness.send_events(make_event("trimmed", "success", harness.now - 90 * MINUTE))
    skip_time(harness, 0)

    reconfigured = make_harness("hold: 6h")
    reconfigured.now = harness.now
    result = reconfigured.send_events(make_event("deleted", "success", START_TIME), make_event("trimmed", "success"))
    assert (result.too_old, read_ledger_totals(reconfigured)) == (1, {"success": 2})


@pytest.mark.parametrize(
    ("first_fields", "second_fields", "expected_counts"),
    [
        ({"status": "pending", "subchannel": "a"}, {"status": "success"}, {"a": {"success": 1}, "b": {}}),
        ({"status": "fail", "subchannel": "a"}, {"status": "success"}, {"a": {"success": 1}, "b": {}}),
        (
            {"status": "fail", "subchannel": "a"},
            {"status": "success", "subchannel": "b"},
            {"a": {}, "b": {"success": 1}},
        ),
        ({"status": "pending"}, {"status": "success", "attempt_id": 1}, {}),
        ({"status": "success", "attempt_id": 1}, {"status": "success", "confirmed": True}, {}),
    ],
)
@pytest.mark.parametrize("step", [1, -1])
def test_two_events_of_an_order_are_one_success(harness, first_fields, second_fields, expected_counts, step):
    for fields in [first_fields, second_fields][::step]:
        harness.send_events(make_event("A", time=START_TIME, **fields))
    assert harness.get_order_counts() == read_ledger_totals(harness) == {"success": 1}
    assert {name: harness.get_order_counts(subchannel=name) for name in expected_counts} == expected_counts
    assert harness.scrape_metrics().get_value("payrate_results_total", outcome="success") == 1


def test_reasons_count_the_orders_that_are_still_failed(make_harness):
    harness = make_harness("limits: {labels: 2}")
    for index, reason in enumerate(["a", "a", "a", "b", "c", "d"]):
        harness.send_events(make_event(index, "fail", reason=reason))
        harness.scrape_metrics()
    skip_time(harness, DAY)
    harness.run_coroutine(RetentionRepository(harness.storage).archive_ledgers())
    harness.send_events(*(make_event(index, "success") for index in (0, 1, 2, 5)))
    reasons = harness.run_coroutine(ReasonRepository(harness.storage).read_days("c", 0, harness.now))
    assert [(reason.reason, reason.count) for reason in reasons] == [("(other)", 1), ("b", 1)]


def test_results_declines_and_latency_are_counted_once_for_each_result(harness):
    events = [
        make_event(1, "pending", latency_ms=5),
        make_event(1, "declined", reason="51", latency_ms=840),
        make_event(2, "fail", latency_ms=30_001),
        make_event(2, "success", latency_ms=100),
    ]
    for _ in range(2):
        harness.send_events(*events)
    samples = harness.scrape_metrics()
    results = {labels["outcome"]: count for labels, count in samples.find_all("payrate_results_total")}
    assert results == {"pending": 1, "declined": 1, "fail": 1, "success": 1}
    assert samples.find_all("payrate_declines_total") == [({"channel": "c", "reason": "51"}, 1)]
    buckets = [
        samples.get_value("payrate_latency_seconds_bucket", le=bound) for bound in ("0.1", "1.0", "30.0", "+Inf")
    ]
    assert (buckets, samples.get_value("payrate_latency_seconds_sum")) == ([1, 2, 2, 3], 30.941)


def test_an_event_older_than_the_retention_is_reported(harness):
    result = harness.send_events(*(make_event(age, "fail", START_TIME - age) for age in (72 * HOUR - 1, 72 * HOUR)))
    assert (result.late, result.too_old, read_ledger_totals(harness)) == (2, 1, {"fail": 1})
    assert harness.scrape_metrics().get_value("payrate_too_old_events_total") == 1
    too_old_counts = harness.run_coroutine(LedgerRepository(harness.storage).read_too_old_counts("c"))
    assert too_old_counts == {START_TIME - 72 * HOUR - 1800: 1}


def test_a_record_lasts_for_the_retention_after_its_newest_result(harness, redis):
    harness.send_events(
        *(make_event(index, "fail", subchannel="s") for index in range(1200)), make_event("A", "success", attempt_id=1)
    )
    skip_time(harness, 10 * HOUR)
    harness.send_events(make_event(0, "success"), make_event("A", "success"))
    skip_time(harness, 62 * HOUR - 1)
    assert get_record_count(harness) == 1201
    skip_time(harness, 1)
    assert (get_record_count(harness), find_outcomes(harness, 0), find_outcomes(harness, 1)) == (2, ["success"], [])
    assert harness.scrape_metrics().get_value("payrate_order_retention_seconds") == 72 * HOUR
    skip_time(harness, 10 * HOUR)
    assert [key for key in redis.client.scan_iter() if key.split(":")[1] in ("records", "expiry", "result")] == []


def test_the_oldest_records_of_any_channel_are_deleted_at_the_limit(make_harness):
    harness = make_harness("limits: {order_records: 5}")
    harness.send_events(*(make_event(age, "fail", START_TIME - age * HOUR, channel=f"c{age % 2}") for age in range(10)))
    skip_time(harness, 0)
    assert [age for age in range(10) if find_outcomes(harness, age)] == [0, 1, 2, 3, 4]
    samples = harness.scrape_metrics()
    assert (samples.get_value("payrate_order_records"), samples.get_value("payrate_order_retention_seconds")) == (
        5,
        5 * HOUR,
    )

    # An order that is as old as a deleted record may be that order.
    result = harness.send_events(
        make_event(5, "fail", START_TIME - 5 * HOUR, channel="c1"),
        make_event(3, "success", START_TIME - 6 * HOUR, channel="c1"),
        make_event("new", "success", START_TIME - 5 * HOUR + 1, channel="c1"),
        sidecar=harness.create_sidecar(),
    )
    assert (result.too_old, read_ledger_totals(harness, "c1")) == (1, {"success": 2, "fail": 4})


def test_the_limit_never_deletes_the_record_of_an_order_in_the_windows(make_harness):
    harness = make_harness("limits: {order_records: 1}")
    events = [make_event(index, "success", START_TIME - 3500) for index in range(3)]
    harness.send_events(*events)
    skip_time(harness, 0)
    harness.send_events(*events)
    assert harness.get_order_counts() == read_ledger_totals(harness) == {"success": 3}


@pytest.mark.topologies("standalone")  # sets one server's memory limit
def test_a_full_redis_loses_its_oldest_records_and_counts_again(harness, redis, exit_stack):
    harness.send_events(*(make_event(index, "success", START_TIME - 2 * HOUR - index) for index in range(40_000)))
    skip_time(harness, 0)
    memory_limit = redis.client.info("memory")["used_memory"] - 100_000
    redis.client.config_set("maxmemory", memory_limit)
    exit_stack.callback(redis.client.config_set, "maxmemory", 0)
    harness.run_coroutine(RetentionRepository(harness.storage).free_memory())

    assert redis.client.info("memory")["used_memory"] < memory_limit * (MAX_MEMORY_USAGE_RATIO + 0.05)
    assert harness.send_events(make_event("live", "success")).accepted == 1
    assert (find_outcomes(harness, 0), find_outcomes(harness, 39_999)) == (["success"], [])
    assert 2 * HOUR < harness.scrape_metrics().get_value("payrate_order_retention_seconds") < 2 * HOUR + 40_000
    assert read_ledger_totals(harness) == {"success": 40_001}


def test_concurrent_sidecars_and_readers_count_each_order_once(harness):
    sidecars = [harness.create_sidecar() for _ in range(3)]
    ledger_repository = LedgerRepository(harness.storage)

    async def send_and_read(sidecar, statuses):
        pipeline, source = sidecar
        for status in statuses:
            for start in range(0, 200, 20):
                events = [make_event(index, status, START_TIME, subchannel="s") for index in range(start, start + 20)]
                await pipeline.submit_events(source, decode_events(json.dumps(events).encode()))
                await ledger_repository.read_hours(Series("c"))

    async def run_sidecars():
        orders = [["pending", "fail", "success"], ["pending", "success", "fail"], ["fail", "pending", "success"]]
        await asyncio.gather(*map(send_and_read, sidecars, orders, strict=True))

    harness.run_coroutine(run_sidecars())
    assert harness.get_order_counts() == harness.get_order_counts(subchannel="s") == {"success": 200}
    assert read_ledger_totals(harness) == read_ledger_totals(harness, subchannel="s") == {"success": 200}
    assert harness.scrape_metrics().get_value("payrate_events_total", age="15s") == 1800


def test_a_duplicate_is_counted_if_redis_has_lost_its_order(harness, redis):
    harness.send_events(make_event("A", "pending"))
    redis.client.flushall()
    harness.advance_clock(1)
    harness.send_events(make_event("A", "pending"))
    assert harness.get_order_counts() == {"pending": 1}


def test_attempts_beyond_the_size_of_a_record_count_once_and_expire(harness):
    attempt_count = 2 * MAX_RESULTS_PER_RECORD + 5
    for status in ("fail", "fail", "success"):
        harness.send_events(*(make_event("A", status, attempt_id=index) for index in range(attempt_count)))
    assert harness.get_order_counts() == read_ledger_totals(harness) == {"success": attempt_count}
    skip_time(harness, 72 * HOUR)
    assert get_record_count(harness) == 0


def test_a_record_expires_after_an_eviction_and_a_correction_to_an_earlier_time(make_harness):
    harness = make_harness("limits: {order_records: 1}")
    harness.send_events(
        make_event("A", "fail", START_TIME - 3 * HOUR, attempt_id=1),
        make_event("A", "fail", START_TIME, attempt_id=2),
        make_event("B", "fail"),
    )
    skip_time(harness, 0)
    harness.send_events(make_event("A", "success", START_TIME - 5 * HOUR, attempt_id=2))
    skip_time(harness, 73 * HOUR)
    assert get_record_count(harness) == 0


def test_totals_keep_the_settings_of_the_sidecar_that_wrote_them(make_harness):
    sidecar = make_harness("{timezone: Asia/Kolkata, windows: [6h]}")
    sidecar.send_events(make_event("A", "success", START_TIME - 5 * HOUR, subchannel="s"))
    command = make_harness()
    assert list(command.run_coroutine(LedgerRepository(command.storage).read_hours(Series("c")))) == [
        START_TIME - 5 * HOUR
    ]
    assert sidecar.get_order_counts(window="6h", subchannel="s") == {"success": 1}


def test_a_lost_entry_of_the_totals_is_an_error_and_not_an_endless_retry(harness):
    harness.send_events(make_event("A", "success"))
    key = harness.storage.keys.get_channel_keys("c").deferred_totals
    harness.run_coroutine(harness.storage.client.execute_command("HDEL", key, "1"))
    with pytest.raises(RedisCommandError, match="lacks its entry 1"):
        read_ledger_totals(harness)


@pytest.mark.topologies("standalone")  # restores keys by name
@pytest.mark.parametrize("new_write_count", [0, 2])
def test_totals_that_redis_loses_after_they_were_read_are_not_applied(harness, redis, monkeypatch, new_write_count):
    harness.send_events(make_event("replicated", "success"))
    replica_dumps = {key: redis.client.dump(key) for key in redis.client.scan_iter()}
    harness.send_events(make_event("lost", "fail"))
    execute_pipeline = harness.storage.client.execute_pipeline_partial

    async def fail_over_and_execute(requests, **options):
        request_list = list(requests)
        if any(getattr(request, "script_name", "") == "apply_totals" for request in request_list):
            monkeypatch.undo()
            redis.client.flushall()
            for key, dump in replica_dumps.items():
                redis.client.restore(key, 0, dump)
            for index in range(new_write_count):
                events = decode_events(json.dumps([make_event(index, "closed")]).encode())
                await harness.pipeline.submit_events(harness.source, events)
        return await execute_pipeline(request_list, **options)

    monkeypatch.setattr(harness.storage.client, "execute_pipeline_partial", fail_over_and_execute)
    assert read_ledger_totals(harness) == harness.get_order_counts()
    harness.send_events(make_event("later", "success"))
    assert read_ledger_totals(harness) == harness.get_order_counts()


def test_one_write_can_move_orders_between_2000_subchannels(harness):
    order_ids = range(1000)
    harness.send_events(*(make_event(index, "pending", subchannel=f"old{index}") for index in order_ids))
    assert read_ledger_totals(harness) == {"pending": 1000}
    harness.send_events(*(make_event(index, "success", subchannel=f"new{index}") for index in order_ids))
    samples = harness.scrape_metrics().find_all("payrate_orders", window="1h")
    counts = {(labels["subchannel"], labels["outcome"]): count for labels, count in samples if count}
    assert counts == {("", "success"): 1000} | {(f"new{index}", "success"): 1 for index in order_ids}


def test_a_subchannel_has_the_time_series_and_the_sample_of_its_orders(harness):
    ages = [0, 0, 1, 59, 60, 61, 1799, 1800, 1801, 3599]
    harness.send_events(
        *(make_event(index, "fail", START_TIME - age, subchannel="s") for index, age in enumerate(ages)),
        *(make_event(f"other{index}", "fail", channel="d", subchannel="s") for index in range(3)),
    )
    all_series = [Series("c"), Series("c", "s")]
    repository = TimeSeriesRepository(harness.storage)
    time_series = harness.run_coroutine(repository.read_time_series(all_series, START_TIME, 30, 120))
    assert time_series[all_series[0]] == time_series[all_series[1]]
    assert time_series[all_series[1]].counts["fail"][-3:] == [2, 1, 3]

    harness.send_events(make_event("newer", "fail", subchannel="t"))
    query = SampleQuery(all_series[1], "fail", START_TIME - 61, START_TIME)
    samples = harness.run_coroutine(OrderSearchRepository(harness.storage).read_samples([query], 4))
    assert [order_id for order_id, _, _ in samples[query]] == ["1", "0", "2", "3"]
