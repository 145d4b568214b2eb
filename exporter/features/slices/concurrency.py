"""Runs an operation on many channels, so that one channel's error stops no other."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable

# Also the limit on the Redis connections, and on the pages in memory.
_MAX_CONCURRENT_CHANNELS = 8


async def run_for_each_channel(channels: Iterable[str], operation: Callable[[str], Awaitable[None]]) -> None:
    """Raises the first error after every channel has had its turn."""
    remaining_channels = iter(channels)
    first_error = None

    async def run_worker() -> None:
        nonlocal first_error
        for channel in remaining_channels:
            try:
                await operation(channel)
            except Exception as error:
                first_error = first_error or error

    async with asyncio.TaskGroup() as tasks:
        for _ in range(_MAX_CONCURRENT_CHANNELS):
            tasks.create_task(run_worker())
    try:
        if first_error:
            raise first_error
    finally:
        first_error = None  # its traceback refers to this frame
