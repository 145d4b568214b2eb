"""The state of a rule group, which is its alerts and the recordings that feed back into it, and how it advances."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from exporter.features.backtest.chunks import AlertRanges, merge_alert_ranges
from exporter.features.backtest.interpreter.program import Evaluation
from exporter.features.backtest.interpreter.vectors import Labels, Row, Vector, add_row, freeze_labels
from exporter.features.backtest.rule_groups import ALERTS_METRIC, RuleEvaluationGroup
from exporter.features.backtest.tick_ranges import find_true_ranges

# The series that each rule of `feedback_indexes` writes, by rule index.
type Feedback = Mapping[int, Vector]


class _Run(NamedTuple):
    """Consecutive samples with one value."""

    ticks: range
    value: float


@dataclass(frozen=True)
class GroupState:
    """The results of `group.feedback_indexes` so far, by rule index. Its size depends only on their changes."""

    group: RuleEvaluationGroup
    # Where an alert's expression holds, including each gap that `keep_firing_for` spans. The labels are the result's.
    active_ranges: Mapping[int, AlertRanges] = field(default_factory=dict)
    recorded_runs: Mapping[int, Mapping[Labels, list[_Run]]] = field(default_factory=dict)

    def append_results(self, evaluation: Evaluation, steps: range) -> GroupState:
        """Returns the state after `steps`, which are the last steps of `evaluation`."""
        active_ranges = {index: dict(self.active_ranges.get(index, {})) for index in self.group.alert_rules}
        recorded_runs = {
            index: dict(self.recorded_runs.get(index, {}))
            for index in self.group.feedback_indexes - active_ranges.keys()
        }
        for index, alerts in active_ranges.items():
            for labels, row in evaluation.evaluate_rule(index).items():
                new_ranges = find_true_ranges(row.is_present[-len(steps) :], steps)
                alerts[labels] = self._append_active_ranges(index, alerts.get(labels, []), new_ranges)
        for index, runs in recorded_runs.items():
            for labels, row in evaluation.evaluate_rule(index).items():
                runs[labels] = [*runs.get(labels, []), *_encode_runs(row, steps)]
        return GroupState(self.group, active_ranges, recorded_runs)

    def _append_active_ranges(self, rule_index: int, old_ranges: list[range], new_ranges: list[range]) -> list[range]:
        pending_ticks, keep_firing_ticks = self.group.get_alert_durations(rule_index)
        result = list(old_ranges)
        for ticks in new_ranges:
            max_gap_ticks = keep_firing_ticks if result and len(result[-1]) > pending_ticks else 0
            if result and ticks.start <= result[-1].stop + max_gap_ticks:
                result[-1] = range(result[-1].start, ticks.stop)
            else:
                result.append(ticks)
        return result

    def _compute_alert_ranges(self, rule_index: int, alert_state: str) -> AlertRanges:
        pending_ticks, keep_firing_ticks = self.group.get_alert_durations(rule_index)
        alert_labels = {"alertname": self.group.rules[rule_index]["alert"], "alertstate": alert_state}
        return {
            freeze_labels(dict(labels) | alert_labels): [
                ticks[:pending_ticks]
                if alert_state == "pending"
                else range(ticks.start + pending_ticks, ticks.stop + keep_firing_ticks)
                for ticks in tick_ranges
                if alert_state == "pending" or len(ticks) > pending_ticks
            ]
            for labels, tick_ranges in self.active_ranges.get(rule_index, {}).items()
        }

    def collect_firing_ranges(self) -> AlertRanges:
        """`keep_firing_for` can extend a range beyond the last step."""
        return merge_alert_ranges(self._compute_alert_ranges(index, "firing") for index in self.group.alert_rules)

    def read_feedback(self, steps: range) -> Feedback:
        """Omits the series of ALERTS that no rule reads."""
        runs_by_rule = dict(self.recorded_runs)
        for index in self.group.alert_rules:
            alerts = self._compute_alert_ranges(index, "pending") | self._compute_alert_ranges(index, "firing")
            runs_by_rule[index] = {
                labels: [_Run(ticks, 1) for ticks in tick_ranges]
                for labels, tick_ranges in alerts.items()
                if self.group.has_selector_for(ALERTS_METRIC, dict(labels))
            }
        return {index: _decode_runs(runs_by_rule.get(index, {}), steps) for index in self.group.feedback_indexes}


def _encode_runs(row: Row, steps: range) -> Iterator[_Run]:
    """`row` ends with `steps`."""
    values, is_present = row.fill_absent(0)[-len(steps) :], row.is_present[-len(steps) :]
    change_indexes = np.flatnonzero((values[1:] != values[:-1]) | (is_present[1:] != is_present[:-1])) + 1
    for start, stop in pairwise([0, *change_indexes.tolist(), len(steps)]):
        if is_present[start]:
            yield _Run(range(steps[start], steps[stop - 1] + steps.step), float(values[start]))


def _decode_runs(runs_by_labels: Mapping[Labels, list[_Run]], steps: range) -> Vector:
    vector: Vector = {}
    for labels, runs in runs_by_labels.items():
        row = Row(np.zeros(len(steps)), np.zeros(len(steps), dtype=np.bool_))
        for ticks, value in runs:
            start, stop = (max(0, (tick - steps.start) // steps.step) for tick in (ticks.start, ticks.stop))
            row.values[start:stop] = value
            row.is_present[start:stop] = True
        add_row(vector, labels, row)
    return vector


def solve_state(state: GroupState, evaluation: Evaluation, steps: range) -> GroupState:
    """Returns the state after `steps`, which are the last steps of `evaluation`, and leaves that consistent with it.

    Each iteration assumes that the feedback stays constant. Its results are correct until the first step at which they
    contradict that, where the next iteration resumes. So the iteration count depends on the changes, not on `steps`.
    """
    feedback = state.read_feedback(evaluation.steps)
    step_index = max(0, len(evaluation.steps) - len(steps) - 1)
    while True:
        assumed_feedback = {index: _hold_values(vector, step_index) for index, vector in feedback.items()}
        evaluation.set_feedback(assumed_feedback, state.group.stateful_indexes)
        next_state = state.append_results(evaluation, steps)
        feedback = next_state.read_feedback(evaluation.steps)
        difference_indexes = list(_find_first_differences(assumed_feedback, feedback))
        if not difference_indexes:
            return next_state
        step_index = min(difference_indexes)


def _hold_values(vector: Vector, step_index: int) -> Vector:
    """Repeats the sample at `step_index`, or its absence, at all later steps."""
    result: Vector = {}
    for labels, row in vector.items():
        indexes = np.minimum(np.arange(len(row.values)), step_index)
        add_row(result, labels, Row(row.values[indexes], row.is_present[indexes]))
    return result


def _find_first_differences(left: Feedback, right: Feedback) -> Iterator[int]:
    """Yields the index of the first step that differs, for each series that has one."""
    for rule_index, left_vector in left.items():
        right_vector = right[rule_index]
        for labels, row in (left_vector | right_vector).items():
            is_different = row.is_present
            if labels in left_vector and labels in right_vector:
                other = left_vector[labels]
                has_same_value = (row.values == other.values) | (np.isnan(row.values) & np.isnan(other.values))
                is_different = (row.is_present != other.is_present) | ~has_same_value
            if is_different.any():
                yield int(is_different.argmax())
