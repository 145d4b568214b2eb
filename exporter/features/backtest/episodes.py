"""Evaluates spans of a rule group in promtool, and returns the tick ranges in which its alerts fire."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from exporter.domain.durations import HOUR
from exporter.features.backtest import promtool
from exporter.features.backtest.chunks import AlertRanges
from exporter.features.backtest.interpreter.vectors import Labels, freeze_labels
from exporter.features.backtest.promql import TARGET_LABELS
from exporter.features.backtest.rule_groups import ALERTS_METRIC, Rule, RuleEvaluationGroup
from exporter.features.backtest.scrapes import SampleSeries
from exporter.features.backtest.tick_ranges import clip_ranges
from exporter.generate.parameters import EVALUATION_INTERVAL_SECONDS

# Has a sample whenever an alert starts or stops firing.
_TRANSITION_METRIC = "backtest:transition"
# Separates the spans of one run. Its value is the index of the span.
_SPAN_LABEL = "span"
# The time of a transition is in a label, so that one query can return many transitions of an alert.
_TIME_LABEL = "at"


class SpanInput(NamedTuple):
    """Each of `series` ends with `ticks`, and can start before them."""

    series: list[SampleSeries]
    ticks: range

    @property
    def history_ticks(self) -> int:
        return max((len(series.values) - len(self.ticks) for series in self.series), default=0)


def get_history_metric(rule_index: int) -> str:
    """Returns the name of the input series that replace a rule's expression before a span."""
    return f"backtest:history{rule_index}"


def evaluate_spans(
    group: RuleEvaluationGroup, spans: Sequence[SpanInput], process_registry: promtool.ProcessRegistry
) -> list[AlertRanges]:
    """Evaluates all `spans` at once, or in two halves if they exceed promtool's sample limit."""
    try:
        return _run_promtool(group, spans, process_registry)
    except promtool.TooManySamplesError:
        if len(spans) == 1:
            raise
        halves = spans[: len(spans) // 2], spans[len(spans) // 2 :]
        return [result for half in halves for result in evaluate_spans(group, half, process_registry)]


def _run_promtool(
    group: RuleEvaluationGroup, spans: Sequence[SpanInput], process_registry: promtool.ProcessRegistry
) -> list[AlertRanges]:
    # Each span is shifted so that it starts at this tick.
    start_tick = group.round_up_ticks(max(span.history_ticks for span in spans))
    input_series = []
    for index, span in enumerate(spans):
        span_labels = {_SPAN_LABEL: str(index)} if len(spans) > 1 else {}
        for name, labels, values in span.series:
            padding = np.full(start_tick + len(span.ticks) - len(values), np.nan)
            input_series.append(SampleSeries(name, labels | span_labels, np.concatenate((padding, values))))
    rules = [_replay_history(rule, index, start_tick) for index, rule in enumerate(group.rules)]
    rules.append(_build_transition_rule(group))
    queries = _build_queries(start_tick + max(len(span.ticks) for span in spans) - 1)
    samples = promtool.run_queries(input_series, rules, group.interval_seconds, queries, process_registry)

    transitions: list[defaultdict[Labels, set[int]]] = [defaultdict(set) for _ in spans]
    for labels, _ in samples:
        index = int(labels.pop(_SPAN_LABEL, 0))
        tick = int(labels.pop(_TIME_LABEL)) // EVALUATION_INTERVAL_SECONDS
        for name in ("__name__", *TARGET_LABELS):
            labels.pop(name, None)
        transitions[index][freeze_labels(labels)].add(tick - start_tick + spans[index].ticks.start)
    return [_pair_transitions(transitions[index], span.ticks) for index, span in enumerate(spans)]


def _replay_history(rule: Rule, rule_index: int, start_tick: int) -> Rule:
    """Before `start_tick`, the rule returns its history, from which promtool derives staleness and alert state."""
    if not start_tick:
        return rule
    is_in_span = f"vector(time()) >= {start_tick * EVALUATION_INTERVAL_SECONDS}"
    return rule | {"expr": f"({rule['expr']}\n) and on () {is_in_span} or {get_history_metric(rule_index)}"}


def _build_transition_rule(group: RuleEvaluationGroup) -> Rule:
    alert_pattern = "|".join(rule["alert"] for rule in group.alert_rules.values())
    current = f'{ALERTS_METRIC}{{alertstate="firing", alertname=~"{alert_pattern}"}}'
    previous = f"{current} offset {group.interval_seconds}s"
    changed = f"({current} unless {previous}) or ({previous} unless {current})"
    return {"record": _TRANSITION_METRIC, "expr": f'count_values without () ("{_TIME_LABEL}", time() * ({changed}))'}


def _build_queries(last_tick: int) -> list[promtool.Query]:
    last_time = last_tick * EVALUATION_INTERVAL_SECONDS
    transitions = f"last_over_time({_TRANSITION_METRIC}[{HOUR + 1}s])"
    return [promtool.Query(transitions, seconds) for seconds in (*range(0, last_time, HOUR), last_time)]


def _pair_transitions(ticks_by_alert: dict[Labels, set[int]], span_ticks: range) -> AlertRanges:
    """Transitions alternate between start and stop. An episode that has no stop ends with `span_ticks`."""
    firing_ranges: AlertRanges = {}
    for labels, transition_ticks in ticks_by_alert.items():
        ticks = sorted(transition_ticks)
        tick_ranges = map(range, ticks[::2], [*ticks[1::2], span_ticks.stop], strict=False)
        if clipped_ranges := clip_ranges(tick_ranges, span_ticks.start, span_ticks.stop):
            firing_ranges[labels] = clipped_ranges
    return firing_ranges
