"""Measures the CPU time and the peak memory of `payrate backtest`: python -m bench.backtest [BENCHMARK...]

Both include the child processes. The memory is the highest sum of their resident sizes, which is polled.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench.harness import list_child_ids, run_benchmarks
from exporter.domain.durations import DAY, HOUR
from tests.support.paths import REPOSITORY_ROOT
from tests.support.released.source_tree import extract_release

SEED = 1
START_TIME = 1_800_057_600  # a UTC midnight
METHODS = ("upi", "card", "netbanking", "wallet", "emi")
METHOD_SHARES = (0.5, 0.25, 0.15, 0.08, 0.02)
# The rate is this fraction above its mean at noon, and as far below it at midnight.
DAILY_AMPLITUDE = 0.6
# In an outage, the success ratio of the busiest channel is this fraction of its normal one.
OUTAGE_FACTOR = 0.3
OUTAGE_SECONDS = 1200
POLL_INTERVAL_SECONDS = 0.2
MEBIBYTE = 2**20


class Traffic(NamedTuple):
    channel_count: int
    duration_seconds: int
    orders_per_second: float  # of all channels

    @property
    def outage_start(self) -> int:
        return START_TIME + self.duration_seconds // 2


GATEWAY_DAY = Traffic(8, DAY, 2)
GATEWAY_HOURS = GATEWAY_DAY._replace(duration_seconds=2 * HOUR)
FLEET_MONTH = Traffic(40, 30 * DAY, 4)
BUSY_CHANNEL_WEEK = Traffic(1, 7 * DAY, 35)


def write_events(file: Path, traffic: Traffic) -> int:
    """Writes a CSV whose hours are in random order, and returns its event count. Volumes follow Zipf's law."""
    rng = np.random.default_rng(SEED)
    shares = 1 / np.arange(1, traffic.channel_count + 1)
    success_ratios = rng.uniform(0.55, 0.97, traffic.channel_count)
    event_count = 0
    with file.open("w") as stream:
        stream.write("order_id,channel,subchannel,status,time\n")
        for hour in rng.permutation(range(START_TIME, START_TIME + traffic.duration_seconds, HOUR)):
            seconds = np.arange(hour, hour + HOUR)
            rates = traffic.orders_per_second * (1 - DAILY_AMPLITUDE * np.cos(2 * np.pi * seconds / DAY))
            times = seconds.repeat(rng.poisson(rates))
            channels = rng.choice(traffic.channel_count, len(times), p=shares / shares.sum())
            is_outage = (channels == 0) & ((times - traffic.outage_start) // OUTAGE_SECONDS == 0)
            is_success = rng.random(len(times)) < success_ratios[channels] * np.where(is_outage, OUTAGE_FACTOR, 1)
            methods = rng.choice(METHODS, len(times), p=METHOD_SHARES)
            rows = zip(channels.tolist(), methods.tolist(), is_success.tolist(), times.tolist(), strict=True)
            stream.writelines(
                f"{index:016x},g{channel},{method},{'success' if is_paid else 'fail'},{result_time}\n"
                for index, (channel, method, is_paid, result_time) in enumerate(rows, event_count)
            )
            event_count += len(times)
    return event_count


def read_resident_bytes(process_id: int) -> int:
    """Includes the descendants. A process that has just exited has 0."""
    with suppress(OSError):
        page_count = int(Path(f"/proc/{process_id}/statm").read_text().split()[1])
        return page_count * os.sysconf("SC_PAGE_SIZE") + sum(map(read_resident_bytes, list_child_ids(process_id)))
    return 0


def measure_command(label: str, directory: Path, traffic: Traffic, source_directory: Path = REPOSITORY_ROOT) -> float:
    """Prints the measurements, and returns the CPU seconds."""
    events_file, output_file = directory / "events.csv", directory / "output.json"
    event_count = write_events(events_file, traffic)
    command = [sys.executable, "-m", "exporter", "backtest", str(events_file), "--format=json"]
    env = os.environ | {"PYTHONPATH": str(source_directory)}
    peak_bytes = 0
    with output_file.open("w") as stream, subprocess.Popen(command, stdout=stream, env=env, cwd=directory) as process:
        while not (wait_result := os.wait4(process.pid, os.WNOHANG))[0]:
            peak_bytes = max(peak_bytes, read_resident_bytes(process.pid))
            time.sleep(POLL_INTERVAL_SECONDS)
    _, status, usage = wait_result
    assert status == 0, f"{label} failed"
    result = json.loads(output_file.read_text())
    assert result["events"] == event_count
    pages = [alert for alert in result["alerts"] if alert["severity"] == "critical"]
    assert any(page["channel"] == "g0" and page["end"] > traffic.outage_start for page in pages), "missed the outage"
    cpu_seconds = usage.ru_utime + usage.ru_stime
    print(
        f"{label}, {event_count:,} events: {cpu_seconds:.1f} CPU-s, {peak_bytes / MEBIBYTE:.0f} MiB, {len(pages)} pages"
    )
    return cpu_seconds


def compare_with_release(directory: Path) -> None:
    extract_release(directory / "release")
    release_seconds = measure_command("2 hours of 8 gateways, release", directory, GATEWAY_HOURS, directory / "release")
    cpu_seconds = measure_command("2 hours of 8 gateways", directory, GATEWAY_HOURS)
    print(f"The release takes {release_seconds / cpu_seconds:.1f}× the CPU time")


def measure_gateway_day(directory: Path) -> None:
    measure_command("A day of 8 gateways", directory, GATEWAY_DAY)


def measure_fleet_month(directory: Path) -> None:
    measure_command("30 days of 40 channels", directory, FLEET_MONTH)


def measure_busy_channel(directory: Path) -> None:
    measure_command("A week of one channel", directory, BUSY_CHANNEL_WEEK)


if __name__ == "__main__":
    run_benchmarks([compare_with_release, measure_gateway_day, measure_fleet_month, measure_busy_channel])
