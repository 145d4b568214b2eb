"""Runs a backtest: replays a file, and evaluates the rules on each channel's scrapes."""

from collections.abc import Iterator
from contextlib import ExitStack

from exporter.config.schema import Config
from exporter.domain.durations import MINUTE
from exporter.features.backtest.alert_episodes import AlertEpisode, merge_episodes
from exporter.features.backtest.engine import evaluate_rules
from exporter.features.backtest.file_replay import FileReplay, ProgressCallback
from exporter.features.backtest.models import BacktestRequest, BacktestResult, ChartData
from exporter.features.backtest.promtool import find_promtool
from exporter.features.backtest.reference_rule import evaluate_reference_rule
from exporter.features.backtest.replayed_scrapes import ReplayedScrapes
from exporter.features.backtest.scrapes import Timeline
from exporter.features.backtest.thresholds import sample_thresholds

_REFERENCE_WINDOW_SECONDS = 5 * MINUTE


def execute_backtest(request: BacktestRequest, config: Config, report_progress: ProgressCallback) -> BacktestResult:
    find_promtool()
    reference_alerts: list[AlertEpisode] = []
    chart_data: dict[str, ChartData] = {}

    def iterate_scrapes(replay: FileReplay) -> Iterator[ReplayedScrapes]:
        for index, channel in enumerate(replay.channels):
            report_progress("Replaying the channels", index / len(replay.channels))
            scrapes = replay.replay_channel(channel)
            orders = scrapes.read_channel_orders()
            reference_alerts.extend(evaluate_reference_rule(orders, replay.timeline))
            if request.should_draw_charts:
                thresholds = sample_thresholds(scrapes, replay.timeline, config)
                chart_data[channel] = ChartData(*orders.downsample_ratios(), thresholds)
            yield scrapes
        report_progress("Evaluating the rules", None)

    with ExitStack() as exit_stack:
        replay = FileReplay(request, config, exit_stack, report_progress)
        alerts = evaluate_rules(iterate_scrapes(replay), replay.timeline, config)
    return BacktestResult(
        alerts=alerts,
        reference_alerts=_remove_start_episodes(merge_episodes(reference_alerts), replay.timeline),
        time_ranges=replay.time_ranges,
        event_count=replay.event_count,
        excluded_event_count=replay.excluded_event_count,
        error_summary=replay.error_summary,
        timeline=replay.timeline,
        chart_data=chart_data,
        history_summary=replay.history_summary,
    )


def _remove_start_episodes(episodes: list[AlertEpisode], timeline: Timeline) -> list[AlertEpisode]:
    """The start of the file causes a reference episode that ends before the rule's window is full."""
    window_full_at = min(timeline.start + _REFERENCE_WINDOW_SECONDS, timeline.end)
    return [episode for episode in episodes if episode.end >= window_full_at]
