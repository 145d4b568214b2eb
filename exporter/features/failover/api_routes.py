"""The JSON API for weights and failovers."""

from http import HTTPStatus

import msgspec
from aiohttp import web

from exporter.features.failover.decision_handler import handle_decision_request
from exporter.features.failover.factory import ServicesProvider
from exporter.features.failover.json_documents import build_failover_document, build_list_document
from exporter.ingest.decoding import DECODE_ERRORS
from exporter.web.bodies import make_json_response, read_body
from exporter.web.errors import make_http_error
from exporter.web.read_limit import limit_concurrency
from exporter.web.routing import Route
from exporter.web.storage_errors import limit_redis_time

_READ_TIMEOUT_SECONDS = 3


class FailoverApiRoutes:
    def __init__(self, get_services: ServicesProvider) -> None:
        self._get_services = get_services

    def build_routes(self) -> list[Route]:
        return [
            Route("GET", "/api/v1/failovers", "review", limit_concurrency(self._list_failovers)),
            # The handler authenticates the approver, as it needs the name.
            Route("POST", "/api/v1/failovers/{id}/{action}", "anyone", self._post_decision),
            Route("GET", "/api/v1/weights", "anyone", self._get_weights),
        ]

    async def _list_failovers(self, request: web.Request) -> web.Response:
        async with limit_redis_time(_READ_TIMEOUT_SECONDS):
            failovers = await self._get_services().queries.list_failovers(request.query.get("channel"))
        return make_json_response(build_list_document(failovers))

    async def _post_decision(self, request: web.Request) -> web.Response:
        body = await read_body(request, is_decision=True)
        try:
            fields = msgspec.json.decode(body or b"{}", type=dict[str, object])
        except DECODE_ERRORS:
            raise make_http_error(web.HTTPBadRequest, "the body must be a JSON object, or empty") from None
        failover = await handle_decision_request(self._get_services(), request, fields | request.match_info)
        status = HTTPStatus.ACCEPTED if failover.has_pending_push else HTTPStatus.OK
        return make_json_response(build_failover_document(failover), status)

    async def _get_weights(self, _request: web.Request) -> web.Response:
        """Fails if Redis is unavailable, as a fallback to the configured weights would undo a drain."""
        async with limit_redis_time(_READ_TIMEOUT_SECONDS):
            weights = await self._get_services().queries.read_weights()
        return make_json_response({"weights": weights})
