"""Redis over TLS, behind sentinels and as a cluster, each with the ACL user of docs/operations/redis.md."""

import re
import subprocess
from contextlib import ExitStack
from functools import partial
from urllib.parse import quote, urlencode

from redis.crc import key_slot

from exporter.storage.keys import escape_key_part
from tests.support.paths import REPOSITORY_ROOT
from tests.support.polling import wait_until
from tests.support.ports import find_free_port
from tests.support.process import ServerProcess
from tests.support.servers import Redis, create_redis_client

ADMIN_PASSWORD = "admin-secret"
PAYRATE_PASSWORD = "p@ss/w{o}rd:?#"
SENTINEL_PASSWORD = "sentinel+secret"
URL_CREDENTIALS = f"payrate:{quote(PAYRATE_PASSWORD, safe='')}@"
SLOT_COUNT = 16384
MIGRATE_TIMEOUT_MILLISECONDS = 30_000


def read_documented_acl_rules():
    manual = (REPOSITORY_ROOT / "docs" / "operations" / "redis.md").read_text()
    _, _, text_after_password = manual.partition(">PASSWORD")
    rules, _, _ = text_after_password.partition("```")
    return rules.split()


def create_certificates(directory):
    """Creates a CA, and one certificate for both client and server. Returns the TLS options of a Redis URL."""
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    for arguments in (
        "-subj /CN=ca -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign",
        "-subj /CN=redis -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key"
        " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ):
        subprocess.run(f"{command} {arguments}".split(), cwd=directory, check=True, capture_output=True)
    file_names = {"ssl_ca_certs": "ca.pem", "ssl_certfile": "cert.pem", "ssl_keyfile": "key.pem"}
    return {option: str(directory / name) for option, name in file_names.items()}


def compute_channel_slot(channel):
    return key_slot(escape_key_part(channel).encode())


class RedisNode(ServerProcess):
    """One server of a topology. `tls_options` is a result of `create_certificates`, or empty."""

    def __init__(self, directory, tls_options, *config_lines, is_sentinel=False, port=None):
        self.port = port or find_free_port()
        self.address = f"127.0.0.1:{self.port}"
        password = SENTINEL_PASSWORD if is_sentinel else ADMIN_PASSWORD
        config_file = directory / f"{self.port}.conf"
        command = ["redis-server", config_file]
        lines = ["bind 127.0.0.1", f"dir {directory}", f"requirepass {password}"]
        lines += self._build_listener_config(tls_options)
        if is_sentinel:
            command.append("--sentinel")
        else:
            lines += self._build_data_node_config()
        config_file.write_text("\n".join([*lines, *config_lines, ""]))
        self.client = create_redis_client(self.port, password=password, ssl=bool(tls_options), **tls_options)
        self.execute_command = self.client.execute_command
        super().__init__(command, directory / f"{self.port}.log")

    def _build_listener_config(self, tls_options):
        if not tls_options:
            return [f"port {self.port}"]
        return [
            "port 0",
            f"tls-port {self.port}",
            "tls-replication yes",
            "tls-cluster yes",
            f"tls-ca-cert-file {tls_options['ssl_ca_certs']}",
            f"tls-cert-file {tls_options['ssl_certfile']}",
            f"tls-key-file {tls_options['ssl_keyfile']}",
        ]

    def _build_data_node_config(self):
        return [
            'save ""',
            f"dbfilename {self.port}.rdb",
            f"masterauth {ADMIN_PASSWORD}",
            "repl-diskless-sync-delay 0",
            # One test uses `live` as a second `key_prefix`.
            f'user payrate on ">{PAYRATE_PASSWORD}" ~live:* {" ".join(read_documented_acl_rules())}',
        ]

    def is_up(self):
        return self.client.ping()

    def is_replicating(self):
        return self.client.info("replication").get("master_link_status") == "up"

    def __exit__(self, *_):
        self.kill()


class Topology(ExitStack):
    """A subclass's `start_nodes(**options)` sets `url` for payrate, and `client` for the test."""

    def __init__(self, directory, *, tls=False, **options):
        super().__init__()
        self.directory = directory
        self.tls_options = create_certificates(directory) if tls else {}
        try:
            self.start_nodes(**options)
        except BaseException:
            self.close()
            raise

    def start_node(self, *config_lines, **options):
        return self.enter_context(RedisNode(self.directory, self.tls_options, *config_lines, **options))

    def build_url(self, scheme_suffix, nodes, path="", **options):
        scheme = "rediss" if self.tls_options else "redis"
        addresses = ",".join(node.address for node in nodes)
        return f"{scheme}{scheme_suffix}://{URL_CREDENTIALS}{addresses}{path}?{urlencode(self.tls_options | options)}"


class SingleNodeTopology(Topology):
    def start_nodes(self):
        self.primary = self.start_node()
        self.client = self.primary.client
        self.url = self.build_url("", [self.primary])


class SentinelTopology(Topology):
    def start_nodes(self, sentinel_count=1):
        self.primary = self.start_node()
        self.replica = self.start_node(f"replicaof 127.0.0.1 {self.primary.port}")
        wait_until(self.replica.is_replicating)
        quorum = sentinel_count // 2 + 1
        config_lines = [
            f"sentinel monitor main 127.0.0.1 {self.primary.port} {quorum}",
            f"sentinel auth-pass main {ADMIN_PASSWORD}",
            "sentinel down-after-milliseconds main 60000",
        ]
        self.sentinels = [self.start_node(*config_lines, is_sentinel=True) for _ in range(sentinel_count)]
        self.client = self.primary.client
        self.url = self.build_url("+sentinel", self.sentinels, "/main/0", sentinel_password=SENTINEL_PASSWORD)


class ClusterTopology(Topology):
    def start_nodes(self, shard_count=3, *, is_durable=False):
        self.nodes = []
        self.slot_owners = [None] * SLOT_COUNT
        self._is_durable = is_durable
        for shard_index in range(shard_count):
            first_slot = SLOT_COUNT * shard_index // shard_count
            end_slot = SLOT_COUNT * (shard_index + 1) // shard_count
            node = self.add_node()
            node.execute_command("CLUSTER", "ADDSLOTS", *range(first_slot, end_slot))
            self.slot_owners[first_slot:end_slot] = [node] * (end_slot - first_slot)
        for node in self.nodes:
            wait_until(partial(self.has_full_coverage, node))
        self.client = _ClusterClientAdapter(self)
        self.url = self.build_url("+cluster", self.nodes)

    def add_node(self):
        port = find_free_port()
        config_lines = ["cluster-enabled yes", f"cluster-config-file {port}.nodes", "cluster-require-full-coverage no"]
        if self._is_durable:
            config_lines += ["appendonly yes", f"appendfilename {port}.aof"]
        node = self.start_node(*config_lines, port=port)
        node.id = node.execute_command("CLUSTER", "MYID")
        node.execute_command("CLUSTER", "SET-CONFIG-EPOCH", len(self.nodes) + 1)
        for peer in self.nodes:
            node.execute_command("CLUSTER", "MEET", "127.0.0.1", peer.port)
        self.nodes.append(node)
        return node

    def has_full_coverage(self, node):
        """Whether `node` reports that every slot is served."""
        info_lines = node.execute_command("CLUSTER", "INFO").split()
        return "cluster_state:ok" in info_lines and f"cluster_slots_ok:{SLOT_COUNT}" in info_lines

    def add_replica(self, primary):
        replica = self.add_node()
        wait_until(partial(self.has_full_coverage, replica))
        replica.execute_command("CLUSTER", "REPLICATE", primary.id)
        wait_until(replica.is_replicating)
        return replica

    def get_slot_owner(self, channel):
        return self.slot_owners[compute_channel_slot(channel)]

    def migrate_slot(self, channel, on_key_migrated=lambda: None):
        """Moves the slot of `channel` to the preceding node, one key at a time."""
        slot = compute_channel_slot(channel)
        source = self.slot_owners[slot]
        target = self.nodes[self.nodes.index(source) - 1]
        target.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
        source.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)
        database = 0
        while keys := source.execute_command("CLUSTER", "GETKEYSINSLOT", slot, 1):
            source.execute_command(
                "MIGRATE",
                "127.0.0.1",
                target.port,
                keys[0],
                database,
                MIGRATE_TIMEOUT_MILLISECONDS,
                "AUTH",
                ADMIN_PASSWORD,
            )
            on_key_migrated()
        for node in dict.fromkeys([target, source, *self.nodes]):
            node.execute_command("CLUSTER", "SETSLOT", slot, "NODE", target.id)
        self.slot_owners[slot] = target


