"""Computes a report from ledgers, coverage, reasons and incidents. No I/O."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from datetime import date

from exporter.config.schema import Config
from exporter.counting.completeness import CoveredHours
from exporter.counting.models import Ledger
from exporter.domain.durations import DAY, HOUR
from exporter.domain.outcome_counts import sum_counts
from exporter.domain.outcomes import PENDING
from exporter.domain.periods import MAX_PERIOD_DAYS
from exporter.domain.series import Series
from exporter.features.incidents.models import Incident
from exporter.features.incidents.repository import INCIDENT_RETENTION_SECONDS
from exporter.features.reports.calendar import ReportCalendar
from exporter.features.reports.coverage import ChannelCoverage
from exporter.features.reports.models import (
    ChannelData,
    ChannelSection,
    IncidentSummary,
    IntervalSummary,
    OutcomeCounts,
    PackedIntervals,
    RatioChanges,
    Report,
    ReportRow,
    summarize_interval,
    summarize_orders,
)
from exporter.features.reports.trends import detect_trend
from exporter.features.reports.worst_hours import find_worst_hours

_MAX_REASON_COUNT = 5


class ReportBuilder:
    """Takes one ledger at a time and keeps only its row, so that the ledgers are never in memory together."""

    def __init__(
        self, calendar: ReportCalendar, config: Config, coverage: CoveredHours, incidents: Sequence[Incident]
    ) -> None:
        """`incidents` are ordered newest first."""
        self._calendar = calendar
        self._config = config
        self._coverage = coverage
        self._covered_hours = {
            hour
            for seconds_by_hour in coverage.seconds_by_source.values()
            for hour in seconds_by_hour
            if calendar.start_time <= hour < calendar.end_time
        }
        self._incidents_by_series = _group_incidents(calendar, incidents)
        self._sections: list[ChannelSection] = []
        self._coverage_by_channel: dict[str, ChannelCoverage] = {}  # only of the channel that was added last
        self._has_backlog_orders = False

    def add_channel(self, series: Series, ledger: Ledger, channel_data: ChannelData) -> None:
        calendar = self._calendar
        counts_by_day = calendar.sum_by_day(ledger)
        live_seconds_by_hour = self._coverage.get_covered_seconds(
            series.channel, self._covered_hours, self._config.window_spec.hold_seconds
        )
        order_count = sum(sum(counts_by_day[day]) for day in calendar.report_days)
        coverage = ChannelCoverage(
            calendar, ledger, live_seconds_by_hour, channel_data.too_old_counts_by_hour, order_count
        )
        self._coverage_by_channel = {series.channel: coverage}
        self._has_backlog_orders |= coverage.has_backlog_orders
        row = self._build_row(series, ledger, counts_by_day, channel_data)
        trend_days = _pack_days(calendar.trend_days, counts_by_day)
        self._sections.append(ChannelSection(row, [], trend_days, _pack_chart_hours(calendar, ledger)))

    def add_subchannel(self, series: Series, ledger: Ledger) -> None:
        """`series` must belong to the channel that was added last."""
        row = self._build_row(series, ledger, self._calendar.sum_by_day(ledger), channel_data=None)
        if _has_events(row):
            self._sections[-1].subchannel_rows.append(row)

    def build_report(self, required_channels: Container[str]) -> Report:
        """Omits a channel with no events, unless it is in `required_channels`."""
        sections = [
            section
            for section in self._sections
            if section.channel_row.channel in required_channels or any(_has_events(row) for row in section.rows)
        ]
        for section in sections:
            section.subchannel_rows.sort(key=_get_row_sort_key)
        sections.sort(key=_get_section_sort_key)
        calendar = self._calendar
        notes = _build_notes(calendar, sections, has_backlog_orders=self._has_backlog_orders)
        return Report(calendar.period, calendar.trend_period, str(calendar.timezone), notes, sections)

    def _build_row(
        self,
        series: Series,
        ledger: Ledger,
        counts_by_day: Mapping[date, OutcomeCounts],
        channel_data: ChannelData | None,
    ) -> ReportRow:
        calendar = self._calendar
        summary = summarize_orders(sum_counts([counts_by_day[day] for day in calendar.report_days]))
        previous_summary = summarize_orders(sum_counts([counts_by_day[day] for day in calendar.previous_days]))
        rolled_up_day_count = sum(
            day_start >= calendar.start_time and any(counts) for day_start, counts in ledger.days.items()
        )
        return ReportRow(
            channel=series.channel,
            subchannel=series.subchannel,
            counts_by_outcome=summary.counts_by_outcome,
            realtime_ratio=summary.realtime_ratio,
            overall_ratio=summary.overall_ratio,
            owner=self._config.get_channel_owner(series.channel),
            first_day=calendar.period.first,
            last_day=calendar.period.last,
            is_unfinished=calendar.is_unfinished,
            coverage_ratio=self._coverage_by_channel[series.channel].compute_ratio(ledger),
            previous_summary=previous_summary,
            ratio_changes=RatioChanges(
                realtime=_subtract_ratios(summary.realtime_ratio, previous_summary.realtime_ratio),
                overall=_subtract_ratios(summary.overall_ratio, previous_summary.overall_ratio),
            ),
            trend=detect_trend([counts_by_day[day] for day in calendar.trend_days]),
            days=_pack_days(calendar.report_days, counts_by_day),
            rolled_up_day_count=rolled_up_day_count,
            worst_hours=_summarize_worst_hours(calendar, ledger, summary.overall_ratio, rolled_up_day_count),
            failure_reasons=channel_data.failure_reasons[:_MAX_REASON_COUNT] if channel_data else None,
            decline_reasons=channel_data.decline_reasons[:_MAX_REASON_COUNT] if channel_data else None,
            too_old_event_count=sum(channel_data.too_old_counts_by_hour.values()) if channel_data else None,
            incidents=self._incidents_by_series.get(series, []),
        )


def _group_incidents(calendar: ReportCalendar, incidents: Sequence[Incident]) -> dict[Series, list[IncidentSummary]]:
    """Lists a subchannel's incident under its channel too. Each list is ordered oldest first."""
    incidents_by_series = defaultdict(list)
    for incident in reversed(incidents):
        summary = IncidentSummary(
            id=incident.id,
            alert_name=incident.alert,
            subchannel=incident.subchannel,
            severity=incident.severity,
            state=incident.state,
            started_at=calendar.get_local_time(incident.started),
            ended_at=calendar.get_local_time(incident.ended) if incident.ended else None,
        )
        for series in {incident.series, Series(incident.channel)}:
            incidents_by_series[series].append(summary)
    return incidents_by_series


