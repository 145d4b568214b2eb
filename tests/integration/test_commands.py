"""The `payrate` commands, run as processes."""

import json
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from pathlib import Path

import pytest
import redis as redis_py

from tests.support.commands import PAYRATE_COMMAND, create_state_directory, run_payrate
from tests.support.harness import make_event
from tests.support.http_client import send_request
from tests.support.polling import wait_until
from tests.support.ports import find_free_port
from tests.support.process import ServerProcess

pytestmark = pytest.mark.integration


@pytest.fixture
def state_env():
    with create_state_directory() as env:
        yield env


def get_embedded_redis_pid(state_env):
    with redis_py.Redis(unix_socket_path=f"{state_env['XDG_STATE_HOME']}/payrate/redis.sock") as client:
        return client.info()["process_id"]


def test_the_embedded_redis_is_discovered_persisted_and_stopped(state_env, start_payrate):
    server = start_payrate(redis_url=None, env=state_env)
    server.post_events([make_event("A", "success", subchannel="s"), make_event("B", "fail", channel="worst\x1b[2J")])
    redis_pid = get_embedded_redis_pid(state_env)
    assert server.stop() == 0
    with pytest.raises(ProcessLookupError):
        os.kill(redis_pid, 0)
    assert "start `payrate serve`" in server.run_command("status").stderr

    server.start()
    rows = json.loads(server.run_command("status", "--format", "json").stdout)["channels"]
    assert [(row["channel"], row["subchannel"], row["realtime"]) for row in rows] == [
        ("worst\x1b[2J", "", 0),
        ("c", "", 1),
        ("c", "s", 1),
    ]
    assert "worst\\x1b[2J" in server.run_command("status").stdout
    assert [line.split()[:2] for line in server.run_command("order", "A").stdout.splitlines()[1:]] == [["c", "s"]]
    assert server.run_command("order", "nowhere").returncode == 1


def test_order_prints_one_row_for_each_attempt_with_its_fields(start_payrate):
    server = start_payrate({"dimensions": ["issuer"], "amounts": {"currency": "USD"}})
    failure = make_event("A", "fail", attempt_id=1, subchannel="bank", reason="TIMEOUT", issuer="hdfc", latency_ms=0)
    server.post_events([failure, make_event("A", "success", attempt_id=2, amount="12.50")])
    _, failure_line, success_line = (line.split() for line in server.run_command("order", "A").stdout.splitlines())
    assert failure_line[:4] + failure_line[-4:] == ["c", "bank", "1", "fail", "TIMEOUT", "0", "ms", "issuer=hdfc"]
    assert success_line[:3] + success_line[-2:] == ["c", "2", "success", "12.5", "USD"]
    items = json.loads(server.run_command("order", "A", "--format=json").stdout)["counted"]
    assert [(item["subchannel"], item["attempt_id"]) for item in items] == [("", "1"), ("", "2"), ("bank", "1")]


def test_a_paused_orphan_is_waited_for_and_a_paused_redis_is_stopped(state_env, start_payrate):
    server = start_payrate(redis_url=None, env=state_env, flags=["--role=ingest"])
    server.post_events(make_event("A", "success"))
    orphan_pid = get_embedded_redis_pid(state_env)
    server.kill()
    os.kill(orphan_pid, signal.SIGSTOP)
    with ThreadPoolExecutor() as pool:
        try:
            start_future = pool.submit(server.start)
            wait_until(lambda: "waiting for the orphaned Redis" in server.log_file.read_text())
            assert not start_future.done()
        finally:
            os.kill(orphan_pid, signal.SIGCONT)
        start_future.result()
    assert server.run_command("order", "A").returncode == 0 and get_embedded_redis_pid(state_env) != orphan_pid
    os.kill(get_embedded_redis_pid(state_env), signal.SIGSTOP)
    assert server.stop() == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["serve", "--web.listen-address=0.0.0.0:0"], "--redis.url is required"),
        (["serve", "--web.listen-address=9810"], "not HOST:PORT"),
        (["status", "--redis.url=localhost"], "must look like redis://"),
        (["status", "--redis.url=redis://127.0.0.1:1/0?ssl=true"], "must begin with rediss://"),
        (["status", "--window=5"], "write it like 15s"),
        (["order", "\udcff"], "argument ID"),
        (["--config.file=nowhere.yml", "check"], "nowhere.yml: No such file"),
        (["check", "--log.level=loud"], "not one of debug"),
    ],
)
def test_invalid_arguments_are_reported_without_a_traceback(arguments, message):
    result = run_payrate(*arguments)
    assert result.returncode and message in result.stderr and "Traceback" not in result.stderr


