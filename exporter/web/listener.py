"""The HTTP listener: it authorizes each request, and passes it to the handler of its route."""

import asyncio
import logging
import os
import ssl
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, closing
from typing import cast

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError
from aiohttp.typedefs import Handler

from exporter.domain.errors import PayrateError, release_tracebacks
from exporter.web.access import authorize_request
from exporter.web.cache import CACHE, SingleFlightCache
from exporter.web.connections import Connection, ConnectionPool
from exporter.web.context import CONTEXT, WebContext
from exporter.web.pages import build_error_response
from exporter.web.read_limit import MAX_CONCURRENT_READS, READ_SLOTS
from exporter.web.routing import Route

log = logging.getLogger(__name__)
SHUTDOWN_TIMEOUT_SECONDS = 15
_TLS_HANDSHAKE_TIMEOUT_SECONDS = 5
_ACCEPT_BACKLOG = 1024
_API_PATH_PREFIXES = ("/api/", "/-/")


@asynccontextmanager
async def run_listener(
    context: WebContext, routes: Iterable[Route], host: str, port: int, tls_context: ssl.SSLContext | None
) -> AsyncIterator[None]:
    """Listens until the block ends, then finishes the requests in flight."""
    logging.getLogger("aiohttp.server").addFilter(_should_log)
    app = web.Application()
    app[CONTEXT] = context
    app[CACHE] = SingleFlightCache()
    app[READ_SLOTS] = asyncio.Semaphore(MAX_CONCURRENT_READS)
    app.add_routes([web.route(route.method, route.path, _wrap_handler(context, route)) for route in routes])

    runner = web.AppRunner(app, shutdown_timeout=SHUTDOWN_TIMEOUT_SECONDS)
    await runner.setup()
    connections = ConnectionPool(lambda: context.config.limits)
    timeout_task = asyncio.create_task(connections.enforce_timeouts())
    try:
        with closing(await _open_socket(cast(web.Server, runner.server), connections, host, port, tls_context)):
            if not context.is_loopback and not context.config.credentials.read:
                log.warning("credentials.read is not set, so the status pages answer 403 on this non-loopback address")
            yield
    finally:
        await runner.cleanup()
        timeout_task.cancel()


def _should_log(record: logging.LogRecord) -> bool:
    """A malformed request is answered with 400. Its traceback would only put the sender's text in the log."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | web.RequestPayloadError))


def _is_from_browser(request: web.Request) -> bool:
    """Some HTTP libraries ask for HTML by default, so the API's errors never depend on the Accept header."""
    return "text/html" in request.headers.get("Accept", "") and not request.path.startswith(_API_PATH_PREFIXES)


def _wrap_handler(context: WebContext, route: Route) -> Handler:
    async def handle_request(request: web.Request) -> web.StreamResponse:
        cast(Connection, request.protocol).start_request(request)
        try:
            authorize_request(request, context, route.role)
            return await route.handler(request)
        except web.HTTPError as error:
            if _is_from_browser(request) and error.content_type == "application/json":
                release_tracebacks(error)
                return await build_error_response(request, error)
            raise
        finally:
            context.large_body_bytes.pop(id(request), None)

    return handle_request


async def _open_socket(
    server: web.Server, connections: ConnectionPool, host: str, port: int, tls_context: ssl.SSLContext | None
) -> asyncio.Server:
    tls_timeout_seconds = _TLS_HANDSHAKE_TIMEOUT_SECONDS if tls_context else None
    try:
        listener = await asyncio.get_running_loop().create_server(
            lambda: Connection(server, connections),
            host,
            port,
            backlog=_ACCEPT_BACKLOG,
            ssl=tls_context,
            ssl_handshake_timeout=tls_timeout_seconds,
            ssl_shutdown_timeout=tls_timeout_seconds,
        )
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise PayrateError(f"cannot listen on {host}:{port}: {reason}; see --web.listen-address") from None
    bound_host, bound_port, *_ = listener.sockets[0].getsockname()
    log.info("listening on %s:%s%s", bound_host, bound_port, " with TLS" if tls_context else "")
    return listener