def _pack_days(days: list[date], counts_by_day: Mapping[date, OutcomeCounts]) -> PackedIntervals:
    return PackedIntervals(days, [counts_by_day[day] for day in days])


def _pack_chart_hours(calendar: ReportCalendar, ledger: Ledger) -> PackedIntervals:
    """Only a report on a single day has hourly charts."""
    if len(calendar.report_days) > 1:
        return PackedIntervals([], [])
    hours = sorted(hour for hour in ledger.hours if hour >= calendar.start_time)
    return PackedIntervals([calendar.get_local_time(hour) for hour in hours], [ledger.hours[hour] for hour in hours])


def _summarize_worst_hours(
    calendar: ReportCalendar, ledger: Ledger, period_ratio: float | None, rolled_up_day_count: int
) -> list[IntervalSummary] | None:
    """Returns None if the ledger has only daily totals for the period."""
    counts_by_hour = {hour: counts for hour, counts in ledger.hours.items() if hour >= calendar.start_time}
    if rolled_up_day_count and not counts_by_hour:
        return None
    # The pending orders of an unfinished hour may still succeed, so they do not lower its ratio.
    last_finished_hour = calendar.now - HOUR
    counts_by_hour |= {hour: counts_by_hour[hour][:PENDING] for hour in counts_by_hour if hour > last_finished_hour}
    worst_hours = find_worst_hours(counts_by_hour.items(), period_ratio or 0)
    return [summarize_interval(calendar.get_local_time(hour), ledger.hours[hour]) for hour in worst_hours]


def _subtract_ratios(ratio: float | None, previous_ratio: float | None) -> float | None:
    if ratio is None or previous_ratio is None:
        return None
    return ratio - previous_ratio


def _has_events(row: ReportRow) -> bool:
    """Includes the previous period, so that a series whose traffic has stopped is still reported."""
    return bool(row.order_count or row.previous_summary.order_count or row.too_old_event_count)


def _get_row_sort_key(row: ReportRow) -> tuple[float, float, int]:
    """Sorts by the steepest decline, then the most successes lost since the previous period, then the most orders."""
    decline = row.trend.end_ratio - row.trend.start_ratio if row.trend and row.is_declining else 0
    if row.order_count:
        success_count_change = (row.ratio_changes.overall or 0) * row.order_count
    else:
        success_count_change = -row.previous_summary.counts_by_outcome["success"]
    return decline, min(success_count_change, 0), -row.order_count


def _get_section_sort_key(section: ChannelSection) -> tuple[bool, bool, tuple[float, float, int]]:
    """Declining channels are first, followed by the channels with a declining subchannel."""
    return not section.channel_row.is_declining, not section.has_declining_row, _get_row_sort_key(section.channel_row)


def _build_notes(calendar: ReportCalendar, sections: list[ChannelSection], *, has_backlog_orders: bool) -> list[str]:
    notes = []
    if calendar.is_unfinished:
        notes.append(f"Today is unfinished: it is counted up to {calendar.get_local_time(calendar.now):%H:%M}.")
    if too_old_count := sum(section.channel_row.too_old_event_count or 0 for section in sections):
        notes.append(f"Events of these days that arrived too old to count: {too_old_count:,}.")
    if has_backlog_orders:
        notes.append(
            "Some hours were counted late, such as from a backlog. Their orders are included, "
            "but the hours are not covered, because some orders may be missing."
        )
    if (calendar.today - calendar.previous_days[0]).days > MAX_PERIOD_DAYS:
        notes.append(f"The previous period is incomplete: the ledger keeps {MAX_PERIOD_DAYS} days.")
    if any(section.channel_row.rolled_up_day_count for section in sections):
        notes.append("Some days are kept only as totals, so their worst hours are not known.")
    if calendar.start_time < calendar.now - INCIDENT_RETENTION_SECONDS:
        notes.append(f"Incidents are kept for {INCIDENT_RETENTION_SECONDS // DAY} days, so earlier ones are missing.")
    return notes
