"""Order lookups as Prometheus metrics."""

from collections.abc import Iterator, Mapping

from prometheus_client import Metric

from exporter.counting.snapshot import CountsSnapshot
from exporter.domain.counter_fields import LOOKUP_FIELD_PREFIX
from exporter.domain.metric_families import MetricFamilyBuilder
from exporter.domain.series import Series
from exporter.features.order_lookup.models import LookupResult


def build_lookup_metrics(snapshot: CountsSnapshot, sidecar_counters: Mapping[str, int]) -> Iterator[Metric]:
    result_family = MetricFamilyBuilder(
        "lookups_total", "Lookups in the order service, by result. A failed lookup is retried."
    )
    queue_family = MetricFamilyBuilder("lookups_waiting", "Orders in the lookup queue.")
    dropped_family = MetricFamilyBuilder(
        "lookups_dropped_total", "Lookups that were not made, as order_lookup.waiting was reached."
    )
    for result in LookupResult:
        result_family.add_value(sidecar_counters.get(LOOKUP_FIELD_PREFIX + result, 0), result=result.value)
    for channel, queue_length in snapshot.waiting_lookups.items():
        queue_family.add_value(queue_length, channel=channel)
        channel_counters = snapshot.series_counts[Series(channel)].counters
        dropped_family.add_value(channel_counters.get("lookups_dropped", 0), channel=channel)
    yield from (result_family, queue_family, dropped_family)
