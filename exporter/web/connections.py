"""Limits the number of open connections, the headers that they hold, and how long a client may stall one."""

import asyncio
import logging
import resource
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from typing import cast

from aiohttp import EMPTY_PAYLOAD, web
from aiohttp.http import RawRequestMessage

from exporter.config.schema import Limits
from exporter.domain.errors import release_tracebacks
from exporter.web.errors import RETRY_AFTER_SECONDS, format_error_body, format_request_timeout
from exporter.web.header_counter import HeaderByteCounter

log = logging.getLogger(__name__)
# Longer than the minute for which most load balancers keep an idle connection.
_KEEPALIVE_TIMEOUT_SECONDS = 75
_TIMEOUT_CHECK_INTERVAL_SECONDS = 1
_MAX_HEADER_COUNT = 64
_READ_BUFFER_BYTES = 64 * 1024
_MAX_TOTAL_HEADER_BYTES = 64 * 1024 * 1024


class Connection(web.RequestHandler):
    """aiohttp's protocol for one socket. It stays in its pool until the socket is closed and its handler has ended.

    The `_release_*` methods break the reference cycles that hold headers and bodies. The garbage collector is
    triggered by the number of objects, so it would free a few large ones too late.
    """

    def __init__(self, server: web.Server, pool: ConnectionPool) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            keepalive_timeout=_KEEPALIVE_TIMEOUT_SECONDS,
            max_headers=_MAX_HEADER_COUNT,
            read_bufsize=_READ_BUFFER_BYTES,
            # aiohttp would keep decompressing a rejected body, even that of an unauthorized request.
            auto_decompress=False,
        )
        self.header_counter = HeaderByteCounter()
        self._pool = pool
        self._active_request: web.BaseRequest | None = None  # from the end of its headers until its response is ready
        # Since when the client has been due to send a request or to read a response. None while the connection is idle.
        self._waiting_since: float | None = time.monotonic()
        self._is_socket_open = True
        self._is_handler_running = True
        self._write_error: BaseException | None = None

    @property
    def has_complete_request(self) -> bool:
        return self._active_request is not None and self._active_request.content.is_eof()

    def is_stalled(self, now: float, timeout_seconds: float) -> bool:
        """The handler of an active request applies the timeout to the body itself."""
        if self._active_request is not None or self._waiting_since is None:
            return False
        return now - self._waiting_since > timeout_seconds

    def start_request(self, request: web.BaseRequest) -> None:
        self._active_request = request
        self.header_counter.set_body(request.content)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._pool.add_connection(self, cast(asyncio.Transport, transport))

    async def start(self) -> None:
        """aiohttp's loop over the requests. It keeps them in memory after the socket closes, until a handler ends."""
        try:
            await super().start()
        finally:
            self._is_handler_running = False
            self._release_if_finished()

    def data_received(self, data: bytes) -> None:
        if data and self._waiting_since is None:
            self._waiting_since = time.monotonic()
        counter = self.header_counter
        counter.add_received_bytes(len(data))
        if counter.is_large and counter.body.is_eof() and self._pool.is_over_header_limit():
            message = f"over {_MAX_TOTAL_HEADER_BYTES} bytes of headers"
            self._pool.close_connection(self, HTTPStatus.SERVICE_UNAVAILABLE, message)
            return
        super().data_received(data)
        self._release_parse_error()

    async def finish_response(
        self, request: web.BaseRequest, response: web.StreamResponse, start_time: float | None
    ) -> tuple[web.StreamResponse, bool]:
        self.header_counter.set_body(request.content)  # start_request() is not called if no route matches
        if not self._messages:
            self.header_counter.reset_count(request.raw_headers)
        self._active_request = None
        self._waiting_since = time.monotonic()
        transport = self._pool.mark_recently_used(self)
        try:
            return await super().finish_response(request, response, start_time)
        finally:
            if not (transport and transport.get_write_buffer_size()):
                self._waiting_since = None
            self._release_response(response)
            self._release_parse_error()  # aiohttp also parses here, after a declined Upgrade

    def connection_lost(self, error: BaseException | None) -> None:
        drain_waiter = self._drain_waiter
        super().connection_lost(error)
        if drain_waiter and drain_waiter.done() and not drain_waiter.cancelled():
            self._write_error = drain_waiter.exception()
        body = self.header_counter.body
        if self._active_request is None and not body.is_eof():
            body.feed_eof()  # aiohttp would wait 10 s for the rest of a rejected body
        self._is_socket_open = False
        self._release_if_finished()

    def _release_if_finished(self) -> None:
        if self._is_socket_open or self._is_handler_running:
            return
        self._pool.remove_connection(self)
        # The tracebacks of a failed read or write reference the request, which references the errors.
        for error in (self.header_counter.body.exception(), self._write_error):
            if error:
                release_tracebacks(error)
        # Every body references its connection, also those of the pipelined requests that were not handled.
        self.header_counter.set_body(EMPTY_PAYLOAD)
        self._messages.clear()

    def _release_parse_error(self) -> None:
        """aiohttp queues the error like a request, in a list that a frame of its traceback holds with the raw data."""
        if self._messages:
            message, _ = self._messages[-1]
            if not isinstance(message, RawRequestMessage):
                release_tracebacks(message.exc)

    @staticmethod
    def _release_response(response: web.StreamResponse) -> None:
        if isinstance(response, web.Response):
            response.body = None  # an idle connection references its last response
        if isinstance(response, web.HTTPException):
            release_tracebacks(response)
            # aiohttp clears this only after a successful write, and the router's 404 and 405 are in a cycle.
            response._req = None


