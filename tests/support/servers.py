"""Redis, etcd, payrate, Prometheus and Alertmanager, as processes that listen on loopback."""

from base64 import b64decode, b64encode
from urllib.parse import urlencode

import redis
import yaml
from prometheus_client.parser import text_string_to_metric_families
from redis.backoff import NoBackoff
from redis.retry import Retry

from exporter.generate.command_lines import build_alertmanager_command, build_prometheus_command
from tests.support.commands import PAYRATE_COMMAND, run_payrate
from tests.support.http_client import send_request
from tests.support.ports import find_free_port
from tests.support.process import ServerProcess
from tests.support.samples import Samples


def create_redis_client(port, **options):
    """Retries once, so that the client survives a restart of the server."""
    return redis.Redis("127.0.0.1", port, decode_responses=True, protocol=2, retry=Retry(NoBackoff(), 1), **options)


class Redis(ServerProcess):
    def __init__(self, directory, *flags):
        self.port = find_free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = create_redis_client(self.port)
        command = ["redis-server", "--bind", "127.0.0.1", "--port", self.port, "--save", "", "--dir", directory]
        super().__init__([*command, *flags], directory / f"redis-{self.port}.log")

    def is_up(self):
        return self.client.ping()


class Etcd(ServerProcess):
    def __init__(self, directory):
        self.url = f"http://127.0.0.1:{find_free_port()}"
        peer_url = f"http://127.0.0.1:{find_free_port()}"
        flags = {
            "data-dir": directory / "etcd",
            "listen-client-urls": self.url,
            "advertise-client-urls": self.url,
            "listen-peer-urls": peer_url,
            "initial-advertise-peer-urls": peer_url,
            "initial-cluster": f"default={peer_url}",
        }
        command = ["etcd", *(f"--{name}={value}" for name, value in flags.items())]
        super().__init__(command, directory / "etcd.log")

    def is_up(self):
        return send_request(f"{self.url}/health").status == 200

    def get_value(self, key):
        """Returns the value as text, or None if `key` does not exist."""
        response = send_request(f"{self.url}/v3/kv/range", {"key": b64encode(key.encode()).decode()})
        entries = response.json().get("kvs")
        return b64decode(entries[0]["value"]).decode() if entries else None


class Payrate(ServerProcess):
    """`payrate serve`. `config` is a dict or YAML text. Without a `redis_url`, it starts its embedded Redis."""

    def __init__(self, directory, redis_url=None, config=None, flags=(), host="127.0.0.1", env=None, port=None):
        self.port = port or find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.config_file = directory / f"payrate-{self.port}.yml"
        self.write_config(config or {})
        self.flags = [f"--config.file={self.config_file}"]
        if redis_url:
            self.flags.append(f"--redis.url={redis_url}")
        command = [*PAYRATE_COMMAND, "serve", f"--web.listen-address={host}:{self.port}", *self.flags, *flags]
        super().__init__(command, directory / f"payrate-{self.port}.log", env)

    def write_config(self, config):
        self.config_file.write_text(config if isinstance(config, str) else yaml.safe_dump(config))

    def is_up(self):
        return send_request(f"{self.url}/-/healthy").status == 200

    def post_events(self, events, headers=None):
        return send_request(f"{self.url}/api/v1/events", events, headers)

    def scrape_metrics(self, headers=None):
        response = send_request(f"{self.url}/metrics", headers=headers)
        return Samples.from_families(text_string_to_metric_families(response.text))

    def run_command(self, *arguments, **options):
        """Runs another payrate command with this server's config file, Redis and environment."""
        return run_payrate(*arguments, *self.flags, env=self.env, **options)


class Prometheus(ServerProcess):
    """`directory` is the output of `payrate generate`."""

    def __init__(self, directory, port=None):
        port = port or find_free_port()
        self.url = f"http://127.0.0.1:{port}"
        super().__init__(build_prometheus_command(directory, port), directory / "prometheus.log")

    def run_query(self, expression):
        """Returns (labels, value) for each series of an instant query."""
        response = send_request(f"{self.url}/api/v1/query?{urlencode({'query': expression})}").json()
        assert response["status"] == "success", response
        return [(series["metric"], float(series["value"][1])) for series in response["data"]["result"]]

    def get_rule_errors(self):
        groups = send_request(f"{self.url}/api/v1/rules").json()["data"]["groups"]
        return [rule["lastError"] for group in groups for rule in group["rules"] if rule.get("lastError")]


class Alertmanager(ServerProcess):
    """`directory` is the output of `payrate generate`."""

    def __init__(self, directory, port):
        self.url = f"http://127.0.0.1:{port}"
        super().__init__(build_alertmanager_command(directory, port), directory / "alertmanager.log")
