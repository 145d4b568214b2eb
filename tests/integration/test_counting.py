"""The counting rules, the limits and retention, on every Redis topology."""

import asyncio

import pytest

from exporter.counting.ledger import LedgerRepository
from exporter.counting.order_search import OrderSearchRepository
from exporter.counting.retention import RetentionRepository
from exporter.domain.durations import DAY, HOUR
from exporter.domain.outcomes import FAIL
from exporter.domain.series import Series
from exporter.ingest.decoding import decode_events
from tests.support.harness import START_TIME, make_event

pytestmark = pytest.mark.topologies("standalone", "tls", "sentinel", "cluster")


def read_ledger_hours(harness, channel="c"):
    return harness.run_coroutine(LedgerRepository(harness.storage).read_hours(Series(channel)))


def delete_expired(harness):
    harness.run_coroutine(RetentionRepository(harness.storage).delete_expired())


def get_failures_by_reason(samples):
    return {labels["reason"]: count for labels, count in samples.find_all("payrate_failures_total")}


def list_channels(samples):
    return [labels["channel"] for labels, _ in samples.find_all("payrate_channel_info")]


@pytest.mark.parametrize("offset_seconds", [-60, 0, 1])
def test_a_failure_never_replaces_a_success(harness, offset_seconds):
    harness.send_events(make_event("A", "success", START_TIME - 5))
    harness.send_events(make_event("A", "fail", START_TIME - 5 + offset_seconds))
    assert harness.get_order_counts() == {"success": 1}


def test_a_success_corrects_a_failure(harness):
    harness.send_events(make_event("A", "PAY_FAIL"))
    harness.send_events(make_event("A", "TRADE_SUCCESS"))
    assert harness.get_order_counts() == {"success": 1}
    assert harness.scrape_metrics().get_value("payrate_corrections_total") == 1


def test_a_refund_does_not_replace_the_success(harness):
    harness.send_events(make_event("A", "TRADE_SUCCESS", START_TIME - 9), make_event("A", "TRADE_CLOSED"))
    assert harness.get_order_counts() == {"success": 1}


def test_an_event_90_days_old_adds_no_order(harness):
    result = harness.send_events(make_event("A", "TRADE_FINISHED", START_TIME - 90 * DAY))
    samples = harness.scrape_metrics()
    assert (result.accepted, result.late, samples.get_order_counts("c", "1h"), read_ledger_hours(harness)) == (
        0,
        1,
        {},
        {},
    )
    assert samples.get_value("payrate_events_total", age="older") == samples.get_value("payrate_late_events_total") == 1
    assert not samples.find_all("payrate_unrecognized_status_total")


def test_duplicates_with_newer_times_do_not_change_the_result_time(harness, redis):
    for age in range(500, 0, -1):
        harness.send_events(make_event("A", "success", START_TIME - age))
    assert redis.client.zrange("pay:result:c:success", 0, -1, withscores=True) == [("A", START_TIME - 500)]
    assert harness.scrape_metrics().get_value("payrate_duplicate_events_total") == 499


def test_ten_thousand_orders_in_one_second_count_and_expire(harness, redis):
    assert (
        harness.send_events(*(make_event(index, "success", subchannel="s") for index in range(10_000))).accepted
        == 10_000
    )
    assert harness.get_order_counts() == harness.get_order_counts(subchannel="s") == {"success": 10_000}
    harness.now += HOUR + 60
    delete_expired(harness)
    assert not redis.client.keys("pay:result:*")
    assert harness.scrape_metrics().get_value("payrate_orders", subchannel="", window="1h", outcome="success") == 0


@pytest.mark.parametrize("order_id", ["", " ", None, 1.5, True, [], "x" * 257, "界" * 86, "a\x1fb"])
def test_invalid_order_ids_are_rejected(harness, order_id):
    result = harness.send_events(make_event(order_id, "success"), make_event("x" * 256, "success"))
    assert [(rejection.index, "order_id" in rejection.error) for rejection in result.rejected] == [(0, True)]
    assert harness.get_order_counts() == {"success": 1}


@pytest.mark.parametrize("id_type", [int, str])
def test_long_numeric_ids_stay_distinct(harness, redis, id_type):
    order_ids = [4200001234567890123456789012, 4200001234567890123456789013]
    harness.send_events(*(make_event(id_type(order_id), "success") for order_id in order_ids))
    assert redis.client.zrange("pay:result:c:success", 0, -1) == [str(order_id) for order_id in order_ids]


@pytest.mark.parametrize("time", ["NaN", "Infinity", '"inf"', '"nan"', "-5", "0", "true", "1e999", "9" * 50])
def test_an_invalid_time_rejects_only_its_event(harness, time):
    lines = f'{{"order_id":"A","channel":"x","status":"fail","time":{time}}}\n'
    lines += '{"order_id":"B","channel":"c","status":"fail"}'
    result = harness.run_coroutine(harness.pipeline.submit_events(harness.source, decode_events(lines.encode())))
    assert (result.accepted, [rejection.index for rejection in result.rejected]) == (1, [0])
    assert list_channels(harness.scrape_metrics()) == ["c"]


