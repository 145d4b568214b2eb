"""The wheel, built from the Docker build context and installed in an environment without access to the checkout."""

import shutil
import subprocess
import sys

import pytest

from tests.support.http_client import send_request
from tests.support.paths import REPOSITORY_ROOT
from tests.support.ports import find_free_port
from tests.support.process import ServerProcess

pytestmark = [pytest.mark.integration, pytest.mark.xdist_group("packaging")]

COMMAND_TIMEOUT_SECONDS = 600


def run_command(*command, cwd=None):
    result = subprocess.run(command, capture_output=True, text=True, timeout=COMMAND_TIMEOUT_SECONDS, cwd=cwd)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def read_files(directory, pattern):
    return {path.name: path.read_bytes() for path in directory.glob(pattern)}


def copy_build_context(destination):
    patterns = (REPOSITORY_ROOT / ".dockerignore").read_text().splitlines()
    included_names = [pattern.removeprefix("!") for pattern in patterns if pattern.startswith("!")]
    for name in included_names:
        path = REPOSITORY_ROOT / name
        if path.is_dir():
            shutil.copytree(path, destination / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(path, destination / name)


@pytest.fixture(scope="module")
def bin_directory(tmp_path_factory):
    """Returns the bin directory of an environment that has the wheel and its declared dependencies only."""
    source_directory = tmp_path_factory.mktemp("source")
    venv_directory = tmp_path_factory.mktemp("venv")
    copy_build_context(source_directory)
    run_command(
        sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", source_directory / "dist", source_directory
    )
    run_command(sys.executable, "-m", "venv", "--without-pip", venv_directory)
    run_command(
        sys.executable,
        "-m",
        "pip",
        "--python",
        venv_directory,
        "install",
        "--no-compile",
        *(source_directory / "dist").iterdir(),
    )
    shutil.rmtree(source_directory)
    return venv_directory / "bin"


def test_serve_counts_an_event_and_serves_the_runbooks(bin_directory, redis, tmp_path):
    address = f"127.0.0.1:{find_free_port()}"

    class InstalledServer(ServerProcess):
        url = f"http://{address}"

    command = [bin_directory / "payrate", "serve", f"--web.listen-address={address}", f"--redis.url={redis.url}"]
    with InstalledServer(command, tmp_path / "log", cwd=tmp_path) as server:
        event = {"order_id": "A1", "channel": "alipay_online", "status": "TRADE_SUCCESS"}
        assert send_request(f"{server.url}/api/v1/events", event).json()["accepted"] == 1
        metrics = send_request(f"{server.url}/metrics").text
        assert 'payrate_orders{channel="alipay_online",outcome="success",subchannel="",window="5m"} 1.0' in metrics
        runbooks = read_files(REPOSITORY_ROOT / "docs/runbooks", "*.md")
        assert "PaymentChannelDegraded.md" in runbooks
        assert {name: send_request(f"{server.url}/runbooks/{name}").body for name in runbooks} == runbooks


def test_generate_writes_rules_and_dashboards_without_the_grafana_sdk(bin_directory, tmp_path):
    assert not list(bin_directory.parent.glob("lib/*/site-packages/grafana*"))
    run_command(bin_directory / "payrate", "generate", "--out", "out", cwd=tmp_path)
    dashboards = read_files(tmp_path / "out/dashboards", "*")
    assert "overview.json" in dashboards
    assert dashboards == read_files(REPOSITORY_ROOT / "dashboards", "*.json")
    assert read_files(tmp_path / "out/rules", "*") == read_files(REPOSITORY_ROOT / "alert_rules", "*.yml")
