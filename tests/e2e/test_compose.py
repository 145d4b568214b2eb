"""docker-compose.yml without a Docker engine: each service's command runs on loopback, with directories as volumes."""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlencode

import pytest
import redis
import yaml

from exporter.config.loader import load_config
from tests.support.commands import PAYRATE_COMMAND, run_payrate
from tests.support.http_client import send_request
from tests.support.paths import REPOSITORY_ROOT
from tests.support.polling import wait_until
from tests.support.ports import find_free_port
from tests.support.process import ServerProcess

pytestmark = pytest.mark.integration

SERVICES = yaml.safe_load((REPOSITORY_ROOT / "docker-compose.yml").read_text())["services"]
DOCKERFILE = (REPOSITORY_ROOT / "Dockerfile").read_text()
PORTS = {"sidecar": 9810, "exporter": 9810, "prometheus": 9090, "alertmanager": 9093}


def get_mounts(service_name):
    """Returns the volume name or host path, by path in the container."""
    mounts = (mount.split(":") for mount in SERVICES[service_name]["volumes"])
    return {target: source for source, target, *_ in mounts}


class ComposeHost:
    """Translates container paths and addresses to local ones."""

    def __init__(self, directory):
        self.directory = directory
        self.addresses = {service_name: f"127.0.0.1:{find_free_port()}" for service_name in PORTS}
        for service_name in SERVICES:
            for source in get_mounts(service_name).values():
                (directory / source).parent.mkdir(exist_ok=True)
                if source.startswith("."):
                    shutil.copy(REPOSITORY_ROOT / source, directory / source)
                else:
                    (directory / source).mkdir(exist_ok=True)

    def translate_addresses(self, text):
        for service_name, port in PORTS.items():
            text = text.replace(f"{service_name}:{port}", self.addresses[service_name])
        return text

    def translate_argument(self, service_name, argument):
        """Fails on a path that the service does not mount."""
        path_match = re.fullmatch(r"(?P<prefix>|[\w.-]+=|unix://)(?P<path>/.*)", argument)
        if not path_match:
            return self.translate_addresses(argument)
        path = Path(path_match["path"])
        mounts = get_mounts(service_name)
        [target] = [target for target in mounts if path.is_relative_to(target)]
        return f"{path_match['prefix']}{self.directory / mounts[target] / path.relative_to(target)}"

    def translate_command(self, service_name, command=None):
        """`command` is a string or a list, and defaults to the service's."""
        command = command or SERVICES[service_name]["command"]
        arguments = command.split() if isinstance(command, str) else command
        return [self.translate_argument(service_name, argument) for argument in arguments]

    def get_environment(self, service_name):
        environment = SERVICES[service_name].get("environment", {})
        return {key: self.translate_argument(service_name, value) for key, value in environment.items()}

    def run_init(self):
        _, script = self.translate_command("init", SERVICES["init"]["entrypoint"])
        command = [sys.executable, script, *self.translate_command("init")]
        return subprocess.run(command, capture_output=True, text=True, timeout=90)

    def read_secrets(self):
        return {path.name: path.read_text().strip() for path in self.directory.glob("secrets/*") if not path.suffix}

    def start_service(self, service_name, *program):
        host = self
        address = self.addresses.get(service_name)

        class ComposeService(ServerProcess):
            url = f"http://{address}"

            def is_up(self):
                if healthcheck := SERVICES[service_name].get("healthcheck"):
                    check_command = host.translate_command(service_name, healthcheck["test"][1:])
                    return subprocess.run(check_command, capture_output=True).returncode == 0
                return not address or super().is_up()

        command = [*program, *self.translate_command(service_name)]
        if address:
            command.append(f"--web.listen-address={address}")
        return ComposeService(command, self.directory / f"{service_name}.log", self.get_environment(service_name))


@pytest.fixture
def host():
    # pytest's temporary paths can be too long for a Unix socket.
    with TemporaryDirectory() as directory:
        yield ComposeHost(Path(directory))


