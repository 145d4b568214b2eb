"""Comparing the ledger with a reference file, repairing it, and `payrate reconcile`."""

import json
import time
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from exporter.counting.ledger import LedgerRepository
from exporter.counting.retention import RetentionRepository
from exporter.domain.durations import DAY, HOUR
from exporter.domain.errors import PayrateError
from exporter.domain.outcome_counts import sum_counts
from exporter.domain.outcomes import OUTCOMES
from exporter.domain.series import Series
from exporter.features.baselines.history_import import import_history
from exporter.features.history.repository import HistoryRepository
from exporter.features.reconciliation.models import ReconciliationRequest, Tolerance
from exporter.features.reconciliation.repair import distribute_totals
from exporter.features.reconciliation.service import reconcile_ledger
from tests.support.harness import START_TIME, make_event

pytestmark = pytest.mark.topologies("standalone", "cluster")
DAY_START = START_TIME - START_TIME % DAY - DAY
YESTERDAY = date(2027, 1, 14)
TEN_AM = DAY_START + 10 * HOUR


@pytest.fixture
def harness(make_harness):
    return make_harness("timezone: UTC")


@pytest.fixture
def reconcile_text(harness, tmp_path):
    def write_and_reconcile(text, harness=harness, day=None, **options):
        reference_file = tmp_path / "reference"
        reference_file.write_text(text)
        day_text = None if day is None else str(day)
        request = ReconciliationRequest(reference_file, Tolerance(0.005, 5), day_text, **options)
        return harness.run_coroutine(reconcile_ledger(harness.storage, request))

    return write_and_reconcile


def make_orders(count, status, time, channel="c", subchannel=""):
    return [
        make_event(f"{status}{time}{subchannel}-{index}", status, time, channel, subchannel=subchannel)
        for index in range(count)
    ]


def send_live_events(harness, *groups):
    """Sends each group of events at the time of its first event."""
    for group in groups:
        harness.now = group[0]["time"]
        harness.send_events(*group)
    harness.now = START_TIME


def format_csv(*groups, columns=("order_id", "channel", "subchannel", "status", "time")):
    rows = [columns, *([event.get(name, "") for name in columns] for group in groups for event in group)]
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def describe_gaps(gaps):
    return [
        (
            "/".join(filter(None, gap.series)),
            gap.hour,
            OUTCOMES[gap.outcome_index],
            gap.ledger_count,
            gap.reference_count,
        )
        for gap in gaps
    ]


def read_ledger(harness, channel="c", subchannel=""):
    return harness.run_coroutine(LedgerRepository(harness.storage).read_hours(Series(channel, subchannel)))


def scrape_drift(harness):
    return harness.scrape_metrics().get_value("payrate_reconcile_drift_orders")


def is_exported(harness):
    return harness.run_coroutine(
        harness.storage.client.execute_command("EXISTS", harness.storage.keys.get_global_key("reconciled"))
    )


def test_a_lost_hour_and_wrong_outcomes_are_reported_exported_and_repaired(harness, reconcile_text):
    counted = make_orders(40, "success", TEN_AM, subchannel="s")
    lost = make_orders(30, "success", TEN_AM + HOUR, subchannel="s")
    failed = make_orders(8, "fail", TEN_AM + 2 * HOUR)
    send_live_events(
        harness, counted, [event | {"status": "success"} for event in failed], make_orders(9, "fail", TEN_AM, "other")
    )
    earlier_failures = [event | {"status": "fail", "time": TEN_AM - 60} for event in counted]
    reference_text = format_csv(counted, lost, lost, earlier_failures, failed)

    comparison = reconcile_text(reference_text)
    assert (comparison.scope.day, comparison.uncompared_series) == (YESTERDAY, [Series("other")])
    assert describe_gaps(comparison.gaps) == [
        ("c", TEN_AM + HOUR, "success", 0, 30),
        ("c", TEN_AM + 2 * HOUR, "success", 8, 0),
        ("c", TEN_AM + 2 * HOUR, "fail", 0, 8),
        ("c/s", TEN_AM + HOUR, "success", 0, 30),
    ]
    samples = harness.scrape_metrics()
    assert samples.get_value("payrate_reconcile_drift_orders") == 46
    assert samples.get_value("payrate_reconcile_last_run_timestamp_seconds") == START_TIME
    assert (
        samples.get_value("payrate_reconcile_worst_drift_info", channel="c", day=str(YESTERDAY), outcome="success") == 1
    )

    assert reconcile_text(reference_text, repair=True, dry_run=True).changes == comparison.gaps
    assert reconcile_text(reference_text, repair=True).changes == comparison.gaps
    assert reconcile_text(reference_text, repair=True).changes == reconcile_text(reference_text).gaps == []
    assert read_ledger(harness) == {
        TEN_AM: [40, 0, 0, 0, 0, 0],
        TEN_AM + HOUR: [30, 0, 0, 0, 0, 0],
        TEN_AM + 2 * HOUR: [0, 8, 0, 0, 0, 0],
    }
    assert read_ledger(harness, "other") == {TEN_AM: [0, 9, 0, 0, 0, 0]}
    assert scrape_drift(harness) == 0
    assert {*harness.run_coroutine(HistoryRepository(harness.storage).read_imported_hours(Series("c")))} == {
        *range(DAY_START, DAY_START + DAY, HOUR)
    }


