"""Which primary of a Redis Cluster owns each hash slot."""

from collections.abc import Sequence
from itertools import count
from typing import Any, NamedTuple

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from exporter.storage.address import NodeAddress
from exporter.storage.nodes import Command

_COMMAND_KEY_INDEX = 1
_SCRIPT_KEY_INDEX = 3  # after the command's name, the script and the key count


class _SlotRange(NamedTuple):
    first_slot: int
    last_slot: int
    primary: NodeAddress


def compute_slot(command: Command) -> int | None:
    """Returns the slot of the first key of `command`, or None if it has no key."""
    key_index = _SCRIPT_KEY_INDEX if command[0] in ("EVAL", "EVALSHA") else _COMMAND_KEY_INDEX
    if len(command) <= key_index:
        return None
    return key_slot(str(command[key_index]).encode())


def resolve_address(host: str | None, port: int, responder: NodeAddress) -> NodeAddress:
    """In a reply, an empty `host` means the host of `responder`, the node that sent the reply."""
    responder_host, _responder_port = responder
    return host or responder_host, port


class SlotMap:
    def __init__(self) -> None:
        self.node_addresses: list[NodeAddress] = []  # of primaries and replicas
        self.tags_by_primary: dict[NodeAddress, str] = {}  # a hash tag that puts a key on that primary
        self.primaries_by_slot: list[NodeAddress | None] = [None] * REDIS_CLUSTER_HASH_SLOTS
        # The ranges that `primaries_by_slot` was built from. None if it has been modified since.
        self._slot_ranges: list[_SlotRange] | None = None

    def get_tag(self, key: str) -> str | None:
        """Returns the tag of the primary that has `key`, or None if there is none."""
        primary = self.primaries_by_slot[key_slot(key.encode())]
        return self.tags_by_primary.get(primary) if primary else None

    def reassign_slot(self, slot: int, primary: NodeAddress) -> None:
        self.primaries_by_slot[slot] = primary
        self._slot_ranges = None

    def apply_slots_reply(self, responder: NodeAddress, slots_reply: Sequence[Any]) -> None:
        """`slots_reply` is the reply of `responder` to CLUSTER SLOTS."""
        node_addresses = []
        slot_ranges = []
        for first_slot, last_slot, *nodes in slots_reply:
            shard_addresses = [resolve_address(host, port, responder) for host, port, *_details in nodes]
            node_addresses += shard_addresses
            slot_ranges.append(_SlotRange(first_slot, last_slot, primary=shard_addresses[0]))
        self.node_addresses = list(dict.fromkeys(node_addresses))
        slot_ranges.sort()
        # Every health check applies a reply, so the table is rebuilt only after a change.
        if slot_ranges != self._slot_ranges:
            self._rebuild_table(slot_ranges)

    def _rebuild_table(self, slot_ranges: list[_SlotRange]) -> None:
        self._slot_ranges = slot_ranges
        self.primaries_by_slot = [None] * REDIS_CLUSTER_HASH_SLOTS
        for first_slot, last_slot, primary in slot_ranges:
            self.primaries_by_slot[first_slot : last_slot + 1] = [primary] * (last_slot + 1 - first_slot)
        primary_count = len({slot_range.primary for slot_range in slot_ranges})
        self.tags_by_primary = self._find_tags(primary_count)

    def _find_tags(self, primary_count: int) -> dict[NodeAddress, str]:
        """A primary's tag is the lowest integer that hashes to one of its slots."""
        tags_by_primary: dict[NodeAddress, str] = {}
        candidate_tags = map(str, count())
        while len(tags_by_primary) < primary_count:
            tag = next(candidate_tags)
            if primary := self.primaries_by_slot[key_slot(tag.encode())]:
                tags_by_primary.setdefault(primary, tag)
        return tags_by_primary
