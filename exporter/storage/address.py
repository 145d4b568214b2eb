"""Parses the Redis URL. No error message quotes the URL, which may contain a password."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from exporter.domain.errors import PayrateError

type NodeAddress = tuple[str, int]

_SCHEME = re.compile(
    r"(?:(?:redis|valkey)(?P<topology_tls>s?)[+-])?(?P<topology>sentinel|cluster)|(?:redis|valkey)(?P<tls>s?)|unix"
)
_DEFAULT_PORTS = frozendict({"sentinel": 26379, "cluster": 6379})
_TLS_OPTION_PREFIX = "ssl"
_TLS_FILE_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
URL_FORMAT_MESSAGE = (
    "--redis.url must look like redis://host:6379/0, unix:///path, redis+sentinel://host1:26379,host2:26379/mymaster/0 "
    "or redis+cluster://host1:6379,host2:6379; rediss in place of redis adds TLS. Percent-encode a password"
)


class RedisAddress(NamedTuple):
    topology: str  # `sentinel`, `cluster`, or empty for a standalone server.
    seeds: list[NodeAddress]
    primary_name: str  # The name under which the sentinels monitor the primary.
    # URLs for redis-py. Except for a standalone server, `{}` is a placeholder for a node's host and port.
    data_url: str
    sentinel_url: str


def format_address(node: NodeAddress) -> str:
    host, port = node
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def parse_address(url: str) -> RedisAddress:
    scheme, separator, remainder = url.strip().partition("://")
    if not separator:
        raise PayrateError(URL_FORMAT_MESSAGE)
    client_scheme, topology = _parse_scheme(scheme)
    location, _, query = remainder.partition("?")
    options = dict(parse_qsl(query))
    _validate_tls_options(options, client_scheme, topology)
    credentials, at_sign, hosts_and_path = location.rpartition("@")
    hosts, _, path = hosts_and_path.partition("/")
    if not topology:
        if "," in hosts:
            raise PayrateError(
                f"--redis.url has several hosts: begin it with {client_scheme}+sentinel:// "
                f"or {client_scheme}+cluster://"
            )
        return RedisAddress("", [], "", f"{client_scheme}://{remainder}", "")

    seeds = _parse_seeds(hosts, _DEFAULT_PORTS[topology])
    primary_name, database = _parse_path(path, topology)
    if not all(host for host, _ in seeds):
        raise PayrateError(URL_FORMAT_MESSAGE)
    sentinel_credentials = {name: options.pop(f"sentinel_{name}", "") for name in ("username", "password")}
    tls_options = {name: value for name, value in options.items() if name.startswith(_TLS_OPTION_PREFIX)}
    data_url = f"{client_scheme}://{quote(credentials, safe=':%')}{at_sign}{{}}/{database}?{urlencode(options)}"
    sentinel_url = f"{client_scheme}://{{}}?{urlencode(tls_options | sentinel_credentials)}"
    return RedisAddress(topology, seeds, primary_name, data_url, sentinel_url)


def _parse_scheme(scheme: str) -> tuple[str, str | None]:
    """Returns the scheme for redis-py, and the topology, which is None for a standalone server."""
    match = _SCHEME.fullmatch(scheme.lower())
    if not match:
        raise PayrateError(URL_FORMAT_MESSAGE)
    if match[0] == "unix":
        return "unix", None
    client_scheme = "rediss" if match["tls"] or match["topology_tls"] else "redis"
    return client_scheme, match["topology"]


def _validate_tls_options(options: Mapping[str, str], client_scheme: str, topology: str | None) -> None:
    if client_scheme != "rediss" and any(name.startswith(_TLS_OPTION_PREFIX) for name in options):
        expected_scheme = f"rediss+{topology}" if topology else "rediss"
        raise PayrateError(f"--redis.url has TLS options, so it must begin with {expected_scheme}://")
    for name in _TLS_FILE_OPTIONS:
        if name in options and not Path(options[name]).is_file():
            raise PayrateError(f"--redis.url: {name} names no file: {options[name]}")


def _parse_seeds(hosts: str, default_port: int) -> list[NodeAddress]:
    seeds = []
    for host in hosts.split(","):
        try:
            parsed_host = urlsplit(f"//{host.strip()}")
            port = parsed_host.port or default_port
        except ValueError:
            raise PayrateError(URL_FORMAT_MESSAGE) from None
        seeds.append((parsed_host.hostname or "", port))
    return seeds


def _parse_path(path: str, topology: str) -> tuple[str, str]:
    """Returns the primary's name, which is empty for a cluster, and the database number."""
    segments = [segment for segment in path.split("/") if segment]
    primary_name = ""
    if topology == "sentinel":
        if not segments:
            raise PayrateError("--redis.url must end in the primary's name in Sentinel, as in /mymaster")
        primary_name = unquote(segments.pop(0))
    database = "/".join(segments) or "0"
    if not database.isdecimal():
        raise PayrateError(URL_FORMAT_MESSAGE)
    if topology == "cluster" and int(database) != 0:
        raise PayrateError("--redis.url: a cluster has only database 0; separate deployments with `key_prefix`")
    return primary_name, database
