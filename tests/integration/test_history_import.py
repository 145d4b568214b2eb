"""How `payrate learn` combines a file with live events and with earlier files."""

import json
from fractions import Fraction

import pytest

from exporter.counting.ledger import LedgerRepository
from exporter.counting.reasons import ReasonRepository
from exporter.counting.timezone import TimezoneRepository
from exporter.domain.durations import DAY, HOUR
from exporter.domain.outcome_counts import sum_counts
from exporter.domain.outcomes import DECLINED, FAIL
from exporter.domain.series import Series
from exporter.features.baselines.history_import import import_history
from exporter.features.history import detail_totals, hour_totals, order_merging
from exporter.features.history.archive import HistoryArchiver
from exporter.features.history.repository import HistoryRepository
from tests.support.harness import START_TIME, make_event
from tests.support.slices import read_amounts, read_value_counts, run_archive_job, run_fold_job

pytestmark = pytest.mark.topologies("standalone", "cluster")
CURRENT_HOUR = START_TIME - HOUR // 2
TODAY = START_TIME - START_TIME % DAY
REACHABLE_HOUR = TODAY - DAY + 10 * HOUR
UNREACHABLE_HOUR = REACHABLE_HOUR - 5 * DAY
TIME_RANGE = (TODAY - 10 * DAY, TODAY + DAY)
STATUSES = [("success", None), ("success", None), ("fail", "timeout"), ("declined", "no_funds")]
CONFIG = "dimensions: [issuer]\namounts: {currency: USD}"


@pytest.fixture
def harness(make_harness):
    return make_harness(CONFIG)


@pytest.fixture
def learn_events(harness, tmp_path):
    def write_and_import(*groups):
        file = tmp_path / "history.jsonl"
        file.write_text("".join(json.dumps(event) + "\n" for group in groups for event in group))
        return harness.run_coroutine(import_history(harness.storage, file))

    return write_and_import


def make_orders(start_time, duration_seconds=HOUR, step_seconds=60):
    orders = []
    for index, time in enumerate(range(start_time, start_time + duration_seconds, step_seconds)):
        status, reason = STATUSES[index % len(STATUSES)]
        details = {"issuer": f"bank{index % 3}", "amount": f"{index}.25"}
        orders.append(make_event(time, status, time, subchannel="s", reason=reason, **details))
    return orders


def read_totals(harness):
    """Returns the channel's and the subchannel's counts, the reasons, the counts by issuer, and the amounts."""
    totals = []
    for series in (Series("c"), Series("c", "s")):

        async def read_counts(series=series):
            [ledger] = [item async for item in LedgerRepository(harness.storage).read_ledgers([series], *TIME_RANGE)]
            return sum_counts([*ledger.hours.values(), *ledger.days.values()])

        totals.append(harness.run_coroutine(read_counts()))
    for outcome_index in (FAIL, DECLINED):
        reasons = harness.run_coroutine(ReasonRepository(harness.storage).read_days("c", *TIME_RANGE, outcome_index))
        totals.append({entry.reason: entry.count for entry in reasons})
    return [
        *totals,
        read_value_counts(harness, ["c"], "issuer", *TIME_RANGE),
        read_amounts(harness, ["c"], *TIME_RANGE),
    ]


def compute_totals(*groups):
    """Returns what `read_totals` should for these orders."""
    orders = [order for group in groups for order in group]
    statuses = [order["status"] for order in orders]
    counts = [*map(statuses.count, ("success", "fail", "declined")), 0, 0, 0]
    issuer_counts = {}
    amounts = {}
    for order in orders:
        key = ("c", order["issuer"], order["status"])
        issuer_counts[key] = issuer_counts.get(key, 0) + 1
        order_count, amount = amounts.get(("c", "USD", order["status"]), (0, 0))
        amounts["c", "USD", order["status"]] = (order_count + 1, amount + Fraction(order["amount"]))
    return [counts, counts, {"timeout": counts[1]}, {"no_funds": counts[2]}, issuer_counts, amounts]


