"""The bounds of slices, and their behavior when Redis or the config changes."""

import signal
from collections import Counter
from contextlib import closing

import pytest

from exporter.counting.snapshot import CountsSnapshotRepository
from exporter.domain.durations import DAY, HOUR, MINUTE
from exporter.features.slices.changes import merge_entries
from exporter.features.slices.chunks import build_chunk
from exporter.features.slices.ledger_tables import MAX_OPEN_VALUES, Resolution
from exporter.features.slices.live_view import LiveSliceView
from exporter.features.slices.metrics import collect_slice_metrics
from exporter.features.slices.recent_orders import read_recent_orders
from exporter.features.slices.repository import SliceRepository
from exporter.metrics.slice_loader import BackgroundSliceLoader
from exporter.storage.errors import RedisCommandError
from tests.support.harness import START_TIME, PipelineHarness, load_config_text, make_event
from tests.support.polling import wait_until
from tests.support.samples import Samples
from tests.support.servers import Redis
from tests.support.slices import (
    create_scraper,
    get_slice_counts,
    read_amounts,
    read_value_counts,
    run_archive_job,
    run_fold_job,
)
from tests.support.topologies import ClusterTopology

CONFIG = "dimensions: [issuer]\namounts: {currency: USD}"
FIRST_HOUR = (START_TIME - START_TIME % HOUR, START_TIME - START_TIME % HOUR + HOUR)
FIRST_DAY = (START_TIME - START_TIME % DAY, START_TIME - START_TIME % DAY + DAY)


def send_order(harness, order_id, status="success", issuer="a", channel="c"):
    harness.send_events(make_event(order_id, status, harness.now, channel, issuer=issuer, amount="1.5"))


def get_completeness(samples):
    return {labels["channel"]: value for labels, value in samples.find_all("payrate_slices_complete")}


@pytest.fixture
def own_redis(tmp_path, exit_stack):
    return exit_stack.enter_context(Redis(tmp_path))


def open_harness(redis_url, directory, exit_stack):
    return exit_stack.enter_context(closing(PipelineHarness(redis_url, load_config_text(CONFIG, directory))))


def test_nothing_is_stored_or_exported_without_dimensions_or_amounts(harness, redis):
    harness.send_events(make_event("1", "pending", subchannel="s", issuer="a", latency_ms=5))
    harness.send_events(make_event("1", "success"))
    run_fold_job(harness)
    run_archive_job(harness)
    assert [key for kind in ("changes", "chunks", "slices") for key in redis.client.keys(f"pay:{kind}:*")] == []
    assert [name for name, _, _ in harness.scrape_metrics() if "slice" in name] == []


def test_the_listed_values_and_other_add_up_and_a_new_failing_value_is_listed(make_harness):
    harness = make_harness(CONFIG)
    statuses = ["success"] * 17 + ["fail", "declined", "declined"]
    harness.send_events(*(make_event(f"o{index}", statuses[index % 20], issuer=f"i{index}") for index in range(4000)))
    harness.send_events(*(make_event(f"n{index}", "fail", issuer="new") for index in range(4)), make_event("x", "fail"))
    assert get_slice_counts(harness.scrape_metrics(), "15s") == {
        ("c", "issuer", "new", "fail"): 4,
        ("c", "issuer", "(other)", "success"): 3400,
        ("c", "issuer", "(other)", "fail"): 200,
        ("c", "issuer", "(other)", "declined"): 400,
    }


def test_a_channel_whose_dimension_exceeds_the_sample_limit_is_incomplete(make_harness):
    harness = make_harness(f"{CONFIG}\nlimits: {{slice_samples: 20}}")
    for channel in ("a", "b"):
        send_order(harness, "1", channel=channel)
    samples = harness.scrape_metrics()
    assert get_slice_counts(samples) == {("a", "issuer", "a", "success"): 1}
    assert get_completeness(samples) == {"a": 1, "b": 0}


