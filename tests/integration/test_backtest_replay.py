"""A backtest's scrapes, which need no Redis, equal those of the real pipeline and collector."""

import json
import random
from collections import defaultdict
from contextlib import ExitStack
from math import isnan

import pytest

from exporter.counting.retention import RetentionRepository
from exporter.domain.durations import HOUR, MINUTE
from exporter.features.backtest import arrivals, classified_events, counter_totals, order_replay, result_file
from exporter.features.backtest.file_replay import FileReplay
from exporter.features.backtest.models import BacktestRequest
from exporter.features.baselines.history_import import import_history
from exporter.features.baselines.profiling import PROFILE_JOB_INTERVAL_SECONDS
from exporter.features.baselines.training import TRAINING_JOB_INTERVAL_SECONDS, refresh_baselines
from exporter.features.slices.models import OTHER_VALUE
from tests.support.harness import make_event

# 2027-01-15 08:50:00 UTC. The replay has the end of one hour, a gap, and the start of another.
START_TIME = 1_800_003_000
ARRIVAL_RANGES = ((0, 14 * MINUTE), (125 * MINUTE, 132 * MINUTE))
CONFIG = """
timezone: UTC
dimensions: [issuer]
order_retention: 3h
limits: {series: 7, labels: 2}
channels:
  busy:
    threshold: 0.8
    maintenance: [{from: "08:57", for: 2m, subchannel: a}]
  quiet:
    maintenance: [{from: "08:53", for: 1m}, {from: "03:00", for: 1h}]
"""
ORDER_RATES = {"busy": 0.8, "quiet": 0.1, "unlisted": 0.03}
STATUS_WEIGHTS = {"success": 60, "fail": 25, "declined": 5, "closed": 2, "pending": 5, "unknown": 2, "ignore": 1}
# The metrics that the replay computes. No payment alert reads another.
COMPARED_METRICS = {
    f"payrate_{name}"
    for names in (
        "orders streak_orders slice_orders window_completeness_ratio maintenance_ratio orders_outside_maintenance",
        "channel_info configured_threshold_ratio baseline_observations baseline_ratio usual_orders_per_second",
        "events_total late_events_total duplicate_events_total corrections_total too_old_events_total",
        "unrecognized_status_total",
        "expected_ratio dispersion drift recent_excess_ratio",
        "recent_orders_per_second recent_paid_orders_per_second",
    )
    for name in names.split()
}


def generate_order_events(rng, order_id, channel, time):
    """Yields resends, corrections, attempts and changes of subchannel, of which some are early or late."""
    has_attempts = rng.random() < 0.2
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        [status] = rng.choices(list(STATUS_WEIGHTS), STATUS_WEIGHTS.values())
        age_seconds = rng.choice([0] * 20 + [-90, -20, 20, 20, 200, 900, 2 * HOUR, 4 * HOUR])
        event = make_event(
            order_id,
            status,
            time - age_seconds,
            channel,
            received=time,
            subchannel=rng.choice([None, "a", "a", "b"]),
            attempt_id=rng.choice([None, "1", "2"]) if has_attempts else None,
            issuer=rng.choice([None, "x", "y"]),
            confirmed=rng.random() < 0.1,
        )
        yield event
        if rng.random() < 0.1:
            yield event | {"received": time + rng.randrange(60)}
        time += rng.randrange(90)


def generate_events(rng):
    events = []
    for start, end in ARRIVAL_RANGES:
        range_events = [make_event(f"edge{time}", "success", START_TIME + time, "busy") for time in (start, end)]
        for channel, order_rate in ORDER_RATES.items():
            for _ in range(int(order_rate * (end - start))):
                # Some ids recur after the gap.
                order_id = rng.randrange(int(order_rate * 10_000))
                range_events += generate_order_events(rng, order_id, channel, START_TIME + rng.randrange(start, end))
        events += [event for event in range_events if event.setdefault("received", event["time"]) <= START_TIME + end]
    # These come last, because a replay does not expire idle labels.
    for index in range(8):
        time = START_TIME + ARRIVAL_RANGES[-1][0] + 30 * index
        events.append(make_event(f"odd{index}", f"odd{index % 4}", time, "quiet", received=time))
    rng.shuffle(events)
    return events


