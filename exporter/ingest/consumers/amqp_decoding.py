"""Makes pamqp skip the message properties that it cannot decode.

A header in GBK or a timestamp in nanoseconds would otherwise close the connection at every redelivery of its message.
"""

from collections.abc import Callable
from typing import Any

from pamqp import decode

# Sizes from the AMQP 0-9-1 wire format.
_SHORT_STRING_PREFIX_BYTES = 1
_TABLE_PREFIX_BYTES = 4
_TIMESTAMP_BYTES = 8


def install_lenient_decoders() -> None:
    """Patches pamqp for the whole process, because it has no per-connection hook."""
    _wrap_decoder("shortstr", lambda data: _get_prefixed_size(data, _SHORT_STRING_PREFIX_BYTES))
    _wrap_decoder("table", lambda data: _get_prefixed_size(data, _TABLE_PREFIX_BYTES))
    _wrap_decoder("timestamp", lambda _: _TIMESTAMP_BYTES)


def _get_prefixed_size(data: bytes, prefix_bytes: int) -> int:
    """Returns the size of a length-prefixed value, including the prefix."""
    return prefix_bytes + int.from_bytes(data[:prefix_bytes])


def _wrap_decoder(type_name: str, get_encoded_size: Callable[[bytes], int]) -> None:
    decode_strictly = decode.METHODS[type_name]

    def decode_or_skip(data: bytes) -> Any:
        """Returns (bytes consumed, value)."""
        try:
            return decode_strictly(data)
        except ValueError, OverflowError, OSError, RecursionError:
            return get_encoded_size(data), None

    decode.METHODS[type_name] = decode_or_skip