class _ClusterClientAdapter:
    """Adds and removes hash tags, so that a test can use the key names of a standalone Redis."""

    _CHANNEL_KEY = re.compile(
        r"(pay:(?:result|confirmed|records|expiry|deferred|pages|ledger|daily|loaded|filed|too_old|counters|lookups"
        r"|doubts|reasons|declines):)([^/:]+)"
    )

    def __init__(self, cluster):
        self._cluster = cluster

    def flushall(self):
        for node in self._cluster.nodes:
            node.client.flushall()

    def keys(self, pattern="*", **options):
        tagged_keys = (key for node in self._cluster.nodes for key in node.client.scan_iter(pattern, **options))
        return [re.sub(r"\{pay\}:|[{}]", "", key) for key in tagged_keys if ":spare:" not in key]

    scan_iter = keys

    def exists(self, *keys):
        return sum(self._call_slot_owner("exists", key) for key in keys)

    def __getattr__(self, method_name):
        return partial(self._call_slot_owner, method_name)

    def _add_hash_tag(self, key):
        if self._CHANNEL_KEY.match(key):
            return self._CHANNEL_KEY.sub(r"\1{\2}", key)
        return key.replace("pay:", "pay:{pay}:", 1)

    def _call_slot_owner(self, method_name, key, *arguments, **options):
        tagged_key = self._add_hash_tag(key)
        node = self._cluster.slot_owners[key_slot(tagged_key.encode())]
        return getattr(node.client, method_name)(tagged_key, *arguments, **options)


# Each takes a directory, and returns a context manager.
TOPOLOGY_FACTORIES = frozendict(
    standalone=Redis, tls=partial(SingleNodeTopology, tls=True), sentinel=SentinelTopology, cluster=ClusterTopology
)