def test_a_future_time_is_rejected_with_a_hint(harness):
    result = harness.send_events(
        make_event("A", "success", START_TIME + 60), make_event("B", "success", START_TIME + 61)
    )
    assert result.accepted == 1 and "time zone" in result.rejected[0].error
    assert harness.get_order_counts() == {}
    harness.now += 60
    assert harness.get_order_counts() == {"success": 1}


def test_late_events_are_counted_at_their_result_time(harness):
    result = harness.send_events(*(make_event(age, "fail", START_TIME - age) for age in (600, 601, HOUR - 1, HOUR)))
    assert (result.accepted, result.late) == (1, 3)
    assert (harness.get_order_counts(window="5m"), harness.get_order_counts()) == ({}, {"fail": 3})
    assert sum(map(sum, read_ledger_hours(harness).values())) == 4


def test_a_confirmed_event_takes_precedence(harness):
    harness.send_events(
        make_event("A", "success", START_TIME - 9),
        make_event("A", "fail", START_TIME - 20, confirmed=True),
        make_event("A", "success"),
    )
    assert harness.get_order_counts() == {"fail": 1}
    assert "needs `time`" in harness.send_events(make_event("B", "fail", confirmed=True)).rejected[0].error


def test_every_attempt_is_counted_and_searchable(harness):
    harness.send_events(
        *(make_event("A*", status, attempt_id=index) for index, status in enumerate(["fail", "fail", "success"]))
    )
    harness.send_events(make_event("AB", "success", attempt_id=0))
    assert harness.get_order_counts() == {"success": 2, "fail": 2}
    records = harness.run_coroutine(OrderSearchRepository(harness.storage).find_order("A*"))
    assert [(record.attempt_id, record.outcome) for record in records] == [
        ("0", "fail"),
        ("1", "fail"),
        ("2", "success"),
    ]


def test_statuses_ignore_case_and_reasons_refine_them(make_harness):
    harness = make_harness(
        "reasons: {declined: [NotEnough]}\nchannels: {c: {statuses: {success: [00], ignore: [refund]}}}"
    )
    result = harness.send_events(
        make_event(1, " trade_success "),
        make_event(2, "00", reason="notenough"),
        make_event(3, "FAILED", reason="NOTENOUGH"),
        make_event(4, "FAILED", reason="card 4111 1111 1111 1111 timed out"),
        make_event(5, "Refund"),
        make_event(6, "0"),
        make_event(7, "SYSTEM_ERROR"),
    )
    samples = harness.scrape_metrics()
    assert (result.accepted, result.ignored) == (6, 1)
    assert samples.get_order_counts("c") == {"success": 2, "fail": 2, "declined": 1, "unknown": 1}
    assert samples.get_value("payrate_unrecognized_status_total", status="0") == 1
    assert get_failures_by_reason(samples) == {"card [number] timed out": 1, "SYSTEM_ERROR": 1}


def test_surrogates_and_control_characters_are_accepted_and_escaped_in_labels(harness):
    reasons = ["cut \ud83d", "\ude00", "whole \U0001f600", "\\ud83d typed", "a\0b"]
    harness.send_events(*(make_event(reason, "fail", reason=reason) for reason in reasons), make_event(1, "success\0"))
    samples = harness.scrape_metrics()
    assert samples.get_order_counts("c") == {"fail": 5, "unknown": 1}
    reason_labels = set(get_failures_by_reason(samples))
    assert reason_labels == {r"cut \ud83d", r"\ude00", "whole \U0001f600", r"\ud83d typed", r"a\x00b"}
    assert samples.get_value("payrate_unrecognized_status_total", status=r"success\x00") == 1


def test_a_pending_order_closes_hours_later(harness):
    harness.send_events(make_event("A", "pending"))
    harness.now += 5 * HOUR
    delete_expired(harness)
    harness.send_events(make_event("A", "closed"))
    assert read_ledger_hours(harness) == {START_TIME - 1800: [0] * 6, START_TIME - 1800 + 5 * HOUR: [0, 0, 0, 1, 0, 0]}


def test_only_old_pending_orders_are_capped(make_harness, redis):
    harness = make_harness("limits: {pending: 3}")
    harness.send_events(*(make_event(index, "pending") for index in range(10)))
    harness.now += 2 * HOUR
    harness.send_events(*(make_event(index, "pending") for index in range(10, 20)))
    delete_expired(harness)
    assert (redis.client.zcard("pay:result:c:pending"), harness.get_order_counts()) == (13, {"pending": 10})


