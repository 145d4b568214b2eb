"""Evaluates the shipped rules on scrapes, and returns the episodes of their alerts.

An interpreter predicts each alert's start and end. promtool evaluates the spans around them, and decides.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby

from exporter.config.schema import Config
from exporter.features.backtest.alert_episodes import AlertEpisode, build_episode, merge_episodes
from exporter.features.backtest.chunks import AlertRanges
from exporter.features.backtest.rule_groups import RuleEvaluationGroup, build_rule_groups, split_group
from exporter.features.backtest.scrapes import ChannelScrapes, Timeline
from exporter.features.backtest.screening import GroupInterpreter, Prediction, predict_groups, select_input_alerts
from exporter.features.backtest.span_plans import SpanPlan, TransitionPlan
from exporter.features.backtest.span_runner import SpanRunner, open_span_runner
from exporter.generate.rules import render_rule_files

# The files with the alerts on payments. The others are about payrate's own health, failovers and monitors.
PAYMENT_RULE_FILES = ("page.yml", "fields.yml", "blind_spots.yml", "channels.yml")
# Channels stay in memory until their spans are evaluated, which is when they have this many ticks in total: 30 days.
_MAX_RETAINED_TICKS = 518_400


@dataclass(frozen=True)
class _Channel:
    scrapes: ChannelScrapes
    predictions: dict[RuleEvaluationGroup, Prediction]
    # The results of promtool so far.
    alerts: AlertRanges = field(default_factory=dict)

    def create_plan(self, group: RuleEvaluationGroup) -> SpanPlan:
        input_alerts = select_input_alerts(group, self.alerts)
        if group not in self.predictions:
            return SpanPlan(group, self.scrapes, input_alerts)
        prediction = self.predictions[group]
        if prediction.input_alerts != input_alerts:
            [prediction] = predict_groups(self.scrapes, [prediction.interpreter], input_alerts)
        return TransitionPlan(prediction, self.scrapes)


def evaluate_rules(
    channels: Iterable[ChannelScrapes],
    timeline: Timeline,
    config: Config,
    file_names: Collection[str] = PAYMENT_RULE_FILES,
    *,
    skips_ticks: bool = True,
) -> list[AlertEpisode]:
    """Returns every episode of the alerts in `file_names`. `channels` is consumed lazily, by this thread only."""
    return evaluate_rule_files(channels, timeline, render_rule_files(config), file_names, skips_ticks=skips_ticks)


def evaluate_rule_files(
    channels: Iterable[ChannelScrapes],
    timeline: Timeline,
    rule_files: Mapping[str, str],
    file_names: Collection[str] | None = None,
    *,
    skips_ticks: bool = True,
) -> list[AlertEpisode]:
    """`rule_files` has each file's text by its name. Unless `skips_ticks`, promtool evaluates every tick."""
    groups = build_rule_groups(rule_files, file_names)
    interpreters = []
    if skips_ticks:
        groups = [part for group in groups for part in split_group(group)]
        interpreters = [GroupInterpreter(group) for group in groups]
    episodes: list[AlertEpisode] = []
    with open_span_runner() as runner:
        for batch in _screen_channels(channels, interpreters):
            _evaluate_groups(batch, groups, runner)
            episodes += (
                build_episode(timeline, dict(labels), ticks)
                for channel in batch
                for labels, tick_ranges in channel.alerts.items()
                for ticks in tick_ranges
            )
            batch.clear()
    return merge_episodes(episodes)


def _screen_channels(
    channels: Iterable[ChannelScrapes], interpreters: list[GroupInterpreter]
) -> Iterator[list[_Channel]]:
    batch = []
    for scrapes in channels:
        predictions = predict_groups(scrapes, interpreters, {}) if interpreters else []
        if any(prediction.firing_ranges for prediction in predictions) or not interpreters:
            batch.append(_Channel(scrapes, {prediction.interpreter.group: prediction for prediction in predictions}))
        if sum(channel.scrapes.tick_count for channel in batch) >= _MAX_RETAINED_TICKS:
            yield batch
            batch = []
    yield batch


def _evaluate_groups(channels: list[_Channel], groups: list[RuleEvaluationGroup], runner: SpanRunner) -> None:
    """Adds the alerts of each interval to `channels`, as input to the groups with a longer interval."""
    for _, concurrent_groups in groupby(groups, key=lambda group: group.interval_seconds):
        plans = {channel.create_plan(group): channel for group in concurrent_groups for channel in channels}
        runner.complete_plans(list(plans))
        for plan, channel in plans.items():
            channel.alerts.update(plan.collect_firing_ranges())
