"""A payrate executable with its config, a frozen Redis and mock services."""

import csv
import json
import os
import re
import shlex
import subprocess
from contextlib import ExitStack, contextmanager

from prometheus_client.parser import text_string_to_metric_families

from tests.support.commands import COMMAND_TIMEOUT_SECONDS, PAYRATE_COMMAND
from tests.support.http_client import send_request
from tests.support.ports import find_free_port
from tests.support.process import ServerProcess
from tests.support.released import CAPTURE_TIME, CONFIG_DIRECTORY
from tests.support.released.fixture_files import load_fixture
from tests.support.released.frozen_redis import FrozenRedis
from tests.support.released.mock_services import MockServices
from tests.support.released.store_dump import restore_store

TOKENS = {role: f"{role}-test-token" for role in ("send", "read", "operate", "approver")}
# A failover's revision, the holder of a delivery's lease, and the version in the empty field of `failovers`.
RANDOM_TOKEN = re.compile(r'("(?:revision|holder|)": )"[0-9a-f]{16}"')
BYTE_ORDER_MARK = "\ufeff"


class Server(ServerProcess):
    def __init__(self, executable, directory, environment):
        address = f"127.0.0.1:{find_free_port()}"
        self.url = f"http://{address}"
        command = [*executable, "serve", f"--web.listen-address={address}"]
        super().__init__(command, directory / "payrate.log", environment)


class Deployment(ExitStack):
    """`executable` is the argument list that starts payrate. `config_name` is a file in CONFIG_DIRECTORY."""

    def __init__(self, executable, directory, config_name, timestamp=CAPTURE_TIME):
        super().__init__()
        self.executable = executable
        self.directory = directory
        self.server = None
        with ExitStack() as stack:
            self.mocks = stack.enter_context(MockServices())
            self.redis = stack.enter_context(FrozenRedis(directory, timestamp))
            self.push(stack.pop_all())
        self.callback(self.stop_server)
        self.placeholders = {self.mocks.address: "<mock address>"}
        self.environment = {
            "PAYRATE_CONFIG_FILE": str(CONFIG_DIRECTORY / config_name),
            "PAYRATE_REDIS_URL": self.redis.url,
            "MOCK_URL": self.mocks.url,
            "MOCK_ADDRESS": self.mocks.address,
            "TLS_DIRECTORY": str(directory),
            # The audit log names the OS user of a command.
            "LOGNAME": "operator",
            **{f"{role.upper()}_TOKEN": token for role, token in TOKENS.items()},
        }

    def start_server(self):
        self.server = Server(self.executable, self.directory, self.environment)

    def stop_server(self):
        if self.server:
            self.server.stop()
            self.server = None

    def start_command(self, command_line):
        return subprocess.Popen(
            [*self.executable, *shlex.split(command_line)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=os.environ | self.environment,
            cwd=CONFIG_DIRECTORY,
            encoding="utf-8",
        )

    def run_command(self, command_line, standard_input=""):
        """Returns the exit status and the parsed output. The format is JSON unless `command_line` names another."""
        if "--format" not in command_line:
            command_line += " --format json"
        with self.start_command(command_line) as process:
            try:
                output, errors = process.communicate(standard_input, timeout=COMMAND_TIMEOUT_SECONDS)
            finally:
                process.kill()
        print(errors, end="")  # pytest shows it with a failure
        return {"exit_status": process.returncode, "output": parse_output(output)}

    def send_request(self, path, body=None, role="read"):
        """Returns the HTTP status and the parsed body. With a `body` it is a POST."""
        response = send_request(self.server.url + path, body, {"Authorization": f"Bearer {TOKENS[role]}"})
        return {"http_status": response.status, "body": parse_output(response.text)}

    def scrape_metrics(self):
        """Returns `{family: {"type", "samples": {sample name: {labels: value}}}}`."""
        families = {}
        for family in text_string_to_metric_families(self.send_request("/metrics")["body"]):
            samples = {}
            for sample in family.samples:
                labels = ",".join(f"{name}={value}" for name, value in sorted(sample.labels.items()))
                samples.setdefault(sample.name, {})[labels] = float(sample.value)
            families[family.name] = {"type": family.type, "samples": samples}
        return families

    def normalize(self, value):
        """A copy of the JSON `value` with a placeholder for each random string."""
        text = RANDOM_TOKEN.sub(r'\1"<token>"', json.dumps(value))
        for random_text, placeholder in self.placeholders.items():
            text = text.replace(random_text, placeholder)
        return json.loads(text)


def parse_output(text):
    """JSON is parsed. So is a report's CSV, which starts with a byte order mark. Other text is returned as it is."""
    if text.startswith(BYTE_ORDER_MARK):
        return {"csv_rows": list(csv.DictReader(text.removeprefix(BYTE_ORDER_MARK).splitlines(keepends=True)))}
    try:
        return json.loads(text)
    except ValueError:
        return text


@contextmanager
def restore_main_store(directory, executable=PAYRATE_COMMAND):
    """Yields a Deployment on store.json, at CAPTURE_TIME. Its server is not started."""
    with Deployment(executable, directory, "main.yml") as deployment:
        restore_store(deployment.redis.client, load_fixture("store"))
        yield deployment


@contextmanager
def restore_sensitive_store(directory, executable=PAYRATE_COMMAND):
    """Yields a Deployment on sensitive_store.json, at CAPTURE_TIME. Its server is not started."""
    with Deployment(executable, directory, "minimal.yml") as deployment:
        restore_store(deployment.redis.client, load_fixture("sensitive_store"))
        yield deployment