def test_small_differences_are_tolerated_but_not_a_steady_loss_or_a_lost_low_volume_hour(harness, reconcile_text):
    send_live_events(harness, *(make_orders(20, "success", TEN_AM + index * HOUR) for index in range(3)))

    def find_gaps(*rows):
        text = "".join(f"{10 + index},c,{row}\n" for index, row in enumerate(rows))
        return describe_gaps(reconcile_text(f"hour,channel,success,fail\n{text}", day=YESTERDAY).gaps)

    assert find_gaps("16,0", "24,0", "23,1") == []
    assert find_gaps("23,0", "23,0", "23,0") == [("c", None, "success", 60, 69)]
    assert find_gaps("20,0", "20,0", "20,0", "4,2") == [
        ("c", TEN_AM + 3 * HOUR, "success", 0, 4),
        ("c", TEN_AM + 3 * HOUR, "fail", 0, 2),
    ]


def test_a_run_clears_only_the_drift_that_it_compared(harness, reconcile_text):
    send_live_events(harness, make_orders(10, "success", TEN_AM))
    reconcile_text(f"day,channel,success,fail\n{YESTERDAY},c,10,7\n{YESTERDAY},new,20,0\n")
    assert (scrape_drift(harness), harness.scrape_metrics().get_value("payrate_reconcile_drift_channels")) == (27, 2)
    reconcile_text(f"day,channel,success\n{YESTERDAY},c,10\n")
    reconcile_text("day,channel,success,fail\n2027-01-13,c,0,0\n")
    assert scrape_drift(harness) == 27
    reconcile_text(f"day,channel,success,fail\n{YESTERDAY},new,20,0\n", repair=True)
    assert (scrape_drift(harness), sum_counts(read_ledger(harness, "new").values())[0]) == (7, 20)
    harness.now += 14 * DAY
    reconcile_text("day,channel,success,fail\n2027-01-13,c,0,0\n")
    assert scrape_drift(harness) == 0


def test_a_settlement_file_is_compared_only_for_successes(harness, reconcile_text):
    send_live_events(
        harness,
        make_orders(10, "success", TEN_AM, subchannel="s"),
        make_orders(9, "fail", TEN_AM),
        make_orders(8, "pending", TEN_AM),
    )
    assert reconcile_text(format_csv(make_orders(10, "success", TEN_AM))).gaps == []
    reconcile_text(format_csv(make_orders(20, "success", TEN_AM)), repair=True)
    assert (read_ledger(harness), read_ledger(harness, "c", "s")) == (
        {TEN_AM: [20, 9, 0, 0, 0, 8]},
        {TEN_AM: [10, 0, 0, 0, 0, 0]},
    )
    assert harness.run_coroutine(HistoryRepository(harness.storage).read_imported_hours(Series("c"))) == {}
    assert describe_gaps(
        reconcile_text(format_csv(make_orders(20, "success", TEN_AM), make_orders(9, "fail", TEN_AM))).gaps
    ) == [("c", TEN_AM, "pending", 8, 0)]
    reconcile_text(format_csv(make_orders(20, "success", TEN_AM)), repair=True, outcome_indexes=range(len(OUTCOMES)))
    assert read_ledger(harness) == {TEN_AM: [20, 0, 0, 0, 0, 0]}


