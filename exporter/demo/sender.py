"""Posts the simulated traffic to a sidecar in real time, and routes it by the sidecar's weights."""

import asyncio
import itertools
import logging
import time

import aiohttp
import msgspec

from exporter.demo.output import print_message
from exporter.demo.traffic import TrafficGenerator

log = logging.getLogger(__name__)
_REQUEST_TIMEOUT_SECONDS = 10


async def send_traffic(traffic: TrafficGenerator, sidecar_url: str, credential: str | None = None) -> None:
    """Runs until it is cancelled."""
    headers = {"Authorization": f"Bearer {credential}"} if credential else {}
    timeout = aiohttp.ClientTimeout(total=_REQUEST_TIMEOUT_SECONDS)
    async with aiohttp.ClientSession(headers=headers, timeout=timeout) as session:
        max_weights: dict[str, float] = {}
        for timestamp in itertools.count(traffic.start_time):
            await asyncio.sleep(timestamp - time.time())
            for message in traffic.list_messages(timestamp):
                print_message(message)
            try:
                await _post_events(session, sidecar_url, msgspec.json.encode(traffic.generate_events(timestamp)))
                _apply_weights(traffic, await _fetch_weights(session, sidecar_url), max_weights)
            except (aiohttp.ClientError, TimeoutError) as error:
                log.warning("cannot reach the sidecar: %s", error)


async def _post_events(session: aiohttp.ClientSession, sidecar_url: str, body: bytes) -> None:
    async with session.post(f"{sidecar_url}/api/v1/events", data=body) as response:
        if not response.ok:
            log.warning("the sidecar responded with status %s: %s", response.status, await response.text())


async def _fetch_weights(session: aiohttp.ClientSession, sidecar_url: str) -> dict[str, float]:
    """Returns no weights after an error response, so that the last ones stay in effect, as in a real router."""
    async with session.get(f"{sidecar_url}/api/v1/weights") as response:
        return (await response.json())["weights"] if response.ok else {}


def _apply_weights(traffic: TrafficGenerator, weights: dict[str, float], max_weights: dict[str, float]) -> None:
    """Updates `max_weights`, each channel's highest weight so far, at which the channel gets all its orders."""
    for channel_name, weight in weights.items():
        max_weights[channel_name] = max(max_weights.get(channel_name, 0), weight)
        routed_ratio = weight / max_weights[channel_name] if weight else 0
        if routed_ratio != traffic.routed_ratios.get(channel_name, 1):
            print_message(f"{channel_name} has weight {weight:g}, so it now gets {routed_ratio:.0%} of its orders.")
        traffic.routed_ratios[channel_name] = routed_ratio
