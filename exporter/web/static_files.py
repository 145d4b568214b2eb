"""Serves the style sheet, script and icon of the pages."""

import hashlib
from importlib.resources import files

from aiohttp import web

from exporter.domain.durations import DAY
from exporter.web.routing import Route
from exporter.web.security_headers import SECURITY_HEADERS

_CONTENT_TYPES = frozendict({"page.css": "text/css", "page.js": "text/javascript", "icon.svg": "image/svg+xml"})
_FILE_CONTENTS = frozendict({name: (files("exporter.web") / "static" / name).read_bytes() for name in _CONTENT_TYPES})
_RESPONSE_HEADERS = SECURITY_HEADERS | {"Cache-Control": f"max-age={DAY}"}
_VERSION_LENGTH = 8
# Pages append it to the URLs of the files, so that a browser does not use the cached files of another release.
STATIC_VERSION = hashlib.sha256(b"".join(_FILE_CONTENTS.values())).hexdigest()[:_VERSION_LENGTH]


def build_static_routes() -> list[Route]:
    return [Route("GET", "/static/{name}", "anyone", _get_static_file)]


async def _get_static_file(request: web.Request) -> web.Response:
    name = request.match_info["name"]
    if name not in _FILE_CONTENTS:
        raise web.HTTPNotFound
    return web.Response(body=_FILE_CONTENTS[name], content_type=_CONTENT_TYPES[name], headers=_RESPONSE_HEADERS)
