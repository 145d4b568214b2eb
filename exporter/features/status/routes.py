"""The status pages: the channel list, one channel, the order search and the pipeline."""

from collections.abc import Iterable
from http import HTTPStatus

from aiohttp import web

from exporter.counting.order_search import OrderSearchRepository
from exporter.counting.rejections import RejectionRepository
from exporter.counting.time_series import TimeSeriesRepository
from exporter.domain.counter_fields import STATUS_FIELD_PREFIX, TOO_OLD_FIELD, UNUSABLE_FIELD_PREFIX
from exporter.domain.durations import HOUR, MINUTE, format_duration
from exporter.domain.series import Series
from exporter.features.incidents.repository import IncidentRepository
from exporter.features.maintenance.repository import MaintenanceRepository
from exporter.features.status.channel_details import ChannelDetailsService
from exporter.features.status.channel_list import build_channel_page
from exporter.features.status.models import StatusRow
from exporter.features.status.order_rows import build_order_rows
from exporter.features.status.service import StatusService, build_status_service
from exporter.features.status.summary import StatusSummary
from exporter.features.status.windows import DEFAULT_WINDOW_SECONDS
from exporter.web.cache import CACHE
from exporter.web.charts import LinePaths, OrderChart, build_sparkline
from exporter.web.context import CONTEXT
from exporter.web.pages import View, cache_page
from exporter.web.query_parameters import get_positive_integer
from exporter.web.read_limit import limit_concurrency
from exporter.web.routing import Route

_SPARKLINE_MINUTES = 30
_SPARKLINE_CACHE_SECONDS = 10


async def _get_summary(request: web.Request) -> StatusSummary:
    """All pages share one summary, because reading it costs as much as a scrape."""
    storage = request.app[CONTEXT].storage
    cache = request.app[CACHE]

    async def create_service() -> StatusService:
        return build_status_service(storage)

    # A new service would rewrite a cluster's backup of the global state at each read.
    service = await cache.get_or_compute(("status_service", storage), create_service, HOUR)
    return await cache.get_or_compute("status_summary", service.read_summary)


async def _get_sparklines(request: web.Request, rows: Iterable[StatusRow], now: int) -> dict[Series, LinePaths]:
    """All pages add to one cached dict, so that each series is read once until the dict expires."""

    async def create_sparkline_cache() -> dict[Series, LinePaths]:
        return {}

    sparklines = await request.app[CACHE].get_or_compute("sparklines", create_sparkline_cache, _SPARKLINE_CACHE_SECONDS)
    missing_series = {row.status.series for row in rows}.difference(sparklines)
    all_time_series = await TimeSeriesRepository(request.app[CONTEXT].storage).read_time_series(
        missing_series, now, MINUTE, _SPARKLINE_MINUTES, ("success", "fail")
    )
    for series, time_series in all_time_series.items():
        sparklines[series] = build_sparkline(time_series)
    return sparklines


@cache_page
async def show_channel_list(request: web.Request) -> View:
    summary = await _get_summary(request)
    now = summary.snapshot.now
    query = request.query.get("q", "")
    window_spec = request.app[CONTEXT].config.window_spec
    seconds_by_window = {format_duration(seconds): seconds for seconds in window_spec.windows_seconds}
    window_seconds = seconds_by_window.get(request.query.get("window", ""), DEFAULT_WINDOW_SECONDS)

    async def rank_channels() -> list[StatusRow]:
        return summary.rank_channels(window_seconds)

    # Cached, so that requests with different filters and offsets share one sort of all channels.
    all_rows = await request.app[CACHE].get_or_compute((now, window_seconds), rank_channels)
    page = build_channel_page(all_rows, query, get_positive_integer(request, "from") or 0)
    values = {
        "now": now,
        "summary": summary,
        "page": page,
        "query": query,
        "selected_window": format_duration(window_seconds),
        "windows": list(seconds_by_window),
        "sparklines": await _get_sparklines(request, page.rows, now),
    }
    return View("features/status/templates/channels.html", values)


@cache_page
async def show_channel(request: web.Request) -> View:
    storage = request.app[CONTEXT].storage
    service = ChannelDetailsService(
        IncidentRepository(storage), MaintenanceRepository(storage), TimeSeriesRepository(storage), storage.config
    )
    channel = request.query.get("name", "")
    summary = await _get_summary(request)
    now = summary.snapshot.now
    values = {"now": now, "channel": channel, "incidents": await service.list_incidents(channel)}
    details = await service.read_details(summary, channel)
    if details is None:
        return View("features/status/templates/unknown_channel.html", values, HTTPStatus.NOT_FOUND)
    rows = [details.row, *details.backup_rows, *details.subchannel_rows]
    values |= {
        "summary": summary,
        "details": details,
        "chart": OrderChart(details.time_series),
        "sparklines": await _get_sparklines(request, rows, now),
    }
    return View("features/status/templates/channel.html", values)


@cache_page
async def show_order(request: web.Request) -> View:
    orders = OrderSearchRepository(request.app[CONTEXT].storage)
    order_id = request.query.get("id", "")
    counted_orders = await orders.find_order(order_id) if order_id else []
    # A pasted id often has surrounding whitespace, but so may a real one.
    if not counted_orders and order_id.strip() not in ("", order_id):
        counted_orders = await orders.find_order(order_id.strip())
    return View(
        "features/status/templates/order.html", {"order_id": order_id, "rows": build_order_rows(counted_orders)}
    )


@cache_page
async def show_pipeline(request: web.Request) -> View:
    summary = await _get_summary(request)
    rejections = await RejectionRepository(request.app[CONTEXT].storage).read_samples()
    values = {
        "now": summary.snapshot.now,
        "incidents": summary.payrate_incidents,
        "sources": summary.snapshot.sources,
        "record_count": summary.snapshot.record_usage.record_count,
        "seconds_since_eviction": summary.snapshot.now - summary.snapshot.record_usage.evicted_until,
        "too_old_rows": summary.list_counter_rows(TOO_OLD_FIELD),
        "unusable_field_rows": summary.list_counter_rows(UNUSABLE_FIELD_PREFIX),
        "unrecognized_status_rows": summary.list_counter_rows(STATUS_FIELD_PREFIX),
        "rejections": rejections,
    }
    return View("features/status/templates/pipeline.html", values)


def build_status_routes() -> list[Route]:
    return [
        Route("GET", "/", "read", limit_concurrency(show_channel_list)),
        Route("GET", "/channel", "read", limit_concurrency(show_channel)),
        Route("GET", "/order", "read", limit_concurrency(show_order)),
        Route("GET", "/pipeline", "read", limit_concurrency(show_pipeline)),
    ]
