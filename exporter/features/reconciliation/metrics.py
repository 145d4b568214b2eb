"""The drift that reconciliations found, as Prometheus metrics."""

from collections.abc import Iterator

from prometheus_client import Metric

from exporter.config.schema import Config
from exporter.domain.metric_families import MetricFamilyBuilder
from exporter.domain.series import Series
from exporter.features.reconciliation.models import DriftSummary


def build_drift_metrics(summary: DriftSummary, config: Config) -> Iterator[Metric]:
    last_run_family = MetricFamilyBuilder(
        "reconcile_last_run_timestamp_seconds", "When the ledger was last reconciled."
    )
    yield last_run_family.add_value(summary.last_run_at)
    order_family = MetricFamilyBuilder("reconcile_drift_orders", "Orders in unrepaired gaps.")
    yield order_family.add_value(summary.order_count)
    channel_family = MetricFamilyBuilder("reconcile_drift_channels", "Channels that have unrepaired gaps.")
    yield channel_family.add_value(summary.channel_count)
    if labels := summary.largest_drift_labels:
        masked_labels = labels | {"channel": config.mask_series(Series(labels["channel"])).channel}
        largest_drift_family = MetricFamilyBuilder(
            "reconcile_worst_drift_info", "Always 1. The labels identify the largest drift."
        )
        yield largest_drift_family.add_value(1, **masked_labels)
