"""Merging a file's events in bounded memory, and combining its counts with the live ones."""

import errno
import random
import tempfile
import tracemalloc
from collections import Counter
from itertools import batched

import pytest
from hypothesis import given
from hypothesis import strategies as st

from exporter.counting.overlay import OverlayEntry, apply_entry
from exporter.domain.errors import PayrateError
from exporter.domain.orders import Result, apply_result, select_counted_results
from exporter.domain.outcomes import FAIL, OUTCOMES, PENDING
from exporter.features.history import order_merging
from exporter.features.history.order_merging import merge_orders

MAX_RESULTS_IN_MEMORY = 200
OUTCOME_COUNTS = st.lists(st.integers(0, 9), min_size=len(OUTCOMES), max_size=len(OUTCOMES))


@pytest.fixture(autouse=True)
def limit_memory(monkeypatch):
    monkeypatch.setattr(order_merging, "MAX_RESULTS_IN_MEMORY", MAX_RESULTS_IN_MEMORY)


def generate_failures(count, *, is_one_order=False):
    for index in range(count):
        yield ("c", "1", str(index)) if is_one_order else ("c", str(index), ""), Result(FAIL, 1_800_000_000)


@pytest.mark.parametrize(("order_count", "attempt_count"), [(2000, 3), (3, 1000)])
def test_spilled_events_follow_the_counting_rules(order_count, attempt_count):
    rng = random.Random(1)
    rows = []
    records = {}
    for _ in range(5000):
        channel, order_id = rng.choice("ab"), str(rng.randrange(order_count))
        attempt_id = rng.choice(["", str(rng.randrange(attempt_count))])
        outcome_index = rng.randrange(1 if attempt_id and channel == "a" else 0, len(OUTCOMES))
        details = rng.choice([None, {"issuer": rng.choice("xy")}])
        result = Result(outcome_index, rng.randrange(50), rng.choice(["", "s", "t"]), details=details)
        rows.append(((channel, order_id, attempt_id), result))
        records[channel, order_id] = apply_result(records.get((channel, order_id)), attempt_id, result)

    def describe_result(channel, result):
        return channel, result.outcome_index, result.time, result.subchannel, str(result.details)

    assert Counter(describe_result(*row) for row in merge_orders(batched(rows, 50))) == Counter(
        describe_result(channel, result)
        for (channel, _), record in records.items()
        for result in select_counted_results(record).values()
    )


@pytest.mark.parametrize("is_one_order", [False, True])
def test_memory_is_a_fraction_of_that_of_the_events(monkeypatch, is_one_order):
    monkeypatch.setattr(order_merging, "MAX_RESULTS_IN_MEMORY", 2000)
    event_count = 40_000
    tracemalloc.start()
    try:
        batches = batched(generate_failures(event_count, is_one_order=is_one_order), 100)
        assert sum(1 for _ in merge_orders(batches)) == event_count
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 75 * event_count  # an event in memory takes over 200 bytes


def test_the_temporary_file_has_no_name(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    results = merge_orders(batched(generate_failures(1000), 100))
    next(results)
    assert list(tmp_path.iterdir()) == []
    assert sum(1 for _ in results) == 999


def test_a_full_temporary_disk_gets_a_clear_error(monkeypatch, tmp_path):
    class FullFile:
        def write(self, _block):
            raise OSError(errno.ENOSPC, "No space left on device")

        def close(self):
            pass

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_options: FullFile())
    with pytest.raises(PayrateError, match=f"in {tmp_path}: No space left on device; set TMPDIR"):
        list(merge_orders(batched(generate_failures(1000), 100)))


@given(OUTCOME_COUNTS, OUTCOME_COUNTS)
def test_live_counts_that_agreed_with_the_file_apply_in_full(file_counts, live_counts):
    assert apply_entry(OverlayEntry(file_counts, file_counts), live_counts) == live_counts


@given(OUTCOME_COUNTS, OUTCOME_COUNTS, OUTCOME_COUNTS)
def test_a_backlog_of_the_files_orders_changes_nothing(initial_counts, backlog_counts, remaining_counts):
    live_counts = list(map(sum, zip(initial_counts, backlog_counts, strict=True)))
    file_counts = list(map(sum, zip(live_counts, remaining_counts, strict=True)))
    assert apply_entry(OverlayEntry(file_counts, initial_counts), live_counts) == file_counts


def test_a_pending_event_in_a_backlog_does_not_replace_the_files_result():
    live_counts = [2, 0, 0, 0, 0, 0]
    live_counts[PENDING] = 5
    assert apply_entry(OverlayEntry([9, 1, 0, 0, 0, 0], [0] * 6), live_counts) == [9, 1, 0, 0, 0, 0]


def test_an_outcome_that_the_file_does_not_list_is_left_to_live_events():
    assert apply_entry(OverlayEntry([10, *[None] * 5], [0] * 6), [5, 3, 0, 0, 0, 0]) == [10, 3, 0, 0, 0, 0]
