"""Answers 503 when Redis fails."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from exporter.storage.errors import StorageUnavailableError
from exporter.web.errors import make_retryable_error


def make_unavailable_error(cause: Exception) -> web.HTTPError:
    return make_retryable_error(str(cause) or "Redis does not answer")


@asynccontextmanager
async def limit_redis_time(timeout_seconds: float) -> AsyncIterator[None]:
    """Raises a 503 if Redis fails in the block, or if the block takes over `timeout_seconds`."""
    try:
        async with asyncio.timeout(timeout_seconds):
            yield
    except (StorageUnavailableError, TimeoutError) as error:
        raise make_unavailable_error(error) from None
