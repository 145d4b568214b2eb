"""Compares the working tree with the release, in one run: python -m bench.release [BENCHMARK...]

Each version has its own Redis, and is measured only through HTTP, Redis's INFO and /proc. Each ratio is the working
tree's median over the release's. The CPU time of ingestion is a total, which includes the jobs that follow a write.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from bench import alternatives
from bench.harness import (
    NO_ALERTMANAGER_CONFIG,
    assert_order_counts,
    get_used_memory,
    list_child_ids,
    measure_seconds,
    request_metrics,
    run_benchmarks,
)
from bench.load_client import DEFAULT_CONNECTION_COUNT, post_bodies
from bench.workloads import (
    DIMENSION_CARDINALITIES,
    Event,
    Workload,
    add_dimensions_and_amounts,
    encode_batches,
    generate_events,
    generate_order_history,
    generate_realistic_mix,
)
from tests.support.paths import REPOSITORY_ROOT
from tests.support.released.source_tree import extract_release
from tests.support.servers import Payrate, Redis

DIMENSIONS_CONFIG: frozendict[str, Any] = frozendict(
    dimensions=list(DIMENSION_CARDINALITIES), amounts={"currency": "USD"}
)

SMALL_CHANNEL_COUNT = 30
CHANNEL_COUNT = 300
BATCH_SIZE = 1000
ROUND_COUNT = 11
# Within this time of a write, the periodic jobs have applied its totals and folded its slices.
JOB_DELAY_SECONDS = 25

MIX_ORDER_COUNT = 25_000
MIX_SPAN_SECONDS = 20
MTAIL_ORDER_COUNT = 100_000
MTAIL_ROUND_COUNT = 3
PLAIN_EVENT_COUNT = 60_000
SINGLE_EVENT_COUNT = 10_000
SINGLE_CONNECTION_COUNT = 64

# Under an hour, so that no order leaves the 1h window before the counts are verified.
HISTORY_SPAN_SECONDS = 3400
SCRAPE_ORDER_COUNT = 100_000
SCRAPES_PER_ROUND = 3
MEMORY_ORDER_COUNT = 300_000

# The index of utime among the fields of /proc/PID/stat that follow the command's name. stime is next.
USER_TIME_INDEX = 11


class Target(NamedTuple):
    """The bounds of a ratio."""

    minimum: float | None = None
    maximum: float | None = None

    def describe_result(self, ratio: float) -> str:
        if self.minimum is not None:
            return f"target ≥ {self.minimum:g}×: {'met' if ratio >= self.minimum else 'MISSED'}"
        if self.maximum is not None:
            return f"target ≤ {self.maximum:g}×: {'met' if ratio <= self.maximum else 'MISSED'}"
        return ""


NO_TARGET = Target()
NO_LOWER = Target(minimum=1)
NO_HIGHER = Target(maximum=1)
MIX_THROUGHPUT_TARGET = Target(minimum=1.5)
MIX_REDIS_CPU_TARGET = Target(maximum=0.5)
MTAIL_TARGET = Target(minimum=2)


class Cost(NamedTuple):
    """The cost of one event or one scrape."""

    elapsed_seconds: float
    redis_cpu_seconds: float
    sidecar_cpu_seconds: float


def get_process_cpu_seconds(process_id: int) -> float:
    """Includes the running child processes, which serve the scrapes."""
    fields = Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2].split()
    tick_count = int(fields[USER_TIME_INDEX]) + int(fields[USER_TIME_INDEX + 1])
    return tick_count / os.sysconf("SC_CLK_TCK") + sum(map(get_process_cpu_seconds, list_child_ids(process_id)))


@dataclass
class Deployment:
    """One version of payrate and its Redis."""

    redis: Redis
    server: Payrate
    posted_events: list[Event] = field(default_factory=list)

    def get_cpu_seconds(self) -> tuple[float, float]:
        """Returns the CPU time of Redis, and that of payrate."""
        info = self.redis.client.info("cpu")
        return info["used_cpu_user"] + info["used_cpu_sys"], get_process_cpu_seconds(self.server.process.pid)

    def compute_cost(self, unit_seconds: float, initial_cpu_seconds: tuple[float, float], unit_count: int) -> Cost:
        cpu_seconds = zip(initial_cpu_seconds, self.get_cpu_seconds(), strict=True)
        return Cost(unit_seconds, *((final - initial) / unit_count for initial, final in cpu_seconds))

    def measure_cost(self, operation: Callable[[], object], unit_count: int) -> Cost:
        """`unit_count` is the number of events or scrapes in `operation`."""
        initial_cpu_seconds = self.get_cpu_seconds()
        return self.compute_cost(measure_seconds(operation) / unit_count, initial_cpu_seconds, unit_count)

    def post_events(
        self, events: list[Event], batch_size: int = BATCH_SIZE, connection_count: int = DEFAULT_CONNECTION_COUNT
    ) -> Cost:
        self.posted_events += events
        bodies = encode_batches(events, batch_size)
        return self.measure_cost(lambda: post_bodies(self.server.port, bodies, connection_count), len(events))

    def measure_scrape(self) -> Cost:
        return self.measure_cost(
            lambda: [request_metrics(self.server) for _ in range(SCRAPES_PER_ROUND)], SCRAPES_PER_ROUND
        )


@contextmanager
def run_deployment(directory: Path, source_directory: Path, config: dict[str, Any]) -> Iterator[Deployment]:
    """Runs the code in `source_directory`. On exit, verifies the counts of the posted events."""
    # PYTHONSAFEPATH keeps the current directory, which may have another version, out of sys.path.
    env = {"PYTHONPATH": str(source_directory), "PYTHONSAFEPATH": "1"}
    command = [sys.executable, "-c", "import exporter; print(exporter.__file__)"]
    package_file = Path(subprocess.check_output(command, env=os.environ | env, text=True).strip())
    assert package_file.is_relative_to(source_directory), f"imported {package_file}, not from {source_directory}"
    with (
        Redis(directory) as redis,
        Payrate(directory, redis.url, {**NO_ALERTMANAGER_CONFIG, **config}, env=env) as server,
    ):
        deployment = Deployment(redis, server)
        yield deployment
        assert_order_counts(server, deployment.posted_events)


@contextmanager
def run_both_versions(directory: Path, **working_tree_config: Any) -> Iterator[tuple[Deployment, Deployment]]:
    """Yields the release and the working tree."""
    release_directory = directory / "release"
    if not release_directory.exists():
        extract_release(release_directory)
    with (
        run_deployment(directory, release_directory, {}) as release,
        run_deployment(directory, REPOSITORY_ROOT, working_tree_config) as working_tree,
    ):
        yield release, working_tree


def compute_median_cost(costs: tuple[Cost, ...]) -> Cost:
    return Cost(*map(median, zip(*costs, strict=True)))


def measure_rounds(run_round: Callable[[], tuple[Cost, Cost]]) -> tuple[Cost, Cost]:
    """`run_round` measures the release and then the working tree. Returns the medians of each."""
    run_round()  # registers the series, loads the scripts and starts the scrape workers
    release_costs, working_tree_costs = zip(*(run_round() for _ in range(ROUND_COUNT)), strict=True)
    return compute_median_cost(release_costs), compute_median_cost(working_tree_costs)


def compare_ingestion(
    directory: Path,
    generate_round_events: Callable[[], list[Event]],
    *,
    has_dimensions: bool = False,
    **post_options: int,
) -> tuple[Cost, Cost]:
    """Posts the same orders to both versions. `post_options` go to Deployment.post_events."""
    with run_both_versions(directory, **(DIMENSIONS_CONFIG if has_dimensions else {})) as deployments:
        release, working_tree = deployments

        def run_round() -> tuple[Cost, Cost]:
            events = generate_round_events()
            extended_events = add_dimensions_and_amounts(events) if has_dimensions else events
            return release.post_events(events, **post_options), working_tree.post_events(
                extended_events, **post_options
            )

        initial_seconds = [deployment.get_cpu_seconds() for deployment in deployments]
        median_costs = measure_rounds(run_round)
        time.sleep(JOB_DELAY_SECONDS)
        release_cost, working_tree_cost = (
            deployment.compute_cost(cost.elapsed_seconds, initial, len(deployment.posted_events))
            for deployment, cost, initial in zip(deployments, median_costs, initial_seconds, strict=True)
        )
        return release_cost, working_tree_cost


def print_row(
    name: str, reference_value: float, value: float, target: Target = NO_TARGET, reference_name: str = "release"
) -> None:
    ratio = value / reference_value
    print(
        f"  {name:<26} {reference_name:>7} {reference_value:>9,.1f}   working tree {value:>9,.1f}   "
        f"{ratio:5.2f}×   {target.describe_result(ratio)}".rstrip()
    )


def print_ingestion(
    title: str, costs: tuple[Cost, Cost], throughput_target: Target = NO_LOWER, redis_cpu_target: Target = NO_TARGET
) -> None:
    print(title)
    print_row("events per second", *(1 / cost.elapsed_seconds for cost in costs), target=throughput_target)
    print_row("Redis CPU, µs per event", *(cost.redis_cpu_seconds * 1e6 for cost in costs), target=redis_cpu_target)
    print_row("sidecar CPU, µs per event", *(cost.sidecar_cpu_seconds * 1e6 for cost in costs))


def generate_mix_events(order_count: int = MIX_ORDER_COUNT) -> list[Event]:
    return generate_realistic_mix(order_count, CHANNEL_COUNT, MIX_SPAN_SECONDS)


def measure_realistic_mix(directory: Path) -> None:
    costs = compare_ingestion(directory, generate_mix_events)
    print_ingestion("The realistic mix", costs, MIX_THROUGHPUT_TARGET, MIX_REDIS_CPU_TARGET)
    events = generate_mix_events(MTAIL_ORDER_COUNT)
    mtail_throughput = median(alternatives.measure_mtail(directory, events) for _ in range(MTAIL_ROUND_COUNT))
    release_throughput, working_tree_throughput = (1 / cost.elapsed_seconds for cost in costs)
    print_row("events per second", mtail_throughput, working_tree_throughput, MTAIL_TARGET, reference_name="mtail")
    print(f"  The release: {release_throughput / mtail_throughput:.2f}× mtail")


def measure_dimensions(directory: Path) -> None:
    costs = compare_ingestion(directory, generate_mix_events, has_dimensions=True)
    print_ingestion("The realistic mix with 4 dimensions and amounts; the release without them", costs)


def measure_plain_events(directory: Path) -> None:
    for channel_count in (SMALL_CHANNEL_COUNT, CHANNEL_COUNT):
        costs = compare_ingestion(directory, partial(generate_events, PLAIN_EVENT_COUNT, channel_count))
        print_ingestion(f"Plain events, {channel_count} channels", costs)


def measure_single_events(directory: Path) -> None:
    generate_round_events = partial(generate_events, SINGLE_EVENT_COUNT, SMALL_CHANNEL_COUNT)
    costs = compare_ingestion(directory, generate_round_events, batch_size=1, connection_count=SINGLE_CONNECTION_COUNT)
    print_ingestion("One event per request", costs)


def compare_scrapes(directory: Path, workload: Workload) -> tuple[Cost, Cost]:
    with run_both_versions(directory) as (release, working_tree):
        events = generate_order_history(SCRAPE_ORDER_COUNT, CHANNEL_COUNT, workload, HISTORY_SPAN_SECONDS)
        release.post_events(events)
        working_tree.post_events(events)
        return measure_rounds(lambda: (release.measure_scrape(), working_tree.measure_scrape()))


def measure_scrapes(directory: Path) -> None:
    for workload in (Workload.PLAIN, Workload.SUBCHANNELS):
        costs = compare_scrapes(directory, workload)
        print(f"A scrape of {CHANNEL_COUNT} channels, {workload}, with {SCRAPE_ORDER_COUNT:,} orders in the last hour")
        print_row("duration, ms", *(cost.elapsed_seconds * 1000 for cost in costs), target=NO_HIGHER)
        print_row("Redis CPU, ms", *(cost.redis_cpu_seconds * 1000 for cost in costs))
        print_row("sidecar CPU, ms", *(cost.sidecar_cpu_seconds * 1000 for cost in costs))


def measure_bytes_per_order(deployment: Deployment, events: list[Event]) -> float:
    initial_bytes = get_used_memory(deployment.redis)
    deployment.post_events(events)
    return (get_used_memory(deployment.redis) - initial_bytes) / len(events)


def measure_memory(directory: Path) -> None:
    with run_both_versions(directory) as deployments:
        events = generate_order_history(MEMORY_ORDER_COUNT, CHANNEL_COUNT, Workload.SUBCHANNELS, HISTORY_SPAN_SECONDS)
        bytes_per_order = [measure_bytes_per_order(deployment, events) for deployment in deployments]
    print(f"Redis memory within `hold`, {MEMORY_ORDER_COUNT:,} orders with a subchannel in {CHANNEL_COUNT} channels")
    print_row("bytes per order", *bytes_per_order, target=NO_HIGHER)


BENCHMARKS = (
    measure_realistic_mix,
    measure_dimensions,
    measure_plain_events,
    measure_single_events,
    measure_scrapes,
    measure_memory,
)

if __name__ == "__main__":
    run_benchmarks(BENCHMARKS)
