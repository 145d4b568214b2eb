"""Executes commands and scripts on any Redis topology, and translates redis-py's errors."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import msgpack
import msgspec
from redis import exceptions

from exporter.storage.address import parse_address
from exporter.storage.cluster import Cluster, SlotMigrationTimeoutError
from exporter.storage.errors import (
    RedisCommandError,
    RedisOutOfMemoryError,
    ShardUnavailableError,
    SlotMigrationError,
    StorageUnavailableError,
    WriteRefusedError,
)
from exporter.storage.nodes import REDIS_TIMEOUT_SECONDS, TRANSPORT_ERRORS, BinaryCommand, Command, Node, Transport
from exporter.storage.scripts import ScriptCall, load_script
from exporter.storage.sentinel import Sentinel
from exporter.storage.store_format import create_format_error

type Request = Command | ScriptCall

_COMMAND_ERROR_TYPES = (exceptions.ResponseError, exceptions.NoPermissionError)
# redis-py has no class for these error codes, or none when Redis 6.2 wraps them in a script's error.
_WRITE_REFUSAL_CODES = re.compile(r"\b(MISCONF|NOREPLICAS|READONLY)\b")
_SERVER_STATE_CODES = re.compile(r"\b(BUSY|OOM|UNBLOCKED)\b")
# The error reply of a script that finds another store format.
_FORMAT_ERROR_CODE = re.compile(r"FORMAT (?P<stored_format>\S+)")


class PartialReplies(NamedTuple):
    """The result of a pipeline of which some requests may have had no shard. Only a cluster has `errors`."""

    replies: list[Any]  # None where the request failed
    errors: dict[int, ShardUnavailableError]  # by the index of the request

    def raise_first_error(self) -> None:
        if self.errors:
            raise self.errors.pop(min(self.errors))


class PrimaryReplies(NamedTuple):
    replies_by_shard: dict[str, list[Any]]  # by the shard's hash tag, which is empty without a cluster
    errors: list[ShardUnavailableError]


def create_transport(url: str) -> Transport:
    """Validates `url`. Connections are opened on first use."""
    address = parse_address(url)
    if address.topology == "cluster":
        return Cluster(address)
    if address.topology == "sentinel":
        return Sentinel(address)
    return Node(address.data_url)


def _translate_error(error: Exception) -> StorageUnavailableError:
    if format_error := _FORMAT_ERROR_CODE.match(str(error)):
        return create_format_error(format_error["stored_format"])
    message = f"Redis: {error}"
    if isinstance(error, exceptions.OutOfMemoryError):
        return RedisOutOfMemoryError(message)
    if isinstance(error, exceptions.ReadOnlyError) or _WRITE_REFUSAL_CODES.search(str(error)):
        return WriteRefusedError(message)
    if type(error) in _COMMAND_ERROR_TYPES and not _SERVER_STATE_CODES.search(str(error)):
        return RedisCommandError(message)
    return StorageUnavailableError(message)


def _translate_shard_error(error: Exception) -> ShardUnavailableError:
    error_type = SlotMigrationError if isinstance(error, SlotMigrationTimeoutError) else ShardUnavailableError
    return error_type(f"Redis: {error}")


class RedisClient:
    """On a cluster, no request may have the keys of two channels."""

    def __init__(self, transport: Transport, replica_count: int, simulated_time: Callable[[], int] | None) -> None:
        """A durable write waits for `replica_count` replicas. Scripts get `simulated_time` instead of Redis's time."""
        self.transport = transport
        self._cluster = transport if isinstance(transport, Cluster) else None
        self._replica_count = replica_count
        self._simulated_time = simulated_time

    @property
    def is_cluster(self) -> bool:
        return self._cluster is not None

    @property
    def shard_tags(self) -> list[str]:
        """For each shard of a cluster, a hash tag that puts a key there."""
        return self._cluster.shard_tags if self._cluster else []

    def get_shard_tag(self, key: str) -> str | None:
        """Returns the tag of the shard that has `key`: empty without a cluster, and None if it is not known."""
        return self._cluster.get_shard_tag(key) if self._cluster else ""

    async def execute_command(self, *command: str | bytes | float) -> Any:
        [reply] = await self.execute_pipeline([command])
        return reply

    async def execute_pipeline(self, requests: Iterable[Request], *, is_durable: bool = False) -> list[Any]:
        """Sends `requests` in one round trip."""
        result = await self.execute_pipeline_partial(requests, is_durable=is_durable)
        result.raise_first_error()
        return result.replies

    async def execute_pipeline_partial(
        self, requests: Iterable[Request], *, is_durable: bool = False, timeout_seconds: float = REDIS_TIMEOUT_SECONDS
    ) -> PartialReplies:
        """A shard that does not respond within `timeout_seconds` fails only its own requests."""
        request_list = list(requests)
        replica_count = self._replica_count if is_durable and request_list else 0
        try:
            replies = await self._send_loading_scripts(request_list, replica_count, timeout_seconds)
        except TRANSPORT_ERRORS as error:
            raise _translate_error(error) from None

        errors = {}
        for index, reply in enumerate(replies):
            if not isinstance(reply, exceptions.RedisError):
                continue
            if not (self._cluster and isinstance(reply, exceptions.ClusterDownError)):
                raise _translate_error(reply)
            errors[index] = _translate_shard_error(reply)
            replies[index] = None
        return PartialReplies(replies, errors)

    async def execute_on_primaries(self, commands: Sequence[Command], timeout_seconds: float) -> PrimaryReplies:
        if not self._cluster:
            return PrimaryReplies({"": await self.execute_pipeline(commands)}, [])
        try:
            results_by_shard = await self._cluster.send_to_primaries(commands, timeout_seconds)
        except TRANSPORT_ERRORS as error:
            raise _translate_error(error) from None

        result = PrimaryReplies({}, [])
        for shard_tag, replies in results_by_shard.items():
            if isinstance(replies, Exception):
                result.errors.append(_translate_shard_error(replies))
                continue
            for reply in replies:
                if isinstance(reply, exceptions.RedisError):
                    raise _translate_error(reply)
            result.replies_by_shard[shard_tag] = replies
        return result

    async def _send_loading_scripts(
        self, requests: list[Request], replica_count: int, timeout_seconds: float
    ) -> list[Any]:
        commands = [self._build_command(request, include_source=False) for request in requests]
        replies = await self._send(commands, replica_count, timeout_seconds)
        # Only the calls that Redis did not run are sent again, so that no counter is incremented twice.
        retry_indexes = [index for index, reply in enumerate(replies) if isinstance(reply, exceptions.NoScriptError)]
        if retry_indexes:
            commands = [self._build_command(requests[index], include_source=True) for index in retry_indexes]
            retry_replies = await self._send(commands, replica_count, timeout_seconds)
            for index, reply in zip(retry_indexes, retry_replies, strict=True):
                replies[index] = reply
        return replies

    async def _send(self, commands: list[Command], replica_count: int, timeout_seconds: float) -> list[Any]:
        if self._cluster:
            return await self._cluster.send(commands, replica_count, timeout_seconds)
        return await self.transport.send(commands, replica_count)

    def _build_command(self, request: Request, *, include_source: bool) -> Command:
        if not isinstance(request, ScriptCall):
            return request
        script = load_script(request.script_name)
        invocation = ("EVAL", script.source) if include_source else ("EVALSHA", script.sha1)
        # The empty string makes the script read Redis's clock.
        now = request.now or (self._simulated_time() if self._simulated_time else "")
        command = (*invocation, len(request.keys), *request.keys, now)
        if request.is_binary:
            # Redis's Lua cannot decode MessagePack's `bin` type, which is the only one that msgspec writes for bytes.
            return BinaryCommand((*command, msgpack.packb(request.arguments, use_bin_type=False)))
        return (*command, msgspec.json.encode(request.arguments))
