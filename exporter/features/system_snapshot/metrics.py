"""Every metric that follows from a snapshot."""

from collections.abc import Iterator

from prometheus_client import Metric

from exporter.config.schema import Config
from exporter.counting.metrics import (
    build_channel_metrics,
    build_counter_metrics,
    build_latency_metric,
    build_record_metrics,
    build_source_metrics,
    build_window_metrics,
    list_channel_counters,
)
from exporter.domain.durations import format_duration
from exporter.domain.metric_families import MetricFamilyBuilder
from exporter.features.baselines.metrics import build_baseline_metrics, build_reference_metrics
from exporter.features.failover.metrics import build_failover_metrics
from exporter.features.maintenance.metrics import build_maintenance_metrics
from exporter.features.order_lookup.metrics import build_lookup_metrics
from exporter.features.reconciliation.metrics import build_drift_metrics
from exporter.features.system_snapshot.models import SystemSnapshot


def build_snapshot_metrics(snapshot: SystemSnapshot, config: Config) -> Iterator[Metric]:
    window_labels = [format_duration(window_seconds) for window_seconds in config.window_spec.windows_seconds]
    if unreadable_channels := snapshot.unreadable_channels:
        # Counts of 0 would look like a channel without traffic.
        snapshot = snapshot.filter_counts(lambda channel: channel not in unreadable_channels)

    yield from build_window_metrics(snapshot, window_labels)
    yield from build_channel_metrics(snapshot.completeness, config, window_labels)
    yield from build_maintenance_metrics(snapshot.maintenance_ratios, snapshot.series_counts, window_labels)
    yield from build_baseline_metrics(snapshot.series_counts, snapshot.baselines, snapshot.expected_volumes)
    yield from build_reference_metrics(snapshot.series_counts, snapshot.references, config.window_spec.windows_seconds)
    yield from build_counter_metrics(list_channel_counters(snapshot))
    yield build_latency_metric(snapshot)
    yield from build_record_metrics(snapshot, config)
    yield from build_source_metrics(snapshot, snapshot.sidecar_counters, window_labels)
    if snapshot.failovers:
        yield from build_failover_metrics(snapshot.failovers)
    if config.order_lookup:
        yield from build_lookup_metrics(snapshot, snapshot.sidecar_counters)
    if snapshot.malformed_counts:
        yield _build_malformed_value_metric(snapshot.malformed_counts)
    if snapshot.drift_summary:
        yield from build_drift_metrics(snapshot.drift_summary, config)


def _build_malformed_value_metric(malformed_counts: dict[str, int]) -> Metric:
    family = MetricFamilyBuilder(
        "redis_malformed_values", "Stored values that this scrape could not parse, and left out."
    )
    for key, count in malformed_counts.items():
        family.add_value(count, key=key)
    return family
