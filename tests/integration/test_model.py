"""Any order of arrival, any duplication and any split across batches and sidecars gives the model's counts."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exporter.counting.ledger import LedgerRepository
from exporter.counting.reasons import ReasonRepository
from exporter.counting.registry import SeriesRepository
from exporter.counting.retention import RetentionRepository
from exporter.domain.durations import HOUR
from exporter.domain.outcomes import OUTCOMES
from tests.support import model
from tests.support.harness import START_TIME

pytestmark = pytest.mark.topologies("standalone", "sentinel", "cluster")
WINDOW_SECONDS_BY_LABEL = {"15s": 15, "1m": 60, "5m": 300, "1h": 3600}
RETENTION_SECONDS = 3660
# At and next to the boundaries of windows and of ledger hours, and up to two days earlier.
AGES_SECONDS = (-30, 0, 1, 14, 15, 60, 299, 300, 700, 1800, 1801, 3000, 3599, 3600, 3700, 2 * HOUR, 50 * HOUR)
EVENT_STRATEGY = st.fixed_dictionaries(
    {
        "order_id": st.sampled_from(["1", "01", "订单"]),
        "channel": st.sampled_from(["a", "a", "a/b"]),
        "subchannel": st.sampled_from([None, None, "b", "c"]),
        "attempt_id": st.sampled_from([None, None, None, "1", "2"]),
        "status": st.sampled_from(model.OUTCOMES_BY_PRECEDENCE),
        "reason": st.sampled_from([None, "r1", "r2"]),
        "confirmed": st.sampled_from([False, False, True]),
        "time": st.sampled_from([START_TIME - age for age in AGES_SECONDS]),
    }
)


def read_ledger_counts(harness):
    """Returns the nonzero counts by channel, subchannel, outcome and hour."""
    ledger_counts = Counter()
    for series in harness.run_coroutine(SeriesRepository(harness.storage).list_series_since(0)):
        counts_by_hour = harness.run_coroutine(LedgerRepository(harness.storage).read_hours(series))
        for hour, counts in counts_by_hour.items():
            for outcome, count in zip(OUTCOMES, counts, strict=True):
                if count:
                    ledger_counts[*series, outcome, hour] = count
    return ledger_counts


def read_reason_counts(harness, outcome):
    repository = ReasonRepository(harness.storage)
    return {
        (channel, reason_count.reason): reason_count.count
        for channel in ("a", "a/b")
        for reason_count in harness.run_coroutine(repository.read_days(channel, 0, 2**32, OUTCOMES.index(outcome)))
    }


def run_retention_jobs(harness):
    harness.run_coroutine(RetentionRepository(harness.storage).delete_expired())
    harness.run_coroutine(RetentionRepository(harness.storage).archive_ledgers())


def get_series_counts(samples, metric_name, **selected_labels):
    """Returns the nonzero counts by channel, subchannel and outcome."""
    return {
        (labels["channel"], labels["subchannel"], labels["outcome"]): count
        for labels, count in samples.find_all(metric_name, **selected_labels)
        if count
    }


@pytest.mark.parametrize(("timezone", "hour_offset_seconds"), [("UTC", 0), ("Asia/Kolkata", 1800)])
def test_counts_and_ledger_equal_the_model(make_harness, redis, timezone, hour_offset_seconds):
    harness = make_harness(f"timezone: {timezone}")

    @settings(max_examples=100)
    @given(st.lists(EVENT_STRATEGY, min_size=1, max_size=30), st.randoms(use_true_random=True))
    def check_history(history, random):
        redis.client.flushall()
        arrivals = [event for event in history for _ in range(random.randint(1, 3))]
        random.shuffle(arrivals)
        # The events arrive over hours, each after its own time, and the retention jobs run in between.
        harness.now = START_TIME - random.choice([0, 3 * HOUR, 50 * HOUR])
        sidecars = [harness.create_sidecar(), harness.create_sidecar()]
        while arrivals:
            batch = [arrivals.pop() for _ in range(min(random.choice([1, 2, 5, 20, 100]), len(arrivals)))]
            harness.now = max(harness.now + random.choice([0, 0, 0, 1]), *(event["time"] - 30 for event in batch))
            sidecar = random.choice(sidecars)
            harness.run_coroutine(sidecar[0].heartbeat.send_heartbeat())
            result = harness.send_events(*batch, sidecar=sidecar)
            assert (result.rejected, result.too_old) == ([], 0)
            if random.random() < 0.2:
                run_retention_jobs(harness)
        harness.now = max(harness.now, START_TIME)
        run_retention_jobs(harness)

        samples = harness.scrape_metrics()
        for window, window_seconds in WINDOW_SECONDS_BY_LABEL.items():
            expected_counts = model.count_window(history, harness.now, window_seconds)
            assert get_series_counts(samples, "payrate_orders", window=window) == expected_counts
        expected_streaks = model.compute_streaks(history, harness.now, RETENTION_SECONDS)
        assert get_series_counts(samples, "payrate_streak_orders") == expected_streaks
        assert read_ledger_counts(harness) == model.count_ledger(history, hour_offset_seconds)
        for outcome in ("fail", "declined"):
            assert read_reason_counts(harness, outcome) == model.count_reasons(history, outcome)

    check_history()
