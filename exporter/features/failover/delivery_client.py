"""The HTTP request of a push or a ticket."""

from dataclasses import replace
from http import HTTPStatus
from urllib.parse import urlencode

import msgspec

from exporter.config.request_template import RequestTemplate
from exporter.config.schema import Config
from exporter.features.failover.models import DeliveryKind, Failover
from exporter.http_client import HttpResponse, PlaceholderValues, RequestFailedError, open_session, send_request
from exporter.ingest.decoding import DECODE_ERRORS

_IDEMPOTENCY_HEADER = "Idempotency-Key"
# Some APIs report a failure with HTTP 200 and one of these fields in the body.
_SUCCESS_FLAG_FIELDS = ("ok", "success", "data")
_ERROR_CODE_FIELDS = ("code", "errcode")
_NO_ERROR_CODE = 0


def get_request_template(config: Config, kind: DeliveryKind) -> RequestTemplate | None:
    return config.failover.push if kind == "push" else config.failover.ticket


async def send_delivery_request(config: Config, failover: Failover, kind: DeliveryKind) -> None:
    """Raises RequestFailedError unless the receiver reports success."""
    template = get_request_template(config, kind)
    if not template:
        raise RequestFailedError(f"failover.{kind} is no longer in the config")
    placeholder_values = _build_placeholder_values(config, failover, kind)
    async with open_session() as session:
        _validate_response(await send_request(session, _add_defaults(template), placeholder_values))


def _build_placeholder_values(config: Config, failover: Failover, kind: DeliveryKind) -> PlaceholderValues:
    channel = failover.channel
    idempotency_suffix = failover.sequence if kind == "push" else kind
    return {
        "id": failover.id,
        "channel": channel,
        "backup": failover.backup,
        "owner": config.get_channel_owner(channel),
        "url": f"{config.links.payrate.rstrip('/')}/failover?{urlencode({'channel': channel})}",
        "key": f"{failover.id}-{idempotency_suffix}",
        "summary": f"Payments through {channel} are failing. Approve a failover to {failover.backup or 'a backup'}?",
        "weight": failover.weight,
        "percent": failover.decided_percent,
        "sequence": failover.sequence,
        "approver": failover.approver,
    }


def _add_defaults(template: RequestTemplate) -> RequestTemplate:
    headers = dict(template.headers)
    if not any(name.lower() == _IDEMPOTENCY_HEADER.lower() for name in headers):
        headers[_IDEMPOTENCY_HEADER] = "{key}"
    # The request changes state, so its default method is POST even without a body.
    return replace(template, headers=headers, method=template.method or "post")


def _validate_response(response: HttpResponse) -> None:
    if not _is_success_status(response.status):
        raise RequestFailedError(f"HTTP {response.status}")
    try:
        document = msgspec.json.decode(response.body)
    except DECODE_ERRORS:
        return
    if _is_failure_document(document):
        raise RequestFailedError(f"HTTP {response.status}, but the reply reports a failure")


def _is_failure_document(document: object) -> bool:
    if not isinstance(document, dict):
        return document is False
    return (
        any(document.get(name) is False for name in _SUCCESS_FLAG_FIELDS)
        or bool(document.get("error"))
        or any(_is_error_code(document.get(name)) for name in _ERROR_CODE_FIELDS)
    )


def _is_error_code(code: object) -> bool:
    return isinstance(code, int) and code != _NO_ERROR_CODE and not _is_success_status(code)


def _is_success_status(status: int) -> bool:
    return HTTPStatus.OK <= status < HTTPStatus.MULTIPLE_CHOICES
