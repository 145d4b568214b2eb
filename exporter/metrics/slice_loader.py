"""Loads the live slices between scrapes, so that a cold start delays no scrape."""

import asyncio
import threading

from exporter.features.slices.live_view import LiveSliceView

_STOP_POLL_SECONDS = 0.02


class BackgroundSliceLoader:
    """From `start` until `stop`, only its thread may use `view` and `runner`."""

    def __init__(self, view: LiveSliceView, runner: asyncio.Runner) -> None:
        self._view = view
        self._runner = runner
        self._should_stop = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        """Does nothing if the view is loaded."""
        if self._view.is_loading:
            self._should_stop.clear()
            self._thread = threading.Thread(target=lambda: self._runner.run(self._load_until_stopped()), daemon=True)
            self._thread.start()

    def stop(self) -> None:
        """The view keeps what has been loaded."""
        if self._thread:
            self._should_stop.set()
            self._thread.join()
            self._thread = None

    async def _load_until_stopped(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            load_task = tasks.create_task(self._view.load_active_channels())
            while not load_task.done() and not self._should_stop.is_set():
                await asyncio.wait([load_task], timeout=_STOP_POLL_SECONDS)
            load_task.cancel()
