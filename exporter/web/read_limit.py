"""Bounds how many pages and JSON reads are in progress, and so the memory that they take."""

import asyncio
from functools import wraps

from aiohttp import web
from aiohttp.typedefs import Handler

from exporter.web.slots import acquire_slot

MAX_CONCURRENT_READS = 8
# Longer than a read waits for Redis, so that a Redis that hangs is reported as such.
_WAIT_TIMEOUT_SECONDS = 10
_TIMEOUT_MESSAGE = f"other requests kept this one waiting for {_WAIT_TIMEOUT_SECONDS} s; try again"
READ_SLOTS = web.AppKey("read_slots", asyncio.Semaphore)


def limit_concurrency(handler: Handler) -> Handler:
    @wraps(handler)
    async def handle(request: web.Request) -> web.StreamResponse:
        async with acquire_slot(request.app[READ_SLOTS], _WAIT_TIMEOUT_SECONDS, _TIMEOUT_MESSAGE):
            return await handler(request)

    return handle