@pytest.mark.parametrize(
    ("text", "day"),
    [
        ("channel,success,fail\nc,30,0\nTotal,30,0\n", YESTERDAY),
        ("Date;Channel;Status;Count\n14 Jan 2027;c;TRADE_SUCCESS;30\n", None),
        ("day,channel,success\n2027-01-14 00:00:00,c,30\n2027-01-13 00:00:00,c,99\n", YESTERDAY),
        ('{"day": 20270114, "channel": "c", "orders": {"success": 30}}\n', None),
        (format_csv(make_orders(30, "success", 0), columns=("order_id", "channel", "status")), YESTERDAY),
        (format_csv(make_orders(30, "success", YESTERDAY)).replace("time", "date"), None),
    ],
    ids=["totals", "statuses", "midnights", "json", "undated", "dated"],
)
def test_a_file_with_no_hours_is_compared_by_day(harness, reconcile_text, text, day):
    send_live_events(harness, make_orders(5, "success", TEN_AM), make_orders(10, "success", TEN_AM + HOUR))
    assert describe_gaps(reconcile_text(text, day=day, repair=True).changes) == [("c", None, "success", 15, 30)]
    assert {hour: counts[0] for hour, counts in read_ledger(harness).items()} == {TEN_AM: 10, TEN_AM + HOUR: 20}


def test_in_a_file_of_days_an_ignored_event_needs_no_date(harness, reconcile_text):
    comparison = reconcile_text(f"order_id,channel,status,date\n1,c,success,{YESTERDAY}\n2,c,ignore,\n")
    assert (comparison.refusal, sum_counts(comparison.reference_counts[Series("c")].values())[0]) == (None, 1)


@given(st.lists(st.lists(st.integers(0, 50), min_size=6, max_size=6), min_size=1, max_size=5), st.integers(0, 300))
def test_distribution_matches_the_totals_and_is_idempotent(rows, total):
    totals = [total] * len(OUTCOMES)
    hours = range(len(rows))
    distributed = distribute_totals(dict(enumerate(rows)), totals, [0, 1], hours)
    assert sum_counts(distributed.values()) == [total, total, *sum_counts(rows)[2:]]
    assert min(map(min, distributed.values())) >= 0
    assert distribute_totals(distributed, totals, [0, 1], hours) == distributed


def test_orders_on_other_days_are_excluded(harness, reconcile_text):
    day_orders = make_orders(40, "success", TEN_AM)
    previous_day_orders = make_orders(9, "success", DAY_START - 1)
    send_live_events(harness, day_orders, previous_day_orders)
    comparison = reconcile_text(format_csv(day_orders, previous_day_orders[:1]), repair=True)
    assert (comparison.changes, comparison.scope.other_day_order_count, read_ledger(harness)[DAY_START - HOUR][0]) == (
        [],
        1,
        9,
    )
    with pytest.raises(PayrateError, match=r"2027-01-13 \(9\), 2027-01-14 \(40\); choose one with --day"):
        reconcile_text(format_csv(day_orders, previous_day_orders))
    with pytest.raises(PayrateError, match="nothing for 2027-01-12"):
        reconcile_text(format_csv(day_orders), day=date(2027, 1, 12))
    with pytest.raises(PayrateError, match="needs --day"):
        reconcile_text("channel,success\nc,1\n")


@pytest.mark.parametrize(
    ("timezone", "day", "hour_count"), [("Asia/Kolkata", YESTERDAY, 24), ("America/New_York", "2026-11-01", 25)]
)
def test_a_day_follows_the_timezone(make_harness, reconcile_text, timezone, day, hour_count):
    harness = make_harness(f"timezone: {timezone}")
    start = datetime.fromisoformat(str(day)).replace(tzinfo=ZoneInfo(timezone))
    boundary_times = [int(start.timestamp()) + offset for offset in (-1, 0, hour_count * HOUR - 1, hour_count * HOUR)]
    harness.now = boundary_times[-1] + DAY
    reconcile_text(
        format_csv(*(make_orders(7, "fail", boundary_time) for boundary_time in boundary_times)),
        harness=harness,
        day=start.date(),
        repair=True,
    )
    assert sorted(read_ledger(harness)) == [boundary_times[1], boundary_times[3] - HOUR]


