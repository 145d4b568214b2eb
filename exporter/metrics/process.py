"""What one `serve` process reports about itself, in every role and also while Redis is down."""

import platform
import time
from collections.abc import Iterator, Mapping

from prometheus_client import Histogram, Metric, ProcessCollector

from exporter import __version__
from exporter.domain.metric_families import MetricFamilyBuilder

# From an idle Redis on the same host up to the timeout of a command.
_WRITE_SECONDS_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5)


class ProcessMetrics:
    def __init__(self, role: str) -> None:
        self._role = role
        self._process_collector = ProcessCollector(registry=None)
        self._write_seconds = Histogram(
            "payrate_write_duration_seconds",
            "The time that one batch of events took to be written to Redis, or to fail.",
            buckets=_WRITE_SECONDS_BUCKETS,
            registry=None,
        )
        self._is_reload_successful = True
        self._config_loaded_at = time.time()

    def observe_write(self, duration_seconds: float) -> None:
        self._write_seconds.observe(duration_seconds)

    def record_reload(self, *, is_successful: bool) -> None:
        self._is_reload_successful = is_successful
        if is_successful:
            self._config_loaded_at = time.time()

    def collect(self, queued_event_count: int, job_failure_counts: Mapping[str, int]) -> Iterator[Metric]:
        build_info = MetricFamilyBuilder("build_info", "Always 1. Gives this process's version and role.")
        yield build_info.add_value(1, version=__version__, python_version=platform.python_version(), role=self._role)
        yield from self._process_collector.collect()
        yield from self._collect_reload_metrics()
        yield from self._collect_write_metrics(queued_event_count)

        job_failures = MetricFamilyBuilder("job_failures_total", "Runs of a background job that ended in an error.")
        for job_name, failure_count in job_failure_counts.items():
            job_failures.add_value(failure_count, job_name=job_name)
        yield job_failures

    def _collect_reload_metrics(self) -> Iterator[Metric]:
        reload_status = MetricFamilyBuilder("config_last_reload_successful", "0 if the last reload was refused.")
        yield reload_status.add_value(self._is_reload_successful)
        loaded_at = MetricFamilyBuilder(
            "config_last_reload_success_timestamp_seconds", "When the active config was loaded."
        )
        yield loaded_at.add_value(self._config_loaded_at)

    def _collect_write_metrics(self, queued_event_count: int) -> Iterator[Metric]:
        queued_events = MetricFamilyBuilder("queued_events", "Events that wait for Redis, or are being written.")
        yield queued_events.add_value(queued_event_count)
        for histogram in self._write_seconds.collect():
            # The `_created` sample would duplicate process_start_time_seconds.
            histogram.samples = [sample for sample in histogram.samples if not sample.name.endswith("_created")]
            yield histogram
