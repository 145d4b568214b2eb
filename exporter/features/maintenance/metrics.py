"""Maintenance as Prometheus metrics."""

from collections.abc import Iterator, Mapping

from prometheus_client import Metric

from exporter.counting.models import SeriesCounts
from exporter.domain.metric_families import MetricFamilyBuilder
from exporter.domain.outcomes import OUTCOMES
from exporter.domain.series import Series


def build_maintenance_metrics(
    maintenance_ratios: Mapping[Series, list[float]],
    counts_by_series: Mapping[Series, SeriesCounts],
    window_labels: list[str],
) -> Iterator[Metric]:
    family = MetricFamilyBuilder("maintenance_ratio", "Share of the window that lies in maintenance, where above 0.")
    # By channel and window.
    remaining_counts: dict[tuple[str, str], list[int]] = {}
    for series, ratios in maintenance_ratios.items():
        channel, subchannel = series
        for window_index, (window, ratio) in enumerate(zip(window_labels, ratios, strict=True)):
            if not ratio:
                continue
            family.add_value(ratio, channel=channel, subchannel=subchannel, window=window)
            if subchannel and series in counts_by_series:
                channel_counts = counts_by_series[Series(channel)].counts[window_index]
                counts = remaining_counts.setdefault((channel, window), list(channel_counts))
                for outcome_index, count in enumerate(counts_by_series[series].counts[window_index]):
                    counts[outcome_index] -= count
    yield family

    orders = MetricFamilyBuilder(
        "orders_outside_maintenance", "A channel's orders, less those of its subchannels in maintenance."
    )
    for (channel, window), counts in remaining_counts.items():
        for outcome, count in zip(OUTCOMES, counts, strict=True):
            orders.add_value(max(count, 0), channel=channel, subchannel="", window=window, outcome=outcome)
    yield orders
