"""`payrate send` and `payrate explain` on real Redis."""

import gzip
import json
import subprocess
import time

import pytest

from tests.support.commands import PAYRATE_COMMAND
from tests.support.harness import make_event
from tests.support.polling import wait_until

CONFIG = """
sources:
  export:
    timezone: UTC
    fields: {order_id: 订单号, channel: {value: c}, status: Result.Code, time: Paid At}
    statuses: {success: ["00"], fail: ["91"]}
"""


@pytest.fixture
def run_command(redis, tmp_path):
    (tmp_path / "config.yml").write_text(CONFIG)

    def run_command(*arguments, text=""):
        command = [*PAYRATE_COMMAND, *arguments, "--redis.url", redis.url, "--config.file", tmp_path / "config.yml"]
        return subprocess.run(command, input=text, capture_output=True, text=True, timeout=60)

    return run_command


def format_json_lines(*events):
    return "".join(json.dumps(event) + "\n" for event in events)


def test_sending_a_file_twice_counts_each_event_once(run_command, start_payrate, tmp_path):
    now = int(time.time())
    text = format_json_lines(
        *(make_event(number, "fail" if number % 4 else "success", now) for number in range(12_000)),
        {},
        make_event("X", "new", now),
    )
    (tmp_path / "e.gz").write_bytes(gzip.compress(text.encode()))
    for _ in range(2):
        result = run_command("send", tmp_path / "e.gz", "--format", "json")
        summary = json.loads(result.stdout)
        assert (result.returncode, summary["accepted"], summary["unrecognized"]) == (1, 12_001, {"new": 1})
        assert [error["line"] for error in summary["errors"]] == [12_001]
        assert "line 12001" in result.stderr
    assert start_payrate().scrape_metrics().get_order_counts("c") == {"success": 3000, "fail": 9000, "unknown": 1}


def test_the_summary_of_too_old_events_suggests_learn(run_command):
    old_event = format_json_lines(make_event("A", "success", int(time.time()) - 4 * 86400))
    result = run_command("send", "-", text=old_event)
    assert result.returncode == 1
    assert "1 too old" in result.stdout
    assert "payrate learn" in result.stderr
    assert run_command("send", "-", text=old_event + format_json_lines(make_event("B", "success"))).returncode == 0


@pytest.mark.parametrize(
    "chunks",
    [
        [format_json_lines(make_event("A", "success")), format_json_lines(make_event("B", "success"))],
        ["Export\n", "order_id,channel,status\nA,c,success\n\n", "B,c,success\n"],
        ["[\n", json.dumps(make_event("A", "success"), indent=1), "," + json.dumps(make_event("B", "success"))],
    ],
)
def test_events_from_a_pipe_are_written_before_it_closes(redis, chunks):
    command = [*PAYRATE_COMMAND, "send", "-", "--redis.url", redis.url]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        try:
            for count, chunk in enumerate(chunks, 3 - len(chunks)):
                process.stdin.write(chunk.encode())
                wait_until(lambda count=count: redis.client.zcard("pay:result:c:success") == count)
        finally:
            process.terminate()
        assert process.wait(20) == 130
        assert b"accepted" in process.stdout.read()


def test_events_before_a_fatal_error_are_stored_and_reported(run_command, redis):
    result = run_command("send", "-", text='order_id,channel,status\nA,c,success\n"B,c,fail\nC,c,fail\n')
    assert result.returncode == 1
    assert "1 accepted" in result.stdout
    assert "line 3: a quote" in result.stderr
    assert redis.client.zcard("pay:result:c:success") == 1


def build_csv_export(age_seconds):
    paid_at = time.strftime("%Y/%m/%d %H:%M:%S", time.gmtime(time.time() - age_seconds))
    return f"Title\n订单号;result code;PAID_AT;Success\n007;00;{paid_at};1\n7;91;{paid_at};0\n1.2E+17;00;{paid_at};1\n"


def test_a_source_maps_the_columns_for_each_command(run_command, redis):
    result = run_command("send", "-", "--source", "export", text=build_csv_export(5))
    assert "2 accepted" in result.stdout
    assert "line 5: a spreadsheet has rounded" in result.stderr
    assert redis.client.zrange("pay:result:c:success", 0, -1) == ["007"]
    learned = json.loads(
        run_command("learn", "-", "--source", "export", "--format", "json", text=build_csv_export(86400)).stdout
    )
    assert (learned["loaded_hours"], learned["rejected_rows"]) == (1, 1)
    replayed = json.loads(
        run_command("backtest", "-", "--source", "export", "--format", "json", text=build_csv_export(86400)).stdout
    )
    assert (replayed["events"], replayed["rejected"]) == (2, 1)
    assert (
        "no column is named Result.Code"
        in run_command("send", "-", "--source", "export", text="订单号,x\n1,2\n").stderr
    )
    assert "it has export" in run_command("send", "-", "--source", "other").stderr


def test_explain_writes_nothing(run_command, redis):
    result = run_command("explain", "--source", "export", text=build_csv_export(4 * 86400))
    assert result.returncode == 1
    assert not redis.client.keys()
    for expected_text in (
        "line 3: success",
        "from Result.Code",
        "sources.export",
        "not be counted",
        "line 5: rejected",
    ):
        assert expected_text in result.stdout
    assert "in a file only" in run_command("explain", text='{"orderId": 1, "channel": "c", "status": "fail"}').stdout
    message = json.dumps(make_event("A", "fail", "1/2/2027"))
    [explanation] = json.loads(run_command("explain", message, "--format", "json").stdout)["events"]
    assert "day first or month first" in explanation["rejected"]
