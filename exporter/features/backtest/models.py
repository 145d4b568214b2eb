"""The input and the result of a backtest."""

from typing import NamedTuple

from exporter.features.backtest.alert_episodes import AlertEpisode
from exporter.features.backtest.scrapes import Timeline
from exporter.features.backtest.time_ranges import TimeRange
from exporter.ingest.files.error_summary import ImportErrorSummary
from exporter.web.charts import LineSample


class BacktestRequest(NamedTuple):
    events_file: str
    history_file: str | None
    encoding: str
    source_name: str | None  # The source whose field mapping applies to both files.
    max_duration_seconds: int
    should_draw_charts: bool


class HistorySummary(NamedTuple):
    """The hours of subchannels are not counted."""

    imported_hour_count: int
    skipped_hour_count: int  # too old for the hourly ledger
    error_summary: ImportErrorSummary


class ChartData(NamedTuple):
    window: str
    ratio_samples: list[LineSample]  # by tick
    thresholds: list[tuple[int, float]]  # by time


class BacktestResult(NamedTuple):
    alerts: list[AlertEpisode]
    reference_alerts: list[AlertEpisode]  # Of the reference rule, which the output calls the plain rule.
    time_ranges: list[TimeRange]
    event_count: int
    excluded_event_count: int  # Valid events outside `time_ranges`.
    error_summary: ImportErrorSummary
    timeline: Timeline
    chart_data: dict[str, ChartData]  # by channel; empty unless the request has `should_draw_charts`
    history_summary: HistorySummary | None

    @property
    def start(self) -> int:
        return self.time_ranges[0].start

    @property
    def end(self) -> int:
        return self.time_ranges[-1].end
