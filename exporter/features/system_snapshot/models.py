"""The counts and the state of every feature, as of one second."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from exporter.counting.snapshot import CountsSnapshot
from exporter.domain.series import Series
from exporter.features.baselines.models import Baseline
from exporter.features.baselines.reference import Reference
from exporter.features.failover.models import Failover
from exporter.features.reconciliation.models import DriftSummary


@dataclass(frozen=True)
class SystemSnapshot(CountsSnapshot):
    sidecar_counters: dict[str, int]
    maintenance_ratios: dict[Series, list[float]]  # by window
    baselines: dict[Series, Baseline]
    expected_volumes: dict[str, int]  # orders an hour, by channel
    references: dict[Series, Reference]
    failovers: dict[str, Failover]  # each channel's latest
    drift_summary: DriftSummary | None
    malformed_counts: dict[str, int]  # the values that could not be parsed, by key

    def filter_counts(self, should_keep: Callable[[str], bool]) -> Self:
        """Returns a snapshot with the counts of the channels for which `should_keep` is true."""
        return replace(
            self,
            series_counts={
                series: counts for series, counts in self.series_counts.items() if should_keep(series.channel)
            },
            waiting_lookups={channel: count for channel, count in self.waiting_lookups.items() if should_keep(channel)},
        )