def write_history(rng, path):
    """`quiet` is one hour short of a usable baseline, so it is retrained during the replay."""
    lines = [
        f"{START_TIME - age_hours * HOUR},{channel},{subchannel},{rng.randrange(600, 700)},{rng.randrange(200, 300)}\n"
        for channel, subchannel, hour_count in (("busy", "a", 200), ("busy", "old", 90), ("quiet", "", 25))
        for age_hours in range(1, hour_count)
        if age_hours != 50
    ]
    path.write_text("hour,channel,subchannel,success,fail\n" + "".join(lines))


def index_samples(samples):
    """As the rules do, it reads only the sum of a dimension's successes and failures in the last hour."""
    values = defaultdict(float)
    for name, labels, value in samples:
        labels = {label: text for label, text in labels.items() if text}
        if name == "payrate_slice_orders":
            is_read = labels["window"] == "1h" and labels["outcome"] in ("success", "fail")
            if not is_read or not value or labels["dimension"] == "subchannel":
                continue
            labels["value"] = OTHER_VALUE
        if name in COMPARED_METRICS and not isnan(value):
            values[name, *sorted(labels.items())] += value
    return values


def run_jobs(harness):
    if harness.now % TRAINING_JOB_INTERVAL_SECONDS == 0:
        harness.run_coroutine(RetentionRepository(harness.storage).delete_expired())
        harness.run_coroutine(refresh_baselines(harness.storage))
    if harness.now % PROFILE_JOB_INTERVAL_SECONDS == 0:
        harness.update_profiles()


def force_spilling(monkeypatch):
    monkeypatch.setattr(arrivals, "MAX_BUFFERED_BYTES", 10_000)
    monkeypatch.setattr(classified_events, "MAX_BUFFERED_EVENTS", 100)
    monkeypatch.setattr(counter_totals, "_MERGE_INTERVAL", 100)
    monkeypatch.setattr(order_replay, "MAX_ROWS_IN_MEMORY", 200)
    monkeypatch.setattr(result_file, "MAX_BUFFERED_ROWS", 50)


@pytest.mark.parametrize(("seed", "should_spill"), [(1, False), (2, True)])
def test_the_scrapes_equal_those_of_the_exporter(make_harness, tmp_path, monkeypatch, seed, should_spill):
    if should_spill:
        force_spilling(monkeypatch)
    rng = random.Random(seed)
    events = generate_events(rng)
    events_file, history_file = tmp_path / "events.jsonl", tmp_path / "history.csv"
    events_file.write_text("".join(json.dumps(event) + "\n" for event in events))
    write_history(rng, history_file)
    harness = make_harness(CONFIG)
    request = BacktestRequest(str(events_file), str(history_file), "utf-8", None, 3 * HOUR, should_draw_charts=False)
    with ExitStack() as exit_stack:
        replay = FileReplay(request, harness.storage.config, exit_stack, lambda *_: None)
        timeline = replay.timeline
        all_scrapes = map(replay.replay_channel, replay.channels)
        all_series = [series for scrapes in all_scrapes for series in scrapes.read_series(0, timeline.tick_count)]
    assert len(replay.time_ranges) == len(ARRIVAL_RANGES)
    assert {series.name for series in all_series} >= COMPARED_METRICS

    events_by_tick = defaultdict(list)
    for event in events:
        if event["status"] != "ignore":
            events_by_tick[timeline.find_tick(event["received"])].append(event)
    harness.now = timeline.start
    history_import = harness.run_coroutine(import_history(harness.storage, history_file))
    assert replay.history_summary.imported_hour_count == history_import.imported_hour_count
    rejected_count = 0
    for tick in range(timeline.tick_count):
        harness.now = timeline.get_timestamp(tick)
        harness.run_coroutine(harness.pipeline.heartbeat.send_heartbeat())
        if tick in events_by_tick:
            rejected_count += len(harness.send_events(*events_by_tick[tick]).rejected)
        run_jobs(harness)
        if tick % 5 == 0:
            actual = index_samples((name, labels, values[tick]) for name, labels, values in all_series)
            assert actual == index_samples(harness.scrape_metrics()), f"tick {tick}"
    assert replay.error_summary.rejected_count == rejected_count > 0
