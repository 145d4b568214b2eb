"""GET /report, as a page or a download."""

import asyncio
from collections.abc import Callable, Iterator
from datetime import date
from functools import partial
from http import HTTPStatus
from typing import NamedTuple

from aiohttp import web

from exporter.domain.errors import PayrateError
from exporter.domain.periods import select_period
from exporter.features.reports.html import build_report_view
from exporter.features.reports.limiter import ReportLimiter, TooManyReportsError
from exporter.features.reports.models import Report, ReportQuery
from exporter.features.reports.serialization import serialize_csv, serialize_json
from exporter.features.reports.service import build_report_service
from exporter.storage.errors import StorageUnavailableError
from exporter.web.cache import CACHE
from exporter.web.context import CONTEXT
from exporter.web.pages import (
    REDIS_DOWN_VIEW,
    RenderedPage,
    build_page_response,
    build_view_response,
    make_message_view,
    render_view,
)
from exporter.web.routing import Route

MAX_REPORTS_IN_PROGRESS = 8
# Over all reports in progress. A row of 400 days takes up to 15 kB.
MAX_ROWS_IN_MEMORY = 20_000
_CHUNK_BYTES = 64 * 1024


class _DownloadFormat(NamedTuple):
    file_extension: str
    content_type: str
    serialize_report: Callable[[Report], Iterator[bytes]]


_DOWNLOAD_FORMATS = frozendict(
    csv=_DownloadFormat("csv", "text/csv", serialize_csv),
    json=_DownloadFormat("json", "application/json", serialize_json),
)


def build_report_routes(*, is_exporter: bool) -> list[Route]:
    """Reports have their own limiter, and so do not count against the limit on concurrent reads."""
    limiter = ReportLimiter(MAX_REPORTS_IN_PROGRESS, MAX_ROWS_IN_MEMORY)
    handler = partial(_serve_report, limiter) if is_exporter else _reject_report_request
    return [Route("GET", "/report", "read", handler)]


async def _serve_report(limiter: ReportLimiter, request: web.Request) -> web.StreamResponse:
    """Does not use `cache_page`, because a long report can exceed its timeout."""
    try:
        today = await build_report_service(request.app[CONTEXT].storage).get_today()
        query = _parse_query(request, today)
        if download_format := _DOWNLOAD_FORMATS.get(request.query.get("format", "")):
            return await _stream_download(limiter, request, query, download_format)
        page = await request.app[CACHE].get_or_compute(query, lambda: _render_page(limiter, request, query, today))
        return build_page_response(request, page)
    except StorageUnavailableError:
        view = REDIS_DOWN_VIEW
    except PayrateError as error:
        view = make_message_view("No such report", f"{error}.", HTTPStatus.BAD_REQUEST)
    except TooManyReportsError:
        text = "Other reports are being read or downloaded. Try again shortly."
        view = make_message_view("Too many reports at once", text, HTTPStatus.SERVICE_UNAVAILABLE)
    return await build_view_response(request, view)


async def _reject_report_request(request: web.Request) -> web.StreamResponse:
    text = "This process has --role ingest, and only accepts events. Open /report on one with --role export or all."
    return await build_view_response(request, make_message_view("No reports here", text, HTTPStatus.NOT_FOUND))


def _parse_query(request: web.Request, today: date) -> ReportQuery:
    parameters = request.query
    period = select_period(
        today, parameters.get("from"), parameters.get("to"), parameters.get("week"), parameters.get("month")
    )
    channels = tuple(channel for channel in parameters.getall("channel", ()) if channel)
    return ReportQuery(period, channels, parameters.get("owner") or None, parameters.get("by") or None)


async def _render_page(limiter: ReportLimiter, request: web.Request, query: ReportQuery, today: date) -> RenderedPage:
    async with limiter.open_report(build_report_service(request.app[CONTEXT].storage), query) as report:
        return await render_view(
            request, build_report_view(report, query, today, request.app[CONTEXT].config.dimensions)
        )


async def _stream_download(
    limiter: ReportLimiter, request: web.Request, query: ReportQuery, download_format: _DownloadFormat
) -> web.StreamResponse:
    context = request.app[CONTEXT]
    file_name = f"payrate-{query.period.first}-{query.period.last}.{download_format.file_extension}"
    response = web.StreamResponse(
        headers={
            "Content-Type": f"{download_format.content_type}; charset=utf-8",
            "Content-Disposition": f'attachment; filename="{file_name}"',
            "X-Content-Type-Options": "nosniff",
            "Cache-Control": "no-store",
        }
    )
    async with limiter.open_report(build_report_service(context.storage), query) as report:
        try:
            await response.prepare(request)
            if request.method == "GET":
                for chunk in _join_into_chunks(download_format.serialize_report(report)):
                    await asyncio.wait_for(response.write(chunk), context.config.limits.request_time)
                    await asyncio.sleep(0)  # Yields to the event loop, so that ingestion continues.
        except TimeoutError, ConnectionError:
            # Without the final chunk, the client can tell that the report is truncated.
            if request.transport:
                request.transport.abort()
    return response


def _join_into_chunks(fragments: Iterator[bytes]) -> Iterator[bytes]:
    chunk = bytearray()
    for fragment in fragments:
        chunk += fragment
        if len(chunk) >= _CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
    yield bytes(chunk)
