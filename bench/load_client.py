"""A minimal HTTP client, which leaves most of the CPU to the server under test."""

import asyncio
import re
import time
from collections.abc import Iterable

import uvloop

EVENTS_PATH = "/api/v1/events"
DEFAULT_CONNECTION_COUNT = 8
_CONTENT_LENGTH_PATTERN = re.compile(rb"Content-Length: (\d+)")


def post_bodies(
    port: int,
    bodies: Iterable[bytes],
    connection_count: int = DEFAULT_CONNECTION_COUNT,
    interval_seconds: float | None = None,
    path: str = EVENTS_PATH,
) -> list[float]:
    """Returns each request's latency in seconds.

    With `interval_seconds`, requests are scheduled at that interval, and latency counts from the scheduled time.
    """
    header_template = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: %d\r\n\r\n".encode()
    # All connections consume this one iterator.
    unsent_bodies = enumerate(bodies)
    latencies: list[float] = []
    schedule_start = time.perf_counter()

    async def run_connection() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for index, body in unsent_bodies:
            if interval_seconds is None:
                started_at = time.perf_counter()
            else:
                started_at = schedule_start + index * interval_seconds
                await asyncio.sleep(started_at - time.perf_counter())
            writer.write(header_template % len(body) + body)
            response_headers = await reader.readuntil(b"\r\n\r\n")
            content_length = _CONTENT_LENGTH_PATTERN.search(response_headers)
            assert content_length and response_headers.startswith(b"HTTP/1.1 200"), response_headers
            await reader.readexactly(int(content_length[1]))
            latencies.append(time.perf_counter() - started_at)
        writer.close()

    async def run_connections() -> None:
        await asyncio.gather(*(run_connection() for _ in range(connection_count)))

    uvloop.run(run_connections())
    return latencies
