"""The web pages for reviewing and deciding failovers. They are never cached, as a decision needs current data."""

from functools import partial
from http import HTTPStatus
from urllib.parse import parse_qsl

from aiohttp import web

from exporter.features.failover.decision_handler import STATE_TOKEN_FIELD, handle_decision_request
from exporter.features.failover.decisions import MAX_TEXT_LENGTH
from exporter.features.failover.factory import ServicesProvider
from exporter.features.failover.guard import RESTORE_STEP_PERCENTS
from exporter.features.failover.models import DRAINED_PERCENT
from exporter.web.access import authorize_request, should_ask_for_name
from exporter.web.bodies import read_body
from exporter.web.context import CONTEXT
from exporter.web.errors import get_error_message, make_http_error
from exporter.web.pages import View, make_message_view, render_uncached_page
from exporter.web.read_limit import limit_concurrency
from exporter.web.routing import Route
from exporter.web.templating import build_link

_HISTORY_LIMIT = 100


class FailoverPageRoutes:
    def __init__(self, get_services: ServicesProvider) -> None:
        self._get_services = get_services

    def build_routes(self) -> list[Route]:
        return [
            Route("GET", "/failover", "review", limit_concurrency(self._show_details)),
            # The handler authenticates the approver, as it needs the name.
            Route("POST", "/failover", "anyone", self._post_form),
            Route("GET", "/failovers", "review", limit_concurrency(self._show_history)),
        ]

    async def _show_details(self, request: web.Request) -> web.Response:
        return await render_uncached_page(request, self._load_details_view)

    async def _show_history(self, request: web.Request) -> web.Response:
        return await render_uncached_page(request, self._load_history_view)

    async def _post_form(self, request: web.Request) -> web.Response:
        body = await read_body(request, is_decision=True)
        fields = dict(parse_qsl(body.decode(errors="replace")))
        try:
            if STATE_TOKEN_FIELD not in fields:
                raise make_http_error(web.HTTPBadRequest, "this is not the page's form; programs use /api/v1/failovers")
            failover = await handle_decision_request(self._get_services(), request, fields)
        except web.HTTPError as error:
            return await self._show_decision_error(request, error)
        location = build_link("failover", channel=failover.channel)
        return web.Response(status=HTTPStatus.SEE_OTHER, headers={"Location": location})

    async def _show_decision_error(self, request: web.Request, error: web.HTTPError) -> web.Response:
        # The response contains the failover's page, so it requires the role of that page.
        authorize_request(request, request.app[CONTEXT], "review")
        load_view = partial(self._load_details_view, error_message=get_error_message(error))
        response = await render_uncached_page(request, load_view)
        response.set_status(error.status)
        if challenge := error.headers.get("WWW-Authenticate"):
            response.headers["WWW-Authenticate"] = challenge
        return response

    async def _load_details_view(self, request: web.Request, error_message: str | None = None) -> View:
        id_or_channel = request.query.get("id") or request.query.get("channel", "")
        details = await self._get_services().queries.read_details(id_or_channel)
        if not details:
            explanation = "It is neither a failover's id nor a channel in the config."
            return make_message_view("No such failover", explanation, HTTPStatus.NOT_FOUND)
        template_values = {
            "now": details.now,
            "details": details,
            "failover": details.failover,
            "best_backup": details.best_backup,
            "should_ask_for_name": should_ask_for_name(request),
            "step_percents": (DRAINED_PERCENT, *RESTORE_STEP_PERCENTS),
            "max_reason_length": MAX_TEXT_LENGTH,
            "error_message": error_message,
        }
        return View("features/failover/templates/failover.html", template_values)

    async def _load_history_view(self, _request: web.Request) -> View:
        history = await self._get_services().queries.read_history(_HISTORY_LIMIT)
        return View("features/failover/templates/failovers.html", history._asdict())