def archive_all_hours(harness):
    harness.now += 36 * DAY
    for _ in range(2):
        harness.run_coroutine(HistoryArchiver(harness.storage).archive_ledgers())


@pytest.mark.parametrize("start_time", [UNREACHABLE_HOUR, REACHABLE_HOUR, CURRENT_HOUR - HOUR - 600])
def test_every_hour_reason_dimension_and_amount_counts_once(harness, learn_events, redis, start_time):
    orders = make_orders(start_time, HOUR + 1200)
    for _ in range(2):
        assert learn_events(orders).skipped_hour_count == 0
        assert read_totals(harness) == compute_totals(orders)
    archive_all_hours(harness)
    assert read_totals(harness) == compute_totals(orders)
    assert redis.client.keys("pay:overlay*") + redis.client.keys("pay:parts*") == []


def test_spilling_to_temporary_files_changes_no_total(harness, learn_events, monkeypatch):
    monkeypatch.setattr(order_merging, "MAX_RESULTS_IN_MEMORY", 20)
    monkeypatch.setattr(hour_totals, "MAX_CELLS_IN_MEMORY", 5)
    monkeypatch.setattr(detail_totals, "MAX_ROWS_IN_MEMORY", 7)
    orders = make_orders(UNREACHABLE_HOUR, 3 * HOUR)
    learn_events([order | {"status": "pending"} for order in orders], orders)
    assert read_totals(harness) == compute_totals(orders)


def test_a_file_replaces_the_dimensions_and_amounts_of_orders_whose_results_were_lost(harness, learn_events):
    orders = make_orders(REACHABLE_HOUR)
    harness.send_events(*[order | {"status": "pending", "issuer": "unrouted"} for order in orders[:30]])
    harness.send_events(*orders[:10])
    run_fold_job(harness)
    learn_events(orders)
    assert read_totals(harness) == compute_totals(orders)
    # The job that deletes live hourly tables can run before the roll-up that reads them.
    harness.now = REACHABLE_HOUR + 36 * DAY + HOUR
    run_archive_job(harness)
    harness.run_coroutine(HistoryArchiver(harness.storage).archive_ledgers())
    assert read_totals(harness) == compute_totals(orders)


@pytest.mark.parametrize("live_count", [0, 25, 60])
def test_a_backlog_counts_once_and_then_corrections_and_new_orders_apply(harness, learn_events, live_count):
    orders = make_orders(REACHABLE_HOUR)
    harness.send_events(*orders[:live_count])
    result = learn_events(orders)
    assert (result.imported_hour_count, result.live_hour_count) == ((0, 1) if live_count == 60 else (1, 0))
    for backlog in (orders[:live_count], orders[:40], orders):
        harness.send_events(*backlog)
        assert read_totals(harness) == compute_totals(orders)

    orders[2] |= {"status": "success"}
    harness.send_events(orders[2])
    assert read_totals(harness) == compute_totals(orders)
    new_orders = make_orders(REACHABLE_HOUR + 1, 240)
    harness.send_events(*new_orders)
    assert read_totals(harness) == compute_totals(orders, new_orders)


def test_an_hour_that_was_partly_live_is_complete_after_it_closes(harness, learn_events):
    orders = make_orders(REACHABLE_HOUR)
    harness.send_events(*orders[40:])
    run_fold_job(harness)
    harness.now += 4 * DAY
    for _ in range(2):
        learn_events(orders)
        assert read_totals(harness) == compute_totals(orders)
    archive_all_hours(harness)
    assert read_totals(harness) == compute_totals(orders)


