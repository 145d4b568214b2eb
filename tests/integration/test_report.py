"""Reports: their counts, statistics and output formats."""

import csv
import io
import json
import random
import re
import time
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from exporter.counting.retention import RetentionRepository
from exporter.domain.durations import DAY, HOUR, MINUTE
from exporter.domain.errors import PayrateError
from exporter.domain.percent import format_percent
from exporter.domain.periods import get_local_date, select_period
from exporter.features.baselines.history_import import import_history
from exporter.features.incidents.models import Alert, AlertNotification
from exporter.features.incidents.repository import IncidentRepository
from exporter.features.reconciliation.models import ZERO_TOLERANCE, ReconciliationRequest
from exporter.features.reconciliation.service import reconcile_ledger
from exporter.features.reports.html import serialize_html
from exporter.features.reports.models import ReportQuery
from exporter.features.reports.serialization import serialize_csv, serialize_json
from exporter.features.reports.service import build_report_service
from exporter.features.reports.trends import detect_trend
from exporter.features.reports.worst_hours import find_worst_hours
from tests.support import model
from tests.support.browser import PHONE_VIEWPORT, browser, page  # noqa: F401
from tests.support.harness import START_TIME, make_event
from tests.support.http_client import send_request

pytestmark = pytest.mark.topologies("standalone", "cluster")

# The ledger rolls up hours of this age into days.
ROLL_UP_AGE_DAYS = 36
TREND_DAY_COUNT = 28
MAX_ORDER_DURATION_SECONDS = 15 * MINUTE


def read_report(harness, first_day=None, last_day=None, **filters):
    """The period defaults to yesterday. `filters` are fields of ReportQuery."""
    today = get_local_date(harness.now, harness.storage.config.timezone)
    query = ReportQuery(select_period(today, first_day, last_day), **filters)
    return harness.run_coroutine(build_report_service(harness.storage).read_report(query))


def read_json_rows(harness, *days, **filters):
    """Returns the rows by channel and subchannel."""
    document = json.loads(b"".join(serialize_json(read_report(harness, *days, **filters))))
    assert list(document) == ["channels"]
    return {(row["channel"], row["subchannel"]): row for row in document["channels"]}


def read_csv_rows(report):
    return list(csv.DictReader(io.StringIO(b"".join(serialize_csv(report)).decode("utf-8-sig"))))


def count_reported_orders(rows):
    """Returns the nonzero counts by channel, subchannel and outcome."""
    return Counter(
        {(*series, outcome): count for series, row in rows.items() for outcome, count in row["orders"].items() if count}
    )


def parse_timestamp(text, timezone="UTC"):
    return int(datetime.fromisoformat(text).replace(tzinfo=ZoneInfo(timezone)).timestamp())


def send_orders(harness, timestamp, channel="c", reason=None, **counts_by_status):
    harness.now = timestamp
    events = [
        make_event(f"{timestamp}{status}{index}{reason}", status, timestamp, channel, reason=reason)
        for status, count in counts_by_status.items()
        for index in range(count)
    ]
    harness.send_events(*events)


def archive_ledgers(harness):
    harness.run_coroutine(RetentionRepository(harness.storage).archive_ledgers())


def generate_deliveries(midnight):
    """Returns (arrival time, event) pairs with duplicates, corrections and a 25-minute outage around `midnight`."""
    rng = random.Random(8)
    outage_start = midnight - 10 * MINUTE
    outage_end = midnight + 15 * MINUTE
    deliveries = []
    for order_id in range(600):
        created_at = midnight + rng.choice([-HOUR, 0, HOUR]) + rng.randrange(-10 * MINUTE, 10 * MINUTE)
        labels = {"channel": rng.choice("ab"), "subchannel": rng.choice(["", "x", "工行"])}
        for _ in range(rng.randint(1, 3)):
            result_time = created_at + rng.randrange(MAX_ORDER_DURATION_SECONDS)
            status = rng.choice(model.OUTCOMES_BY_PRECEDENCE)
            event = make_event(str(order_id), status, result_time, **labels, confirmed=rng.random() < 0.1)
            sent_at = outage_end if outage_start < result_time < outage_end else result_time
            deliveries += [(sent_at + rng.randrange(5 * MINUTE), event) for _ in range(rng.randint(1, 2))]
    return deliveries


