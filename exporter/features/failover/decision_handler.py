"""The HTTP handling of a decision, which the form and the API share."""

import asyncio
from collections.abc import Mapping
from typing import Literal

import msgspec
from aiohttp import web

from exporter.features.failover.decisions import Action, Decision, FailoverDecisionError, UnknownFailoverError
from exporter.features.failover.factory import FailoverServices
from exporter.features.failover.models import Failover
from exporter.storage.errors import StorageUnavailableError
from exporter.web.access import authenticate_approver
from exporter.web.cache import CACHE
from exporter.web.errors import make_http_error

STATE_TOKEN_FIELD = "seen"
_ACTOR_FIELD = "by"
_DECISION_TIMEOUT_SECONDS = 10
_MAX_ERROR_MESSAGE_LENGTH = 200


class _DecisionFields(msgspec.Struct, forbid_unknown_fields=True):
    action: Action
    id_or_channel: str = msgspec.field(name="id")
    unverified_actor: str = msgspec.field(default="", name=_ACTOR_FIELD)  # used only if no approvers are configured
    backup: str = ""
    target_percent: Literal[5, 25, 100] | None = msgspec.field(default=None, name="to")
    is_override: bool = msgspec.field(default=False, name="override")
    reason: str = ""
    state_token: str = msgspec.field(default="", name=STATE_TOKEN_FIELD)

    def __post_init__(self) -> None:
        if (self.action == "restore") != (self.target_percent is not None):
            raise ValueError("`to` (5, 25 or 100) is required for `restore`, and invalid for other actions")
        if self.action != "reject" and self.is_override != bool(self.reason.strip()):
            raise ValueError("an override needs a reason, and a reason goes with `override`")
        if self.backup and self.action not in ("approve", "drain"):
            raise ValueError("`backup` goes with `approve` and `drain`")


async def handle_decision_request(
    services: FailoverServices, request: web.Request, fields: Mapping[str, object]
) -> Failover:
    """Applies the decision in `fields`, and returns the failover after one push attempt. Raises web.HTTPError."""
    actor = authenticate_approver(request, str(fields.get(_ACTOR_FIELD) or ""))
    decision = _parse_decision(fields, actor)
    try:
        async with asyncio.timeout(_DECISION_TIMEOUT_SECONDS):
            failover = await services.decisions.apply_decision(decision)
        return await services.delivery.push_weight(failover)
    except UnknownFailoverError as error:
        raise make_http_error(web.HTTPNotFound, str(error)) from None
    except FailoverDecisionError as error:
        raise make_http_error(web.HTTPConflict, str(error)) from None
    except StorageUnavailableError, TimeoutError:
        message = "Redis does not answer, so the decision may not be saved; look at the failover before you repeat it"
        raise make_http_error(web.HTTPServiceUnavailable, message) from None
    finally:
        # The cached status pages show the state of failovers.
        request.app[CACHE].invalidate()


def _parse_decision(fields: Mapping[str, object], actor: str) -> Decision:
    try:
        parsed_fields = msgspec.convert(fields, _DecisionFields, strict=False)
    except msgspec.ValidationError as error:
        raise make_http_error(web.HTTPBadRequest, str(error)[:_MAX_ERROR_MESSAGE_LENGTH]) from None
    return Decision(
        action=parsed_fields.action,
        id_or_channel=parsed_fields.id_or_channel,
        actor=actor,
        backup=parsed_fields.backup or None,
        target_percent=parsed_fields.target_percent,
        reason=parsed_fields.reason.strip(),
        expected_state_token=parsed_fields.state_token or None,
    )
