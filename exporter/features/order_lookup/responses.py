"""Parses the order service's HTTP responses."""

from codecs import BOM_UTF8
from http import HTTPStatus
from typing import Any

import msgspec

from exporter.config.schema import Config
from exporter.domain.events import ATTEMPT_SEPARATOR
from exporter.domain.json_paths import get_value_at_path
from exporter.domain.outcomes import OUTCOMES, UNKNOWN, StatusMap
from exporter.domain.times import MAX_CLOCK_SKEW_SECONDS, parse_time
from exporter.features.order_lookup.config import OrderLookupConfig
from exporter.features.order_lookup.models import LookupAnswer, LookupClaim, LookupResponse, LookupResult
from exporter.http_client import HttpResponse, RequestFailedError
from exporter.ingest.decoding import DECODE_ERRORS, escape_lone_surrogates

_FINAL_OUTCOMES = OUTCOMES[:UNKNOWN]
_MAX_TIME_LENGTH = 64


def parse_response(
    response: HttpResponse, claim: LookupClaim, lookup_config: OrderLookupConfig, config: Config, now: int
) -> LookupResponse:
    """Raises RequestFailedError if the lookup should be retried."""
    if response.status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
        return LookupResult.NOT_FOUND
    document = _decode_body(response)
    status = _get_field_text(document, lookup_config.fields.status)
    reason = _get_field_text(document, lookup_config.fields.reason)
    status_map = StatusMap([lookup_config.code_layer, *config.build_status_map(claim.channel).layers])
    outcome = status_map.get_outcome(status, reason)
    if not outcome:
        return LookupResult.UNRECOGNIZED
    if outcome not in _FINAL_OUTCOMES:
        return LookupResult.INCONCLUSIVE
    return LookupAnswer(
        outcome_index=OUTCOMES.index(outcome),
        time=_parse_result_time(_get_field_text(document, lookup_config.fields.time), config, now),
        reason=config.mask_code(reason or status),
        has_reason=bool(reason),
        is_order_level=ATTEMPT_SEPARATOR in claim.member and "attempt_id" not in lookup_config.placeholder_names,
    )


def _decode_body(response: HttpResponse) -> Any:
    if not HTTPStatus.OK <= response.status < HTTPStatus.MULTIPLE_CHOICES:
        raise RequestFailedError(f"HTTP {response.status}")
    try:
        return msgspec.json.decode(escape_lone_surrogates(response.body.removeprefix(BOM_UTF8)))
    except DECODE_ERRORS:
        raise RequestFailedError("the reply is not JSON") from None


def _get_field_text(document: Any, path: str) -> str:
    value = get_value_at_path(path, document)
    return str(value) if isinstance(value, str | int | float) else ""


def _parse_result_time(text: str, config: Config, now: int) -> int | None:
    """Returns None for a time that is invalid, or outside the hold period."""
    try:
        time = parse_time(text[:_MAX_TIME_LENGTH], config.timezone, now)
    except ValueError:
        return None
    # With a time outside the hold period, the order would leave every window.
    is_in_hold_period = now - config.window_spec.hold_seconds < time <= now + MAX_CLOCK_SKEW_SECONDS
    return time if is_in_hold_period else None
