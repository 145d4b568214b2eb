"""Seeds the demo's store with two weeks of hourly counts, and with the most recent orders."""

import csv
import random
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from exporter.demo.traffic import SimulatedChannel, TrafficGenerator
from exporter.domain.durations import DAY, HOUR
from exporter.domain.events import Event
from exporter.features.baselines.history_import import import_history
from exporter.ingest.pipeline import Pipeline, build_payment_spec
from exporter.ingest.source import HTTP_SOURCE_NAME
from exporter.storage.context import StorageContext

_HISTORY_SECONDS = 14 * DAY
_HISTORY_COLUMNS = ("hour", "channel", "subchannel", "success", "fail", "declined")
_VOLUME_JITTER_RANGE = (0.9, 1.1)
_FAILURE_JITTER_RANGE = (0.85, 1.15)
_REPLAY_BATCH_SECONDS = 5


class EventGenerator(Protocol):
    start_time: int

    def generate_events(self, timestamp: int, /) -> list[Event]: ...


async def seed_hourly_history(storage: StorageContext, traffic: TrafficGenerator, csv_file: Path) -> None:
    """Writes the counts to `csv_file`, and imports it as `payrate learn` does."""
    end_hour = traffic.start_time // HOUR * HOUR
    with csv_file.open("w", newline="") as output:
        writer = csv.writer(output)
        writer.writerow(_HISTORY_COLUMNS)
        for channel in traffic.channels:
            writer.writerows(_generate_history_rows(channel, end_hour))
    await import_history(storage, csv_file, "utf-8")


def _generate_history_rows(channel: SimulatedChannel, end_hour: int) -> Iterator[tuple[int, str, str, int, int, int]]:
    subchannels = channel.subchannels or ("",)
    for subchannel in subchannels:
        for hour in range(end_hour - _HISTORY_SECONDS, end_hour, HOUR):
            mean_order_count = HOUR * channel.compute_order_rate(hour) / len(subchannels)
            order_count = mean_order_count * random.uniform(*_VOLUME_JITTER_RANGE)
            declined_count = order_count * channel.decline_ratio
            result_count = order_count - declined_count
            fail_count = result_count * (1 - channel.success_ratio) * random.uniform(*_FAILURE_JITTER_RANGE)
            success_count = result_count - fail_count
            yield hour, channel.name, subchannel, round(success_count), round(fail_count), round(declined_count)


async def replay_recent_orders(storage: StorageContext, traffic: EventGenerator, duration_seconds: int) -> None:
    """Counts the last `duration_seconds` of `traffic` as a sidecar would have, so that the windows are complete.

    Sets `traffic.start_time` to the first second that was not replayed.
    """
    simulated_time = int(time.time()) - duration_seconds
    pipeline = Pipeline(build_payment_spec(storage.with_simulated_time(lambda: simulated_time)))
    source = pipeline.add_source(HTTP_SOURCE_NAME)
    while simulated_time < (now := int(time.time())):
        batch_start = simulated_time + 1
        simulated_time = min(simulated_time + _REPLAY_BATCH_SECONDS, now)
        # Incidents begin at start_time, so advancing it first keeps them out of the replay.
        traffic.start_time = simulated_time + 1
        await pipeline.heartbeat.send_heartbeat()
        events = [
            event
            for timestamp in range(batch_start, simulated_time + 1)
            for event in traffic.generate_events(timestamp)
        ]
        await pipeline.submit_events(source, events)
