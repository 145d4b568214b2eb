"""Maintenance windows: their config, their metric and `payrate maintenance`."""

import json
from datetime import datetime

import pytest

from exporter.config.loader import ConfigError
from exporter.domain.durations import DAY
from exporter.domain.series import Series
from exporter.features.maintenance.models import merge_ranges_by_series
from tests.support.harness import START_TIME, load_config_text, make_event

pytestmark = pytest.mark.topologies("standalone", "cluster")


def parse_timestamp(text):
    return int(datetime.fromisoformat(text).timestamp())


def get_maintenance_ratios(samples, **labels):
    ratios = samples.find_all("payrate_maintenance_ratio", **labels)
    return {sample_labels["window"]: ratio for sample_labels, ratio in ratios}


def test_maintenance_ratio_is_exported_from_the_first_second_until_it_leaves_each_window(make_harness):
    windows = [{"from": START_TIME + 1, "for": "1m"}, {"from": START_TIME + 31, "for": "1m"}]
    harness = make_harness(json.dumps({"channels": {"c": {"maintenance": windows}}}))
    harness.send_events(make_event(1, "fail", subchannel="s"))
    assert get_maintenance_ratios(harness.scrape_metrics()) == {}
    harness.now += 1
    assert get_maintenance_ratios(harness.scrape_metrics(), subchannel="") == {
        "15s": 1 / 15,
        "1m": 1 / 60,
        "5m": 1 / 300,
        "1h": 1 / 3600,
    }
    assert get_maintenance_ratios(harness.scrape_metrics(), subchannel="s") == {}
    harness.now = START_TIME + 90 + 300
    assert get_maintenance_ratios(harness.scrape_metrics()) == {"1h": 90 / 3600}
    harness.now = START_TIME + 90 + 3600
    assert get_maintenance_ratios(harness.scrape_metrics()) == {}


@pytest.mark.parametrize(
    ("entry", "day", "expected"),
    [
        ("days: Fri, from: 23:30, to: 0:30", "2027-01-09", [("01-08T23:30+01", "01-09T00:30+01")]),
        ("days: Fri, from: 23:30, to: 0:30", "2027-01-10", []),
        ("days: [sat-mon], from: 11:00 PM, to: 24:00", "2027-01-11", [("01-11T23:00+01", "01-12T00:00+01")]),
        ("days: weekdays, from: 02:00, for: 1h", "2027-01-10", []),
        ("from: 01:00, to: 03:00", "2027-03-28", [("03-28T01:00+01", "03-28T03:00+02")]),
        ("from: 02:15, to: 02:45", "2027-03-28", [("03-28T03:15+02", "03-28T03:45+02")]),
        ("from: 01:00, for: 2h", "2027-03-28", [("03-28T01:00+01", "03-28T04:00+02")]),
        ("from: 01:00, to: 02:00", "2027-10-31", [("10-31T01:00+02", "10-31T02:00+02")]),
        ("from: 02:00, to: 02:30", "2027-10-31", [("10-31T02:00+02", "10-31T02:30+01")]),
        ("from: 2027-07-01 23:00, to: 02:00", "2027-07-02", [("07-01T23:00+02", "07-02T02:00+02")]),
        ("from: 2027-07-01 23:00, to: 2027-07-03 01:00", "2027-07-02", [("07-01T23:00+02", "07-03T01:00+02")]),
    ],
)
def test_windows_follow_the_wall_clock(tmp_path, entry, day, expected):
    config = load_config_text(f"timezone: Europe/Berlin\nchannels: {{c: {{maintenance: {{{entry}}}}}}}", tmp_path)
    ranges_by_series = merge_ranges_by_series(
        config.maintenance_windows, parse_timestamp(f"{day}T00:10+01"), parse_timestamp(f"{day}T23:10+01")
    )
    assert ranges_by_series.get(Series("c"), []) == [
        (parse_timestamp(f"2027-{start}"), parse_timestamp(f"2027-{end}")) for start, end in expected
    ]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("from: 02:00", "either `to` or `for`"),
        ("for: 1h", "add `from`"),
        ("from: 25:00, for: 1h", "not a time of day"),
        ("from: 02:00, to: 02:00", "are the same"),
        ("from: 02:00, for: 1h, days: sunny", "not a day"),
        ("from: 2027-01-02 02:00, for: 1h, days: sun", "takes times of day"),
        ("from: 2027-01-02 02:00, to: 2027-01-01 02:00", "end after it starts"),
        ("frm: 02:00, for: 1h", "did you mean `from`"),
    ],
)
def test_validation_error_has_the_line_of_the_window(tmp_path, entry, message):
    text = f"timezone: UTC\nchannels:\n c:\n  maintenance:\n  - {{from: 02:00, for: 1h}}\n  - {{{entry}}}"
    with pytest.raises(ConfigError, match=f":6: channels.c.maintenance.*{message}"):
        load_config_text(text, tmp_path)


def test_commands_add_list_and_end_windows(start_payrate):
    server = start_payrate(
        "timezone: UTC\nlimits: {maintenance: 3}\n"
        "channels: {always: {maintenance: {from: '00:00', to: '24:00'}}, c: {}}"
    )

    def run_maintenance(*arguments):
        result = server.run_command("maintenance", *arguments, "--format", "json")
        return json.loads(result.stdout)["windows"] if result.returncode == 0 else result.stderr

    [running_window] = run_maintenance("add", "--for", "30m", "c", "--reason", "upgrade")
    assert (running_window["state"], running_window["end"] - running_window["start"], running_window["reason"]) == (
        "running",
        1800,
        "upgrade",
    )
    assert "1h" in get_maintenance_ratios(server.scrape_metrics(), channel="c", subchannel="")
    [weekly_window] = run_maintenance(
        "add", "c", "--subchannel", "s", "--days", "sun", "--from", "23:30", "--to", "00:30"
    )
    assert weekly_window["repeats"] == "sun 23:30 to 00:30 UTC"
    [planned_window] = run_maintenance("add", "c", "--from", "2100-01-01 00:00", "--to", "2100-01-02 00:00")
    assert "limits.maintenance" in run_maintenance("add", "c", "--for", "1h")

    assert [window["id"] for window in run_maintenance("end", "c")] == [running_window["id"]]
    assert "no running maintenance" in run_maintenance("end", "c")
    run_maintenance("end", weekly_window["id"])
    assert [window["id"] for window in run_maintenance("list", "c")] == [planned_window["id"]]
    [ended_occurrence] = run_maintenance("end", "always")
    [next_occurrence] = run_maintenance("list", "always")
    assert next_occurrence["start"] >= ended_occurrence["end"]
    assert next_occurrence["start"] % DAY == 0
    assert "either `to` or `for`" in run_maintenance("add", "c")
    assert planned_window["id"] in server.run_command("maintenance").stdout
