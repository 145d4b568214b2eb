"""Operations on lists of MessagePack values. Most changes cancel out, and those are never decoded."""

from collections import Counter
from collections.abc import Hashable, Sequence

_ARRAY_32_MARKER = b"\xdd"


def cancel_pairs[T: Hashable](added: list[T], removed: list[T]) -> tuple[list[T], list[T]]:
    """Returns the added and the removed items that have no equal counterpart."""
    if not added or not removed:
        return added, removed
    removal_counts = dict(Counter(removed))
    remaining_items = []
    for item in added:
        removal_count = removal_counts.pop(item, 0)
        if not removal_count:
            remaining_items.append(item)
        elif removal_count > 1:
            removal_counts[item] = removal_count - 1
    return remaining_items, list(Counter(removal_counts).elements())


def join_into_array(encoded_values: Sequence[bytes]) -> bytes:
    """Returns a MessagePack array, which one call of a decoder decodes."""
    return b"".join([_ARRAY_32_MARKER, len(encoded_values).to_bytes(4), *encoded_values])
