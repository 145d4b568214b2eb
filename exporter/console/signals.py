"""Lets a command clean up when it is terminated."""

import signal
from collections.abc import Awaitable


def convert_signals_to_interrupt(*signal_numbers: signal.Signals) -> None:
    """Makes SIGINT and `signal_numbers` raise KeyboardInterrupt, so that `finally` blocks run."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for signal_number in signal_numbers:
        signal.signal(signal_number, lambda *_: signal.raise_signal(signal.SIGINT))


async def run_interruptibly[T](operation: Awaitable[T]) -> T:
    """The event loop's own handler would defer SIGINT to the next `await`, which a long computation does not reach."""
    convert_signals_to_interrupt()
    return await operation
