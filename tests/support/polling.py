"""Waits for a condition that another thread or process brings about."""

import time
from contextlib import suppress

import redis


def wait_until(condition, timeout_seconds=30, interval_seconds=0.05):
    """Returns the first true value of `condition()`. A connection error counts as false."""
    deadline = time.monotonic() + timeout_seconds
    while True:
        with suppress(OSError, redis.ConnectionError):
            if value := condition():
                return value
        assert time.monotonic() < deadline, f"the condition is still false after {timeout_seconds} s"
        time.sleep(interval_seconds)
