"""Reads and parses request bodies within the configured limits, and builds JSON responses."""

import asyncio
import zlib
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from http import HTTPStatus
from typing import NamedTuple

import msgspec
from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from exporter.web.context import CONTEXT, WebContext
from exporter.web.errors import format_request_timeout, make_http_error, make_retryable_error
from exporter.web.slots import acquire_slot

# A body of up to this size does not count toward limits.buffered_bytes. limits.connections bounds their number.
_MAX_SMALL_BODY_BYTES = 64 * 1024
_MAX_INLINE_PARSE_BYTES = 1024 * 1024
_MAX_DECOMPRESSED_CHUNK_BYTES = 1024 * 1024
_MAX_GZIP_MEMBERS = 1000
# Adding 32 makes zlib detect a gzip or a zlib header.
_AUTO_DETECT_WBITS = zlib.MAX_WBITS | 32
_JSON_HEADERS = frozendict({"Content-Type": "application/json", "Cache-Control": "no-store"})


class PayloadTooLargeError(web.HTTPClientError):
    status_code = 413


class _SizeLimit(NamedTuple):
    max_bytes: int
    message_suffix: str

    def check_size(self, byte_count: int) -> None:
        if byte_count > self.max_bytes:
            raise make_http_error(PayloadTooLargeError, f"the body is over {self.max_bytes} bytes{self.message_suffix}")


_DECISION_SIZE_LIMIT = _SizeLimit(_MAX_SMALL_BODY_BYTES, ", the maximum for a decision")


class _Decompressor:
    """Decompresses deflate or gzip data, which may consist of several concatenated members."""

    def __init__(self) -> None:
        self._stream = zlib.decompressobj(_AUTO_DETECT_WBITS)
        self._member_count = 1

    def decompress_chunk(self, chunk: bytes) -> Iterator[bytes]:
        """Yields chunks of bounded size, so that the caller can stop a decompression bomb early."""
        while chunk:
            if self._stream.eof:
                self._start_next_member()
            yield self._stream.decompress(chunk, _MAX_DECOMPRESSED_CHUNK_BYTES)
            chunk = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail

    def check_complete(self) -> None:
        if not self._stream.eof:
            raise zlib.error("the stream is truncated")

    def _start_next_member(self) -> None:
        self._member_count += 1
        if self._member_count > _MAX_GZIP_MEMBERS:
            raise make_http_error(PayloadTooLargeError, f"the body concatenates over {_MAX_GZIP_MEMBERS} gzip files")
        self._stream = zlib.decompressobj(_AUTO_DETECT_WBITS)


def make_json_response(value: object, status: int = HTTPStatus.OK) -> web.Response:
    return web.Response(body=msgspec.json.encode(value) + b"\n", status=status, headers=_JSON_HEADERS)


async def read_body(request: web.Request, *, is_decision: bool = False) -> bytes:
    """Returns the decompressed body. Raises an HTTP error as soon as it is known to exceed a limit.

    `is_decision` selects the smaller size limit of a failover decision.
    """
    content = request.content
    limits = request.app[CONTEXT].config.limits
    max_bytes = _DECISION_SIZE_LIMIT.max_bytes if is_decision else limits.body_bytes
    encoding = request.headers.get("Content-Encoding", "").lower()
    # The hot path: a small body that has fully arrived needs neither a timer nor a copy.
    is_small = content.total_bytes <= min(max_bytes, _MAX_SMALL_BODY_BYTES)
    if is_small and not encoding and content.is_eof() and not content.exception():
        return content.read_nowait()

    decompressor = _create_decompressor(encoding)
    if is_decision:
        size_limit = _DECISION_SIZE_LIMIT
    else:
        size_limit = _SizeLimit(max_bytes, " (limits.body_bytes); send smaller batches")
    size_limit.check_size(request.content_length or 0)
    try:
        async with nullcontext() if content.is_eof() else asyncio.timeout(limits.request_time):
            return await _read_chunks(request, size_limit, decompressor)
    except TimeoutError:
        raise make_http_error(web.HTTPRequestTimeout, format_request_timeout(limits.request_time)) from None
    except web.RequestPayloadError, HttpProcessingError, ConnectionError, zlib.error:
        raise make_http_error(
            web.HTTPBadRequest, "the body is truncated, or does not match its Content-Encoding"
        ) from None


def _create_decompressor(encoding: str) -> _Decompressor | None:
    if encoding in ("", "identity"):
        return None
    if encoding in ("gzip", "deflate"):
        return _Decompressor()
    raise make_http_error(web.HTTPUnsupportedMediaType, "Content-Encoding must be gzip or deflate, or absent")


async def _read_chunks(request: web.Request, size_limit: _SizeLimit, decompressor: _Decompressor | None) -> bytes:
    content = request.content
    body = bytearray()
    while raw_chunk := await content.readany():
        size_limit.check_size(content.total_bytes)
        chunks = decompressor.decompress_chunk(raw_chunk) if decompressor else (raw_chunk,)
        for chunk in chunks:
            body += chunk
            size_limit.check_size(len(body))
            if len(body) > _MAX_SMALL_BODY_BYTES:
                _reserve_buffer(request, len(body))
                await asyncio.sleep(0)  # lets other requests run
    if decompressor:
        decompressor.check_complete()
    return bytes(body)


def _reserve_buffer(request: web.Request, byte_count: int) -> None:
    """Counts the body toward limits.buffered_bytes until its handler returns. A single body is always admitted."""
    context = request.app[CONTEXT]
    max_bytes = context.config.limits.buffered_bytes
    bytes_by_request = context.large_body_bytes
    bytes_by_request[id(request)] = byte_count
    if len(bytes_by_request) > 1 and sum(bytes_by_request.values()) > max_bytes:
        raise make_retryable_error(f"over {max_bytes} bytes of bodies are in flight (limits.buffered_bytes)")


def parse_body[T](request: web.Request, body: bytes, parse: Callable[[bytes], T]) -> AbstractAsyncContextManager[T]:
    """Returns a context manager whose value is `parse(body)`.

    Parsing a large body can take seconds and 20 times its size. So it runs in a thread, and holds a lock until the
    block ends.
    """
    if len(body) <= _MAX_INLINE_PARSE_BYTES:
        return nullcontext(parse(body))
    return _parse_large_body(request.app[CONTEXT], body, parse)


@asynccontextmanager
async def _parse_large_body[T](context: WebContext, body: bytes, parse: Callable[[bytes], T]) -> AsyncIterator[T]:
    timeout_seconds = context.config.limits.request_time
    timeout_message = f"other large bodies kept this one waiting for {timeout_seconds} s (limits.request_time)"
    async with acquire_slot(context.large_body_lock, timeout_seconds, timeout_message):
        yield await asyncio.to_thread(parse, body)
