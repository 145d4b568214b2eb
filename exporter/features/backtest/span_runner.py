"""Batches the spans of many channels into promtool runs, and runs one promtool process per CPU."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass

from exporter.features.backtest.chunks import AlertRanges
from exporter.features.backtest.episodes import SpanInput, evaluate_spans
from exporter.features.backtest.promtool import ProcessRegistry
from exporter.features.backtest.span_plans import SpanPlan

# A run's series must fit promtool's sample limit per query, and its samples must fit in memory.
_MAX_SERIES_PER_RUN = 2500
_MAX_SAMPLES_PER_RUN = 1_000_000

type _Batch = list[tuple[SpanPlan, SpanInput]]


@dataclass(frozen=True)
class SpanRunner:
    executor: ThreadPoolExecutor
    process_count: int
    process_registry: ProcessRegistry

    def complete_plans(self, plans: Sequence[SpanPlan]) -> None:
        """Evaluates spans until `plans` have no more. Only the calling thread reads their scrapes."""
        while any(plan.list_unevaluated_spans() for plan in plans):
            results: defaultdict[SpanPlan, dict[range, AlertRanges]] = defaultdict(dict)
            for plan, span, result in self._evaluate_batches(_build_batches(plans)):
                results[plan][span] = result
            for plan, plan_results in results.items():
                plan.add_results(plan_results)

    def _evaluate_batches(self, batches: Iterator[_Batch]) -> Iterator[tuple[SpanPlan, range, AlertRanges]]:
        """Reads at most one batch ahead of the processes."""
        running: set[Future[list[tuple[SpanPlan, range, AlertRanges]]]] = set()
        for batch in batches:
            if len(running) >= self.process_count:
                completed, running = wait(running, return_when=FIRST_COMPLETED)
                for future in completed:
                    yield from future.result()
            running.add(self.executor.submit(self._evaluate_batch, batch))
        for future in running:
            yield from future.result()

    def _evaluate_batch(self, batch: _Batch) -> list[tuple[SpanPlan, range, AlertRanges]]:
        first_plan, _ = batch[0]
        results = evaluate_spans(first_plan.group, [span_input for _, span_input in batch], self.process_registry)
        return [(plan, span_input.ticks, result) for (plan, span_input), result in zip(batch, results, strict=True)]


def _build_batches(plans: Sequence[SpanPlan]) -> Iterator[_Batch]:
    """A run has a fixed cost per tick of its longest span, so spans of similar length are batched."""
    for group in dict.fromkeys(plan.group for plan in plans):
        spans = [(plan, span) for plan in plans if plan.group is group for span in plan.list_unevaluated_spans()]
        batch: _Batch = []
        series_count = sample_count = 0
        for plan, span in sorted(spans, key=lambda item: len(item[1]), reverse=True):
            span_input = plan.read_span(span)
            span_sample_count = sum(len(series.values) for series in span_input.series)
            series_count += len(span_input.series)
            sample_count += span_sample_count
            is_full = series_count > _MAX_SERIES_PER_RUN or sample_count > _MAX_SAMPLES_PER_RUN
            if batch and (is_full or not group.preserves_unknown_labels):
                yield batch
                batch, series_count, sample_count = [], len(span_input.series), span_sample_count
            batch.append((plan, span_input))
        if batch:
            yield batch


@contextmanager
def open_span_runner() -> Iterator[SpanRunner]:
    """Kills the running processes if the block raises an exception."""
    process_count = os.process_cpu_count() or 1
    process_registry = ProcessRegistry()
    with ThreadPoolExecutor(process_count) as executor:
        try:
            yield SpanRunner(executor, process_count, process_registry)
        except BaseException:
            process_registry.kill_processes()
            raise