def test_corrections_are_exact_before_and_after_the_ledger_is_truncated(make_harness):
    harness = make_harness(CONFIG)
    issuers = {f"o{index}": f"i{index}" for index in range(MAX_OPEN_VALUES + 500)}
    issuers |= {f"large{index}": "large" for index in range(10)}
    harness.send_events(*(make_event(order_id, "fail", issuer=issuer) for order_id, issuer in issuers.items()))
    run_fold_job(harness)
    assert len(read_value_counts(harness, ["c"], "issuer", *FIRST_HOUR)) == MAX_OPEN_VALUES + 1

    corrected_ids = list(issuers)[::2]
    harness.send_events(*(make_event(order_id, "success", START_TIME) for order_id in corrected_ids[::2]))
    harness.now += 2 * DAY
    run_archive_job(harness)
    harness.send_events(*(make_event(order_id, "success", START_TIME) for order_id in corrected_ids[1::2]))
    for time_range, resolution in ((FIRST_HOUR, Resolution.HOUR), (FIRST_DAY, Resolution.DAY)):
        counts = read_value_counts(harness, ["c"], "issuer", *time_range)
        listed_values = {value for _, value, _ in counts} - {"(other)"}
        assert len(listed_values) == resolution.max_values
        assert "large" in listed_values
        assert counts == Counter(
            ("c", issuer if issuer in listed_values else "(other)", "success" if order_id in corrected_ids else "fail")
            for order_id, issuer in issuers.items()
        )


def test_a_value_is_not_listed_with_only_some_of_its_orders(make_harness):
    harness = make_harness(CONFIG)
    harness.send_events(*(make_event(f"o{index}", "fail", issuer=f"i{index}") for index in range(MAX_OPEN_VALUES)))
    run_fold_job(harness)
    send_order(harness, "in_other", issuer="late")
    harness.now += HOUR
    send_order(harness, "listed", issuer="late")
    counts = read_value_counts(harness, ["c"], "issuer", FIRST_HOUR[0], FIRST_HOUR[1] + HOUR)
    assert {key: count for key, count in counts.items() if "success" in key} == {("c", "(other)", "success"): 2}


def test_chunks_hours_and_days_expire(make_harness, redis):
    harness = make_harness(CONFIG)
    for order_id in ("1", "2", "3"):
        send_order(harness, order_id)
        run_fold_job(harness)
        harness.now += 40 * MINUTE
    assert (redis.client.exists("pay:changes:c"), redis.client.zcard("pay:chunks:c")) == (0, 2)

    def count_amounts_after(day_count):
        harness.now = START_TIME + day_count * DAY
        send_order(harness, f"day{day_count}")
        run_archive_job(harness)
        return [len(read_amounts(harness, ["c"], *time_range)) for time_range in (FIRST_HOUR, FIRST_DAY)]

    assert list(map(count_amounts_after, (35, 37, 400, 402))) == [[1, 1], [0, 1], [0, 1], [0, 0]]


def test_a_correction_under_a_config_without_slices_still_moves_the_order(make_harness):
    before, without_slices = make_harness(CONFIG), make_harness()
    send_order(before, "1", "fail")
    run_fold_job(before)
    without_slices.send_events(make_event("1", "success"))
    after = make_harness("dimensions: [method, issuer]\namounts: {currency: USD}")
    after.send_events(make_event("2", "fail", method="card"))
    assert get_slice_counts(after.scrape_metrics()) == {
        ("c", "issuer", "a", "success"): 1,
        ("c", "method", "card", "fail"): 1,
    }
    assert read_amounts(after, ["c"], *FIRST_DAY) == {("c", "USD", "success"): (1, 1.5)}


def test_a_worker_notices_that_redis_was_restored_to_an_earlier_state(own_redis, tmp_path, exit_stack):
    harness = open_harness(own_redis.url, tmp_path, exit_stack)
    scrape = create_scraper(harness)
    send_order(harness, "1")
    run_fold_job(harness)
    backup = {key: own_redis.client.dump(key) for key in own_redis.client.keys("*")}
    send_order(harness, "2", issuer="b")
    run_fold_job(harness)
    assert len(get_slice_counts(scrape())) == 2

    own_redis.client.flushall()
    for key, value in backup.items():
        own_redis.client.restore(key, 0, value)
    send_order(harness, "3", issuer="d")
    run_fold_job(harness)
    assert get_slice_counts(scrape()) == {("c", "issuer", "a", "success"): 1, ("c", "issuer", "d", "success"): 1}


def test_a_fold_of_entries_that_redis_has_lost_is_refused(make_harness, redis):
    harness = make_harness(CONFIG)
    repository = SliceRepository(harness.storage)
    send_order(harness, "1")
    page = harness.run_coroutine(repository.read_entries("c"))
    redis.client.flushall()
    send_order(harness, "2", issuer="b")
    chunk = build_chunk(merge_entries(page.members), 0)
    assert not harness.run_coroutine(repository.write_tables("c", page.version, {}, page.cursor, chunk))
    assert read_value_counts(harness, ["c"], "issuer", *FIRST_DAY) == {("c", "b", "success"): 1}


