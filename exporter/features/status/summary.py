"""Combines a snapshot of every series with the firing incidents, and ranks the series."""

from collections import defaultdict
from collections.abc import Iterable

from exporter.config.schema import Config
from exporter.domain.durations import MINUTE
from exporter.domain.outcomes import OUTCOMES, compute_success_ratios
from exporter.domain.series import Series
from exporter.features.incidents.models import Incident
from exporter.features.status.models import CounterRow, StatusRow, WindowStatus
from exporter.features.system_snapshot.models import SystemSnapshot

# Added to the denominator of a failure score, so that 1 failure of 1 does not outrank a busy channel's outage.
_PRIOR_SUCCESS_COUNT = 50
# Below every failure ratio, so that a series without results is ranked last.
_NO_RESULTS_SCORE = -1.0


class StatusSummary:
    def __init__(self, config: Config, snapshot: SystemSnapshot, firing_incidents: Iterable[Incident]) -> None:
        self._config = config
        self.snapshot = snapshot
        # Those that need a decision or have a pending push come first.
        failovers = sorted(
            snapshot.failovers.values(), key=lambda failover: not (failover.is_waiting or failover.push.is_pending)
        )
        self.open_failovers = {
            failover.channel: failover for failover in failovers if failover.is_waiting or failover.is_diverting
        }
        # Critical ones come first.
        self.firing_incidents = sorted(firing_incidents, key=lambda incident: not incident.is_critical)
        self._incidents_by_series: dict[Series, list[Incident]] = defaultdict(list)
        for incident in self.firing_incidents:
            for series in {incident.series, Series(incident.channel)}:
                self._incidents_by_series[series].append(incident)

    @property
    def payrate_incidents(self) -> list[Incident]:
        """The firing incidents that are about payrate itself."""
        return [incident for incident in self.firing_incidents if not incident.channel]

    def has_series(self, series: Series) -> bool:
        return series in self.snapshot.series_counts

    def build_row(self, series: Series, window_seconds: int) -> StatusRow:
        status = self._build_window_status(series, window_seconds)
        caveats = status.list_caveats()
        if self._is_in_maintenance(series) or self._is_in_maintenance(Series(series.channel)):
            caveats.append("maintenance")
        return StatusRow(
            status=status,
            last_minute=self._build_window_status(series, MINUTE),
            firing_incidents=self._incidents_by_series.get(series, []),
            caveats=caveats,
            baseline_ratio=self._get_baseline_ratio(series),
        )

    def rank_channels(self, window_seconds: int) -> list[StatusRow]:
        """Returns a row for each channel, worst first."""
        return self._rank_series((Series(channel) for channel in self.snapshot.completeness), window_seconds)

    def rank_subchannels(self, channel: str, window_seconds: int) -> list[StatusRow]:
        """Returns a row for each subchannel of `channel`, worst first."""
        all_series = (series for series in self.snapshot.series_counts if series.channel == channel)
        return self._rank_series((series for series in all_series if series.subchannel), window_seconds)

    def list_window_statuses(self, window_seconds: int) -> list[WindowStatus]:
        """Returns the channels, worst first, each followed by its subchannels."""
        statuses = [row.status for row in self._rank_series(self.snapshot.series_counts, window_seconds)]
        channel_indexes = {status.channel: index for index, status in enumerate(statuses) if not status.subchannel}
        return sorted(statuses, key=lambda status: (channel_indexes[status.channel], bool(status.subchannel)))

    def list_counter_rows(self, field_prefix: str) -> list[CounterRow]:
        """Returns every channel's counters whose field starts with `field_prefix`, the largest first."""
        rows = [
            CounterRow(event_count, series.channel, field.removeprefix(field_prefix))
            for series, series_counts in self.snapshot.series_counts.items()
            for field, event_count in series_counts.counters.items()
            if field.startswith(field_prefix)
        ]
        return sorted(rows, reverse=True)

    def _rank_series(self, all_series: Iterable[Series], window_seconds: int) -> list[StatusRow]:
        return sorted((self.build_row(series, window_seconds) for series in all_series), key=_compute_sort_key)

    def _build_window_status(self, series: Series, window_seconds: int) -> WindowStatus:
        window_index = self._config.window_spec.windows_seconds.index(window_seconds)
        counts = self.snapshot.series_counts[series].counts[window_index]
        ratios = compute_success_ratios(counts)
        return WindowStatus(
            channel=series.channel,
            subchannel=series.subchannel,
            owner=self._config.get_channel_owner(series.channel),
            outcome_counts=dict(zip(OUTCOMES, counts, strict=True)),
            completeness=self.snapshot.completeness[series.channel][window_index],
            realtime_ratio=ratios.get("realtime"),
            overall_ratio=ratios.get("overall"),
        )

    def _is_in_maintenance(self, series: Series) -> bool:
        """Tests the shortest window, which is the first."""
        ratios = self.snapshot.maintenance_ratios.get(series)
        return bool(ratios and ratios[0])

    def _get_baseline_ratio(self, series: Series) -> float | None:
        baseline = self.snapshot.baselines.get(series)
        if not baseline or "realtime" not in baseline.ratios:
            return None
        mean, _fifth_percentile = baseline.ratios["realtime"]
        return mean


def _compute_sort_key(row: StatusRow) -> tuple[bool, bool, float, str, str]:
    """Sorts by critical incidents, then by any incident, then by failures, then by name."""
    has_critical_incident = any(incident.is_critical for incident in row.firing_incidents)
    # The last minute is included because a new outage barely changes the ratio of a long window.
    failure_score = max(_compute_failure_score(row.status), _compute_failure_score(row.last_minute))
    has_incident = bool(row.firing_incidents)
    return not has_critical_incident, not has_incident, -failure_score, row.status.channel, row.status.subchannel


def _compute_failure_score(status: WindowStatus) -> float:
    result_count = status.result_count
    if not result_count:
        return _NO_RESULTS_SCORE
    return status.failure_count / (result_count + _PRIOR_SUCCESS_COUNT)
