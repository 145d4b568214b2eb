"""HTTP errors with a JSON body."""

import json

from aiohttp import web

RETRY_AFTER_SECONDS = 1


def format_error_body(message: str) -> str:
    return json.dumps({"error": message}) + "\n"


def make_http_error(error_type: type[web.HTTPError], message: str, **headers: str) -> web.HTTPError:
    return error_type(text=format_error_body(message), content_type="application/json", headers=headers)


def make_retryable_error(message: str) -> web.HTTPError:
    """Returns a 503 with a Retry-After header."""
    return make_http_error(web.HTTPServiceUnavailable, message, **{"Retry-After": str(RETRY_AFTER_SECONDS)})


def get_error_message(error: web.HTTPError) -> str:
    """Returns the `message` that was passed to make_http_error()."""
    return str(json.loads(error.text or "")["error"])


def format_request_timeout(timeout_seconds: int) -> str:
    return f"the request took over {timeout_seconds} s to arrive (limits.request_time)"