def test_every_ttl_exceeds_a_two_hour_window(make_harness, redis):
    harness = make_harness("windows: [2h]")
    harness.send_events(
        make_event("A", "success", START_TIME - 7000, confirmed=True, subchannel="s"), make_event("B", "pending")
    )
    harness.advance_clock(2)
    delete_expired(harness)
    assert harness.get_order_counts(window="2h") == {"success": 1, "pending": 1}
    ttls_by_key = {key: redis.client.ttl(key) for key in redis.client.scan_iter()}
    assert {key: ttl for key, ttl in ttls_by_key.items() if ttl != -1 and ttl <= 2 * HOUR + 60} == {}
    assert all(ttl > 0 for key, ttl in ttls_by_key.items() if ":result:" in key)


def test_names_with_separators_never_share_a_key(harness):
    names = [("a/b", ""), ("a", "b"), ("a%2Fb", ""), ("a:fail", ""), ("{a} b", ""), ("a", "b/c"), ("a/b", "c")]
    harness.send_events(
        *(
            make_event(index, "fail", channel=channel, subchannel=subchannel)
            for index, (channel, subchannel) in enumerate(names)
        )
    )
    samples = harness.scrape_metrics()
    assert [samples.get_order_counts(channel, "1m", subchannel)["fail"] for channel, subchannel in names] == [
        2,
        1,
        1,
        1,
        1,
        1,
        1,
    ]


def test_configured_channels_are_exempt_from_the_series_limit(make_harness):
    harness = make_harness("limits: {series: 2}\nchannels: {listed: {}}")
    harness.send_events(make_event(1, "fail", channel="a"), make_event(1, "fail", channel="b"))
    result = harness.send_events(
        make_event(1, "fail", channel="z"), make_event(1, "fail", channel="listed", subchannel="s")
    )
    assert result.accepted == 1 and "limits.series" in result.rejected[0].error
    samples = harness.scrape_metrics()
    assert samples.get_order_counts("listed") == {"fail": 1}
    assert samples.get_value("payrate_subchannel_overflow_total") == 1
    harness.now += 3 * DAY
    assert harness.send_events(make_event(1, "fail", channel="z")).accepted == 1
    assert list_channels(harness.scrape_metrics()) == ["listed", "z"]


def test_labels_are_bounded_and_idle_labels_expire(make_harness):
    harness = make_harness("limits: {labels: 2}")
    harness.send_events(*(make_event(index, "fail", reason=f"r{index}") for index in range(5)))
    failures = get_failures_by_reason(harness.scrape_metrics())
    assert (len(failures), failures["(other)"]) == (3, 3)
    for _ in range(2):
        delete_expired(harness)
        harness.now += HOUR
    harness.send_events(make_event("new", "fail", reason="TIMEOUT"))
    assert harness.scrape_metrics().find_all("payrate_failures_total") == [({"channel": "c", "reason": "TIMEOUT"}, 1)]


def test_old_hours_roll_up_into_local_days_once(make_harness, redis):
    harness = make_harness("timezone: Asia/Shanghai")
    harness.send_events(make_event(1, "success"), make_event(2, "fail", START_TIME - 1900))
    harness.now += 36 * DAY
    for _ in range(2):
        harness.run_coroutine(RetentionRepository(harness.storage).archive_ledgers())
    midnight = START_TIME - (START_TIME + 8 * HOUR) % DAY
    assert (read_ledger_hours(harness), redis.client.hgetall("pay:daily:c")) == ({}, {str(midnight): "[1,1,0,0,0,0]"})


@pytest.mark.topologies("standalone")  # reads one server's statistics
def test_concurrent_requests_share_a_write_and_get_separate_results(harness, redis):
    harness.send_events(make_event("first", "success"))
    bodies = [
        b'[{"order_id":%d,"channel":"c","status":"success"}%s]' % (index, b",1" * (index % 2)) for index in range(50)
    ]

    async def submit_concurrently():
        return await asyncio.gather(
            *(harness.pipeline.submit_events(harness.source, decode_events(body)) for body in bodies)
        )

    redis.client.config_resetstat()
    results = harness.run_coroutine(submit_concurrently())
    assert redis.client.info("commandstats")["cmdstat_evalsha"]["calls"] == 1
    assert [(result.accepted, len(result.rejected)) for result in results] == [(1, index % 2) for index in range(50)]


@pytest.mark.topologies("standalone")  # uses a standalone key name
def test_only_a_high_volume_series_uses_the_skiplist_encoding(harness, redis):
    harness.send_events(
        make_event("only", "fail", channel="quiet"),
        *(make_event(index, "success" if index else "fail") for index in range(20)),
    )
    high_volume_key = harness.storage.keys.get_channel_keys("c").windows[FAIL]
    low_volume_key = harness.storage.keys.get_channel_keys("quiet").windows[FAIL]
    assert harness.run_coroutine(harness.storage.client.execute_command("ZRANGE", high_volume_key, 0, -1)) == ["0"]
    assert (
        redis.client.object("encoding", high_volume_key)
        == "skiplist"
        != redis.client.object("encoding", low_volume_key)
    )
