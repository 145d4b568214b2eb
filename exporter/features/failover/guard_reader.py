"""Reads the guard's inputs: order counts, completeness, alerts, maintenance windows and baselines."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from exporter.config.schema import Config
from exporter.counting.coverage import CoverageRepository
from exporter.counting.models import RangeQuery
from exporter.counting.time_series import TimeSeriesRepository
from exporter.domain.durations import HOUR, MINUTE
from exporter.domain.series import Series
from exporter.features.baselines.repository import BaselineRepository
from exporter.features.failover.guard import compute_restore_threshold, evaluate_restore_step, get_next_restore_step
from exporter.features.failover.guard_models import ChannelStats, GuardContext, RestoreStep, WindowCounts
from exporter.features.failover.models import Failover
from exporter.features.incidents.repository import IncidentRepository
from exporter.features.maintenance.models import merge_ranges_by_series
from exporter.features.maintenance.repository import MaintenanceRepository

_SHORTEST_WINDOW_SECONDS = 15
_MAX_RESTORE_WINDOW_SECONDS = HOUR
_PEAK_LOOKBACK_MINUTES = 10
_PEAK_WINDOW_MINUTES = 5


@dataclass(frozen=True, kw_only=True)
class GuardReader:
    time_series_repository: TimeSeriesRepository
    coverage_repository: CoverageRepository
    incident_repository: IncidentRepository
    maintenance_repository: MaintenanceRepository
    baseline_repository: BaselineRepository
    config: Config

    async def read_guard_context(
        self, channels: Iterable[str], failovers_by_channel: Mapping[str, Failover], now: int
    ) -> GuardContext:
        """Reads what `evaluate_backup` needs for any backup of `channels`."""
        required_channels = {failover.channel for failover in failovers_by_channel.values() if failover.is_diverting}
        for channel in channels:
            required_channels.add(channel)
            required_channels.update(self.config.get_channel_config(channel).backups)
        windows_seconds = [self.config.failover.window, MINUTE, _SHORTEST_WINDOW_SECONDS]
        stats_by_channel = await self._read_channel_stats(list(required_channels), windows_seconds, now)
        return GuardContext(now, self.config.failover.rate, stats_by_channel, failovers_by_channel)

    async def read_restore_step(self, failover: Failover, now: int) -> RestoreStep:
        """Evaluates the next step on the channel's orders since its weight last changed."""
        channel = failover.channel
        elapsed_seconds = max(now - failover.weight_changes[-1].time, 0) if failover.weight_changes else 0
        windows_seconds = [
            min(elapsed_seconds, max_seconds)
            for max_seconds in (_MAX_RESTORE_WINDOW_SECONDS, MINUTE, _SHORTEST_WINDOW_SECONDS)
        ]
        stats = (await self._read_channel_stats([channel], windows_seconds, now))[channel]
        threshold = await self._read_restore_threshold(channel)
        guard_result = evaluate_restore_step(stats, failover.decided_percent, threshold)
        return RestoreStep(get_next_restore_step(failover.decided_percent), stats, guard_result)

    async def read_recovery_counts(self, channel: str, now: int) -> tuple[WindowCounts, float]:
        """Returns the counts of the last minute, and the success ratio over which they indicate a recovery."""
        [last_minute] = (await self._read_window_counts([channel], [MINUTE], now))[channel]
        return last_minute, await self._read_restore_threshold(channel)

    async def read_peak_traffic(self, channel: str, end_time: int) -> float:
        """Returns the orders per second in the busiest 5 consecutive minutes of the 10 before `end_time`."""
        start_time = end_time - _PEAK_LOOKBACK_MINUTES * MINUTE
        query = RangeQuery(Series(channel), start_time, MINUTE, _PEAK_LOOKBACK_MINUTES)
        [time_series] = await self.time_series_repository.read_ranges([query])
        orders_by_minute = [sum(point.counts.values()) for point in time_series.list_points()]
        peak_order_count = max(
            sum(orders_by_minute[start_index : start_index + _PEAK_WINDOW_MINUTES])
            for start_index in range(_PEAK_LOOKBACK_MINUTES - _PEAK_WINDOW_MINUTES + 1)
        )
        return peak_order_count / (_PEAK_WINDOW_MINUTES * MINUTE)

    async def _read_restore_threshold(self, channel: str) -> float:
        if configured_threshold := self.config.get_channel_config(channel).threshold:
            return configured_threshold
        baselines, _malformed_fields = await self.baseline_repository.read_baselines()
        baseline = baselines.get(Series(channel))
        mean_ratio = None
        if baseline and "realtime" in baseline.ratios:
            mean_ratio, _low_percentile = baseline.ratios["realtime"]
        return compute_restore_threshold(self.config.failover.rate, mean_ratio)

    async def _read_channel_stats(
        self, channels: list[str], windows_seconds: Sequence[int], now: int
    ) -> dict[str, ChannelStats]:
        """`windows_seconds` has the durations of the three windows of `ChannelStats`, in order."""
        windows_by_channel = await self._read_window_counts(channels, windows_seconds, now)
        open_incidents = await self.incident_repository.list_incidents(
            channels, open_only=True, limit=self.config.limits.incidents
        )
        maintenance_windows = await self.maintenance_repository.read_windows(now)
        series_in_maintenance = merge_ranges_by_series(maintenance_windows, now, now + 1)

        stats_by_channel = {}
        for channel, (window, last_minute, last_15_seconds) in windows_by_channel.items():
            critical_alerts = {
                incident.alert for incident in open_incidents if incident.channel == channel and incident.is_critical
            }
            stats_by_channel[channel] = ChannelStats(
                channel=channel,
                window=window,
                last_minute=last_minute,
                last_15_seconds=last_15_seconds,
                critical_alerts=sorted(critical_alerts),
                is_in_maintenance=Series(channel) in series_in_maintenance,
                capacity=self.config.get_channel_config(channel).capacity,
            )
        return stats_by_channel

    async def _read_window_counts(
        self, channels: list[str], windows_seconds: Sequence[int], now: int
    ) -> dict[str, list[WindowCounts]]:
        totals = await self.time_series_repository.read_window_totals(
            [(Series(channel), now, window_seconds) for channel in channels for window_seconds in windows_seconds]
        )
        # A window is 0 s long right after a weight change, and completeness is undefined for that.
        completeness_rows = await self.coverage_repository.read_completeness(
            [(channel, now) for channel in channels], [max(window_seconds, 1) for window_seconds in windows_seconds]
        )
        windows_by_channel: dict[str, list[WindowCounts]] = {channel: [] for channel in channels}
        for channel, completeness_row in zip(channels, completeness_rows, strict=True):
            for window_seconds, completeness in zip(windows_seconds, completeness_row, strict=True):
                counts = totals[Series(channel), now, window_seconds]
                windows_by_channel[channel].append(
                    WindowCounts(window_seconds, counts["success"], counts["fail"], sum(counts.values()), completeness)
                )
        return windows_by_channel
