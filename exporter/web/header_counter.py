"""Counts the bytes that one connection holds besides a request body."""

from collections.abc import Iterable

from aiohttp import EMPTY_PAYLOAD, StreamReader

# A connection may always hold this many, whatever the other connections hold.
_MAX_SMALL_HEADER_BYTES = 64 * 1024


class HeaderByteCounter:
    """aiohttp's parser does not report the size of headers, so it is the received bytes minus those of the body."""

    def __init__(self) -> None:
        self.body: StreamReader = EMPTY_PAYLOAD  # of the latest request that was handled
        self._received_bytes = 0

    @property
    def byte_count(self) -> int:
        """The size of the current request's headers and of any pipelined requests."""
        return self._received_bytes - self.body.total_bytes

    @property
    def is_large(self) -> bool:
        return self.byte_count > _MAX_SMALL_HEADER_BYTES

    def add_received_bytes(self, byte_count: int) -> None:
        self._received_bytes += byte_count

    def set_body(self, body: StreamReader) -> None:
        """Excludes `body` from the count, also the part that has not arrived yet."""
        if body is not self.body:
            self._received_bytes -= self.body.total_bytes
            self.body = body

    def reset_count(self, last_headers: Iterable[tuple[bytes, bytes]]) -> None:
        """An idle connection still references its last request, so `last_headers` stay counted if they are large."""
        retained_bytes = sum(len(name) + len(value) for name, value in last_headers) if self.is_large else 0
        self._received_bytes = self.body.total_bytes + retained_bytes