def test_live_orders_after_the_end_of_the_file_are_added_to_its_hour(harness, learn_events):
    file_orders = make_orders(CURRENT_HOUR, 1200)
    early_orders = make_orders(CURRENT_HOUR + 1200, 240)
    late_orders = make_orders(CURRENT_HOUR + 1500, 240)
    harness.send_events(*early_orders)
    learn_events(file_orders)
    harness.send_events(*late_orders)
    expected = compute_totals(file_orders, early_orders, late_orders)
    assert read_totals(harness) == expected

    harness.run_coroutine(HistoryRepository(harness.storage).store_later_counts())
    run_fold_job(harness)
    harness.now += 3 * HOUR
    learn_events(file_orders)
    assert read_totals(harness) == expected
    harness.send_events(*file_orders)
    assert read_totals(harness) == expected


def test_the_order_retention_of_serve_protects_an_import_with_another_config(harness, make_harness, learn_events):
    server = make_harness(f"{CONFIG}\norder_retention: 10d")
    server.run_coroutine(TimezoneRepository(server.storage).publish_settings())
    orders = make_orders(UNREACHABLE_HOUR)
    learn_events(orders)
    server.send_events(*orders)
    assert read_totals(harness) == compute_totals(orders)


@pytest.mark.parametrize("day_start", [TODAY - 7 * DAY, TODAY - 2 * DAY])
@pytest.mark.parametrize("stray_hours", [[10], [23], [22, 23], [3, 14]])
@pytest.mark.parametrize("is_reversed", [False, True])
def test_a_stray_row_does_not_replace_an_earlier_hour(harness, learn_events, day_start, stray_hours, is_reversed):
    first_day = make_orders(day_start, DAY, 600)
    second_day = make_orders(day_start + DAY, DAY, 600)
    files = [first_day, [first_day[6 * hour + 2] for hour in stray_hours] + second_day]
    results = [learn_events(file) for file in (files[::-1] if is_reversed else files)]
    assert results[1].kept_hour_count == (0 if is_reversed else len(stray_hours))
    assert read_totals(harness) == compute_totals(first_day, second_day)


def test_the_hours_between_a_stray_row_and_the_file_are_not_covered(harness, learn_events):
    learn_events(make_orders(UNREACHABLE_HOUR, 1), make_orders(REACHABLE_HOUR))
    imported_hours = harness.run_coroutine(HistoryRepository(harness.storage).read_imported_hours(Series("c")))
    assert imported_hours.keys() == {UNREACHABLE_HOUR, REACHABLE_HOUR}


@pytest.mark.parametrize("start_time", [UNREACHABLE_HOUR, REACHABLE_HOUR])
def test_an_hour_that_is_split_across_files_has_both_parts(harness, learn_events, start_time):
    orders = make_orders(start_time, 3 * HOUR)
    first_file, second_file = orders[:100], orders[100:]
    for file in (first_file, second_file, first_file, second_file):
        learn_events(file)
    assert read_totals(harness) == compute_totals(orders)
    learn_events(first_file[:65], first_file[70:])
    assert read_totals(harness) == compute_totals(orders[:65], orders[70:])
    learn_events(orders)
    assert read_totals(harness) == compute_totals(orders)


@pytest.mark.parametrize("start_time", [UNREACHABLE_HOUR, REACHABLE_HOUR])
def test_a_corrected_file_replaces_its_hours(harness, learn_events, start_time):
    orders = make_orders(start_time, 3 * HOUR)
    learn_events([order | {"subchannel": "wrong", "reason": "wrong", "issuer": "wrong"} for order in orders])
    learn_events(orders[::3])
    assert read_totals(harness) == compute_totals(orders[::3])
    wrong_hours = harness.run_coroutine(LedgerRepository(harness.storage).read_hours(Series("c", "wrong")))
    assert not any(sum_counts(wrong_hours.values()))


def test_a_file_that_ends_early_in_an_imported_hour_does_not_shorten_it(harness, learn_events):
    orders = make_orders(UNREACHABLE_HOUR, 3 * HOUR)
    learn_events(orders)
    assert learn_events(orders[:100]).kept_hour_count == 1
    assert read_totals(harness) == compute_totals(orders)