def test_open_hours_are_not_repaired(harness, reconcile_text):
    closed_hour_orders = make_orders(10, "success", START_TIME - 3 * HOUR)
    open_hour_orders = make_orders(10, "success", START_TIME - HOUR)
    comparison = reconcile_text(format_csv(open_hour_orders))
    assert (comparison.scope.is_provisional, len(comparison.gaps), is_exported(harness)) == (True, 1, 0)
    assert "repair it then" in reconcile_text(format_csv(open_hour_orders), repair=True).refusal
    assert reconcile_text(format_csv(closed_hour_orders, open_hour_orders), repair=True).scope.open_hour_count == 17
    harness.send_events(*make_orders(10, "success", START_TIME - HOUR + 1))
    assert sum_counts(read_ledger(harness).values())[0] == 20


def test_a_later_correction_or_history_does_not_undo_a_repair(harness, reconcile_text, tmp_path):
    pending_orders = make_orders(1, "pending", DAY_START + 20 * HOUR)
    send_live_events(harness, pending_orders)
    reconcile_text(
        format_csv(make_orders(1, "success", DAY_START + 20 * HOUR), make_orders(1, "fail", DAY_START + 20 * HOUR)),
        repair=True,
    )
    harness.send_events(pending_orders[0] | {"status": "closed", "time": START_TIME})
    (tmp_path / "old").write_text(f"hour,channel,success,fail\n{DAY_START + 20 * HOUR},c,9,9\n")
    harness.run_coroutine(import_history(harness.storage, tmp_path / "old"))
    assert read_ledger(harness)[DAY_START + 20 * HOUR] == [1, 1, 0, 0, 0, 0]


@pytest.mark.parametrize("is_archived", [False, True])
def test_a_rolled_up_day_is_repaired_in_the_daily_ledger(harness, reconcile_text, is_archived):
    send_live_events(harness, make_orders(10, "success", TEN_AM), make_orders(7, "closed", TEN_AM))
    harness.now = START_TIME + 35 * DAY
    if is_archived:
        harness.run_coroutine(RetentionRepository(harness.storage).archive_ledgers())
    reference_text = format_csv(make_orders(10, "success", TEN_AM), make_orders(8, "success", TEN_AM + HOUR))
    assert describe_gaps(reconcile_text(reference_text, repair=True).gaps) == [("c", None, "success", 10, 18)]
    harness.run_coroutine(RetentionRepository(harness.storage).archive_ledgers())
    ledger, _ = harness.run_coroutine(LedgerRepository(harness.storage).read_stored_ledger(Series("c")))
    assert ledger.days == {DAY_START: [18, 0, 0, 7, 0, 0]}
    assert read_ledger(harness) == {}
    harness.now += 400 * DAY
    with pytest.raises(PayrateError, match="400 days"):
        reconcile_text(reference_text)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("10,c,a,success,100\n11,c,b,success,many\n", "line 3"),
        ("10,c,a,success,100\n11,c,b,PAID,100\n", r"PAID (100)"),
        ("10,c,,success,100\n", "after its last"),
        ("10,c,a,success,100\n11,c,a,success,1\n", "subchannels that it lacks"),
    ],
)
def test_an_unreliable_file_repairs_nothing_unless_forced(harness, reconcile_text, rows, cause):
    send_live_events(
        harness,
        make_orders(100, "success", TEN_AM, subchannel="a"),
        make_orders(100, "success", TEN_AM + HOUR, subchannel="b"),
    )
    text = f"hour,channel,subchannel,status,count\n{rows}"
    ledger_before = read_ledger(harness)
    assert cause in reconcile_text(text, day=YESTERDAY, repair=True).refusal
    assert (read_ledger(harness), is_exported(harness)) == (ledger_before, 0)
    reconcile_text(text, day=YESTERDAY, repair=True, force=True)
    assert read_ledger(harness) != ledger_before


