"""The fraction of a window during which a channel's events could be counted."""

import pytest

from tests.support.harness import make_event

pytestmark = pytest.mark.topologies("standalone", "tls", "sentinel", "cluster")


def scrape_completeness(harness, window="1m", channel="c"):
    return harness.scrape_metrics().get_value("payrate_window_completeness_ratio", channel=channel, window=window)


def test_completeness_starts_at_zero_and_an_idle_sidecar_covers_time(make_harness):
    harness = make_harness("channels: {c: {}}")
    assert scrape_completeness(harness) == 0
    harness.advance_clock(31)
    assert (scrape_completeness(harness, "15s"), scrape_completeness(harness)) == (1, 0.5)


def test_a_gap_lowers_completeness_until_it_leaves_the_window(harness):
    harness.send_events(make_event(1, "success"))
    harness.advance_clock(61)
    harness.now += 30
    harness.advance_clock(1)
    assert scrape_completeness(harness) == 0.5
    harness.advance_clock(60)
    assert scrape_completeness(harness) == 1


def test_a_short_stall_is_no_gap(harness):
    harness.send_events(make_event(1, "success"))
    harness.advance_clock(61)
    harness.now += 5
    harness.advance_clock(1)
    assert scrape_completeness(harness) == 1


def test_only_the_sources_that_feed_a_channel_affect_its_completeness(harness):
    queue_pipeline, queue_source = harness.create_sidecar("queue")
    harness.send_events(make_event(1, "success"), make_event(1, "success", channel="both"))
    harness.send_events(make_event(2, "success", channel="both"), sidecar=(queue_pipeline, queue_source))
    queue_source.lag_seconds = 90
    harness.advance_clock(61, harness.pipeline, queue_pipeline)
    assert (scrape_completeness(harness), scrape_completeness(harness, channel="both") < 0.05) == (1, True)
    assert harness.scrape_metrics().get_value("payrate_source_lag_seconds", source="queue") == 90


def test_a_shared_queue_has_the_highest_lag_of_its_sidecars(harness):
    current_pipeline, current_source = harness.create_sidecar("queue")
    lagging_pipeline, lagging_source = harness.create_sidecar("queue")
    harness.send_events(make_event(1, "success"), sidecar=(current_pipeline, current_source))
    lagging_source.lag_seconds = 30
    harness.advance_clock(20, current_pipeline, lagging_pipeline)
    assert scrape_completeness(harness, "15s") == 0
    harness.advance_clock(20, current_pipeline)
    assert scrape_completeness(harness, "15s") == 1


def test_completeness_restarts_at_zero_when_redis_is_emptied(harness, redis):
    harness.send_events(make_event(1, "success"))
    harness.advance_clock(61)
    redis.client.flushall()
    harness.advance_clock(1)
    harness.send_events(make_event(2, "success"))
    assert (scrape_completeness(harness), harness.get_order_counts()) == (0, {"success": 1})
