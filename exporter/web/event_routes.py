"""The endpoints that take events."""

from functools import partial
from http import HTTPStatus

from aiohttp import web

from exporter.domain.events import Event, InvalidEvent
from exporter.ingest.batch import IngestResult
from exporter.ingest.decoding import MAX_LISTED_REJECTIONS, decode_events
from exporter.ingest.messages import BodyDecoder
from exporter.ingest.service import IngestService
from exporter.ingest.source import HTTP_SOURCE_NAME
from exporter.storage.errors import StorageUnavailableError
from exporter.web.bodies import PayloadTooLargeError, make_json_response, parse_body, read_body
from exporter.web.errors import make_http_error
from exporter.web.routing import Route
from exporter.web.storage_errors import make_unavailable_error

# Each JSON object or array takes about 200 bytes once parsed, and as few as 2 in a body.
_BASE_CONTAINER_LIMIT = 200_000
_BODY_BYTES_PER_CONTAINER = 20


def build_event_routes(service: IngestService[Event]) -> list[Route]:
    handler = partial(_post_events, service)
    return [Route("POST", "/api/v1/events", "send", handler), Route("POST", "/api/v1/events/{source}", "send", handler)]


async def _post_events(service: IngestService[Event], request: web.Request) -> web.Response:
    source_name = request.match_info.get("source")
    if source_name:
        decode_body = get_source_decoder(service, source_name)
    else:
        decode_body = partial(decode_events, event_type=service.storage.config.event_type)
    return await ingest_request(
        request, service, source_name or HTTP_SOURCE_NAME, partial(_decode_payment_events, decode_body)
    )


def _decode_payment_events(decode_body: BodyDecoder[Event], body: bytes) -> list[Event | InvalidEvent]:
    events = decode_body(body)
    for event in events:
        if isinstance(event, Event):
            event.received = None  # only a replay reads it, and it may be a structure of any size
    return events


def get_source_decoder[EventT](service: IngestService[EventT], source_name: str) -> BodyDecoder[EventT]:
    source_config = service.storage.config.sources.get(source_name)
    if not source_config:
        raise make_http_error(web.HTTPNotFound, "no such source; add it under `sources` in the config")
    if source_config.kafka or source_config.rabbitmq:
        raise make_http_error(web.HTTPNotFound, "this source reads a queue; add one with no queue for HTTP")
    return service.get_body_decoder(source_name)


async def ingest_request[EventT](
    request: web.Request, service: IngestService[EventT], source_name: str, decode_body: BodyDecoder[EventT]
) -> web.Response:
    """Responds once Redis has the events in the request's body."""
    source = service.get_http_source(source_name)
    try:
        body = await read_body(request)
        async with parse_body(request, body, partial(_decode_events, decode_body)) as events:
            result = await service.pipeline.submit_events(source, events, lambda _: body)
    except web.HTTPServiceUnavailable:
        source.mark_gap()
        raise
    except StorageUnavailableError as error:
        raise make_unavailable_error(error) from None
    return _build_response(result)


def _decode_events[EventT](decode_body: BodyDecoder[EventT], body: bytes) -> list[EventT | InvalidEvent]:
    max_containers = _BASE_CONTAINER_LIMIT + len(body) // _BODY_BYTES_PER_CONTAINER
    if len(body) > max_containers and body.count(b"{") + body.count(b"[") > max_containers:
        raise make_http_error(
            PayloadTooLargeError, f"the body has over {max_containers} objects and arrays; send smaller batches"
        )
    if not (events := decode_body(body)):
        raise make_http_error(web.HTTPBadRequest, "the body holds no event; send a JSON object, an array or JSON Lines")
    return events


def _build_response(result: IngestResult) -> web.Response:
    rejections = result.rejected
    status = HTTPStatus.BAD_REQUEST if len(rejections) == result.event_count else HTTPStatus.OK
    if len(rejections) > MAX_LISTED_REJECTIONS:
        del rejections[MAX_LISTED_REJECTIONS + 1 :]
        rejections[-1].error += "; later rejections are not listed"
    body = {"accepted": result.accepted, "late": result.late, "ignored": result.ignored, "rejected": rejections}
    if result.too_old:
        body["too_old"] = result.too_old
    return make_json_response(body, status)
