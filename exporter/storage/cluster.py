"""Routes commands in a Redis Cluster.

redis-py's cluster client can neither WAIT on the connection that wrote nor apply a timeout to a single shard.
Here a command whose shard is unreachable gets a ClusterDownError as its reply, and the other commands are executed.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import inf
from typing import Any, NamedTuple

from redis import exceptions

from exporter.storage.address import NodeAddress, RedisAddress, format_address
from exporter.storage.cluster_slots import SlotMap, compute_slot, resolve_address
from exporter.storage.nodes import (
    REDIS_TIMEOUT_SECONDS,
    TRANSPORT_ERRORS,
    Command,
    GroupQueryError,
    InsufficientReplicasError,
    NodeGroup,
)

_SLOTS_COMMAND: Command = ("CLUSTER", "SLOTS")
_ASKING_COMMAND: Command = ("ASKING",)
# After a node fails, its commands fail immediately for this long, or until it responds to `send_to_primaries`.
_CIRCUIT_OPEN_SECONDS = 4
_DISCOVERY_DELAY_AFTER_FAILURE_SECONDS = 1
_DISCOVERY_RETRY_SECONDS = 4
_REDIRECT_DELAY_SECONDS = 0.02
_MIN_ATTEMPT_TIMEOUT_SECONDS = 1

# Maps the index of each command that is still to be sent to the node that an ASK redirect named for it, if any.
type _PendingCommands = dict[int, NodeAddress | None]


class SlotMigrationTimeoutError(exceptions.ClusterDownError):
    """A command was redirected until its deadline."""


class _OpenCircuit(NamedTuple):
    expires_at: float
    error: exceptions.ClusterDownError


def _is_cluster_support_disabled(error: Exception) -> bool:
    """Redis replies with the generic code ERR, so only the message identifies this error."""
    return "support disabled" in str(error)


def _describe_discovery_error(error: exceptions.ConnectionError) -> str:
    message = f"no cluster node responds ({error})"
    node_errors = error.node_errors if isinstance(error, GroupQueryError) else []
    if any(_is_cluster_support_disabled(node_error) for node_error in node_errors):
        return f"{message}; for a single server, write redis://"
    return message


def _compute_attempt_timeout(deadline: float, timeout_seconds: float) -> float:
    """The lower bound keeps an attempt near `deadline` from opening the circuit of a healthy node."""
    min_timeout_seconds = min(timeout_seconds / 2, _MIN_ATTEMPT_TIMEOUT_SECONDS)
    return max(deadline - time.monotonic(), min_timeout_seconds)


class Cluster:
    def __init__(self, address: RedisAddress) -> None:
        self._nodes = NodeGroup(address.data_url, address.seeds)
        self._slot_map = SlotMap()
        self._open_circuits: dict[NodeAddress, _OpenCircuit] = {}
        self._next_discovery_at = -inf

    @property
    def shard_tags(self) -> list[str]:
        """For each shard, a hash tag that puts a key there."""
        return list(self._slot_map.tags_by_primary.values())

    def get_shard_tag(self, key: str) -> str | None:
        return self._slot_map.get_tag(key)

    async def send(
        self, commands: Sequence[Command], replica_count: int = 0, timeout_seconds: float = REDIS_TIMEOUT_SECONDS
    ) -> list[Any]:
        """Only a command that was redirected, and so was not executed, is sent again."""
        deadline = time.monotonic() + timeout_seconds
        if time.monotonic() >= self._next_discovery_at:
            await self._discover_slots()

        replies: list[Any] = [None] * len(commands)
        pending: _PendingCommands = dict.fromkeys(range(len(commands)))
        attempt_count = 0
        while pending:
            attempt_timeout_seconds = _compute_attempt_timeout(deadline, timeout_seconds)
            pending = await self._send_pending(commands, pending, replies, replica_count, attempt_timeout_seconds)
            attempt_count += 1
            # The first redirect is followed immediately. Further ones mean that a slot is migrating.
            if pending and attempt_count > 1:
                if time.monotonic() >= deadline:
                    break
                await asyncio.sleep(_REDIRECT_DELAY_SECONDS)
        for index in pending:
            replies[index] = SlotMigrationTimeoutError(f"slot {compute_slot(commands[index])} is being moved")
        return replies

    async def send_to_primaries(
        self, commands: Sequence[Command], timeout_seconds: float
    ) -> dict[str, list[Any] | Exception]:
        """Returns each primary's replies or error, by shard tag. Ignores open circuits, and refreshes the slot map."""
        if not self._slot_map.tags_by_primary:
            await self._discover_slots()
        results: dict[NodeAddress, list[Any] | Exception] = {}
        # A refresh can add primaries, which the next iteration queries.
        while primaries := [primary for primary in self._slot_map.tags_by_primary if primary not in results]:
            is_first_attempt = not results
            new_results = await asyncio.gather(
                *(self._try_send(primary, [*commands, _SLOTS_COMMAND], 0, timeout_seconds) for primary in primaries)
            )
            slots_replies: dict[NodeAddress, Any] = {}
            for primary, result in zip(primaries, new_results, strict=True):
                if isinstance(result, list):
                    slots_replies[primary] = result.pop()
                results[primary] = result
            responder = next(iter(slots_replies), None)
            if responder and not isinstance(slots_replies[responder], Exception):
                self._update_slot_map(responder, slots_replies[responder])
            elif is_first_attempt:
                await self._discover_slots()
        return {tag: results[primary] for primary, tag in self._slot_map.tags_by_primary.items()}

    async def aclose(self) -> None:
        await self._nodes.aclose()

    async def _send_pending(
        self,
        commands: Sequence[Command],
        pending: _PendingCommands,
        replies: list[Any],
        replica_count: int,
        timeout_seconds: float,
    ) -> _PendingCommands:
        """Sends one pipeline to each node, and stores the results in `replies`. Returns the commands to send again."""
        batches: dict[NodeAddress | None, _PendingCommands] = defaultdict(dict)
        for index, ask_target in pending.items():
            batches[ask_target or self._select_node(commands[index])][index] = ask_target
        all_batch_replies = await asyncio.gather(
            *(
                self._send_batch(node_address, commands, batch, replica_count, timeout_seconds)
                for node_address, batch in batches.items()
            )
        )

        redirected: _PendingCommands = {}
        for (node_address, batch), batch_replies in zip(batches.items(), all_batch_replies, strict=True):
            for index, reply in zip(batch, batch_replies, strict=True):
                replies[index] = reply
                if node_address and isinstance(reply, exceptions.AskError):
                    redirected[index] = self._apply_redirect(reply, node_address)
                elif isinstance(reply, exceptions.TryAgainError):
                    redirected[index] = None
        return redirected

    def _apply_redirect(self, redirect: exceptions.AskError, responder: NodeAddress) -> NodeAddress | None:
        """Returns the target of an ASK. A MOVED, which redis-py makes a subclass of it, updates the slot map."""
        target = resolve_address(redirect.host.strip("[]"), redirect.port, responder)
        if isinstance(redirect, exceptions.MovedError):
            self._slot_map.reassign_slot(redirect.slot_id, target)
            return None
        return target

    def _select_node(self, command: Command) -> NodeAddress | None:
        """A command without a key goes to any primary, preferably one whose circuit is closed."""
        slot = compute_slot(command)
        if slot is not None:
            return self._slot_map.primaries_by_slot[slot]
        return min(self._slot_map.tags_by_primary, key=lambda primary: primary in self._open_circuits, default=None)

    async def _send_batch(
        self,
        node_address: NodeAddress | None,
        commands: Sequence[Command],
        batch: Mapping[int, NodeAddress | None],
        replica_count: int,
        timeout_seconds: float,
    ) -> list[Any]:
        """Returns a reply or an error for each index in `batch`."""
        if node_address is None:
            return [exceptions.ClusterDownError("a slot belongs to no node")] * len(batch)
        circuit = self._open_circuits.get(node_address)
        if circuit and time.monotonic() < circuit.expires_at:
            return [circuit.error] * len(batch)

        pipeline: list[Command] = []
        reply_indexes = []
        for index, ask_target in batch.items():
            if ask_target:
                pipeline.append(_ASKING_COMMAND)
            reply_indexes.append(len(pipeline))
            pipeline.append(commands[index])
        result = await self._try_send(node_address, pipeline, replica_count, timeout_seconds)
        if isinstance(result, Exception):
            return [result] * len(batch)
        return [result[reply_index] for reply_index in reply_indexes]

    async def _try_send(
        self, node_address: NodeAddress, commands: list[Command], replica_count: int, timeout_seconds: float
    ) -> list[Any] | Exception:
        try:
            async with asyncio.timeout(timeout_seconds):
                replies = await self._nodes.get_node(node_address).send(commands, replica_count)
        except TRANSPORT_ERRORS as cause:
            return self._record_failure(node_address, cause)
        self._open_circuits.pop(node_address, None)
        return replies

    def _record_failure(self, node_address: NodeAddress, cause: Exception) -> exceptions.ClusterDownError:
        """Returns the error for the commands that were sent to `node_address`."""
        error = exceptions.ClusterDownError(f"shard {format_address(node_address)}: {str(cause) or 'timed out'}")
        now = time.monotonic()
        if not isinstance(cause, InsufficientReplicasError):
            self._open_circuits[node_address] = _OpenCircuit(now + _CIRCUIT_OPEN_SECONDS, error)
        self._next_discovery_at = min(self._next_discovery_at, now + _DISCOVERY_DELAY_AFTER_FAILURE_SECONDS)
        return error

    async def _discover_slots(self) -> None:
        """Raises only if there is no earlier slot map to continue with."""
        if self._slot_map.tags_by_primary:
            self._next_discovery_at = time.monotonic() + _DISCOVERY_RETRY_SECONDS
        try:
            responder, slots_reply = await self._nodes.query_any_node(_SLOTS_COMMAND, self._slot_map.node_addresses)
            self._update_slot_map(responder, slots_reply)
        except exceptions.ConnectionError as error:
            if not self._slot_map.tags_by_primary:
                raise exceptions.ConnectionError(_describe_discovery_error(error)) from None

    def _update_slot_map(self, responder: NodeAddress, slots_reply: list[Any]) -> None:
        if not slots_reply:
            raise exceptions.ConnectionError(f"{format_address(responder)} reports no slots")
        self._next_discovery_at = inf  # until a node fails
        self._slot_map.apply_slots_reply(responder, slots_reply)
