"""The entries of a channel's change log, from which features/slices/ counts dimensions and amounts. No I/O.

Updating the counts directly would cost several Redis commands for each event. An entry costs three for each job.
"""

import os
from collections.abc import Sequence

import msgspec

from exporter.counting.record_changes import Move
from exporter.domain.orders import LATENCY_FIELD, Result

# An entry starts with random bytes, because it is a member of a ZSet and two entries may have the same changes.
ENTRY_ID_BYTES = 8

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(tuple[list[msgspec.Raw], list[msgspec.Raw]]).decode


def encode_entry(moves: Sequence[Move], *, has_slices: bool) -> bytes | None:
    """Returns None if there is nothing to log.

    Without `has_slices`, it still logs the moves of the orders that were counted under a config with slices.
    """
    if not has_slices:
        moves = [move for move in moves if (old := move[1]) and old.details and _has_sliced_field(old)]
    if not moves:
        return None
    removed = [old for _, old, _, _ in moves if old is not None]
    added = [new for _, _, _, new in moves if new is not None]
    return os.urandom(ENTRY_ID_BYTES) + _encode((removed, added))


def _has_sliced_field(result: Result) -> bool:
    details = result.details or {}
    return len(details) > (LATENCY_FIELD in details)


def split_entry(entry: bytes) -> tuple[list[bytes], list[bytes]]:
    """Returns the added and the removed results, each still as MessagePack."""
    removed, added = _decode(memoryview(entry)[ENTRY_ID_BYTES:])
    # Concatenation copies in half the time of bytes().
    return [b"" + result for result in added], [b"" + result for result in removed]
