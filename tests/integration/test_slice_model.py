"""Slices, recent orders, the dimension ledger and amounts equal the model, however events arrive and jobs run."""

import asyncio
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exporter.counting.retention import RetentionRepository
from exporter.domain.durations import DAY, HOUR
from exporter.domain.outcomes import OUTCOMES
from exporter.features.slices import repository as repository_module
from exporter.features.slices.jobs import fold_change_logs
from exporter.features.slices.recent_orders import read_recent_orders
from exporter.features.slices.repository import SliceRepository
from tests.support import model, slices
from tests.support.harness import START_TIME

pytestmark = pytest.mark.topologies("standalone", "cluster")
CHANNELS = ("a", "a/b")
DIMENSIONS = ("issuer", "method")
WINDOW_SECONDS_BY_LABEL = {"15s": 15, "1m": 60, "5m": 300, "1h": 3600}
# At and next to the boundaries of windows and of ledger hours, and up to two days earlier.
AGES_SECONDS = (-30, 0, 1, 14, 15, 60, 299, 300, 700, 1800, 1801, 3000, 3599, 3600, 3700, 2 * HOUR, 50 * HOUR)
EVENT_STRATEGY = st.fixed_dictionaries(
    {
        "order_id": st.sampled_from(["1", "2", "3", "订单"]),
        "channel": st.sampled_from(["a", *CHANNELS]),
        "subchannel": st.sampled_from([None, None, "b", "c"]),
        "attempt_id": st.sampled_from([None, None, None, "1", "2"]),
        "status": st.sampled_from(model.OUTCOMES_BY_PRECEDENCE),
        "confirmed": st.sampled_from([False, False, True]),
        "time": st.sampled_from([START_TIME - age for age in AGES_SECONDS]),
        "issuer": st.sampled_from([None, "hdfc", "招商", "a:b c"]),
        "method": st.sampled_from([None, None, "card", "upi"]),
        "amount": st.sampled_from([None, "0", "0.1", "0.2", "999999999999.99999999"]),
        "currency": st.sampled_from([None, "EUR"]),
        "latency_ms": st.sampled_from([None, None, 0, 840]),
    }
)


async def fold_in_two_processes(storage):
    await asyncio.gather(fold_change_logs(storage), fold_change_logs(storage))


def assert_slices_equal_the_model(samples, events, now):
    for window, window_seconds in WINDOW_SECONDS_BY_LABEL.items():
        expected_counts = model.count_slices(events, now, window_seconds, [*DIMENSIONS, "subchannel"])
        assert slices.get_slice_counts(samples, window) == expected_counts


def assert_recent_orders_equal_the_model(harness, events):
    orders = harness.run_coroutine(read_recent_orders(SliceRepository(harness.storage), CHANNELS, harness.now))
    field_names = ("subchannel", *DIMENSIONS, "latency_ms")
    actual_orders = Counter()
    for channel, rows_by_outcome in orders.rows_by_channel.items():
        for outcome, rows in zip(OUTCOMES, rows_by_outcome, strict=True):
            for row in rows:
                fields = {name: value for name, value in zip(orders.column_names, row, strict=True) if value != ""}
                money = tuple(fields["amount"].split()) if fields.get("amount") else None
                actual_orders[channel, outcome, fields["time"], money, *map(fields.get, field_names)] += 1
    assert actual_orders == Counter(
        (order.channel, order.outcome, order.time, model.get_money(order, "USD"), *map(order.get_field, field_names))
        for order in model.select_window(events, harness.now, HOUR)
    )


def assert_ledger_equals_the_model(harness, events, midnight_offset_seconds):
    hours = {model.floor_to_hour(event["time"], midnight_offset_seconds) for event in events}
    last_midnight = START_TIME - (START_TIME - midnight_offset_seconds) % DAY
    ranges = [(hour, hour + HOUR) for hour in hours]
    ranges += [(last_midnight - 3 * DAY, last_midnight + DAY), (last_midnight - 2 * DAY, last_midnight + 7 * HOUR)]
    for time_range in ranges:
        assert slices.read_amounts(harness, CHANNELS, *time_range) == model.sum_amounts(events, "USD", *time_range)
        for dimension in DIMENSIONS:
            expected_counts = model.count_dimension_values(events, dimension, *time_range)
            assert slices.read_value_counts(harness, CHANNELS, dimension, *time_range) == expected_counts


@pytest.mark.parametrize(
    ("timezone", "midnight_offset_seconds", "page_bytes"), [("UTC", 0, 100_000), ("Asia/Kolkata", -19_800, 50)]
)
def test_slices_and_amounts_equal_the_model(
    make_harness, redis, monkeypatch, timezone, midnight_offset_seconds, page_bytes
):
    monkeypatch.setattr(repository_module, "_MAX_PAGE_BYTES", page_bytes)
    harness = make_harness(f"timezone: {timezone}\ndimensions: [issuer, method]\namounts: {{currency: USD}}")
    # It outlives each example's store, so it must also notice that Redis was emptied.
    scrape_warm_worker = slices.create_scraper(harness)
    jobs = [
        lambda: slices.run_fold_job(harness),
        lambda: slices.run_archive_job(harness),
        lambda: harness.run_coroutine(fold_in_two_processes(harness.storage)),
        lambda: harness.run_coroutine(RetentionRepository(harness.storage).delete_expired()),
    ]

    @settings(max_examples=30)
    @given(st.lists(EVENT_STRATEGY, min_size=1, max_size=30), st.randoms(use_true_random=True))
    def check_history(history, random):
        redis.client.flushall()
        arrivals = [event for event in history for _ in range(random.randint(1, 3))]
        random.shuffle(arrivals)
        if random.random() < 0.5:
            arrivals.sort(key=lambda event: -event["time"] - random.choice([0, 0, 20, HOUR]))
        # The events arrive over hours, each after its own time. Jobs and scrapes run in between.
        harness.now = START_TIME - random.choice([0, 3 * HOUR, 50 * HOUR])
        sidecars = [harness.create_sidecar(), harness.create_sidecar()]
        sent_events = []
        while arrivals:
            batch = [arrivals.pop() for _ in range(min(random.choice([1, 2, 5, 20]), len(arrivals)))]
            harness.now = max(harness.now + random.choice([0, 0, 1, 14]), *(event["time"] - 30 for event in batch))
            sidecar = random.choice(sidecars)
            harness.run_coroutine(sidecar[0].heartbeat.send_heartbeat())
            result = harness.send_events(*batch, sidecar=sidecar)
            assert (result.rejected, result.too_old) == ([], 0)
            sent_events += batch
            if random.random() < 0.5:
                random.choice(jobs)()
            if random.random() < 0.5:
                assert_slices_equal_the_model(scrape_warm_worker(), sent_events, harness.now)

        assert_slices_equal_the_model(harness.scrape_metrics(), history, harness.now)
        assert_recent_orders_equal_the_model(harness, history)
        assert_ledger_equals_the_model(harness, history, midnight_offset_seconds)
        for gap_seconds in (1, 44, 300, 3000):
            harness.now += gap_seconds
            assert_slices_equal_the_model(scrape_warm_worker(), history, harness.now)

    check_history()