@pytest.mark.parametrize(("flags", "excluded_services"), [([], {"demo"}), (["--profile", "demo"], set())])
def test_compose_accepts_the_file(flags, excluded_services):
    compose = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    command = [*compose, "--file", REPOSITORY_ROOT / "docker-compose.yml", *flags, "config", "--services"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr
    assert set(result.stdout.split()) == set(SERVICES) - excluded_services


def test_ports_are_published_on_loopback_only():
    published_ports = {name: service["ports"] for name, service in SERVICES.items() if "ports" in service}
    expected = {"sidecar": 9810, "prometheus": 9090, "alertmanager": 9093, "grafana": 3000}
    assert published_ports == {name: [f"127.0.0.1:{port}:{port}"] for name, port in expected.items()}
    assert {service.get("network_mode") for service in SERVICES.values()} == {None, "none"}
    assert f"PAYRATE_WEB_LISTEN_ADDRESS=0.0.0.0:{PORTS['exporter']}" in DOCKERFILE


def test_the_image_is_not_root_and_can_write_its_volumes():
    assert re.findall(r"^USER (.*)", DOCKERFILE, re.M) == ["65534:65534"]
    install_arguments = re.search(r"^RUN install -d .*", DOCKERFILE, re.M)[0].split()
    assert {target for target, source in get_mounts("init").items() if not source.startswith(".")} <= set(
        install_arguments
    )


def test_credentials_are_random_private_and_persistent(host, tmp_path):
    other_host = ComposeHost(tmp_path)
    output = host.run_init().stdout
    initial_secrets = host.read_secrets()
    assert (host.run_init().returncode, other_host.run_init().returncode) == (0, 0)
    assert host.read_secrets() == initial_secrets
    assert len({*initial_secrets.values(), *other_host.read_secrets().values()}) == 8
    assert not [secret for secret in initial_secrets.values() if secret in output]
    assert [path.name for path in host.directory.glob("secrets/*") if path.stat().st_mode & 0o077] == ["grafana"]


@pytest.mark.parametrize("text", ["", "statuses: {success: [00]}\nStack: {replica_labels: [pod]}\ncredentials:\n"])
def test_init_extends_the_user_config_and_preserves_its_values(host, text):
    (host.directory / "payrate.yml").write_text(text)
    assert host.run_init().stderr == ""
    user_config = load_config(host.directory / "payrate.yml")
    merged_config = load_config(host.directory / "secrets/payrate.yml")
    assert (merged_config.statuses, merged_config.stack.replica_labels) == (
        user_config.statuses,
        user_config.stack.replica_labels,
    )
    assert merged_config.credentials.send == [host.read_secrets()["send"]]
    assert merged_config.stack.exporters == ["exporter:9810", "sidecar:9810"]


def test_init_reports_the_line_of_a_validation_error(host):
    (host.directory / "payrate.yml").write_text("# one\n# two\nchanels: {}\n")
    result = host.run_init()
    assert result.returncode == 1
    assert "payrate.yml:3: chanels: unknown key" in result.stderr


def test_grafana_provisioning_paths_exist(host):
    assert host.run_init().returncode == 0
    paths = {key: Path(value) for key, value in host.get_environment("grafana").items()}
    assert [key for key, path in paths.items() if not path.exists()] == []
    provisioning = paths["GF_PATHS_PROVISIONING"]
    (source,) = yaml.safe_load((provisioning / "datasources/payrate.yml").read_text())["datasources"]
    (provider,) = yaml.safe_load((provisioning / "dashboards/payrate.yml").read_text())["providers"]
    assert source["url"] == "http://prometheus:9090"
    assert (Path(provider["options"]["path"]) / "overview.json").is_file()
    # The provider's path is the one in the init container.
    assert get_mounts("grafana")["/payrate/generated"] == get_mounts("init")["/payrate/generated"]


def test_service_commands_deliver_demo_traffic_to_prometheus(host, exit_stack):
    # The checkout's payrate.yml may have real receivers, which a test must not notify.
    (host.directory / "payrate.yml").write_text("")
    assert host.run_init().returncode == 0
    for file in host.directory.glob("generated/*.yml"):
        file.write_text(host.translate_addresses(file.read_text()))
    programs = {
        "redis": [],
        "sidecar": PAYRATE_COMMAND,
        "exporter": PAYRATE_COMMAND,
        "alertmanager": [shutil.which("alertmanager") or "prometheus-alertmanager"],
        "prometheus": ["prometheus"],
        "demo": PAYRATE_COMMAND,
    }
    assert {*programs, "init", "grafana"} == set(SERVICES)
    urls = {
        name: exit_stack.enter_context(host.start_service(name, *program)).url for name, program in programs.items()
    }

    query = urlencode({"query": 'payrate_orders{channel="alipay_online",outcome="success"} > 0'})
    assert wait_until(
        lambda: send_request(f"{urls['prometheus']}/api/v1/query?{query}").json()["data"]["result"], timeout_seconds=90
    )
    assert host.addresses["alertmanager"] in send_request(f"{urls['prometheus']}/api/v1/alertmanagers").text
    event = {"order_id": "A1", "channel": "mine", "status": "success"}
    for secret, status in (("read", 401), ("send", 200)):
        headers = {"Authorization": f"Bearer {host.read_secrets()[secret]}"}
        assert send_request(f"{urls['sidecar']}/api/v1/events", event, headers).status == status
    for path in ("/", "/report"):
        read_headers = {"Authorization": f"Bearer {host.read_secrets()['read']}"}
        assert [send_request(urls["sidecar"] + path, headers=headers).status for headers in ({}, read_headers)] == [
            401,
            200,
        ]
    query = urlencode({"query": "payrate_build_info"})
    wait_until(lambda: len(send_request(f"{urls['prometheus']}/api/v1/query?{query}").json()["data"]["result"]) == 2)
    environment = host.get_environment("sidecar")
    assert "mine" in run_payrate("status", env=environment).stdout
    with redis.from_url(environment["PAYRATE_REDIS_URL"], decode_responses=True, protocol=2) as client:
        settings = client.config_get("*")
    assert [settings[key] for key in ("appendonly", "maxmemory-policy", "port")] == ["yes", "noeviction", "0"]
