"""Predicts when alerts fire, by interpreting their rules with NumPy."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from exporter.features.backtest.chunks import (
    AlertRanges,
    Chunk,
    build_alert_series,
    clip_alert_ranges,
    merge_alert_ranges,
    read_chunks,
)
from exporter.features.backtest.group_state import GroupState, solve_state
from exporter.features.backtest.interpreter.program import Evaluation, Program
from exporter.features.backtest.interpreter.range_functions import PrometheusVersion
from exporter.features.backtest.interpreter.vectors import Labels
from exporter.features.backtest.promtool import read_version
from exporter.features.backtest.rule_groups import ALERTS_METRIC, RuleEvaluationGroup, build_query_group
from exporter.features.backtest.scrapes import ChannelScrapes, SampleSeries

# An evaluation holds each recording, so its input is smaller than a chunk.
_MAX_EVALUATION_SAMPLES = 2_000_000
_MIN_EVALUATION_STEPS = 240


class GroupInterpreter:
    """Interprets `group` as the installed promtool would, or as Prometheus `version` would."""

    def __init__(self, group: RuleEvaluationGroup, version: PrometheusVersion | None = None) -> None:
        self.group = group
        self.program = Program(group.rules, group.interval_seconds, version or read_version())

    def create_evaluations(self, chunk: Chunk, input_alerts: AlertRanges) -> Iterator[tuple[range, Evaluation]]:
        """Yields consecutive ranges of the steps in `chunk.ticks`, each with an evaluation that ends with them."""
        group = self.group
        chunk = chunk._replace(series=[series for series in chunk.series if group.has_selector_for(*series[:2])])
        max_tick_count = max(_MAX_EVALUATION_SAMPLES // (len(chunk.series) or 1), group.warm_up_ticks)
        step_count = max(_MIN_EVALUATION_STEPS, max_tick_count // group.interval_ticks)
        all_steps = range(group.round_up_ticks(chunk.ticks.start), chunk.ticks.stop, group.interval_ticks)
        for index in range(0, len(all_steps), step_count):
            steps = all_steps[index : index + step_count]
            ticks = range(max(0, steps.start - group.warm_up_ticks), steps[-1] + 1)
            input_series = [*chunk.slice_series(ticks), *build_alert_series(input_alerts, ticks)]
            yield steps, Evaluation(self.program, input_series, ticks)


class Prediction(NamedTuple):
    """The result of `interpreter` for one channel, if the alerts of faster groups are `input_alerts`."""

    interpreter: GroupInterpreter
    input_alerts: AlertRanges
    state: GroupState
    firing_ranges: AlertRanges


def predict_groups(
    scrapes: ChannelScrapes, interpreters: Sequence[GroupInterpreter], faster_alerts: AlertRanges
) -> list[Prediction]:
    """Each of `interpreters` receives `faster_alerts` and the alerts of the earlier ones. Reads `scrapes` once."""
    predictions = [Prediction(interpreter, {}, GroupState(interpreter.group), {}) for interpreter in interpreters]
    all_ticks = range(scrapes.tick_count)
    warm_up_ticks = max(interpreter.group.warm_up_ticks for interpreter in interpreters)
    for chunk in read_chunks(scrapes, all_ticks, warm_up_ticks):
        alerts = dict(faster_alerts)
        for index, (interpreter, _, state, _) in enumerate(predictions):
            input_alerts = select_input_alerts(interpreter.group, alerts)
            for steps, evaluation in interpreter.create_evaluations(chunk, input_alerts):
                state = solve_state(state, evaluation, steps)
            firing_ranges = clip_alert_ranges(state.collect_firing_ranges(), all_ticks)
            predictions[index] = Prediction(interpreter, input_alerts, state, firing_ranges)
            alerts |= firing_ranges
    return predictions


def predict_alerts(scrapes: ChannelScrapes, interpreters: Sequence[GroupInterpreter]) -> AlertRanges:
    """Returns the ranges in which each alert fires. `interpreters` are in order of interval."""
    return merge_alert_ranges(prediction.firing_ranges for prediction in predict_groups(scrapes, interpreters, {}))


def select_input_alerts(group: RuleEvaluationGroup, alerts: AlertRanges) -> AlertRanges:
    """Returns the `alerts` of faster groups that `group` reads."""
    return {
        labels: tick_ranges
        for labels, tick_ranges in alerts.items()
        if dict(labels)["alertname"] in group.faster_alert_names and group.has_selector_for(ALERTS_METRIC, dict(labels))
    }


def query_series(
    scrapes: ChannelScrapes,
    rule_files: Mapping[str, str],
    expression: str,
    ticks: range | None = None,
    version: PrometheusVersion | None = None,
) -> list[SampleSeries]:
    """Returns `expression` at each of `ticks`, which can have a step, if ALERTS is empty. It can read recordings."""
    ticks = range(scrapes.tick_count) if ticks is None else ticks
    interpreter = GroupInterpreter(build_query_group(rule_files, expression), version)
    query_index = len(interpreter.group.rules) - 1
    all_series: dict[Labels, SampleSeries] = {}
    state = GroupState(interpreter.group)
    for chunk in read_chunks(scrapes, range(ticks.start, ticks.stop), interpreter.group.warm_up_ticks):
        for steps, evaluation in interpreter.create_evaluations(chunk, {}):
            state = solve_state(state, evaluation, steps)
            first_index = len(range(ticks.start, steps.start, ticks.step))
            for labels, row in evaluation.evaluate_rule(query_index).items():
                if labels not in all_series:
                    all_series[labels] = SampleSeries(expression, dict(labels), np.full(len(ticks), np.nan))
                values = row.fill_absent(np.nan)[-len(steps) :][(ticks.start - steps.start) % ticks.step :: ticks.step]
                all_series[labels].values[first_index : first_index + len(values)] = values
    return list(all_series.values())
