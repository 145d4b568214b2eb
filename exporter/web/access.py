"""Authenticates callers, and authorizes each request for the role of its route."""

import hashlib
import hmac
from base64 import b64decode
from typing import Literal
from urllib.parse import urlsplit

from aiohttp import web

from exporter.domain.hosts import is_loopback
from exporter.web.context import CONTEXT, WebContext
from exporter.web.errors import make_http_error

# `review` is for the failover pages, which an approver may open as well as a holder of credentials.read.
type Role = Literal["anyone", "send", "read", "review", "operate"]

_REALM = "payrate"
_APPROVER_REALM = "payrate approvers"
_APPROVER_REQUIRED_MESSAGE = "this needs your own credential from failover.approvers"
# The most common hosts, which need not be parsed as addresses. An HTTP/1.0 request may have no Host header.
_COMMON_LOCAL_HOSTNAMES = ("127.0.0.1", "")


def authorize_request(request: web.Request, context: WebContext, role: Role) -> None:
    """Raises a 401 or a 403 unless the caller has `role`."""
    _validate_host(request, context)
    _reject_cross_site_request(request, context)
    if role == "review":
        _require_reviewer(request, context)
    elif role != "anyone":
        _require_credential(request, context, role)


def should_ask_for_name(request: web.Request) -> bool:
    """Whether an approver may state a name without authentication. A local proxy's callers are not local."""
    context = request.app[CONTEXT]
    config = context.config
    headers = request.headers
    is_proxied = "X-Forwarded-For" in headers or "Forwarded" in headers
    is_local = _is_known_host(headers.get("Host", ""), public_url="") and not is_proxied
    # With credentials.send, a sender must not be able to approve a failover by omitting its credential.
    needs_authentication = config.failover.approvers or config.failover.proxy or config.credentials.send
    return context.is_loopback and is_local and not needs_authentication


def authenticate_approver(request: web.Request, claimed_name: str) -> str:
    """Returns the approver's name and the method of authentication, for the audit log."""
    if approver := _identify_approver(request):
        return approver
    context = request.app[CONTEXT]
    if context.config.failover.approvers:
        raise _make_unauthorized_error(_APPROVER_REQUIRED_MESSAGE, _APPROVER_REALM)
    if context.config.failover.proxy:
        raise make_http_error(web.HTTPForbidden, "this needs you to sign in at the proxy that failover.proxy names")
    if not should_ask_for_name(request):
        raise make_http_error(
            web.HTTPForbidden,
            "on a non-loopback address, or with credentials.send, approvers must authenticate; "
            "set failover.approvers or failover.proxy",
        )
    # The response shows the failover, so a decision needs the permission to read it.
    _require_credential(request, context, "read")
    if not claimed_name.strip():
        raise make_http_error(web.HTTPBadRequest, "give your name as `by`, for the audit log")
    return f"{claimed_name.strip()} (unverified)"


def _identify_approver(request: web.Request) -> str | None:
    """Returns the name that a credential or the proxy authenticates, with the method."""
    failover_config = request.app[CONTEXT].config.failover
    credential = _parse_credential(request)
    # Every secret is compared, so that the duration does not reveal which of them matched.
    matching_names = [name for name, secret in failover_config.approvers.items() if _is_match(credential, secret)]
    if matching_names:
        return f"{matching_names[0]} (own credential)"

    proxy = failover_config.proxy
    if proxy and proxy.is_trusted_peer(request.remote):
        # If the header occurs twice, the caller has sent one of the values.
        header_values = request.headers.getall(proxy.header, ())
        if len(header_values) == 1 and (user_name := header_values[0].strip()):
            return f"{user_name.encode(errors='replace').decode()} (proxy)"
    return None


def _validate_host(request: web.Request, context: WebContext) -> None:
    """After DNS rebinding to 127.0.0.1, another site's requests are same-origin, but their Host still names it."""
    if context.is_loopback and not _is_known_host(request.headers.get("Host", ""), context.config.links.payrate):
        raise make_http_error(
            web.HTTPForbidden, "unknown Host; behind a proxy, set links.payrate to the public address"
        )


def _is_known_host(host_header: str, public_url: str) -> bool:
    if host_header.startswith("["):
        hostname = host_header[1:].partition("]")[0]
    else:
        hostname = host_header.partition(":")[0].lower()
    return hostname in _COMMON_LOCAL_HOSTNAMES or is_loopback(hostname) or hostname == urlsplit(public_url).hostname


def _reject_cross_site_request(request: web.Request, context: WebContext) -> None:
    """Another site may link to a page, and do nothing else."""
    headers = request.headers
    is_cross_site = headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
    is_navigation = request.method == "GET" and headers.get("Sec-Fetch-Dest") == "document"
    if (is_cross_site and not is_navigation) or _has_foreign_origin(request, context.config.links.payrate):
        raise make_http_error(web.HTTPForbidden, "cross-site requests are refused")


def _has_foreign_origin(request: web.Request, public_url: str) -> bool:
    origin = request.headers.get("Origin")
    if origin is None:
        return False
    return origin.partition("://")[2] not in (request.headers.get("Host", ""), urlsplit(public_url).netloc)


def _require_credential(request: web.Request, context: WebContext, role: Role) -> None:
    secrets: list[str] = getattr(context.config.credentials, role)
    if not secrets:
        if not context.is_loopback:
            raise make_http_error(
                web.HTTPForbidden, f"on a non-loopback address this needs a credential; set credentials.{role}"
            )
        return
    credential = _parse_credential(request)
    # any() would stop at the first match, and its duration would reveal which secret that is.
    match_count = sum(_is_match(credential, secret) for secret in secrets)
    if not match_count:
        raise _make_unauthorized_error(f"this needs one of credentials.{role}", _REALM)


def _require_reviewer(request: web.Request, context: WebContext) -> None:
    if _identify_approver(request):
        return
    try:
        _require_credential(request, context, "read")
    except web.HTTPError:
        if not context.config.failover.approvers:
            raise
        message = f"{_APPROVER_REQUIRED_MESSAGE}, or one of credentials.read"
        raise _make_unauthorized_error(message, _APPROVER_REALM) from None


def _make_unauthorized_error(message: str, realm: str) -> web.HTTPError:
    challenge = f'Basic realm="{realm}", charset="UTF-8"'
    return make_http_error(web.HTTPUnauthorized, message, **{"WWW-Authenticate": challenge})


def _is_match(credential: bytes, secret: str) -> bool:
    """Compares digests, so that the duration does not reveal the length of `secret`."""
    return hmac.compare_digest(hashlib.sha256(credential).digest(), hashlib.sha256(secret.encode()).digest())


def _parse_credential(request: web.Request) -> bytes:
    """Returns the bearer token or the password of basic authentication. It is empty if absent or malformed."""
    scheme, _, value = request.headers.get("Authorization", "").partition(" ")
    try:
        if scheme.lower() == "basic":
            return b64decode(value).partition(b":")[2]
        return value.strip().encode()
    except ValueError:
        return b""
