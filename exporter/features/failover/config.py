"""The `failover` section: the guard's threshold, the approvers, and the ticket and push requests."""

from collections.abc import Collection
from dataclasses import dataclass, field
from ipaddress import IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Annotated

from exporter.config.request_template import HEADER_NAME, RequestTemplate
from exporter.config.value_types import ConfigValidationError, Duration, Ratio, Secret
from exporter.domain.durations import HOUR, MINUTE

_COMMON_PLACEHOLDERS = ("id", "channel", "backup", "owner", "url", "key")
_TICKET_PLACEHOLDERS = (*_COMMON_PLACEHOLDERS, "summary")
_PUSH_PLACEHOLDERS = (*_COMMON_PLACEHOLDERS, "weight", "percent", "sequence", "approver")

Network = Annotated[IPv4Network | IPv6Network, ip_network]


@dataclass(frozen=True)
class Proxy:
    """An authenticating reverse proxy that forwards the user's name in `header`."""

    header: str
    from_: list[Network] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not HEADER_NAME.fullmatch(self.header):
            raise ConfigValidationError("expected a header's name, such as X-Forwarded-User", "header")
        if not self.from_ or any(network.prefixlen == 0 for network in self.from_):
            raise ConfigValidationError(
                "list the proxy's own addresses, such as [10.0.4.0/28]: anyone can send a header", "from"
            )

    def is_trusted_peer(self, peer_address: str | None) -> bool:
        try:
            address = ip_address(peer_address or "")
        except ValueError:
            return False
        if isinstance(address, IPv6Address) and address.ipv4_mapped:
            address = address.ipv4_mapped
        return any(address in network for network in self.from_)


@dataclass(frozen=True)
class FailoverConfig:
    rate: Ratio = 0.92
    window: Duration = 5 * MINUTE
    lifetime: Duration = 30 * MINUTE
    ticket: RequestTemplate | None = None
    push: RequestTemplate | None = None
    approvers: dict[str, Secret] = field(default_factory=dict, repr=False)
    proxy: Proxy | None = None

    def __post_init__(self) -> None:
        if not MINUTE <= self.window <= HOUR:
            raise ConfigValidationError("must be from 1m to 1h", "window")
        if len(set(self.approvers.values())) < len(self.approvers):
            raise ConfigValidationError("give each approver a credential of their own", "approvers")
        if self.ticket:
            _validate_request(self.ticket, _TICKET_PLACEHOLDERS, "ticket")
        if self.push:
            used_names = _validate_request(self.push, _PUSH_PLACEHOLDERS, "push")
            if "channel" not in used_names or used_names.isdisjoint({"weight", "percent"}):
                raise ConfigValidationError("put {channel} and {weight} in the URL, a header or the body", "push")


def _validate_request(request: RequestTemplate, allowed_names: Collection[str], config_key: str) -> set[str]:
    """Returns the placeholder names that `request` uses. An error's path starts with `config_key`."""
    try:
        return request.validate_placeholders(allowed_names)
    except ConfigValidationError as error:
        raise ConfigValidationError(str(error), config_key, *error.path) from None