def test_a_state_directory_that_cannot_be_created_is_reported():
    result = run_payrate("serve", "--web.listen-address=127.0.0.1:0", env={"XDG_STATE_HOME": os.devnull})
    assert result.returncode == 1 and result.stderr.startswith("payrate: ") and os.devnull in result.stderr


def test_a_port_in_use_is_reported(start_payrate):
    server = start_payrate()
    result = server.run_command("serve", f"--web.listen-address=127.0.0.1:{server.port}")
    assert "Address already in use" in result.stderr


def test_check_validates_settings_with_the_kafka_client(tmp_path):
    file = tmp_path / "payrate.yml"
    file.write_text("sources: {k: {kafka: {brokers: ['127.0.0.1:1'], topics: [t], settings: {sasl.usernme: x}}}}")
    result = run_payrate("check", file, "--format=json")
    assert result.returncode == 1 and "sasl.usernme" in json.loads(result.stdout)["error"]


def test_check_validates_receivers_with_alertmanager(tmp_path):
    file = tmp_path / "payrate.yml"
    file.write_text("owners: {o: {webhook_configs: [{url: 'http://127.0.0.1:1/'}]}}")
    assert json.loads(run_payrate("check", "--format=json", env={"PAYRATE_CONFIG_FILE": str(file)}).stdout)["valid"]
    file.write_text("owners: {o: {webhook_configs: [{uri: 'http://127.0.0.1:1/hunter2'}]}}")
    result = run_payrate("check", file)
    assert result.returncode == 1 and "uri" in result.stderr and "hunter2" not in result.stderr


def test_the_demo_runs_with_no_server_installed(tmp_path, exit_stack):
    class Demo(ServerProcess):
        url = f"http://127.0.0.1:{find_free_port()}"

    command = [*PAYRATE_COMMAND, "demo", f"--web.listen-address={Demo.url.removeprefix('http://')}"]
    demo = exit_stack.enter_context(Demo(command, tmp_path / "log", {"PATH": str(Path(sys.executable).parent)}))
    expected_series = 'payrate_success_ratio{caliber="realtime",channel="alipay_online"'
    wait_until(lambda: expected_series in send_request(f"{demo.url}/metrics").text)
    assert re.search(r'payrate_orders\{[^}]*subchannel="\w+"[^}]*\} [1-9]', send_request(f"{demo.url}/metrics").text)
    assert (demo.stop(), "is not installed" in demo.log_file.read_text()) == (0, True)


def test_a_command_without_a_config_uses_the_timezone_of_serve(start_payrate, redis, tmp_path):
    server = start_payrate({"timezone": "Asia/Kolkata"})
    wait_until(lambda: redis.client.exists("pay:timezone"))
    day = date.today() - timedelta(3)
    file = tmp_path / "counts.csv"
    file.write_text(f"hour,channel,success,fail\n{day} 00:00,c,90,10\n")
    assert server.run_command("learn", file).returncode == 0
    file.write_text(f"day,channel,success,fail\n{day},c,90,10\n")
    reconciliation = run_payrate("reconcile", file, "--repair", "--format=json", f"--redis.url={redis.url}")
    assert json.loads(reconciliation.stdout)["changes"] == []
    report = run_payrate("report", f"--to={day}", "--format=json", f"--redis.url={redis.url}")
    assert json.loads(report.stdout)["channels"][0]["orders"]["success"] == 90
    (tmp_path / "paris.yml").write_text("timezone: Europe/Paris")
    report = run_payrate("report", f"--config.file={tmp_path}/paris.yml", f"--redis.url={redis.url}")
    assert (report.returncode, "Europe/Paris" in report.stderr) == (1, True)


@pytest.mark.integration
def test_unbuffered_json_output_is_complete_after_a_short_write(tmp_path):
    events_file = tmp_path / "events.jsonl"
    events_file.write_text("".join(json.dumps(make_event(index, "success")) + "\n" for index in range(2000)))
    command = [sys.executable, "-u", "-m", "exporter", "explain", events_file, "--format", "json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0) as process:
        # The pipe is smaller than the output, so the process is now inside write(), which a stop cuts short.
        first_byte = process.stdout.read(1)
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        process.send_signal(signal.SIGCONT)
        output = first_byte + process.stdout.read()
    assert len(output) > 100_000
    assert json.loads(output)
