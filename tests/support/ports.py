"""Allocates loopback ports that no other test process and no outgoing connection will take.

A process locks a block of ports by binding the block's first port, which the kernel releases when the process exits.
"""

import socket
import threading
from contextlib import ExitStack

# Redis 6.2 has no setting for the port of the cluster bus.
CLUSTER_BUS_PORT_OFFSET = 10_000
BLOCK_SIZE = 50
# These ports and their cluster bus ports are below the ephemeral range, which starts at 32768, and outside
# 21000-21999, which is left for servers that are started by hand.
PORT_RANGE = range(12_000, 21_000)


def is_port_free(port):
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


class PortAllocator(ExitStack):
    """Holds its blocks until it is closed. It returns no port twice, since a stopped server may be restarted."""

    def __init__(self):
        super().__init__()
        self._thread_lock = threading.Lock()
        self._unused_ports = []

    def allocate_port(self):
        """Returns a free port whose cluster bus port is free too."""
        with self._thread_lock:
            while True:
                if not self._unused_ports:
                    self._unused_ports = self._lock_block()
                port = self._unused_ports.pop()
                if is_port_free(port) and is_port_free(port + CLUSTER_BUS_PORT_OFFSET):
                    return port

    def _lock_block(self):
        """Returns the block's other ports."""
        for first_port in PORT_RANGE[::BLOCK_SIZE]:
            # Without SO_REUSEADDR, only one socket can be bound to a port.
            lock_socket = socket.socket()
            try:
                lock_socket.bind(("127.0.0.1", first_port))
            except OSError:
                lock_socket.close()
            else:
                self.enter_context(lock_socket)
                return list(range(first_port + 1, first_port + BLOCK_SIZE))
        raise RuntimeError(f"every block of ports from {PORT_RANGE[0]} to {PORT_RANGE[-1]} is locked")


find_free_port = PortAllocator().allocate_port
