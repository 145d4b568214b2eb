"""Sends a test alert to an owner, and verifies how Alertmanager routes it."""

import secrets
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

from exporter.config.schema import Config
from exporter.domain.errors import PayrateError
from exporter.features.alertmanager.client import (
    MALFORMED_REPLY_ERRORS,
    REGENERATE_HINT,
    AlertmanagerClient,
    OwnerRoute,
)
from exporter.generate.alert_messages import Message
from exporter.http_client import RequestFailedError, open_session

_ALERT_DURATION = timedelta(minutes=1)
_CHANNEL_SUFFIX_BYTES = 4


class DeliveryResult(msgspec.Struct):
    """The result for one Alertmanager. The encoded names are keys of the JSON output."""

    address: str
    is_accepted: bool = msgspec.field(default=False, name="accepted")
    receivers: list[str] = msgspec.field(default_factory=list)
    error: str | None = None


async def deliver_test_alert(config: Config, owner: str, alertmanager_url: str | None) -> list[DeliveryResult]:
    """Sends the alert to `alertmanager_url`, or else to each of `stack.alertmanagers`."""
    _validate_owner(config, owner)
    addresses = [alertmanager_url] if alertmanager_url else config.stack.alertmanagers
    if not addresses:
        raise PayrateError("stack.alertmanagers is empty; add an address there, or pass --alertmanager.url")
    alert = _build_alert(config, owner)
    results = []
    for address in addresses:
        async with open_session() as session:
            results.append(await _send_and_verify_alert(AlertmanagerClient(session, address), config, owner, alert))
    return results


def _validate_owner(config: Config, owner_name: str) -> None:
    owner = config.owners.get(owner_name)
    if not owner:
        hint = f"the owners are {', '.join(config.owners)}" if config.owners else "add `owners`, and --config.file"
        raise PayrateError(f"{owner_name!r} is not an owner; {hint}")
    if config.shadow not in (None, owner_name):
        raise PayrateError(f"shadow is on, so every alert goes to {config.shadow}; test that owner, or remove `shadow`")
    if not any(owner.receiver.values()) and not owner.get_chat_bots(owner_name):
        raise PayrateError(f"owner {owner_name} has no receiver or robot, so nobody would get the test")


def _build_alert(config: Config, owner: str) -> dict[str, Any]:
    now = datetime.now(UTC)
    return {
        "labels": {
            # The name starts with neither Payment nor Payrate, so only the owner's route matches.
            "alertname": "PageTest",
            "severity": "critical",
            "owner": owner,
            # A unique channel creates a new alert group, which Alertmanager notifies without a repeat interval.
            "channel": f"test-{secrets.token_hex(_CHANNEL_SUFFIX_BYTES)}",
        },
        "annotations": {
            "summary": f"Test page for {owner}",
            "description": Message("page_test").format_english(),
            "evidence_url": config.links.payrate,
        },
        "startsAt": now.isoformat(),
        "endsAt": (now + _ALERT_DURATION).isoformat(),
    }


async def _send_and_verify_alert(
    client: AlertmanagerClient, config: Config, owner: str, alert: dict[str, Any]
) -> DeliveryResult:
    result = DeliveryResult(client.address)
    try:
        route = await client.find_route(config, owner)
        if route is None:
            result.error = f"Nothing was sent, as it has no receiver {owner}; {REGENERATE_HINT}"
            return result
        await client.call_api("alerts", [alert | {"labels": alert["labels"] | route.labels}])
        result.is_accepted = True
        [stored_alert] = await client.call_api(f"alerts?filter=channel%3D%22{alert['labels']['channel']}%22")
        result.receivers = [receiver["name"] for receiver in stored_alert["receivers"]]
        if not _is_only_payrate_receiver(route, result.receivers):
            result.error = f"It should go to {owner} alone; {REGENERATE_HINT}"
        elif stored_alert["status"]["state"] == "suppressed":
            result.error = "A silence or an inhibition suppresses it"
    except RequestFailedError as error:
        result.error = f"The call failed: {error}; see stack.alertmanagers or --alertmanager.url"
    except MALFORMED_REPLY_ERRORS:
        result.error = "This is not the address of Alertmanager's API v2"
    return result


def _is_only_payrate_receiver(route: OwnerRoute, receiver_names: list[str]) -> bool:
    """Ignores the other receivers of a shared Alertmanager."""
    return [name for name in receiver_names if name.startswith(route.prefix)] == [route.receiver]
