"""The allocator of the ports that test servers listen on."""

import socket
from contextlib import ExitStack, suppress

from tests.support.ports import BLOCK_SIZE, CLUSTER_BUS_PORT_OFFSET, PORT_RANGE, PortAllocator


def test_concurrent_allocators_never_return_the_same_port():
    with PortAllocator() as first_allocator, PortAllocator() as second_allocator:
        ports = [allocator.allocate_port() for allocator in [first_allocator, second_allocator] * BLOCK_SIZE]
    assert len(set(ports)) == 2 * BLOCK_SIZE
    assert set(ports) <= set(PORT_RANGE)


def test_a_port_is_skipped_if_it_or_its_cluster_bus_port_is_in_use():
    with PortAllocator() as allocator, ExitStack() as listeners:
        first_port = allocator.allocate_port()
        for port in (first_port - 1, first_port - 2 + CLUSTER_BUS_PORT_OFFSET):
            with suppress(OSError):  # another process listens on it already
                listeners.enter_context(socket.create_server(("127.0.0.1", port)))
        assert allocator.allocate_port() not in (first_port - 1, first_port - 2)
