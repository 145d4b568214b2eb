"""Parses the query parameters of a page. An invalid value is treated as absent, so that any URL gets a page."""

from aiohttp import web

# Enough for a Unix timestamp.
_MAX_INTEGER_LENGTH = 10


def get_positive_integer(request: web.Request, name: str) -> int | None:
    """Returns the query parameter `name`, or None if it is absent or not a positive integer."""
    try:
        value = int(request.query.get(name, "")[:_MAX_INTEGER_LENGTH])
    except ValueError:
        return None
    return value if value > 0 else None
