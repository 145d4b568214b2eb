"""Reads what the page of one channel shows."""

from itertools import islice
from typing import NamedTuple

from exporter.config.schema import Config
from exporter.counting.models import Point
from exporter.counting.time_series import TimeSeriesRepository
from exporter.domain.durations import DAY, HOUR
from exporter.domain.outcomes import DECLINED, FAIL
from exporter.domain.series import Series
from exporter.features.incidents.models import Incident
from exporter.features.incidents.repository import IncidentRepository
from exporter.features.maintenance.models import iterate_occurrences
from exporter.features.maintenance.repository import MaintenanceRepository
from exporter.features.maintenance.service import Occurrence, build_occurrence
from exporter.features.status.models import StatusRow
from exporter.features.status.summary import StatusSummary
from exporter.features.status.windows import DEFAULT_WINDOW_SECONDS

_MAX_INCIDENTS = 20
_MAX_SUBCHANNELS = 100
_MAX_REASONS = 10
_MAX_OCCURRENCES = 10
_MAX_OCCURRENCES_TO_SORT = 100
_MAINTENANCE_LOOKAHEAD_SECONDS = 7 * DAY
_CHART_STEP_SECONDS = 30


class ReasonRow(NamedTuple):
    reason: str
    recent_count: int  # in the default window
    hour_count: int


class ReasonTable(NamedTuple):
    rows: list[ReasonRow]
    recent_count: int  # of all reasons, including those that are not in `rows`


class ChannelDetails(NamedTuple):
    row: StatusRow
    rows_by_window_seconds: dict[int, StatusRow]
    backup_rows: list[StatusRow]
    backups_without_data: list[str]
    subchannel_rows: list[StatusRow]  # the worst of `subchannel_count`
    subchannel_count: int
    time_series: list[Point]  # of the last hour
    failure_reasons: ReasonTable
    decline_reasons: ReasonTable
    maintenance_occurrences: list[Occurrence]


class ChannelDetailsService:
    def __init__(
        self,
        incidents: IncidentRepository,
        maintenance: MaintenanceRepository,
        time_series: TimeSeriesRepository,
        config: Config,
    ) -> None:
        self._incidents = incidents
        self._maintenance = maintenance
        self._time_series = time_series
        self._config = config

    async def list_incidents(self, channel: str) -> list[Incident]:
        """Returns the channel's newest incidents. A channel that has no data may still have some."""
        if not channel:  # the empty name would select the incidents about payrate itself
            return []
        return await self._incidents.list_incidents([channel], limit=_MAX_INCIDENTS)

    async def read_details(self, summary: StatusSummary, channel: str) -> ChannelDetails | None:
        """Returns None if `summary` has no data for `channel`."""
        series = Series(channel)
        if not summary.has_series(series):
            return None
        now = summary.snapshot.now
        backups = [Series(backup) for backup in self._config.get_channel_config(channel).backups]
        subchannel_rows = summary.rank_subchannels(channel, DEFAULT_WINDOW_SECONDS)
        return ChannelDetails(
            row=summary.build_row(series, DEFAULT_WINDOW_SECONDS),
            rows_by_window_seconds={
                seconds: summary.build_row(series, seconds) for seconds in self._config.window_spec.windows_seconds
            },
            backup_rows=[
                summary.build_row(backup, DEFAULT_WINDOW_SECONDS) for backup in backups if summary.has_series(backup)
            ],
            backups_without_data=[backup.channel for backup in backups if not summary.has_series(backup)],
            subchannel_rows=subchannel_rows[:_MAX_SUBCHANNELS],
            subchannel_count=len(subchannel_rows),
            time_series=await self._read_last_hour(series, now),
            failure_reasons=await self._read_reason_table(channel, FAIL, now),
            decline_reasons=await self._read_reason_table(channel, DECLINED, now),
            maintenance_occurrences=await self._read_maintenance_occurrences(channel, now),
        )

    async def _read_last_hour(self, series: Series, now: int) -> list[Point]:
        step_count = HOUR // _CHART_STEP_SECONDS
        all_time_series = await self._time_series.read_time_series([series], now, _CHART_STEP_SECONDS, step_count)
        return all_time_series[series].list_points()

    async def _read_reason_table(self, channel: str, outcome_index: int, now: int) -> ReasonTable:
        """The reasons of the default window come first, then those that occurred only earlier in the hour."""
        recent_counts = await self._read_reason_counts(channel, outcome_index, now - DEFAULT_WINDOW_SECONDS, now)
        hour_counts = await self._read_reason_counts(channel, outcome_index, now - HOUR, now)
        rows = [
            ReasonRow(reason, recent_counts.get(reason, 0), hour_counts.get(reason, 0))
            for reason in recent_counts | hour_counts
        ]
        return ReasonTable(rows[:_MAX_REASONS], sum(recent_counts.values()))

    async def _read_reason_counts(self, channel: str, outcome_index: int, since: int, until: int) -> dict[str, int]:
        reason_counts = await self._time_series.read_top_reasons(channel, since, until, outcome_index)
        return {entry.reason: entry.count for entry in reason_counts}

    async def _read_maintenance_occurrences(self, channel: str, now: int) -> list[Occurrence]:
        """Includes those that ended in the last hour, because the chart still shows their effect."""
        since = now - HOUR
        windows = [window for window in await self._maintenance.read_windows(since) if window.series.channel == channel]
        window_ranges = iterate_occurrences(windows, since, now + _MAINTENANCE_LOOKAHEAD_SECONDS)
        occurrences = [
            build_occurrence(window, time_range, now)
            for window, time_range in islice(window_ranges, _MAX_OCCURRENCES_TO_SORT)
        ]
        occurrences.sort(key=lambda occurrence: (occurrence.start, occurrence.end))
        return occurrences[:_MAX_OCCURRENCES]
