"""Puts a constant load on `payrate serve` and a real Redis, and prints the memory of both each minute.

`hold` cannot be under an hour, so events are dated 58 minutes in the past: an order expires after 3 to 4 minutes.
Neither payrate nor any clock is patched. Confirmed events for a fixed set of orders keep the short windows filled.

Usage: python -m bench.soak [MINUTES] [EVENTS_PER_SECOND]
"""

import random
import resource
import sys
import time
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.harness import get_used_memory, list_child_ids
from bench.workloads import Event
from tests.support.http_client import send_request
from tests.support.memory import MIB
from tests.support.servers import Payrate, Redis

SEED = 7
EVENT_AGE_SECONDS = 58 * 60
CHANNELS = tuple(f"channel_{index}" for index in range(20))
CONFIGURED_CHANNELS = CHANNELS[:10]
SUBCHANNEL_COUNT = 5
# Pending orders are retained for a day, up to this number per series. The default limit would take a day to reach.
MAX_PENDING_ORDERS = 10
ABANDONED_RATIO = 0.02
ABANDONED_OR_FAILED_RATIO = 0.07
CONFIRMED_EVENT_INTERVAL = 10
CONFIRMED_ORDER_COUNT = 5000

TICKS_PER_SECOND = 10
TICKS_PER_SCRAPE = 5 * TICKS_PER_SECOND
TICKS_PER_MINUTE = 60 * TICKS_PER_SECOND


def generate_event_stream() -> Iterator[Event]:
    """Each order is pending first. Each failure has a unique reason."""
    rng = random.Random(SEED)
    for index in count():
        now = int(time.time())
        draw = rng.random()
        order: Event = {
            "order_id": f"ORDER{index:015}",
            "channel": rng.choice(CHANNELS),
            "time": now - EVENT_AGE_SECONDS,
            "subchannel": f"bank_{rng.randrange(SUBCHANNEL_COUNT)}",
        }
        yield order | {"status": "pending"}
        if draw > ABANDONED_OR_FAILED_RATIO:
            yield order | {"status": "success"}
        elif draw > ABANDONED_RATIO:
            yield order | {"status": "fail", "reason": f"E{index}"}
        if index % CONFIRMED_EVENT_INTERVAL == 0:
            order_id = index // CONFIRMED_EVENT_INTERVAL % CONFIRMED_ORDER_COUNT
            channel = CHANNELS[order_id % len(CHANNELS)]
            yield {"order_id": order_id, "channel": channel, "status": "success", "time": now, "confirmed": True}


def get_resident_mib(process_id: int) -> float:
    page_count = int(Path(f"/proc/{process_id}/statm").read_text().split()[1])
    return page_count * resource.getpagesize() / MIB


def sum_descendants_resident_mib(process_id: int) -> float:
    child_ids = list_child_ids(process_id)
    return sum(get_resident_mib(child_id) + sum_descendants_resident_mib(child_id) for child_id in child_ids)


def run_load(redis: Redis, server: Payrate, minutes: int, events_per_second: int) -> None:
    print("minute   events  serve MiB  scraper MiB     Redis used MiB (min, max)  Redis resident MiB  keys")
    events = generate_event_stream()
    started_at = time.monotonic()
    event_count = 0
    redis_used_mib = []
    for tick in range(1, minutes * TICKS_PER_MINUTE + 1):
        time.sleep(max(started_at + tick / TICKS_PER_SECOND - time.monotonic(), 0))
        result = server.post_events(list(islice(events, events_per_second // TICKS_PER_SECOND))).json()
        assert not result["rejected"], result
        event_count += result["accepted"] + result["late"]
        if tick % TICKS_PER_SCRAPE == 0:
            assert [send_request(server.url + path).status for path in ("/metrics", "/")] == [200, 200]
            redis_used_mib.append(get_used_memory(redis) / MIB)
        if tick % TICKS_PER_MINUTE == 0:
            print(
                f"{tick // TICKS_PER_MINUTE:6} {event_count:8} {get_resident_mib(server.process.pid):10.1f}",
                f"{sum_descendants_resident_mib(server.process.pid):12.1f}",
                f"{min(redis_used_mib):22.1f} {max(redis_used_mib):6.1f}",
                f"{get_resident_mib(redis.process.pid):19.1f} {redis.client.dbsize():5}",
                flush=True,
            )
            redis_used_mib.clear()


def main(minutes: int = 20, events_per_second: int = 1000) -> None:
    config = {"channels": {name: {} for name in CONFIGURED_CHANNELS}, "limits": {"pending": MAX_PENDING_ORDERS}}
    with (
        TemporaryDirectory() as directory,
        Redis(Path(directory)) as redis,
        Payrate(Path(directory), redis.url, config) as server,
    ):
        run_load(redis, server, minutes, events_per_second)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
