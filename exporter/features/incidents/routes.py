"""The webhook that Alertmanager calls, and the incident pages."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from http import HTTPStatus

from aiohttp import web

from exporter.domain.errors import PayrateError
from exporter.features.incidents.models import Incident
from exporter.features.incidents.pagination import read_incident_page
from exporter.features.incidents.repository import IncidentRepository
from exporter.features.incidents.service import build_incident_service
from exporter.features.incidents.webhook_parser import parse_webhook
from exporter.web.bodies import make_json_response, parse_body, read_body
from exporter.web.charts import OrderChart
from exporter.web.context import CONTEXT
from exporter.web.errors import make_http_error
from exporter.web.pages import View, cache_page, make_message_view
from exporter.web.query_parameters import get_positive_integer
from exporter.web.read_limit import limit_concurrency
from exporter.web.routing import Route
from exporter.web.storage_errors import limit_redis_time

# Alertmanager's request has timed out by then, and its retry completes the work.
_WEBHOOK_TIMEOUT_SECONDS = 30
# A burst of notifications must leave Redis connections free for events.
_MAX_CONCURRENT_NOTIFICATIONS = 8

type IncidentListener = Callable[[Sequence[Incident]], Awaitable[None]]


async def post_alerts(
    on_incidents: IncidentListener, write_slots: asyncio.Semaphore, request: web.Request
) -> web.Response:
    context = request.app[CONTEXT]
    try:
        async with parse_body(request, await read_body(request), partial(parse_webhook, context.config)) as webhook:
            notifications, ignored_count = webhook
    except PayrateError as error:
        raise make_http_error(web.HTTPBadRequest, str(error)) from None
    async with limit_redis_time(_WEBHOOK_TIMEOUT_SECONDS), write_slots:
        incidents = await build_incident_service(context.storage).receive_notifications(notifications)
        await on_incidents(incidents)
    return make_json_response({"incidents": [incident.id for incident in incidents], "ignored": ignored_count})


@cache_page
async def show_incident_list(request: web.Request) -> View:
    storage = request.app[CONTEXT].storage
    page = await read_incident_page(IncidentRepository(storage), get_positive_integer(request, "before"))
    return View("features/incidents/templates/incidents.html", {"now": await storage.clock.get_time(), "page": page})


@cache_page
async def show_incident(request: web.Request) -> View:
    storage = request.app[CONTEXT].storage
    details = await IncidentRepository(storage).get_details(request.query.get("id", ""))
    if details is None:
        return make_message_view("No such incident", "Incidents are kept for 30 days.", HTTPStatus.NOT_FOUND)
    values = {
        "now": await storage.clock.get_time(),
        "incident": details.incident,
        "evidence": details.evidence,
        "chart": OrderChart(details.time_series) if details.time_series else None,
    }
    return View("features/incidents/templates/incident.html", values)


def build_incident_routes(on_incidents: IncidentListener) -> list[Route]:
    """`on_incidents` is called with the incidents of each webhook request, once their evidence is stored."""
    write_slots = asyncio.Semaphore(_MAX_CONCURRENT_NOTIFICATIONS)
    return [
        Route("POST", "/api/v1/alerts", "send", partial(post_alerts, on_incidents, write_slots)),
        Route("GET", "/incidents", "read", limit_concurrency(show_incident_list)),
        Route("GET", "/incident", "read", limit_concurrency(show_incident)),
    ]
