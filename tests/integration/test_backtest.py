"""`payrate backtest`, and its selection of time ranges."""

import json
import random
import shutil

import pytest

from exporter.config.schema import Config
from exporter.domain.durations import DAY, HOUR
from exporter.domain.masking import mask_name
from exporter.features.backtest.arrivals import ArrivalQueue
from exporter.ingest.files.error_summary import ImportErrorSummary
from exporter.ingest.files.records import open_records
from tests.support.commands import run_payrate
from tests.support.harness import make_event

pytestmark = pytest.mark.integration

START_TIME = 1_800_000_000
BACKTEST_TIMEOUT_SECONDS = 200
EVENTS_PER_SECOND = 10
SPECIAL_CHARACTER_CHANNEL = '<b>"支付\\宝"{a},\n~'


def generate_events(channel, get_success_ratio, duration_seconds=600):
    """`get_success_ratio` takes the seconds since START_TIME."""
    rng = random.Random(channel)
    events = []
    for second in range(duration_seconds):
        for index in range(EVENTS_PER_SECOND):
            status = "success" if rng.random() < get_success_ratio(second) else "fail"
            events.append(make_event(f"{second}-{index}", status, START_TIME + second, channel))
    return events


def write_events_file(directory, events):
    events_file = directory / "events.jsonl"
    events_file.write_text("".join(json.dumps(event) + "\n" for event in events))
    return events_file


def run_backtest(*arguments, **environment):
    return run_payrate("backtest", *arguments, env=environment, timeout=BACKTEST_TIMEOUT_SECONDS)


def test_a_shuffled_file_with_invalid_events_and_outliers(tmp_path, redis):
    events = generate_events("healthy", lambda _: 0.97)
    events += generate_events(SPECIAL_CHARACTER_CHANNEL, lambda second: 0.5 if second >= 400 else 0.97)
    for event in generate_events("lagging", lambda _: 0.96):
        delay_seconds = 20 if event["status"] == "success" else 0
        events.append(event | {"received": event["time"] + delay_seconds})
    events += [events[0] | {"time": outlier_time} for outlier_time in (1_100_000_000, 1_900_000_000)]
    random.Random(1).shuffle(events)
    invalid_events = [events[0] | {"time": None, "received": None}, events[0] | {"order_id": ""}]
    events_file = write_events_file(tmp_path, [*invalid_events, *events])
    html_file = tmp_path / "page.html"

    process = run_backtest(events_file, "--format", "json", "--html", html_file, PAYRATE_REDIS_URL=redis.url)
    result = json.loads(process.stdout)
    [alert] = result["alerts"]
    [reference] = [episode for episode in result["plain_rule"] if episode["channel"] == SPECIAL_CHARACTER_CHANNEL]
    assert list(alert) == ["alert", "severity", "channel", "subchannel", "start", "end"]
    assert list(alert.values())[:4] == ["PaymentChannelDegraded", "critical", SPECIAL_CHARACTER_CHANNEL, ""]
    assert START_TIME + 400 < alert["start"] < reference["start"]
    assert alert["end"] == result["end"] == START_TIME + 620
    assert (result["events"], result["left_out"], result["rejected"]) == (18000, 2, 2)
    assert "line 1: a replay needs `time`" in process.stderr
    assert "line 2: order_id is empty" in process.stderr
    assert redis.client.dbsize() == 0
    html = html_file.read_text()
    assert "&lt;b&gt;&#34;支付" in html
    assert html.count('class="rate" d="M') == html.count('class="threshold" d="M') == 3


def test_a_masked_channel_is_evaluated(tmp_path):
    channel = "2088102146225135"
    events = generate_events(channel, lambda second: 0.97 if second < 120 else 0, duration_seconds=240)
    [alert] = json.loads(run_backtest(write_events_file(tmp_path, events), "--format", "json").stdout)["alerts"]
    assert (alert["alert"], alert["channel"]) == ("PaymentChannelDegraded", mask_name(channel))


def test_history_shows_that_a_steady_ratio_is_a_degradation(tmp_path):
    events_file = write_events_file(tmp_path, generate_events("c", lambda _: 0.7))
    history_file = tmp_path / "hours.csv"
    lines = [
        f"{START_TIME - age_hours * HOUR},{channel},34200,1800\n"
        for age_hours in range(1, 200)
        for channel in ("c", "absent")
    ]
    history_file.write_text("hour,channel,success,fail\n" + "".join(lines))
    assert "PaymentChannelDegraded" not in run_backtest(events_file).stdout
    process = run_backtest(events_file, "--history", history_file)
    assert "PaymentChannelDegraded" in process.stdout
    assert "to the end" in process.stdout
    assert "absent" not in process.stdout
    assert "Hours of history loaded: 398." in process.stderr