def test_a_full_redis_is_still_folded(own_redis, tmp_path, exit_stack):
    harness = open_harness(own_redis.url, tmp_path, exit_stack)
    send_order(harness, "1")
    own_redis.client.config_set("maxmemory", 1)
    run_fold_job(harness)
    assert own_redis.client.exists("pay:changes:c") == 0
    assert read_value_counts(harness, ["c"], "issuer", *FIRST_DAY) == {("c", "a", "success"): 1}


def test_a_damaged_key_makes_only_its_channel_incomplete(make_harness, redis):
    harness = make_harness(CONFIG)
    for channel in ("malformed", "ok", "wrong_type"):
        send_order(harness, "1", channel=channel)
    redis.client.zadd("pay:chunks:malformed", {"x" * 40: 40})
    redis.client.set("pay:chunks:wrong_type", "text")
    with pytest.raises(RedisCommandError, match="WRONGTYPE"):
        run_fold_job(harness)
    assert redis.client.exists("pay:changes:ok") == 0
    samples = harness.scrape_metrics()
    assert get_completeness(samples) == {"malformed": 0, "ok": 1, "wrong_type": 0}
    assert get_slice_counts(samples) == {("ok", "issuer", "a", "success"): 1}


def test_the_channels_of_an_unavailable_shard_are_incomplete(tmp_path, exit_stack):
    cluster = exit_stack.enter_context(ClusterTopology(tmp_path))
    harness = open_harness(cluster.url, tmp_path, exit_stack)
    scrape = create_scraper(harness)
    channels = [f"c{index}" for index in range(8)]
    for channel in channels:
        send_order(harness, "1", channel=channel)
    assert len(get_slice_counts(scrape())) == len(channels)

    owners = {channel: cluster.get_slot_owner(channel) for channel in channels}
    stopped_node = next(node for node in owners.values() if node is not cluster.get_slot_owner("pay"))
    stopped_node.kill()
    samples = scrape()
    available_channels = {channel for channel, node in owners.items() if node is not stopped_node}
    assert get_completeness(samples) == {channel: channel in available_channels for channel in channels}
    assert {channel for channel, *_ in get_slice_counts(samples)} == available_channels


def test_a_view_that_runs_out_of_time_is_incomplete_and_loads_in_the_background(make_harness):
    harness = make_harness(CONFIG)
    send_order(harness, "1")
    run_fold_job(harness)
    view = LiveSliceView(harness.storage)
    snapshot = harness.run_coroutine(CountsSnapshotRepository(harness.storage).read_snapshot())

    def collect_samples(timeout_seconds):
        metrics = collect_slice_metrics(view, snapshot, harness.storage.config, timeout_seconds)
        return Samples.from_families(harness.run_coroutine(metrics))

    assert collect_samples(0) == [("payrate_slices_complete", {"channel": "c"}, 0)]
    loader = BackgroundSliceLoader(view, harness.runner)
    loader.start()
    wait_until(lambda: not view.is_loading)
    loader.stop()
    assert get_slice_counts(collect_samples(None)) == {("c", "issuer", "a", "success"): 1}


def test_recent_orders_over_the_limit_lose_their_oldest_minutes(make_harness):
    harness = make_harness(CONFIG)
    times = [START_TIME - age for age in (0, 0, MINUTE, 2 * MINUTE, 2 * MINUTE)]
    harness.send_events(*(make_event(str(index), "fail", time, reason="r") for index, time in enumerate(times)))
    orders = harness.run_coroutine(read_recent_orders(SliceRepository(harness.storage), ["c"], START_TIME, 4))
    assert orders.start_time == START_TIME - MINUTE - 1
    assert sorted(orders.rows_by_channel["c"][1]) == [(time, "", "r") for time in sorted(times[:3])]


def test_serve_folds_and_exports_slices_and_follows_a_reload(start_payrate, redis):
    server = start_payrate(CONFIG)
    server.post_events([make_event("1", "fail", issuer="a", subchannel="s")])
    expected_counts = {("c", "issuer", "a", "fail"): 1, ("c", "subchannel", "s", "fail"): 1}
    assert get_slice_counts(server.scrape_metrics()) == expected_counts

    server.write_config("dimensions: [method]")
    server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: not get_slice_counts(server.scrape_metrics(), dimension="issuer"))
    server.post_events([make_event("1", "success", method="card")])
    redis.client.delete("pay:turn:fold")
    wait_until(lambda: not redis.client.exists("pay:changes:c"))
    expected_counts = {("c", "method", "card", "success"): 1, ("c", "subchannel", "s", "success"): 1}
    assert get_slice_counts(server.scrape_metrics()) == expected_counts
