"""Sends commands to the primary that the sentinels report."""

import time
from collections.abc import Sequence
from math import inf
from typing import Any

from redis import exceptions

from exporter.storage.address import RedisAddress
from exporter.storage.nodes import REDIS_TIMEOUT_SECONDS, Command, GroupQueryError, Node, NodeGroup

# The sentinels are polled even while requests succeed, because a replaced primary continues to accept writes.
_DISCOVERY_PERIOD_SECONDS = 1
_DISCOVERY_RETRY_SECONDS = 2 * REDIS_TIMEOUT_SECONDS


def _is_password_missing(error: Exception) -> bool:
    return isinstance(error, exceptions.AuthenticationError) and error.status_code == "NOAUTH"


class Sentinel:
    def __init__(self, address: RedisAddress) -> None:
        self._primary_name = address.primary_name
        self._sentinels = NodeGroup(address.sentinel_url, address.seeds)
        self._data_nodes = NodeGroup(address.data_url, address.seeds)
        self._primary: Node | None = None
        self._next_discovery_at = -inf

    async def send(self, commands: Sequence[Command], replica_count: int = 0) -> list[Any]:
        if self._primary is None or time.monotonic() >= self._next_discovery_at:
            self._primary = await self._discover_primary()
        return await self._primary.send(commands, replica_count)

    async def aclose(self) -> None:
        await self._sentinels.aclose()
        await self._data_nodes.aclose()

    async def _discover_primary(self) -> Node:
        # Set before the query, so that requests use the known primary while the query runs and after it fails.
        self._next_discovery_at = time.monotonic() + _DISCOVERY_RETRY_SECONDS
        command = ("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._primary_name)
        try:
            _sentinel_address, (host, port) = await self._sentinels.query_any_node(command)
        except GroupQueryError as error:
            if self._primary:
                return self._primary
            raise exceptions.ConnectionError(self._describe_discovery_error(error)) from None
        self._next_discovery_at = time.monotonic() + _DISCOVERY_PERIOD_SECONDS
        return self._data_nodes.get_node((host, int(port)))

    def _describe_discovery_error(self, error: GroupQueryError) -> str:
        message = f"no sentinel reports the primary {self._primary_name!r} ({error})"
        if any(_is_password_missing(node_error) for node_error in error.node_errors):
            return f"{message}; set the sentinels' password with ?sentinel_password=…"
        return message