def test_a_config_with_order_lookup_and_a_channel_that_the_file_lacks(tmp_path):
    config_file = tmp_path / "payrate.yml"
    config_file.write_text('channels: {absent: {}}\norder_lookup: {url: "https://orders.example/{order_id}"}')
    events_file = write_events_file(tmp_path, generate_events("c", lambda _: 1, duration_seconds=20))
    assert "No alert would have fired" in run_backtest(events_file, "--config.file", config_file).stdout


def test_a_dimension_that_only_failures_carry_is_reported(tmp_path):
    config_file = tmp_path / "payrate.yml"
    config_file.write_text("dimensions: [issuer]\namounts: {currency: USD}")
    events = [
        event | {"amount": 1, "issuer": "a" if event["status"] == "fail" else None}
        for event in generate_events("c", lambda _: 0.95)
    ]
    output = run_backtest(write_events_file(tmp_path, events), "--config.file", config_file).stdout
    assert "PaymentFieldOnlyOnFailures" in output


def load_events(directory, queue, events):
    with open_records(write_events_file(directory, events)) as records:
        queue.load_records(records, lambda _: None)


def plan_time_ranges(directory, event_times):
    """`event_times` has (result time, arrival time) pairs. They and the result are in seconds since START_TIME."""
    events = [
        make_event(1, "fail", START_TIME + result_time, received=START_TIME + arrival_time)
        for result_time, arrival_time in event_times
    ]
    with ArrivalQueue(Config(), ImportErrorSummary()) as queue:
        load_events(directory, queue, events)
        return [(start - START_TIME, end - START_TIME) for start, end in queue.plan_time_ranges()]


def test_an_ignored_event_needs_no_time_and_does_not_extend_the_replay(tmp_path):
    events = [make_event(1, "ignore"), make_event(1, "ignore", START_TIME - 9000), make_event(1, "fail", START_TIME)]
    error_summary = ImportErrorSummary()
    with ArrivalQueue(Config(), error_summary) as queue:
        load_events(tmp_path, queue, events)
        assert queue.plan_time_ranges() == [(START_TIME, START_TIME)]
    assert error_summary.rejected_count == 0
    assert queue.ignored_event_count == 2


def test_a_long_gap_is_shortened(tmp_path):
    event_times = [(time, time) for start in (0, 90 * DAY) for time in range(start, start + 101)]
    assert plan_time_ranges(tmp_path, event_times) == [(0, 1000), (90 * DAY, 90 * DAY + 100)]


def test_late_deliveries_are_excluded_but_a_constant_delay_is_replayed(tmp_path):
    punctual_times = [(time, time) for time in range(601)]
    assert plan_time_ranges(tmp_path, [*punctual_times, (590, 1200), (595, 2400)]) == [(0, 600)]
    assert plan_time_ranges(tmp_path, [(time, time + 360) for time in range(601)]) == [(360, 960)]


def test_promtool_is_the_only_executable_that_is_needed(tmp_path):
    events_file = write_events_file(tmp_path, generate_events("c", lambda _: 0, duration_seconds=120))
    assert "payrate: promtool is not installed" in run_backtest(events_file, PATH=str(tmp_path)).stderr
    (tmp_path / "promtool").symlink_to(shutil.which("promtool"))
    assert "PaymentChannelDegraded" in run_backtest(events_file, PATH=str(tmp_path)).stdout


def test_invalid_input_is_rejected(tmp_path):
    events_file = tmp_path / "events.csv"
    header = "order_id,channel,status,time\n"
    events_file.write_text(f"{header}1,c,fail,2027-01-02 09:00\n")
    assert "line 2: time '2027-01-02 09:00' has no offset" in run_backtest(events_file).stderr
    assert "would overwrite" in run_backtest(events_file, "--html", events_file).stderr
    events_file.write_text(header + "".join(f"{index},c,fail,{START_TIME + index * 3000}\n" for index in range(300)))
    assert "raise --longest" in run_backtest(events_file, "--longest=8d").stderr
