"""Limits how many requests do a kind of work at once."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from exporter.web.errors import make_retryable_error


@asynccontextmanager
async def acquire_slot(
    slots: asyncio.Lock | asyncio.Semaphore, timeout_seconds: float, timeout_message: str
) -> AsyncIterator[None]:
    """Raises a 503 with `timeout_message` if no slot is free within `timeout_seconds`."""
    try:
        await asyncio.wait_for(slots.acquire(), timeout_seconds)
    except TimeoutError:
        raise make_retryable_error(timeout_message) from None
    try:
        yield
    finally:
        slots.release()
