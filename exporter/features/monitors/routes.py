"""The endpoints of the monitors."""

from functools import partial

from aiohttp import web

from exporter.features.monitors.manager import MonitorManager
from exporter.features.monitors.models import resolve_monitor
from exporter.features.monitors.repository import MonitorRepository
from exporter.storage.errors import StorageUnavailableError
from exporter.web.bodies import make_json_response
from exporter.web.context import CONTEXT
from exporter.web.errors import make_http_error
from exporter.web.event_routes import get_source_decoder, ingest_request
from exporter.web.read_limit import limit_concurrency
from exporter.web.routing import Route
from exporter.web.storage_errors import make_unavailable_error

_PATH = "/api/v1/monitors/{monitor}"


def build_monitor_routes(manager: MonitorManager | None) -> list[Route]:
    """Only a sidecar has a `manager`, and takes events."""
    routes = [Route("GET", _PATH, "read", limit_concurrency(_get_monitor))]
    if manager:
        routes.append(Route("POST", _PATH, "send", partial(_post_monitor_events, manager)))
    return routes


def _get_monitor_name(request: web.Request) -> str:
    if (name := request.match_info["monitor"]) not in request.app[CONTEXT].config.monitors:
        raise make_http_error(web.HTTPNotFound, "no such monitor; add it under `monitors` in the config")
    return name


async def _post_monitor_events(manager: MonitorManager, request: web.Request) -> web.Response:
    name = _get_monitor_name(request)
    if not (worker := manager.workers.get(name)):
        raise make_unavailable_error(StorageUnavailableError("this monitor is starting"))
    return await ingest_request(request, worker.ingest, name, get_source_decoder(worker.ingest, name))


async def _get_monitor(request: web.Request) -> web.Response:
    name = _get_monitor_name(request)
    key = request.query.get("key")
    storage = request.app[CONTEXT].storage
    repository = MonitorRepository(storage, resolve_monitor(storage.config, name))
    try:
        reading = await repository.read_counts(key and key.strip())
    except StorageUnavailableError as error:
        raise make_unavailable_error(error) from None
    return make_json_response(reading)
