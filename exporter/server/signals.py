"""Waits for the signal to shut down."""

import asyncio
import signal


def create_shutdown_event() -> asyncio.Event:
    """Returns an event that SIGINT or SIGTERM sets."""
    shutdown_requested = asyncio.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(signal_number, shutdown_requested.set)
    return shutdown_requested


async def wait_for_shutdown(shutdown_requested: asyncio.Event, *tasks: asyncio.Task[None]) -> None:
    """Also returns when one of `tasks` ends, which none should, and raises its exception."""
    signal_task = asyncio.create_task(shutdown_requested.wait())
    finished_tasks, _ = await asyncio.wait([signal_task, *tasks], return_when=asyncio.FIRST_COMPLETED)
    signal_task.cancel()
    for task in finished_tasks:
        task.result()
