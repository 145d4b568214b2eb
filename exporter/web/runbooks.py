"""Serves each runbook as a page to browsers, and as Markdown to other clients."""

from importlib.resources import files

from aiohttp import web
from markupsafe import Markup
lazy from markdown_it import MarkdownIt

from exporter.web.errors import make_http_error
from exporter.web.pages import View, cache_page
from exporter.web.routing import Route

_MARKDOWN_BY_FILE_NAME = frozendict(
    {file.name: file.read_text("utf-8") for file in (files("exporter.web") / "runbooks").iterdir()}
)


def build_runbook_routes() -> list[Route]:
    return [Route("GET", "/runbooks/{name}", "anyone", _get_runbook)]


async def _get_runbook(request: web.Request) -> web.StreamResponse:
    markdown = _MARKDOWN_BY_FILE_NAME.get(request.match_info["name"])
    if markdown is None:
        raise make_http_error(web.HTTPNotFound, "no such alert")
    if "text/html" in request.headers.get("Accept", ""):
        return await _get_runbook_page(request)
    return web.Response(text=markdown)


@cache_page
async def _get_runbook_page(request: web.Request) -> View:
    file_name = request.match_info["name"]
    values = {"title": file_name.removesuffix(".md"), "body": _render_markdown(_MARKDOWN_BY_FILE_NAME[file_name])}
    return View("web/templates/runbook.html", values)


def _render_markdown(markdown: str) -> Markup:
    """Renders links as plain text, because they point to the manual, which is not served."""
    renderer = MarkdownIt("js-default")
    for rule_name in ("link_open", "link_close"):
        renderer.add_render_rule(rule_name, lambda *_: "")
    return Markup(renderer.render(markdown))
