"""Reports the progress of a long command on standard error."""

import sys
import threading
import time
from typing import Protocol, Self

lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

_FIRST_LOG_DELAY_SECONDS = 1
_LOG_INTERVAL_SECONDS = 10
_REFRESHES_PER_SECOND = 5


class ProgressReporter(Protocol):
    """A context manager that shows progress until it exits."""

    def __enter__(self) -> Self: ...

    def __exit__(self, *exception_info: object) -> None: ...

    def update(self, stage: str, ratio: float | None = None) -> None:
        """Sets the current `stage`, and its completed `ratio` if that is known."""

    def print_message(self, message: str) -> None:
        """Prints a line to standard error without corrupting the progress display."""


def create_progress_reporter() -> ProgressReporter:
    """Returns a progress bar on a terminal, and elsewhere a reporter that prints a line every 10 seconds."""
    return _TerminalReporter() if sys.stderr.isatty() else _LogReporter()


class _TerminalReporter:
    def __init__(self) -> None:
        self._progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            console=Console(stderr=True),
            refresh_per_second=_REFRESHES_PER_SECOND,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._progress.add_task("", total=None)

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._progress.stop()

    def update(self, stage: str, ratio: float | None = None) -> None:
        # Progress.update() cannot reset `total` to None, and stops the timer when the first stage completes.
        [task] = self._progress.tasks
        task.description = stage
        task.completed = ratio or 0
        task.total = None if ratio is None else 1

    def print_message(self, message: str) -> None:
        self._progress.console.out(message, highlight=False)


class _LogReporter:
    def __init__(self) -> None:
        self._status = ""
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._log_periodically, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._stop_event.set()
        self._thread.join()

    def update(self, stage: str, ratio: float | None = None) -> None:
        self._status = stage if ratio is None else f"{stage}: {ratio:.0%}"

    def print_message(self, message: str) -> None:
        # One write, so that lines from the two threads do not interleave.
        print(f"{message}\n", end="", file=sys.stderr, flush=True)

    def _log_periodically(self) -> None:
        start_time = time.monotonic()
        delay_seconds = _FIRST_LOG_DELAY_SECONDS
        while not self._stop_event.wait(delay_seconds):
            self.print_message(f"{self._status} ({time.monotonic() - start_time:.0f} s)")
            delay_seconds = _LOG_INTERVAL_SECONDS
