"""Evaluates simulated channels in worker processes."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from zlib import crc32

from bench.fleet.alerts import ChannelAlerts
from bench.fleet.evaluation import evaluate_channels
from bench.fleet.model import ChannelModel
from exporter.domain.durations import DAY

# Bounds the memory of a worker.
_BATCH_SECONDS = 6 * DAY


@dataclass(frozen=True, kw_only=True)
class Runner:
    seed: int
    worker_count: int
    is_screen_only: bool
    run_count: int | None  # replaces each section's default number of runs per case

    def evaluate_channels(self, models: Iterable[ChannelModel]) -> list[ChannelAlerts]:
        evaluate_batch = partial(evaluate_channels, is_screen_only=self.is_screen_only)
        batches = _split_into_batches(models)
        if self.worker_count == 1:
            return list(chain.from_iterable(map(evaluate_batch, batches)))
        with ProcessPoolExecutor(self.worker_count) as executor:
            return list(chain.from_iterable(executor.map(evaluate_batch, batches)))

    def evaluate_cases[Case: Hashable](
        self, cases: Iterable[Case], build_model: Callable[[Case, int], ChannelModel], default_run_count: int
    ) -> Mapping[Case, list[ChannelAlerts]]:
        """Calls `build_model` with a case and a seed. A case has consecutive seeds, whatever the other cases."""
        run_count = self.run_count or default_run_count
        first_seeds = {case: crc32(f"{self.seed} {case}".encode()) for case in cases}
        models = [build_model(case, seed + run) for case, seed in first_seeds.items() for run in range(run_count)]
        results = iter(self.evaluate_channels(models))
        return {case: list(islice(results, run_count)) for case in first_seeds}


def _split_into_batches(models: Iterable[ChannelModel]) -> Iterator[list[ChannelModel]]:
    batch = []
    for model in models:
        batch.append(model)
        if sum(member.duration_seconds for member in batch) >= _BATCH_SECONDS:
            yield batch
            batch = []
    if batch:
        yield batch
