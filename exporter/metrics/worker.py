"""The code that runs in a scrape worker process."""

import asyncio
import gc
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar

from prometheus_client import Metric

from exporter.config.schema import Config
from exporter.metrics.collector import RedisCollector
from exporter.metrics.encoding import ScrapeRequest, ScrapeResponse, encode_metrics
from exporter.metrics.slice_loader import BackgroundSliceLoader
from exporter.storage.context import open_storage

_MIN_TIMEOUT_SECONDS = 0.2
# A process pool gives its initializer no other way to pass objects to the tasks. They are set once.
_COLLECTOR: ContextVar[RedisCollector] = ContextVar("collector")
_SLICE_LOADER: ContextVar[BackgroundSliceLoader] = ContextVar("slice_loader")


def initialize_worker(redis_url: str, config: Config, set_up_logging: Callable[[], None]) -> None:
    for signal_number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(signal_number, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    set_up_logging()
    gc.disable()  # collections during a scrape would traverse its samples again and again
    runner = asyncio.Runner()
    collector = RedisCollector(open_storage(redis_url, config), runner, _MIN_TIMEOUT_SECONDS)
    _COLLECTOR.set(collector)
    _SLICE_LOADER.set(BackgroundSliceLoader(collector.slice_view, runner))
    gc.freeze()
    _SLICE_LOADER.get().start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)


def run_scrape(request: ScrapeRequest, redis_deadline: float, process_metrics: Sequence[Metric]) -> ScrapeResponse:
    """`redis_deadline` is a time of the monotonic clock, which all processes of a host share."""
    slice_loader = _SLICE_LOADER.get()
    slice_loader.stop()
    gc.collect()  # this process's only collection, as automatic ones are disabled
    collector = _COLLECTOR.get()
    collector.timeout_seconds = max(redis_deadline - time.monotonic(), _MIN_TIMEOUT_SECONDS)
    response = encode_metrics([*collector.collect(), *process_metrics], request)
    slice_loader.start()
    return response
