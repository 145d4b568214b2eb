"""Connections to one Redis server, and to a group of servers that share credentials and options."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from redis import exceptions
from redis.asyncio import ConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.client import NEVER_DECODE

from exporter.domain.errors import PayrateError
from exporter.storage.address import URL_FORMAT_MESSAGE, NodeAddress, format_address

REDIS_TIMEOUT_SECONDS = 5
_DEFAULT_MAX_CONNECTIONS = 100
_UNLIMITED_CONNECTIONS = 2**31
_REPLICA_TIMEOUT_MILLISECONDS = 1000
# Short, because the next server of the group can reply to the same query.
_QUERY_TIMEOUT_SECONDS = 1

type Command = tuple[str | bytes | int | float, ...]
TRANSPORT_ERRORS = (exceptions.RedisError, OSError)
_BINARY_REPLY_OPTIONS = frozendict({NEVER_DECODE: True})


class BinaryCommand(tuple[str | bytes | int | float, ...]):
    """A command whose reply has bytes in place of strings."""


class Transport(Protocol):
    async def send(self, commands: Sequence[Command], replica_count: int = 0) -> list[Any]:
        """Returns a reply for each command. An error reply is returned as an exception, and is not raised.

        Raises InsufficientReplicasError unless `replica_count` replicas acknowledge the writes.
        """

    async def aclose(self) -> None: ...


class InsufficientReplicasError(exceptions.RedisError):
    """The primary executed the commands, but fewer replicas than required acknowledged them."""


class GroupQueryError(exceptions.ConnectionError):
    """Every server of a group failed a query or replied nil."""

    def __init__(self, errors_by_node: Mapping[NodeAddress, Exception | None]) -> None:
        """A node's error is None if it replied nil."""
        descriptions = [f"{format_address(node)}: {_describe_error(error)}" for node, error in errors_by_node.items()]
        super().__init__("; ".join(descriptions))
        self.node_errors = [error for error in errors_by_node.values() if error is not None]


def _describe_error(error: Exception | None) -> str:
    if error is None:
        # Only a sentinel replies nil, for a primary name that it does not monitor.
        return "unknown name"
    return str(error) or "no response"


def _create_pool(url: str) -> ConnectionPool:
    try:
        pool = ConnectionPool.from_url(
            url,
            protocol=2,
            decode_responses=True,
            max_connections=_DEFAULT_MAX_CONNECTIONS,
            socket_timeout=REDIS_TIMEOUT_SECONDS,
            socket_connect_timeout=REDIS_TIMEOUT_SECONDS,
            # The retry replaces a connection that Redis closed. A timeout is not retried.
            retry=Retry(NoBackoff(), retries=1, supported_errors=(exceptions.ConnectionError,)),
        )
        # Validates the options in `url`, without connecting.
        pool.make_connection()  # type: ignore[no-untyped-call]
    except ValueError, TypeError, exceptions.RedisError:
        raise PayrateError(URL_FORMAT_MESSAGE) from None
    return pool


def _check_wait_reply(wait_reply: int | Exception, replica_count: int) -> None:
    if isinstance(wait_reply, Exception):
        raise wait_reply
    if wait_reply < replica_count:
        raise InsufficientReplicasError(
            f"{wait_reply} of {replica_count} replicas confirmed a write (wait_for_replicas)"
        )


class Node:
    """The transport for one server."""

    def __init__(self, url: str) -> None:
        pool = _create_pool(url)
        # The semaphore enforces the limit: this pool would raise at it, and redis-py's blocking pool slows every call.
        self._connection_semaphore = asyncio.Semaphore(pool.max_connections)
        pool.max_connections = _UNLIMITED_CONNECTIONS
        self._redis = Redis.from_pool(pool)

    async def send(self, commands: Sequence[Command], replica_count: int = 0) -> list[Any]:
        pipeline = self._redis.pipeline(transaction=False)
        for command in commands:
            if type(command) is BinaryCommand:
                pipeline.execute_command(*command, **_BINARY_REPLY_OPTIONS)
            else:
                pipeline.execute_command(*command)
        if replica_count:
            pipeline.execute_command("WAIT", replica_count, _REPLICA_TIMEOUT_MILLISECONDS)

        if self._connection_semaphore.locked():
            await self._wait_for_connection()
        else:
            # Every request takes this path, so it avoids the cost of a timer.
            await self._connection_semaphore.acquire()
        try:
            replies = await pipeline.execute(raise_on_error=False)
        finally:
            self._connection_semaphore.release()

        if replica_count:
            _check_wait_reply(replies.pop(), replica_count)
        return replies

    async def aclose(self) -> None:
        await self._redis.aclose()

    async def _wait_for_connection(self) -> None:
        try:
            async with asyncio.timeout(REDIS_TIMEOUT_SECONDS):
                await self._connection_semaphore.acquire()
        except TimeoutError:
            raise exceptions.TimeoutError(f"no connection became available in {REDIS_TIMEOUT_SECONDS} s") from None


class NodeGroup:
    """Servers that differ only in host and port."""

    def __init__(self, url_template: str, seeds: Sequence[NodeAddress]) -> None:
        """`url_template` has `{}` for a server's host and port."""
        self._url_template = url_template
        self._nodes: dict[NodeAddress, Node] = {}
        self._query_order = list(seeds)
        self.get_node(seeds[0])  # validates the URL's options now, and not at the first request

    def get_node(self, node_address: NodeAddress) -> Node:
        if node_address not in self._nodes:
            self._nodes[node_address] = Node(self._url_template.format(format_address(node_address)))
        return self._nodes[node_address]

    async def query_any_node(
        self, command: Command, extra_addresses: Sequence[NodeAddress] = ()
    ) -> tuple[NodeAddress, Any]:
        """Returns the address and the reply of the first server whose reply is neither nil nor an error.

        The next query starts with that server, and ends with those that failed.
        """
        errors_by_node: dict[NodeAddress, Exception | None] = {}
        for node_address in dict.fromkeys([*self._query_order, *extra_addresses]):
            # Reordered before the query, so that a server that hangs is last even if the caller is cancelled.
            self._query_order = [*self._list_other_addresses(node_address), node_address]
            reply = await self._try_query(node_address, command)
            if reply is not None and not isinstance(reply, Exception):
                self._query_order = [node_address, *self._list_other_addresses(node_address)]
                return node_address, reply
            errors_by_node[node_address] = reply
        raise GroupQueryError(errors_by_node)

    async def aclose(self) -> None:
        await asyncio.gather(*(node.aclose() for node in self._nodes.values()))

    def _list_other_addresses(self, excluded_address: NodeAddress) -> list[NodeAddress]:
        return [node_address for node_address in self._query_order if node_address != excluded_address]

    async def _try_query(self, node_address: NodeAddress, command: Command) -> Any:
        """Returns the reply or the error."""
        try:
            async with asyncio.timeout(_QUERY_TIMEOUT_SECONDS):
                [reply] = await self.get_node(node_address).send([command])
        except TRANSPORT_ERRORS as error:
            return error
        return reply