class ConnectionPool:
    def __init__(self, get_limits: Callable[[], Limits]) -> None:
        self._get_limits = get_limits
        self._transports: dict[Connection, asyncio.Transport] = {}  # the least recently opened or answered first
        _raise_open_file_limit()

    def add_connection(self, new_connection: Connection, transport: asyncio.Transport) -> None:
        """At the limit, evicts an idle or slow connection, so that such clients cannot lock out a sender."""
        self._transports[new_connection] = transport
        max_connections = self._get_limits().connections
        if len(self._transports) > max_connections:
            message = f"over {max_connections} connections (limits.connections)"
            evicted_connection = self._find_evictable_connection() or new_connection
            self.close_connection(evicted_connection, HTTPStatus.SERVICE_UNAVAILABLE, message)

    def _find_evictable_connection(self) -> Connection | None:
        for connection, transport in self._transports.items():
            if not transport.is_closing() and not connection.has_complete_request:
                return connection
        return None

    def remove_connection(self, connection: Connection) -> None:
        del self._transports[connection]

    def mark_recently_used(self, connection: Connection) -> asyncio.Transport | None:
        """Returns the transport of `connection`, or None if it has been removed."""
        if transport := self._transports.pop(connection, None):
            self._transports[connection] = transport
        return transport

    def is_over_header_limit(self) -> bool:
        """aiohttp lets each connection hold 32 pipelined requests, with half a MiB of headers in each."""
        return sum(connection.header_counter.byte_count for connection in self._transports) > _MAX_TOTAL_HEADER_BYTES

    async def enforce_timeouts(self) -> None:
        """Runs until it is cancelled."""
        while True:
            await asyncio.sleep(_TIMEOUT_CHECK_INTERVAL_SECONDS)
            self._close_stalled_connections()

    def _close_stalled_connections(self) -> None:
        """Also closes those with unsent data, once more recent responses fill limits.buffered_bytes."""
        limits = self._get_limits()
        now = time.monotonic()
        total_unsent_bytes = 0
        for connection, transport in reversed(list(self._transports.items())):
            unsent_bytes = transport.get_write_buffer_size()
            is_over_buffer_limit = unsent_bytes > 0 and total_unsent_bytes > limits.buffered_bytes
            if is_over_buffer_limit or connection.is_stalled(now, limits.request_time):
                message = format_request_timeout(limits.request_time)
                self.close_connection(connection, HTTPStatus.REQUEST_TIMEOUT, message)
            total_unsent_bytes += unsent_bytes

    def close_connection(self, connection: Connection, status: HTTPStatus, message: str) -> None:
        """Responds with `status` and `message` first, unless another response is being sent."""
        transport = self._transports[connection]
        log.debug("closing a connection: %s", message)
        if transport.get_write_buffer_size() or transport.is_closing():
            transport.abort()
            return
        transport.write(_encode_error_response(status, message))
        connection.force_close()


def _encode_error_response(status: HTTPStatus, message: str) -> bytes:
    body = format_error_body(message)
    return (
        f"HTTP/1.1 {status.value} {status.phrase}\r\n"
        "Connection: close\r\n"
        f"Retry-After: {RETRY_AFTER_SECONDS}\r\n"
        "Content-Type: application/json\r\n"
        f"Content-Length: {len(body)}\r\n"
        f"\r\n{body}"
    ).encode()


def _raise_open_file_limit() -> None:
    """The default soft limit of 1,024 files would be reached before limits.connections."""
    with suppress(ValueError, OSError):
        _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
