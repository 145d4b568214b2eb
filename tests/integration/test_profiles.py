"""The `profile` job, and the references that it exports."""

import json

import pytest

from exporter.domain.durations import DAY, HOUR, MINUTE
from exporter.domain.errors import PayrateError
from exporter.domain.series import Series
from exporter.features.baselines.training import refresh_baselines, train_baselines
from exporter.features.system_snapshot.repository import SystemSnapshotRepository
from tests.support.harness import START_TIME, make_event
from tests.support.ledger import import_hours

pytestmark = pytest.mark.topologies("standalone", "cluster")
CURRENT_HOUR = START_TIME - HOUR // 2


def send_orders(harness, counts_by_status=frozendict(success=75, fail=25), **fields):
    harness.send_events(
        *(
            make_event(f"{harness.now}-{fields}-{status}-{index}", status, **fields)
            for status, count in counts_by_status.items()
            for index in range(count)
        )
    )


def start_profile(harness, **fields):
    harness.advance_clock(16)
    send_orders(harness, **fields)
    harness.update_profiles()


def get_expected_ratios(harness, outcome="fail"):
    samples = harness.scrape_metrics().find_all("payrate_expected_ratio", window="1h", outcome=outcome)
    return {(labels["channel"], labels["subchannel"]): value for labels, value in samples}


def learn_history(harness):
    hours = range(CURRENT_HOUR - 48 * HOUR, CURRENT_HOUR - 2 * HOUR, HOUR)
    counts_by_hour = {hour: [800, 200, 0, 0, 0, 0] for hour in hours}
    harness.run_coroutine(import_hours(harness.storage, Series("c"), counts_by_hour, START_TIME))
    harness.run_coroutine(train_baselines(harness.storage, ["c"]))


def test_a_new_series_has_a_reference_after_the_next_run(harness):
    start_profile(harness)
    send_orders(harness, {"success": 50, "fail": 50, "declined": 10}, channel="d", subchannel="s")
    harness.update_profiles()
    assert get_expected_ratios(harness) == pytest.approx({("c", ""): 0.25, ("d", ""): 0.5, ("d", "s"): 0.5}, abs=0.01)
    assert get_expected_ratios(harness, "declined").keys() == {("d", ""), ("d", "s")}
    samples = harness.scrape_metrics()
    assert samples.get_value("payrate_dispersion", channel="c") >= 1
    assert samples.get_value("payrate_drift", channel="c") > 0


def test_a_configured_channel_has_a_reference_within_10_seconds_of_its_first_order(make_harness):
    harness = make_harness("channels: {c: {}}")
    harness.advance_clock(16)
    harness.update_profiles()
    assert get_expected_ratios(harness) == {}
    send_orders(harness)
    harness.advance_clock(10)
    harness.update_profiles()
    assert get_expected_ratios(harness).keys() == {("c", "")}


def test_recent_rates_are_exported(make_harness):
    harness = make_harness("windows: [30s, 2h]\nhold: 2h")
    for _ in range(3):
        assert harness.scrape_metrics().get_value("payrate_recent_orders_per_second") is None
        harness.advance_clock(MINUTE + 1)
        send_orders(harness, {"success": 90, "fail": 30})
        harness.update_profiles()
    samples = harness.scrape_metrics()
    assert samples.get_value("payrate_recent_orders_per_second") == 2
    assert samples.get_value("payrate_recent_paid_orders_per_second") == 1.5


def test_a_run_reads_only_the_due_series(harness, monkeypatch):
    start_profile(harness)
    read_partial_snapshot = SystemSnapshotRepository.read_partial_snapshot
    reads = []

    def record_read(repository, stored_series):
        reads.append(stored_series)
        return read_partial_snapshot(repository, stored_series)

    monkeypatch.setattr(SystemSnapshotRepository, "read_partial_snapshot", record_read)
    harness.update_profiles()
    send_orders(harness, channel="d")
    harness.update_profiles()
    assert reads == [[Series("d")]]


def test_a_reference_follows_a_new_baseline_before_the_next_sample(harness, redis):
    start_profile(harness)
    profile = json.loads(redis.client.hget("pay:profiles", "c"))
    learn_history(harness)
    harness.update_profiles()
    assert get_expected_ratios(harness)["c", ""] == pytest.approx(0.2, abs=0.02)
    assert json.loads(redis.client.hget("pay:profiles", "c")) == profile


@pytest.mark.parametrize(("maintained_subchannel", "expected_series"), [("a", {("c", "b")}), (None, set())])
def test_maintenance_is_not_sampled(make_harness, maintained_subchannel, expected_series):
    window = {"from": START_TIME - MINUTE, "for": "10s"}
    if maintained_subchannel:
        window["subchannel"] = maintained_subchannel
    harness = make_harness(json.dumps({"channels": {"c": {"maintenance": [window]}}}))
    send_orders(harness, subchannel="a")
    start_profile(harness, subchannel="b")
    assert get_expected_ratios(harness).keys() == expected_series


def test_an_incomplete_window_is_not_sampled(harness):
    send_orders(harness)
    harness.update_profiles()
    assert get_expected_ratios(harness) == {}


@pytest.mark.parametrize("value", ["{", '[1, 0, {"fail": [1, 1, 15, [1], [4]]}]'])
def test_a_malformed_profile_and_reference_are_counted_and_rebuilt(harness, redis, value):
    start_profile(harness, subchannel="s")
    for kind in ("profiles", "references"):
        redis.client.hset(f"pay:{kind}", "c", value)
    assert harness.scrape_metrics().get_value("payrate_redis_malformed_values", key="references") == 1
    assert get_expected_ratios(harness).keys() == {("c", "s")}
    harness.advance_clock(15)
    with pytest.raises(PayrateError, match=r"malformed values in .*profiles.*: 1;"):
        harness.update_profiles()
    assert get_expected_ratios(harness).keys() == {("c", ""), ("c", "s")}


def test_malformed_outcomes_of_a_baseline_are_counted_and_retrained(harness, redis):
    start_profile(harness)
    learn_history(harness)
    key = "pay:outcome_baselines"
    stored_outcomes = redis.client.hget(key, "c")
    redis.client.hset(key, "c", '{"fail": [[], 0.2, 1]}')
    with pytest.raises(PayrateError, match="outcome_baselines: 1;"):
        harness.update_profiles()
    harness.run_coroutine(refresh_baselines(harness.storage))
    assert redis.client.hget(key, "c") == stored_outcomes


def test_the_profile_of_an_inactive_series_is_deleted(harness, redis):
    start_profile(harness, subchannel="s")
    keys = [f"pay:{kind}" for kind in ("profiles", "references", "profile_schedule")]
    assert all(redis.client.exists(key) for key in keys)
    harness.now += 3 * DAY
    harness.update_profiles()
    assert not any(redis.client.exists(key) for key in keys)


def test_a_sensitive_name_that_an_earlier_release_registered_is_masked(harness, redis):
    start_profile(harness)
    redis.client.zadd("pay:series", {"c/4111111111111111": harness.now})
    harness.update_profiles()
    names = redis.client.zrange("pay:profile_schedule", 0, -1)
    assert len(names) == 2
    assert "4111111111111111" not in str(names)
