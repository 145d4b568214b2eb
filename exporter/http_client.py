"""Renders a request template from the config and sends it.

Each placeholder value is escaped for its context (URL, header or body), so it cannot change the request's structure.
"""

import asyncio
from collections.abc import Mapping
from functools import partial
from string import punctuation
from typing import NamedTuple
from urllib.parse import quote, urlsplit

import aiohttp
from yarl import URL

from exporter import __version__
from exporter.config.request_template import PLACEHOLDER_PATTERN, RequestTemplate, transform_strings

type PlaceholderValues = Mapping[str, str | float]

MAX_RESPONSE_BYTES = 1024 * 1024
_HEADER_SAFE_CHARACTERS = punctuation.replace("%", "")
# URL delimiters, existing percent escapes, and the braces of placeholders.
_URL_TEMPLATE_SAFE_CHARACTERS = "%/:=&?@!$'()*+,;[]{}"


class RequestFailedError(Exception):
    """The message is safe to log: it contains no URL, header or body."""


class NoResponseError(RequestFailedError):
    """The outcome is unknown: the server may have processed the request, or may still process it."""


class HttpResponse(NamedTuple):
    status: int
    body: bytes


def open_session() -> aiohttp.ClientSession:
    """The session has no connection limit and no timeout: callers limit concurrency, and each request has a timeout."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"User-Agent": f"payrate/{__version__}", "Accept": "application/json", "Accept-Encoding": "identity"},
        auto_decompress=False,
        timeout=aiohttp.ClientTimeout(),
    )


async def send_request(
    session: aiohttp.ClientSession, request: RequestTemplate, values: PlaceholderValues
) -> HttpResponse:
    """Returns the response for any HTTP status. Following a redirect would send the headers to another URL."""
    data = transform_strings(request.form or request.text, partial(_render_text, values=values))
    default_method = "get" if request.body is None and data is None else "post"
    try:
        async with (
            asyncio.timeout(request.timeout),
            session.request(
                request.method or default_method,
                _render_url(request.url, values),
                headers={name: _render_header(template, values) for name, template in request.headers.items()},
                json=transform_strings(request.body, partial(_render_json_value, values=values)),
                data=data,
                allow_redirects=False,
            ) as response,
        ):
            return HttpResponse(response.status, await _read_body(response))
    except TimeoutError:
        raise NoResponseError(f"no reply within {request.timeout} s") from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        # aiohttp's messages contain the URL, so only the exception's type is reported.
        message = f"no usable reply ({type(error).__name__})"
        if isinstance(error, aiohttp.ClientConnectorError):  # nothing was sent
            raise RequestFailedError(message) from None
        raise NoResponseError(message) from None


async def _read_body(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > MAX_RESPONSE_BYTES:
            raise RequestFailedError(f"the reply is over {MAX_RESPONSE_BYTES} bytes")
    return bytes(body)


def _render_text(template: str, values: PlaceholderValues) -> str:
    return PLACEHOLDER_PATTERN.sub(lambda match: str(values[match[1]]), template)


def _render_json_value(template: str, values: PlaceholderValues) -> str | float:
    """If `template` is exactly one placeholder, a numeric value remains a JSON number."""
    if match := PLACEHOLDER_PATTERN.fullmatch(template):
        return values[match[1]]
    return _render_text(template, values)


def _render_header(template: str, values: PlaceholderValues) -> str:
    return PLACEHOLDER_PATTERN.sub(lambda match: quote(str(values[match[1]]), _HEADER_SAFE_CHARACTERS), template)


def _render_url(template: str, values: PlaceholderValues) -> URL:
    components = urlsplit(template)
    origin = URL(f"{components.scheme}://{components.netloc}")
    url = f"{origin}{_render_url_component(components.path, values)}"
    if components.query:
        url += f"?{_render_url_component(components.query, values)}"
    # Without `encoded`, yarl would decode the escapes and resolve dot segments.
    return URL(url, encoded=True)


def _render_url_component(template: str, values: PlaceholderValues) -> str:
    escaped_template = quote(template, _URL_TEMPLATE_SAFE_CHARACTERS)
    return PLACEHOLDER_PATTERN.sub(lambda match: _escape_url_value(str(values[match[1]])), escaped_template)


def _escape_url_value(value: str) -> str:
    escaped = quote(value, safe="")
    # `quote` never escapes dots, and a server would resolve `.` and `..` as path segments.
    if value == "." or ".." in value:
        return escaped.replace(".", "%2E")
    return escaped
