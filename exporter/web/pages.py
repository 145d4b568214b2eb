"""Renders views as HTML responses, and caches them."""

import asyncio
import gzip
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from functools import wraps
from http import HTTPStatus
from typing import Any, NamedTuple

from aiohttp import web
from aiohttp.typedefs import Handler

from exporter.storage.errors import StorageUnavailableError
from exporter.web.cache import CACHE
from exporter.web.context import CONTEXT
from exporter.web.errors import get_error_message
from exporter.web.security_headers import SECURITY_HEADERS
from exporter.web.templating import TEMPLATE_ENVIRONMENT

_LOAD_TIMEOUT_SECONDS = 6
_FRAGMENTS_PER_YIELD = 200
_FASTEST_GZIP_LEVEL = 1
_COPIED_ERROR_HEADERS = ("WWW-Authenticate", "Retry-After")


class View(NamedTuple):
    template: str
    values: dict[str, Any]  # a page refreshes itself if they include `now`
    status: int = HTTPStatus.OK
    headers: dict[str, str] | None = None


class RenderedPage(NamedTuple):
    status: int
    headers: dict[str, str]
    gzipped_body: bytes


type ViewLoader = Callable[[web.Request], Awaitable[View]]

REDIS_DOWN_VIEW = View("web/templates/redis_down.html", {}, HTTPStatus.SERVICE_UNAVAILABLE)


def make_message_view(title: str, text: str, status: int) -> View:
    return View("web/templates/message.html", {"title": title, "text": text}, status)


def cache_page(load_view: ViewLoader) -> Handler:
    """Makes a handler whose requests for the same URL share one rendering. The view must depend only on the URL."""

    @wraps(load_view)
    async def handle_request(request: web.Request) -> web.Response:
        page = await request.app[CACHE].get_or_compute(request.path_qs, lambda: _load_page(request, load_view))
        return build_page_response(request, page)

    return handle_request


async def render_uncached_page(request: web.Request, load_view: ViewLoader) -> web.Response:
    return build_page_response(request, await _load_page(request, load_view))


async def build_view_response(request: web.Request, view: View) -> web.Response:
    return build_page_response(request, await render_view(request, view))


async def build_error_response(request: web.Request, error: web.HTTPError) -> web.Response:
    """Renders an error of make_http_error() as a page."""
    headers = {name: error.headers[name] for name in _COPIED_ERROR_HEADERS if name in error.headers}
    message = get_error_message(error)
    text = f"{message[0].upper()}{message[1:]}."
    if "WWW-Authenticate" in headers:
        text += " Enter it as the password, with any user name."
    view = make_message_view(error.reason, text, error.status)
    return await build_view_response(request, view._replace(headers=headers))


def build_page_response(request: web.Request, page: RenderedPage) -> web.Response:
    headers = {**SECURITY_HEADERS, **page.headers}
    if "gzip" in request.headers.get("Accept-Encoding", ""):
        headers["Content-Encoding"] = "gzip"
        body = page.gzipped_body
    else:
        body = gzip.decompress(page.gzipped_body)
    return web.Response(body=body, status=page.status, headers=headers, content_type="text/html", charset="utf-8")


async def _load_page(request: web.Request, load_view: ViewLoader) -> RenderedPage:
    try:
        view = await asyncio.wait_for(load_view(request), _LOAD_TIMEOUT_SECONDS)
    except StorageUnavailableError, TimeoutError:
        view = REDIS_DOWN_VIEW
    return await render_view(request, view)


async def render_view(request: web.Request, view: View) -> RenderedPage:
    template = TEMPLATE_ENVIRONMENT.get_template(view.template)
    fragments = []
    for fragment in template.generate(_build_common_values(request) | view.values):
        fragments.append(fragment)
        if len(fragments) % _FRAGMENTS_PER_YIELD == 0:
            await asyncio.sleep(0)  # a large page must not block ingestion
    body = "".join(fragments).encode(errors="replace")
    return RenderedPage(view.status, view.headers or {}, gzip.compress(body, _FASTEST_GZIP_LEVEL))


def _build_common_values(request: web.Request) -> dict[str, Any]:
    """Returns the values that every template can use. `root` is the relative URL of the top directory."""
    config = request.app[CONTEXT].config

    def format_time(timestamp: int, time_format: str = "%d %b %H:%M:%S") -> str:
        return datetime.fromtimestamp(timestamp, config.timezone or UTC).strftime(time_format)

    directory_depth = request.path.count("/") - 1
    return {"config": config, "format_time": format_time, "root": "../" * directory_depth, "path": request.path}
