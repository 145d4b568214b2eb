"""The leases of periodic jobs, on fakeredis."""

import asyncio
import threading

from fakeredis import TcpFakeServer

from exporter.config.schema import Config
from exporter.jobs.repository import JobLeaseRepository
from exporter.storage.context import open_storage


def test_one_of_several_processes_acquires_the_lease_of_each_job():
    async def acquire_leases(redis_url):
        async with open_storage(redis_url, Config()) as first, open_storage(redis_url, Config()) as second:
            requests = [(first, "trim"), (second, "trim"), (first, "trim"), (second, "archive")]
            return [await JobLeaseRepository(storage).try_acquire_lease(name, 60) for storage, name in requests]

    with TcpFakeServer(("127.0.0.1", 0)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            results = asyncio.run(acquire_leases(f"redis://127.0.0.1:{server.server_address[1]}"))
        finally:
            server.shutdown()
    assert results == [True, False, False, True]
