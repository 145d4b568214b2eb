"""A chunk holds a channel's compressed order changes of some seconds. No I/O.

Stored form: a random id, the end of its newest minute as a 64-bit integer, and the Chunk as MessagePack.
"""

import os
import struct
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable
from compression import zstd

import msgspec

from exporter.counting.change_log import ENTRY_ID_BYTES
from exporter.domain.durations import MINUTE
from exporter.features.slices.changes import ADDED, REMOVED, TIME_COLUMN, OrderChanges, Row
from exporter.features.slices.encoded_rows import cancel_pairs, join_into_array

_HEADER = struct.Struct(f"<{ENTRY_ID_BYTES}sq")
_COMPRESSION_LEVEL = 1

# The detail names of some rows, their outcome's index and their sign.
type RowKind = tuple[tuple[str, ...], int, int]


class Chunk(msgspec.Struct, array_like=True, frozen=True, gc=False):
    detail_names: tuple[str, ...]
    net_counts_by_minute: dict[int, int]  # has every minute of the blocks
    compressed_blocks: bytes

    @property
    def end_time(self) -> int:
        """Every row's time is before it."""
        return max(self.net_counts_by_minute) + MINUTE


_encode = msgspec.msgpack.Encoder().encode
_decode_chunk = msgspec.msgpack.Decoder(Chunk).decode
# A block is its minute, its outcome's index, its sign and its rows. A reader decodes only the rows that it needs.
_decode_blocks = msgspec.msgpack.Decoder(list[tuple[int, int, int, msgspec.Raw]]).decode
# Each row's second within the minute, in ascending order, and each row as MessagePack.
_split_rows = msgspec.msgpack.Decoder(tuple[bytes, list[bytes]]).decode
_decode_rows = msgspec.msgpack.Decoder(list[Row]).decode


def build_chunk(changes: OrderChanges, start_time: int) -> Chunk | None:
    """Omits the minutes that end at or before `start_time`. Returns None if none remains."""
    blocks = [block for block in changes.blocks if block.minute + MINUTE > start_time]
    if not blocks:
        return None
    net_counts: Counter[int] = Counter()
    for block in blocks:
        net_counts[block.minute] += block.sign * len(block.rows)
    stored_blocks = [
        (minute, outcome_index, sign, (bytes([row[TIME_COLUMN] - minute for row in rows]), list(map(_encode, rows))))
        for minute, outcome_index, sign, rows in blocks
    ]
    return Chunk(changes.detail_names, dict(net_counts), zstd.compress(_encode(stored_blocks), _COMPRESSION_LEVEL))


def encode_chunk(chunk: Chunk) -> bytes:
    return _HEADER.pack(os.urandom(ENTRY_ID_BYTES), chunk.end_time) + _encode(chunk)


def decode_chunk(encoded_chunk: bytes) -> Chunk:
    return _decode_chunk(memoryview(encoded_chunk)[_HEADER.size :])


def select_rows(chunks: Iterable[Chunk], start_time: int, end_time: int) -> dict[RowKind, list[Row]]:
    """Returns the rows whose time is in (start_time, end_time], without the pairs of one kind that cancel out."""
    if start_time >= end_time:
        return {}
    # By detail names and outcome index, then by sign.
    encoded_rows: dict[tuple[tuple[str, ...], int], dict[int, list[bytes]]]
    encoded_rows = defaultdict(lambda: {ADDED: [], REMOVED: []})
    minutes = set(range((start_time + 1) // MINUTE * MINUTE, end_time + 1, MINUTE))
    for chunk in chunks:
        if chunk.net_counts_by_minute.keys().isdisjoint(minutes):
            continue
        for minute, outcome_index, sign, block_rows in _decode_blocks(zstd.decompress(chunk.compressed_blocks)):
            if minute in minutes:
                seconds, rows = _split_rows(block_rows)
                if minute <= start_time or minute + MINUTE > end_time:
                    rows = rows[bisect_right(seconds, start_time - minute) : bisect_right(seconds, end_time - minute)]
                encoded_rows[chunk.detail_names, outcome_index][sign] += rows
    return {
        (*kind, sign): _decode_rows(join_into_array(rows))
        for kind, by_sign in encoded_rows.items()
        for sign, rows in zip((ADDED, REMOVED), cancel_pairs(by_sign[ADDED], by_sign[REMOVED]), strict=True)
        if rows
    }