def test_the_reconcile_command_reports_repairs_and_refuses(start_payrate, tmp_path):
    server = start_payrate()
    hour = datetime.fromtimestamp(time.time() // HOUR * HOUR - 3 * DAY, ZoneInfo("UTC"))
    file = tmp_path / "reference.csv"
    file.write_text(format_csv(make_orders(9, "success", int(hour.timestamp()))))
    result = server.run_command("reconcile", str(file), "--format", "json")
    assert (result.returncode, json.loads(result.stdout)["gaps"]) == (
        3,
        [{"channel": "c", "subchannel": "", "hour": hour.isoformat(), "outcome": "success", "ledger": 0, "file": 9}],
    )
    assert server.scrape_metrics().get_value("payrate_reconcile_drift_orders") == 9
    result = server.run_command("reconcile", str(file), "--repair")
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.split()[-7:] == ["c", *str(hour).split(), "success", "0", "9", "+9"]
    file.write_text(file.read_text() + "broken\n")
    result = server.run_command("reconcile", str(file))
    assert (result.returncode, "line 11" in result.stderr) == (1, True)


@pytest.mark.parametrize(("age_days", "timezone"), [(0, "Asia/Kolkata"), (40, "Asia/Shanghai")])
def test_a_day_that_was_counted_in_another_timezone_is_not_repaired(
    harness, make_harness, reconcile_text, age_days, timezone
):
    send_live_events(harness, make_orders(10, "success", TEN_AM - age_days * DAY))
    harness.run_coroutine(LedgerRepository(harness.storage).roll_up_hours(Series("c"), START_TIME))
    with pytest.raises(PayrateError, match="another `timezone`"):
        reconcile_text(
            "channel,success\nc,10\n",
            make_harness(f"timezone: {timezone}"),
            day=YESTERDAY - timedelta(age_days),
            repair=True,
        )


def test_a_backlog_after_a_repair_counts_once_and_later_changes_apply(harness, reconcile_text):
    counted_orders = make_orders(20, "fail", TEN_AM, subchannel="s")
    lost_orders = make_orders(30, "success", TEN_AM + 1, subchannel="s")
    send_live_events(harness, counted_orders)
    reference_text = format_csv(counted_orders, lost_orders)
    comparison = reconcile_text(reference_text, repair=True)
    assert (comparison.is_repaired, comparison.scope.open_hour_count) == (True, 0)
    for backlog in (lost_orders[:10], lost_orders, counted_orders):
        harness.send_events(*backlog)
        assert read_ledger(harness) == read_ledger(harness, "c", "s") == {TEN_AM: [30, 20, 0, 0, 0, 0]}
    assert reconcile_text(reference_text, repair=True).changes == []

    harness.send_events(counted_orders[0] | {"status": "success"}, *make_orders(2, "success", TEN_AM + 2))
    assert read_ledger(harness) == {TEN_AM: [33, 19, 0, 0, 0, 0]}


@pytest.mark.parametrize("file_kind", ["events", "counts"])
@pytest.mark.parametrize("second_count", [172, 60])
def test_a_local_time_file_agrees_on_the_day_that_clocks_go_back(make_harness, reconcile_text, file_kind, second_count):
    timezone = ZoneInfo("America/New_York")
    harness = make_harness(f"timezone: {timezone}")
    first_hour = int(datetime(2026, 11, 1, 1, tzinfo=timezone).timestamp())
    groups = [
        make_orders(count, "success", first_hour + index * HOUR) for index, count in enumerate([172, second_count, 10])
    ]
    send_live_events(harness, *groups)
    harness.now = first_hour + 2 * DAY
    ledger_before = read_ledger(harness)

    def format_local_time(event):
        return f"{datetime.fromtimestamp(event['time'], timezone):%Y-%m-%d %H:%M:%S}"

    if file_kind == "events":
        text = format_csv(*([event | {"time": format_local_time(event)} for event in group] for group in groups))
    else:
        text = "hour,channel,success\n" + "".join(f"{format_local_time(group[0])},c,{len(group)}\n" for group in groups)
    assert reconcile_text(text, harness, repair=True).changes == []
    assert read_ledger(harness) == ledger_before
