"""Builds Prometheus metric families."""

from prometheus_client import Metric
from prometheus_client.samples import Sample

# The defaults of a sample's fields after its name, labels and value.
_OPTIONAL_SAMPLE_FIELDS = Sample("", {}, 0)[3:]


class MetricFamilyBuilder(Metric):
    """A metric whose name ends in `_total` is a counter, and any other is a gauge."""

    def __init__(self, name: str, documentation: str) -> None:
        self._sample_name = f"payrate_{name}"
        metric_type = "counter" if name.endswith("_total") else "gauge"
        super().__init__(self._sample_name.removesuffix("_total"), documentation, metric_type)

    def add_value(self, value: float, /, **labels: str) -> MetricFamilyBuilder:
        # A scrape has up to 300,000 samples, and tuple.__new__ avoids the Python call in Sample's constructor.
        fields = (self._sample_name, labels, value) + _OPTIONAL_SAMPLE_FIELDS  # noqa: RUF005
        self.samples.append(tuple.__new__(Sample, fields))
        return self
