"""Groups operations on many channels into script calls, each short enough not to block Redis."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from exporter.storage.context import StorageContext
from exporter.storage.scripts import ScriptCall

# Writing one event has a weight of 1. A call of this weight takes Redis under 5 ms.
MAX_CALL_WEIGHT = 1000


class Operation(msgspec.Struct, gc=False):
    channel: str
    weight: int
    keys: Sequence[str]
    payload: Any = True  # the operation's item in the script's `jobs` argument


def build_script_calls(
    storage: StorageContext,
    script_name: str,
    operations: Iterable[Operation],
    arguments: Mapping[str, Any] = frozendict(),
    *,
    now: int | None = None,
    is_binary: bool = False,
    is_write: bool = False,
) -> list[ScriptCall]:
    """Each call has the keys of its operations, `arguments`, and `jobs`: the operations' payloads, in their order.

    On a cluster, a write also gets a key that never exists, so that Redis refuses the whole call while its slot is
    migrating. Otherwise Redis would fail the script halfway if it empties a key and then uses that key.
    """
    is_cluster = storage.client.is_cluster
    calls = []
    for batch in _batch_operations(operations, is_cluster=is_cluster):
        keys: list[str] = []
        for operation in batch:
            keys += operation.keys
        if is_cluster and is_write:
            keys.append(storage.keys.get_channel_keys(batch[0].channel).absent)
        jobs = [operation.payload for operation in batch]
        calls.append(ScriptCall(script_name, keys, {**arguments, "jobs": jobs}, now, is_binary))
    return calls


def get_jobs(call: ScriptCall) -> list[Any]:
    """`call` is a result of `build_script_calls`."""
    jobs: list[Any] = call.arguments["jobs"]
    return jobs


def _batch_operations(operations: Iterable[Operation], *, is_cluster: bool) -> Iterator[list[Operation]]:
    """An operation whose weight exceeds MAX_CALL_WEIGHT is alone in its batch. On a cluster, so is each channel."""
    batch: list[Operation] = []
    batch_weight = 0
    for operation in operations:
        if batch and (
            batch_weight + operation.weight > MAX_CALL_WEIGHT or (is_cluster and operation.channel != batch[0].channel)
        ):
            yield batch
            batch = []
            batch_weight = 0
        batch.append(operation)
        batch_weight += operation.weight
    if batch:
        yield batch
