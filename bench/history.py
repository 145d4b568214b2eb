"""Measures the peak memory and the CPU time of `learn` and `reconcile` on a large file, and their load on Redis.

Usage: [EVENTS=20000000] python -m bench.history [BENCHMARK...]
"""

import os
import random
import subprocess
from pathlib import Path

from bench.datasets import SEED, TODAY, choose_channel_indexes, read_imported_counts
from bench.harness import get_used_memory, run_benchmarks
from exporter.domain.durations import DAY
from tests.support.commands import PAYRATE_COMMAND
from tests.support.servers import Redis

EVENT_COUNT = int(os.environ.get("EVENTS", "2000000"))
CHANNEL_COUNT = 300
SUBCHANNEL_COUNT = 9
ISSUER_COUNT = 50
LEARN_DAYS = 30
# One order in this many is pending first.
PENDING_ORDER_INTERVAL = 3
# The orders' fields other than the id and the time repeat after this many, so that the file is quick to generate.
TEMPLATE_COUNT = 100_003
RESULTS = ["success,"] * 16 + ["fail,timeout", "fail,system_busy", "declined,no_funds", "closed,"]
DETAILS_CONFIG = "dimensions: [issuer, method, country, device]\namounts: {currency: USD}\n"
MEBIBYTE = 2**20


def write_events_csv(file: Path, day_count: int, *, has_details: bool = False) -> int:
    """The events end at the start of yesterday. Returns the number of orders."""
    rng = random.Random(SEED)
    templates = []
    for channel_index in choose_channel_indexes(rng, CHANNEL_COUNT, TEMPLATE_COUNT):
        fields = f"c{channel_index},bank{rng.randrange(SUBCHANNEL_COUNT)}"
        if has_details:
            fields += f",i{rng.randrange(ISSUER_COUNT)},{rng.choice(['card', 'wallet', 'bank'])}"
            fields += (
                f",{rng.choice(['US', 'DE', 'IN', 'BR'])},{rng.choice(['ios', 'web'])},{rng.randrange(10**5) / 100}"
            )
        templates.append((fields, rng.choice(RESULTS)))
    order_count = EVENT_COUNT * PENDING_ORDER_INTERVAL // (PENDING_ORDER_INTERVAL + 1)
    start_time = TODAY - (day_count + 1) * DAY
    with file.open("w") as stream:
        detail_columns = ",issuer,method,country,device,amount" if has_details else ""
        stream.write(f"order_id,time,channel,subchannel{detail_columns},status,reason\n")
        for index in range(order_count):
            fields, result = templates[index % TEMPLATE_COUNT]
            prefix = f"{index:024x},{start_time + index * day_count * DAY // order_count},{fields}"
            if index % PENDING_ORDER_INTERVAL == 0:
                stream.write(f"{prefix},pending,\n")
            stream.write(f"{prefix},{result}\n")
    return order_count


def read_redis_cpu_seconds(redis: Redis) -> float:
    usage = redis.client.info("cpu")
    return float(usage["used_cpu_user"] + usage["used_cpu_sys"])


def measure_command(label: str, redis: Redis, *arguments: object) -> str:
    """Prints the measurements, and returns the command's output."""
    redis.client.config_set("slowlog-log-slower-than", 5000)
    cpu_seconds_before = read_redis_cpu_seconds(redis)
    command = [*PAYRATE_COMMAND, *map(str, arguments), "--format=json", f"--redis.url={redis.url}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"{label} failed"
    print(
        f"{label}, {EVENT_COUNT:,} events: {usage.ru_maxrss / 1024:.0f} MiB, "
        f"{usage.ru_utime + usage.ru_stime:.1f} CPU-s; "
        f"Redis: {read_redis_cpu_seconds(redis) - cpu_seconds_before:.1f} CPU-s, "
        f"{get_used_memory(redis) / MEBIBYTE:.0f} MiB, {redis.client.slowlog_len()} commands over 5 ms"
    )
    return output


def count_ledger_orders(redis: Redis) -> int:
    all_counts = (counts for index in range(CHANNEL_COUNT) for counts in read_imported_counts(redis, f"c{index}"))
    return sum(count or 0 for counts in all_counts for count in counts)


def run_learn(directory: Path, label: str, config_text: str) -> None:
    events_file = directory / "events.csv"
    order_count = write_events_csv(events_file, LEARN_DAYS, has_details=bool(config_text))
    config_file = directory / "payrate.yml"
    config_file.write_text(config_text)
    with Redis(directory) as redis:
        measure_command(label, redis, "learn", events_file, f"--config.file={config_file}")
        assert count_ledger_orders(redis) == order_count


def measure_learn(directory: Path) -> None:
    run_learn(directory, f"learn, {LEARN_DAYS} days", config_text="")


def measure_learn_with_details(directory: Path) -> None:
    run_learn(directory, f"learn, {LEARN_DAYS} days with 4 dimensions and amounts", DETAILS_CONFIG)


def measure_reconcile(directory: Path) -> None:
    events_file = directory / "events.csv"
    order_count = write_events_csv(events_file, day_count=1)
    with Redis(directory) as redis:
        measure_command("reconcile --repair, 1 day", redis, "reconcile", events_file, "--repair")
        assert count_ledger_orders(redis) == order_count


if __name__ == "__main__":
    run_benchmarks([measure_learn, measure_learn_with_details, measure_reconcile])