def count_orders_across(events, boundary):
    """Returns the number of orders that have events on both sides of `boundary`."""
    start = boundary - MAX_ORDER_DURATION_SECONDS
    end = boundary + MAX_ORDER_DURATION_SECONDS
    ids_before = {event["order_id"] for event in events if start < event["time"] <= boundary}
    ids_after = {event["order_id"] for event in events if boundary <= event["time"] < end}
    return len(ids_before & ids_after)


def count_expected_orders(events, timezone, first_day, last_day):
    return Counter(
        (channel, subchannel, outcome)
        for order in model.compute_counted_orders(events)
        for channel, subchannel, outcome in order.list_count_keys()
        if first_day <= datetime.fromtimestamp(order.time, ZoneInfo(timezone)).date().isoformat() <= last_day
    )


@pytest.mark.parametrize("timezone", ["UTC", "Asia/Kolkata", "America/St_Johns"])
def test_counts_equal_the_reference_model_after_duplicates_corrections_and_a_backlog(make_harness, timezone):
    harness = make_harness(f"timezone: {timezone}")
    earlier_day = "2027-01-14"
    later_day = "2027-01-15"
    midnight = parse_timestamp(later_day, timezone)
    deliveries = generate_deliveries(midnight)
    for minute in sorted({arrival_time // MINUTE for arrival_time, _ in deliveries}):
        harness.now = (minute + 1) * MINUTE - 1
        harness.send_events(*(event for arrival_time, event in deliveries if arrival_time // MINUTE == minute))
    events = [event for _, event in deliveries]
    for boundary in (midnight, midnight + HOUR):
        assert count_orders_across(events, boundary) > 10

    for age_days in (0, 3, ROLL_UP_AGE_DAYS):  # active, inactive, and rolled up into days
        harness.now = midnight + age_days * DAY + 3 * HOUR
        archive_ledgers(harness)
        for first_day, last_day in ((earlier_day, earlier_day), (later_day, later_day), (earlier_day, later_day)):
            expected = count_expected_orders(events, timezone, first_day, last_day)
            rows = read_json_rows(harness, first_day, last_day)
            assert count_reported_orders(rows) == expected
            row = rows["a", ""]
            success_count = expected["a", "", "success"]
            order_count = sum(expected["a", "", outcome] for outcome in model.OUTCOMES_BY_PRECEDENCE)
            assert row["overall"] == success_count / order_count
            assert row["realtime"] == success_count / (success_count + expected["a", "", "fail"])
            assert row["unfinished"] == (age_days == 0 and last_day == later_day)
    assert (row["worst_hours"], row["days_without_hours"]) == (None, 2)


@pytest.mark.parametrize(
    ("timezone", "day", "half_hour_count"),
    [
        ("Europe/Berlin", "2027-03-28", 46),
        ("Europe/Berlin", "2027-10-31", 50),
        ("America/Havana", "2027-03-14", 46),  # 00:00 is skipped
        ("America/Havana", "2027-11-07", 50),  # 00:00 occurs twice
        ("Australia/Adelaide", "2027-04-04", 50),
        ("Asia/Kathmandu", "2027-04-04", 48),
    ],
)
def test_day_boundaries_follow_the_timezone(make_harness, timezone, day, half_hour_count):
    harness = make_harness(f"timezone: {timezone}")
    day_start = parse_timestamp(day, timezone)
    for timestamp in range(day_start - HOUR, day_start + 26 * HOUR, 30 * MINUTE):
        send_orders(harness, timestamp, success=1)
    for age_days in (0, ROLL_UP_AGE_DAYS):
        harness.now += age_days * DAY
        archive_ledgers(harness)
        row = read_json_rows(harness, day, day)["c", ""]
        assert (row["orders"]["success"], row["previous"]["orders"]["success"]) == (half_hour_count, 2)


def test_a_row_has_change_worst_hours_reasons_incidents_and_coverage(make_harness):
    harness = make_harness("{owners: {a: {}, b: {}}, default_owner: a, channels: {idle: {owner: b}}}")
    day_start = parse_timestamp("2027-01-14")
    covered_seconds = 215
    send_orders(harness, day_start - 1, success=9, fail=1, reason="EARLIER")
    send_orders(harness, day_start - 1, "stopped", success=1)
    send_orders(harness, day_start + 3 * HOUR, fail=1, reason="LOW_VOLUME")
    send_orders(harness, day_start + 9 * HOUR, success=40, fail=20, reason="TIMEOUT")
    send_orders(harness, day_start + 10 * HOUR, success=120, declined=19)
    send_orders(harness, day_start + 10 * HOUR, "open", pending=2)
    harness.advance_clock(covered_seconds)
    alert = Alert(
        alert="PaymentChannelDegraded",
        channel="c",
        subchannel="",
        severity="critical",
        owner="a",
        summary="",
        description="",
        labels={},
    )
    notification = AlertNotification(alert, day_start + 9 * HOUR, harness.now)
    harness.run_coroutine(IncidentRepository(harness.storage).record_notifications([notification]))
    send_orders(harness, day_start + DAY, fail=7, reason="LATER")

    rows = read_json_rows(harness)
    row = rows.pop(("c", ""))
    assert (row["from"], row["to"]) == ("2027-01-14", "2027-01-14")
    assert (row["overall"], row["previous"]["overall"]) == (0.8, 0.9)
    assert row["change"] == pytest.approx({"overall": -0.1, "realtime": 160 / 181 - 0.9})
    assert [(hour["start"], hour["overall"]) for hour in row["worst_hours"]] == [("2027-01-14T09:00:00Z", 40 / 60)]
    assert row["reasons"] == [{"reason": "TIMEOUT", "count": 20}, {"reason": "LOW_VOLUME", "count": 1}]
    incidents = [(incident["alert"], incident["state"]) for incident in row["incidents"]]
    assert incidents == [("PaymentChannelDegraded", "resolved")]
    assert row["covered"] == pytest.approx(covered_seconds / DAY, abs=2 / DAY)
    ratios = {channel: (other_row["realtime"], other_row["overall"]) for (channel, _), other_row in rows.items()}
    assert ratios == {"idle": (None, None), "stopped": (None, None), "open": (None, 0)}
    assert read_json_rows(harness, "today")["c", ""]["incidents"] == []

    assert list(read_json_rows(harness, owner="b")) == [("idle", "")]
    assert list(read_json_rows(harness, channels=("open",))) == [("open", "")]
    with pytest.raises(PayrateError, match="the owners are a, b"):
        read_report(harness, owner="z")
    with pytest.raises(PayrateError, match="no channel is named"):
        read_report(harness, channels=("C",))


def test_reasons_count_the_orders_that_are_still_failed_or_declined(harness):
    send_orders(harness, START_TIME, fail=1, reason="TIMEOUT")
    send_orders(harness, START_TIME, declined=2, reason="NO_FUNDS")
    for status in ("fail", "declined"):
        harness.send_events(
            *(make_event(f"{status}{index}", status, START_TIME, reason="RETRIED") for index in range(3))
        )
        harness.send_events(*(make_event(f"{status}{index}", "success", START_TIME) for index in range(3)))

    row = read_json_rows(harness, "today")["c", ""]
    assert row["reasons"] == [{"reason": "TIMEOUT", "count": 1}]
    assert row["decline_reasons"] == [{"reason": "NO_FUNDS", "count": 2}]
    report = read_report(harness, "today")
    assert [(row["reasons"], row["decline_reasons"]) for row in read_csv_rows(report)] == [
        ("TIMEOUT (1)", "NO_FUNDS (2)")
    ]
    html = b"".join(serialize_html(report)).decode()
    assert "NO_FUNDS" in html.partition("Decline reasons")[2]
    assert "RETRIED" not in html


def test_too_old_events_are_reported_and_reduce_coverage_until_a_repair(harness, tmp_path):
    day = "2027-01-15"
    day_start = parse_timestamp(day)
    harness.advance_clock(1)
    harness.send_events(*(make_event(index, "success", START_TIME, subchannel="bank") for index in range(9)))
    covered_hours_key = harness.storage.keys.get_covered_hours_key("http")
    for hour in range(day_start, day_start + DAY, HOUR):
        harness.run_coroutine(harness.storage.client.execute_command("HSET", covered_hours_key, hour, HOUR))
    harness.now += 5 * DAY
    assert read_json_rows(harness, day, day)["c", ""]["covered"] == 1

    harness.send_events(make_event("old", "fail", START_TIME), make_event("old", "fail", START_TIME, "only_old"))
    rows = read_json_rows(harness, day, day)
    assert {series: (row["too_old_events"], row["covered"]) for series, row in rows.items()} == {
        ("c", ""): (1, pytest.approx(0.9)),
        ("c", "bank"): (None, pytest.approx(0.9)),
        ("only_old", ""): (1, 0),
    }
    report = read_report(harness, day, day)
    assert report.notes == ["Events of these days that arrived too old to count: 2."]
    assert [row["too_old_events"] for row in read_csv_rows(report)] == ["1", "", "1"]
    assert b"".join(serialize_html(report)).count(b"1 event too old to count") == 2
    assert list(read_json_rows(harness, "today")) == []

    counts_file = tmp_path / "counts.csv"
    counts_file.write_text(f"day,channel,success,fail\n{day},c,9,1\n")
    request = ReconciliationRequest(counts_file, ZERO_TOLERANCE, repair=True, force=True)
    harness.run_coroutine(reconcile_ledger(harness.storage, request))
    assert read_json_rows(harness, day, day)["c", ""]["covered"] == 1


def test_a_backlog_is_counted_and_a_note_explains_its_coverage(harness):
    harness.advance_clock(5)
    harness.send_events(make_event("live", "success", harness.now))
    assert not any("backlog" in note for note in read_report(harness, "today").notes)

    harness.send_events(*(make_event(index, "success", START_TIME - index * MINUTE) for index in range(180)))
    report = read_report(harness, "today")
    assert [(row.order_count, row.too_old_event_count) for row in report.rows] == [(181, 0)]
    assert any("backlog" in note for note in report.notes)


def test_the_table_shows_too_old_events_and_decline_reasons(start_payrate):
    server = start_payrate({"timezone": "UTC", "order_retention": "2h"})
    now = int(time.time())
    server.post_events([make_event(1, "fail", now - DAY, "stale"), make_event(2, "declined", now, reason="NO_FUNDS")])
    first_day, last_day = (datetime.fromtimestamp(timestamp, UTC).date() for timestamp in (now - DAY, now))
    table_text = " ".join(server.run_command("report", "--from", first_day, "--to", last_day).stdout.split())
    assert "events too old to count stale 1 " in table_text.lower()
    assert "c NO_FUNDS (1)" in table_text


def test_fully_imported_hours_count_as_covered_for_as_long_as_the_ledger_has_them(harness, tmp_path):
    counts_file = tmp_path / "counts.csv"
    day = "2027-01-13"
    day_start = parse_timestamp(day)

    def repair_ledger(csv_text):
        counts_file.write_text(csv_text)
        harness.run_coroutine(
            reconcile_ledger(
                harness.storage, ReconciliationRequest(counts_file, ZERO_TOLERANCE, repair=True, force=True)
            )
        )

    def read_coverage():
        rows = read_json_rows(harness, day, day)
        return {series: round(row["covered"], 3) for series, row in rows.items()}

    send_orders(harness, day_start + 3 * HOUR, "loaded", success=10)  # The import skips this hour.
    harness.send_events(make_event(1, "fail", harness.now, "repaired", subchannel="unrepaired"))
    harness.now = START_TIME
    lines = [f"{day_start + hour_index * HOUR},loaded,9,1\n" for hour_index in range(-5, 13)]
    counts_file.write_text("hour,channel,success,fail\n" + "".join(lines))
    harness.run_coroutine(import_history(harness.storage, counts_file))
    repair_ledger(f"day,channel,success,fail\n{day},repaired,9,1\n")
    repair_ledger(f"day,channel,success\n{day},settled,9\n")
    expected = {("loaded", ""): 0.5, ("repaired", ""): 1, ("repaired", "unrepaired"): 0, ("settled", ""): 0}
    assert read_coverage() == expected

    harness.now += ROLL_UP_AGE_DAYS * DAY
    archive_ledgers(harness)
    repair_ledger(f"day,channel,success,fail\n{day},settled,9,1\n")
    assert read_coverage() == expected | {("settled", ""): 1}


def test_only_a_ratio_of_1_is_formatted_as_100_percent():
    texts = [format_percent(ratio) for ratio in (1, 0.99999, 0.9604, 0, None)]
    assert texts == ["100%", "99.9%", "96.0%", "0.0%", "-"]


def test_select_period_accepts_days_weeks_and_months():
    today = date(2027, 3, 3)
    for arguments, expected in [
        ({}, "2027-03-02"),
        ({"first": "2027/2/27"}, "2027-02-27 to 2027-03-02"),
        ({"first": "2 Mar 2027"}, "2027-03-02"),
        ({"first": " Today"}, "2027-03-03"),
        ({"last": "2027年2月1日"}, "2027-02-01"),
        ({"first": "20270201", "last": "2027.2.2"}, "2027-02-01 to 2027-02-02"),
        ({"week": ""}, "2027-02-22 to 2027-02-28"),
        ({"week": "2026-W53"}, "2026-12-28 to 2027-01-03"),
        ({"week": "today"}, "2027-03-01 to 2027-03-07"),
        ({"month": ""}, "2027-02-01 to 2027-02-28"),
        ({"month": "2026-12"}, "2026-12-01 to 2026-12-31"),
    ]:
        assert str(select_period(today, **arguments)) == expected
    assert str(select_period(today, month="").previous_period) == "2027-01-01 to 2027-01-31"


def test_select_period_rejects_invalid_arguments():
    today = date(2027, 3, 3)
    for arguments, message in [
        ({"first": "03/01/2027"}, "year first"),
        ({"first": "2027-02-30"}, "not a day"),
        ({"first": "2027-03-04"}, "has not begun"),
        ({"first": "2027-03-02", "last": "2027-03-01"}, "is after"),
        ({"first": "2025-01-01"}, "400 days"),
        ({"week": "2027-W54"}, "not a week"),
        ({"month": "2027-13"}, "not a month"),
        ({"week": "", "month": ""}, "either"),
    ]:
        with pytest.raises(PayrateError, match=message):
            select_period(today, **arguments)


def generate_daily_counts(rng, order_count, get_expected_ratio):
    """Adds variation between days and sampling error to `get_expected_ratio(day_index)`."""
    counts_per_day = []
    for day_index in range(TREND_DAY_COUNT):
        mean = get_expected_ratio(day_index) + rng.gauss(0, 0.005)
        standard_error = (mean * (1 - mean) / order_count) ** 0.5
        success_count = round(order_count * min(rng.gauss(mean, standard_error), 1))
        counts_per_day.append([success_count, order_count - success_count, 0, 0, 0, 0])
    return counts_per_day


def test_only_a_significant_trend_is_detected():
    rng = random.Random(3)

    def count_trends(order_count, get_expected_ratio):
        trends = [detect_trend(generate_daily_counts(rng, order_count, get_expected_ratio)) for _ in range(200)]
        return Counter(trend.direction for trend in trends if trend)

    profiles_without_trend = [
        lambda day: 0.9,
        lambda day: 0.9 - 0.03 * (day % 7 > 4),  # lower at weekends
        lambda day: 0.3 if day == TREND_DAY_COUNT - 1 else 0.9,  # an outage on the last day
    ]
    false_positive_count = sum(
        count_trends(order_count, profile).total()
        for order_count in (10, 500, 10**6)
        for profile in profiles_without_trend
    )
    assert false_positive_count <= 2
    assert count_trends(5000, lambda day: 0.95 - 0.0015 * day)["declining"] >= 195
    assert count_trends(5000, lambda day: 0.9 + 0.0015 * day)["improving"] >= 190

    # The varying count of declined orders masks this trend in the overall ratio.
    trend = detect_trend([[1000 - 2 * day, 2 * day, rng.randrange(900), 0, 0, 0] for day in range(TREND_DAY_COUNT)])
    assert (trend.direction, trend.ratio_type) == ("declining", "realtime")
    assert detect_trend([[5, 0, 0, 0, 0, 0]] * TREND_DAY_COUNT) is None


def test_a_low_volume_hour_is_not_the_worst():
    assert find_worst_hours([(1, [0, 1]), (2, [5, 5]), (3, [600, 400]), (4, [950, 50])], 0.9) == [3, 2]


def test_declining_channels_are_first_even_in_a_report_on_one_day(harness):
    for day in range(14):
        send_orders(harness, START_TIME + day * DAY, "slow", success=100 - 2 * day, fail=2 * day)
        send_orders(harness, START_TIME + day * DAY, "sudden", success=5 if day == 13 else 60, fail=60)
    harness.now += DAY
    slow_row, sudden_row = read_json_rows(harness).values()
    assert slow_row["trend"] == {"direction": "declining", "caliber": "overall", "early": 0.96, "late": 0.78}
    assert (slow_row["channel"], sudden_row["trend"]) == ("slow", None)
    days = read_json_rows(harness, "2027-01-14", "2027-01-16")["slow", ""]["days"]
    assert [day["overall"] for day in days] == [None, 1, 0.98]


def test_csv_escapes_names_that_a_spreadsheet_would_evaluate(harness):
    escaped_names = {
        "=1+1": "'=1+1",
        "@a": "'@a",
        "-a": "'-a",
        "a;+b": "a;'+b",
        "0102": "'0102",
        '支付宝,"x"': '支付宝,"x"',
    }
    for channel in escaped_names:
        send_orders(harness, START_TIME, channel, "=cmd|x", fail=1)
    csv_bytes = b"".join(serialize_csv(read_report(harness, "today")))
    assert csv_bytes.startswith(b"\xef\xbb\xbfchannel,")
    rows = list(csv.DictReader(io.StringIO(csv_bytes.decode("utf-8-sig"))))
    assert {row["channel"] for row in rows} == set(escaped_names.values())
    cells = {(row["reasons"], row["fail"], row["overall"], row["overall_change"]) for row in rows}
    assert cells == {("'=cmd|x (1)", "1", "0.0", "")}


def test_an_hour_without_orders_is_a_gap_in_the_chart(harness):
    for hour in ("01", "03"):
        send_orders(harness, parse_timestamp(f"2027-01-15 {hour}:10"), success=9, fail=1)
    html = b"".join(serialize_html(read_report(harness, "2027-01-15", "2027-01-15"))).decode()
    [path] = re.findall(r'aria-label="overall, by hour">.*?class="line" d="(.*?)"', html)
    assert re.findall("[ML]", path) == ["M", "M"]


def test_the_html_file_fetches_nothing_and_fits_a_phone(start_payrate, page, tmp_path):  # noqa: F811
    server = start_payrate()
    markup = "<img src=x onerror=alert(1)>"
    result_time = int(time.time()) - 5
    events = [
        make_event(index, "success" if index % 2 else "fail", result_time, markup, reason=markup, subchannel=markup)
        for index in range(20)
    ]
    server.post_events(events)
    server.post_events(make_event(1, "success", result_time))
    last_day = datetime.fromtimestamp(result_time, UTC).date()
    html_file = tmp_path / "report.html"
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    for first_day in (last_day, last_day - timedelta(days=3)):
        html_file.write_text(
            server.run_command("report", "--from", first_day, "--to", last_day, "--format=html").stdout
        )
        page.goto(html_file.as_uri())
        assert page.locator(".name").all_inner_texts() == [markup, "c"]
        assert page.locator("#c1 path.outcome").count() == 2
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_VIEWPORT["width"]
    assert [url for url in requested_urls if not url.endswith(html_file.name)] == []


def test_the_command_and_the_status_page_agree_and_show_a_repair(start_payrate, page, tmp_path):  # noqa: F811
    server = start_payrate({"timezone": "UTC"})
    channel = "a&b 支付"
    day = str(datetime.now(UTC).date() - timedelta(days=3))
    reference_file = tmp_path / "reference.csv"
    reference_file.write_text(f"channel,success,fail\n{channel},900,100\nother,5,0\n")
    repair_result = server.run_command("reconcile", reference_file, "--day", day, "--repair")

    period_flags = ["--from", day, "--to", day]
    report_url = f"{server.url}/report?from={day}&to={day}"
    document = json.loads(server.run_command("report", *period_flags, "--format=json").stdout)
    ratios = [(row["channel"], row["overall"]) for row in document["channels"]]
    assert ratios == [(channel, 0.9), ("other", 1)], repair_result
    assert send_request(f"{report_url}&format=json").json() == document
    table_text = " ".join(server.run_command("report", *period_flags).stdout.split())
    assert f"{channel} 90.0% - 90.0% 900 100" in table_text

    page.goto(report_url)
    page.get_by_role("link", name=channel).click()
    assert "90.0%" in page.locator(".detail .figures").inner_text()
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_VIEWPORT["width"]
    download = send_request(f"{server.url}/{page.get_by_role('link', name='CSV').get_attribute('href')}")
    assert [cells[0] for cells in csv.reader(io.StringIO(download.text))][1:] == [channel]
    statuses = [send_request(f"{server.url}/report{query}").status for query in ("", "?month", "?from=x")]
    assert statuses == [200, 200, 400]
