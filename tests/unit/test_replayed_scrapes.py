"""The scrapes that a backtest computes from counted results. test_backtest_replay.py compares them with Redis."""

import numpy as np
import pytest

from exporter.config.schema import Config
from exporter.domain.durations import DAY, HOUR
from exporter.domain.outcomes import FAIL, SUCCESS
from exporter.domain.series import Series
from exporter.features.backtest import window_counts
from exporter.features.backtest.counted_results import NEVER_REMOVED, CountedResults, MemoryResultStore
from exporter.features.backtest.replayed_scrapes import ReplayedScrapes
from exporter.features.backtest.scrapes import Timeline

START_TIME = 1_800_000_000
TICKS_PER_HOUR = 720


def generate_results(seed, row_count, duration_seconds):
    """Some rows are early or late, and some are removed."""
    rng = np.random.default_rng(seed)
    result_times = START_TIME + rng.integers(0, duration_seconds, row_count)
    added_at = result_times + rng.choice([-30, 0, 0, 0, 20, 900, 5000], row_count)
    removed_at = np.where(rng.random(row_count) < 0.3, added_at + rng.integers(0, 2000, row_count), NEVER_REMOVED)
    return CountedResults(
        channel="c",
        result_time=result_times,
        added_at=added_at,
        removed_at=removed_at,
        outcome_index=rng.choice(6, row_count, p=[0.6, 0.3, 0.04, 0.02, 0.02, 0.02]).astype(np.uint8),
        subchannel_index=rng.integers(0, 3, row_count, np.uint8),
        count=rng.integers(1, 4, row_count, np.uint8),
        subchannels=("", "a", "b"),
    )


def index_series(all_series):
    return {(name, *sorted(labels.items())): values for name, labels, values in all_series}


@pytest.mark.parametrize("seed", range(3))
def test_streaks_equal_their_definition(seed, monkeypatch):
    monkeypatch.setattr(window_counts, "_MAX_PAIRS_PER_BATCH", 1000)
    results = MemoryResultStore(generate_results(seed, 60 * 4**seed, 2 * HOUR)).read_results(0, NEVER_REMOVED)
    times = np.arange(START_TIME, START_TIME + 4 * HOUR, 35)
    streaks = window_counts.compute_streaks(results, times, HOUR)
    for index, now in enumerate(times):
        is_counted = (results.added_at <= now) & (now < results.removed_at) & (results.result_time <= now)
        for streak, outcome, other_outcome in zip(streaks, (SUCCESS, FAIL), (FAIL, SUCCESS), strict=True):
            since = results.result_time[is_counted & (results.outcome_index == other_outcome)].max(initial=now - HOUR)
            is_in_streak = is_counted & (results.outcome_index == outcome) & (results.result_time > since)
            assert streak[index] == results.count[is_in_streak].sum()


def test_a_sample_does_not_depend_on_the_range_that_is_read():
    timeline = Timeline([(START_TIME, START_TIME + 13 * HOUR), (START_TIME + 15 * HOUR, START_TIME + 16 * HOUR)])
    scrapes = ReplayedScrapes(generate_results(0, 3000, 16 * HOUR), Config(), timeline)
    whole = index_series(scrapes.read_series(0, timeline.tick_count))
    for start_tick, stop_tick in [(0, 1), (777, 800), (8000, timeline.tick_count)]:
        expected = {key: values[start_tick:stop_tick] for key, values in whole.items()}
        expected = {key: values for key, values in expected.items() if not np.isnan(values).all()}
        np.testing.assert_equal(index_series(scrapes.read_series(start_tick, stop_tick)), expected)


def test_the_baseline_is_retrained_from_the_history_and_the_replayed_hours():
    history = {Series("c"): {START_TIME - age * HOUR: [700, 300, 0, 0, 0, 0] for age in range(1, 31)}}
    timeline = Timeline([(START_TIME, START_TIME + 7 * HOUR)])
    scrapes = ReplayedScrapes(generate_results(0, 9000, 7 * HOUR), Config(), timeline, history)
    hour_counts = index_series(scrapes.read_series(0, timeline.tick_count))[
        "payrate_baseline_observations", ("channel", "c")
    ]
    assert hour_counts[0] == 30
    assert hour_counts[-1] == 36


def test_an_idle_series_is_no_longer_exported():
    timeline = Timeline([(START_TIME, START_TIME + 3 * DAY)])
    scrapes = ReplayedScrapes(generate_results(0, 100, HOUR), Config(), timeline)
    assert len(scrapes.read_series(47 * TICKS_PER_HOUR, 47 * TICKS_PER_HOUR + 1)) > 1
    assert [series.name for series in scrapes.read_series(51 * TICKS_PER_HOUR, timeline.tick_count)] == ["up"]
