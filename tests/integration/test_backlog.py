"""Lag, and a 30-minute backlog through real Redis, the Collector and the shipped rules."""

import json
import random

from exporter.ingest.consumers.lag import LagEstimator
from exporter.metrics.collector import RedisCollector
from tests.support.harness import START_TIME, make_event
from tests.support.recorded_metrics import RecordedMetrics, evaluate_recording


def test_a_consumer_that_keeps_up_has_low_lag_without_reaching_the_end_offset():
    estimator = LagEstimator()
    lags = [estimator.update_lag(second, {0: 100 * second + 50, 1: 0}, {0: 100 * second}) for second in range(300)]
    assert lags == [None] + [1] * 299


def test_lag_needs_no_timestamps():
    estimator = LagEstimator()
    estimator.update_lag(0, {0: 0}, {})
    lags = [estimator.update_lag(second, {0: 100 * second}, {0: 50 * second}) for second in range(1, 101)]
    assert lags[-1] == 50
    assert [estimator.update_lag(second, {0: 100 * second}, {0: 5000}) for second in range(101, 2001)][-1] == 1950
    assert estimator.update_lag(2001, {0: 200_000}, {0: 200_000}) == 0


def test_an_initial_backlog_is_not_reported_as_low_lag():
    estimator = LagEstimator()
    assert estimator.update_lag(0, {0: 9000}, {0: 10}) is None
    assert estimator.update_lag(1, {0: 9000}, {0: 20}, last_message_age_seconds=1800) == 1800
    assert estimator.update_lag(15, {0: 9000}, {0: 30}) == 15


def test_a_stalled_partition_causes_lag_and_a_failed_query_makes_it_unknown():
    estimator = LagEstimator()
    estimator.update_lag(0, {0: 5, 1: 5}, {0: 5, 1: 5})
    assert [estimator.update_lag(second, {0: 5 + second, 1: 6}, {0: 5 + second, 1: 5}) for second in range(1, 21)][
        -1
    ] == 20
    assert (estimator.get_lag_after_failure(21), estimator.get_lag_after_failure(24)) == (20, None)


def test_after_a_30_minute_backlog_counts_are_exact_and_only_the_completeness_alert_fires(harness, redis):
    stall_second = 600
    resume_second = 2400
    end_second = 3300
    rng = random.Random(1)
    estimator = LagEstimator()
    recording = RecordedMetrics(START_TIME + 5)
    topic = []
    written_count = 0
    completeness = {}
    queue_sidecar = harness.create_sidecar("q")
    pipeline, source = queue_sidecar
    for second in range(5, end_second + 1, 5):
        harness.now = START_TIME + second
        for _ in range(20):
            topic.append(make_event(len(topic), "success" if rng.random() < 0.97 else "fail", harness.now))
        if not stall_second < second <= resume_second:
            harness.send_events(*topic[written_count : written_count + 300], sidecar=queue_sidecar)
            written_count = min(written_count + 300, len(topic))
        source.lag_seconds = estimator.update_lag(second, {0: len(topic)}, {0: written_count})
        harness.run_coroutine(pipeline.heartbeat.send_heartbeat())
        harness.run_coroutine(harness.pipeline.heartbeat.send_heartbeat())
        recording.append_scrape(list(RedisCollector(harness.storage, harness.runner, 30).collect()))
        if second in (stall_second, resume_second, end_second):
            completeness[second] = harness.scrape_metrics().get_value(
                "payrate_window_completeness_ratio", channel="c", window="5m"
            )

    assert completeness == {stall_second: 1, resume_second: 0, end_second: 1}
    for window, window_seconds in (("5m", 300), ("1h", 3600)):
        statuses = [event["status"] for event in topic if event["time"] > harness.now - window_seconds]
        assert harness.get_order_counts(window=window) == {
            status: statuses.count(status) for status in ("success", "fail")
        }
    assert sum(sum(json.loads(hour_counts)) for hour_counts in redis.client.hvals("pay:ledger:c")) == len(topic)
    # The watchdog always fires. PayrateRulesSlow counts the samples of a 5 s recording, which is repeated at 15 s here.
    ignored_alerts = {"PayrateWatchdog", "PayrateRulesSlow"}
    all_firings = evaluate_recording(recording, harness.storage.config)
    firings = [firing for firing in all_firings if firing.alert not in ignored_alerts]
    assert [firing.alert for firing in firings] == ["PayrateWindowIncomplete"]
    assert stall_second < firings[0].start - START_TIME < stall_second + 420
    assert resume_second < firings[0].end - START_TIME < resume_second + 480
