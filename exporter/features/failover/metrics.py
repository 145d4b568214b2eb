"""Failovers as Prometheus metrics."""

from collections.abc import Iterator, Mapping

from prometheus_client import Metric

from exporter.domain.metric_families import MetricFamilyBuilder
from exporter.features.failover.models import DELIVERY_KINDS, FULL_WEIGHT_PERCENT, Failover


def build_failover_metrics(failovers: Mapping[str, Failover]) -> Iterator[Metric]:
    """`failovers` has each channel's latest failover."""
    states = MetricFamilyBuilder("failover_info", "Always 1. Gives the state of a channel's open failover.")
    blocking_causes = MetricFamilyBuilder(
        "failover_obstacle_info", "Always 1. Gives why the guard does not accept a backup."
    )
    requests = MetricFamilyBuilder("failover_request_info", "Always 1. A push or ticket that is pending or has failed.")
    weight_ratios = MetricFamilyBuilder(
        "failover_weight_ratio", "The fraction of a channel's weight that is in effect, if it is less than 1."
    )
    diverted_traffic = MetricFamilyBuilder(
        "failover_diverted_orders_per_second", "Traffic sent to a backup, as measured at approval."
    )
    for channel, failover in failovers.items():
        if failover.is_open:
            states.add_value(1, channel=channel, backup=failover.backup, state=failover.state)
        for backup, cause in failover.blocking_causes.items():
            blocking_causes.add_value(1, channel=channel, backup=backup, cause=cause)
        for kind in DELIVERY_KINDS:
            delivery = failover.get_delivery(kind)
            if delivery.is_pending and delivery.is_scheduled:
                requests.add_value(1, channel=channel, request=kind, state=delivery.state)
        if failover.applied_percent < FULL_WEIGHT_PERCENT:
            weight_ratio = failover.applied_percent / FULL_WEIGHT_PERCENT
            weight_ratios.add_value(weight_ratio, channel=channel)
            diverted_orders_per_second = failover.orders_per_second * (1 - weight_ratio)
            diverted_traffic.add_value(diverted_orders_per_second, channel=channel, backup=failover.backup)
    yield from (states, blocking_causes, requests, weight_ratios, diverted_traffic)
