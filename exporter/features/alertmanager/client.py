"""A client of Alertmanager's API, for the alerts that payrate posts itself."""

import json
import re
from http import HTTPStatus
from typing import Any, NamedTuple

import aiohttp

from exporter.config.request_template import RequestTemplate
from exporter.config.schema import Config
from exporter.http_client import RequestFailedError, send_request

REGENERATE_HINT = "run `payrate generate` and reload Alertmanager"
MALFORMED_REPLY_ERRORS = (ValueError, LookupError, TypeError)


class OwnerRoute(NamedTuple):
    """Alertmanager's route to one owner."""

    receiver: str
    # Of the names of all payrate's receivers: "NAMESPACE/payrate/" under the Prometheus Operator, "payrate/" in a
    # shared Alertmanager, and empty if payrate generates the whole config.
    prefix: str

    @property
    def labels(self) -> dict[str, str]:
        """The labels that an alert needs, because the operator's route matches only alerts of its namespace."""
        match self.prefix.split("/"):
            case [namespace, _, _]:
                return {"namespace": namespace}
            case _:
                return {}


class AlertmanagerClient:
    """Methods raise one of MALFORMED_REPLY_ERRORS if a reply does not have the API's format."""

    def __init__(self, session: aiohttp.ClientSession, address: str) -> None:
        self._session = session
        self._url = (address if "://" in address else f"http://{address}").rstrip("/")
        authority = self._url.partition("://")[2].partition("/")[0]
        # Without credentials, so it can be logged.
        self.address = authority.rpartition("@")[2]

    async def call_api(self, path: str, body: object = None) -> Any:
        url = f"{self._url}/api/v2/{path}"
        if body is None:
            request = RequestTemplate(url=url)
        else:
            # The body is passed as a placeholder's value, so that its braces are not expanded.
            request = RequestTemplate(url=url, text="{body}", headers={"Content-Type": "application/json"})
        reply = await send_request(self._session, request, {"body": json.dumps(body)})
        if reply.status != HTTPStatus.OK:
            raise RequestFailedError(f"HTTP {reply.status}")
        return json.loads(reply.body or "null")

    async def find_route(self, config: Config, owner: str) -> OwnerRoute | None:
        """Returns None if `owner` has no receiver, in which case an alert for it would reach another owner."""
        receiver_names = [receiver["name"] for receiver in await self.call_api("receivers")]
        candidates = [f"{config.stack.kubernetes.namespace}/payrate/{owner}", f"payrate/{owner}"]
        is_config_generated = "payrate" in receiver_names
        if is_config_generated:
            candidates.append(owner)
        namespaced_pattern = re.compile(f"[a-z0-9-]+/payrate/{re.escape(owner)}")
        namespaced_names = [name for name in receiver_names if namespaced_pattern.fullmatch(name)]
        if len(namespaced_names) == 1:
            candidates += namespaced_names
        for name in candidates:
            if name in receiver_names:
                return OwnerRoute(name, name.removesuffix(owner))
        return None
