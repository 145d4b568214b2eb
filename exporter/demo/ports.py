"""Finds free TCP ports on loopback."""

import socket
from contextlib import suppress

_ANY_PORT = 0


def find_free_port(preferred_port: int | None = None) -> int:
    """Returns `preferred_port` if it is free, or else a port that the operating system chooses."""
    if preferred_port is not None:
        with suppress(OSError):
            return _probe_port(preferred_port)
    return _probe_port(_ANY_PORT)


def _probe_port(port: int) -> int:
    with socket.create_server(("127.0.0.1", port)) as probe:
        return int(probe.getsockname()[1])
