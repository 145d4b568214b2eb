"""Groups the shipped rules by evaluation interval, because one promtool run has a single interval."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain
from typing import Any, NamedTuple

import yaml

from exporter.domain.durations import parse_duration
from exporter.features.backtest.promql import Selector, find_selectors, preserves_unknown_labels
from exporter.features.backtest.tick_ranges import convert_to_ticks
from exporter.generate.parameters import EVALUATION_INTERVAL_SECONDS

ALERTS_METRIC = "ALERTS"
_QUERY_METRIC = "backtest:query"

type Rule = dict[str, Any]


class _Dependency(NamedTuple):
    """One selector of a rule."""

    selector: Selector
    # The rules of the group whose results the selector reads.
    source_indexes: list[int]
    lookback_ticks: int


@dataclass(frozen=True, eq=False)
class RuleEvaluationGroup:
    """Alerting rules of one interval, and the recording rules that they depend on, in evaluation order."""

    interval_seconds: int
    rules: list[Rule]
    faster_alert_names: frozenset[str] = frozenset()

    @property
    def interval_ticks(self) -> int:
        return self.interval_seconds // EVALUATION_INTERVAL_SECONDS

    @cached_property
    def alert_rules(self) -> dict[int, Rule]:
        """By their index in `rules`."""
        return {index: rule for index, rule in enumerate(self.rules) if "alert" in rule}

    @cached_property
    def preserves_unknown_labels(self) -> bool:
        return all(preserves_unknown_labels(rule["expr"]) for rule in self.rules)

    @cached_property
    def _dependencies(self) -> list[list[_Dependency]]:
        """By rule index."""
        return [
            [self._build_dependency(index, *lookback) for lookback in find_selectors(rule["expr"]).items()]
            for index, rule in enumerate(self.rules)
        ]

    def _build_dependency(self, reader_index: int, selector: Selector, lookback_seconds: int) -> _Dependency:
        source_indexes = [
            index
            for index, rule in enumerate(self.rules)
            if (_reads_alert(selector, rule["alert"]) if "alert" in rule else selector.metric_name == rule["record"])
        ]
        # A rule reads the previous result of itself and of a later rule.
        delay_ticks = self.interval_ticks if any(index >= reader_index for index in source_indexes) else 0
        lookback_ticks = self.round_up_ticks(convert_to_ticks(lookback_seconds)) + delay_ticks
        return _Dependency(selector, source_indexes, lookback_ticks)

    @cached_property
    def _dependencies_by_metric(self) -> dict[str | None, list[_Dependency]]:
        result: dict[str | None, list[_Dependency]] = {}
        for dependency in chain.from_iterable(self._dependencies):
            result.setdefault(dependency.selector.metric_name, []).append(dependency)
        return result

    def has_selector_for(self, metric_name: str, labels: Mapping[str, str]) -> bool:
        return any(selector.is_match(labels) for selector, _, _ in self._dependencies_by_metric.get(metric_name, ()))

    def find_lookback_ticks(self, metric_name: str, labels: Mapping[str, str]) -> int:
        """Returns the age of the oldest sample of a series that any selector reads."""
        dependencies = self._dependencies_by_metric.get(metric_name, ())
        return max((ticks for selector, _, ticks in dependencies if selector.is_match(labels)), default=0)

    def _list_source_indexes(self, rule_index: int) -> list[int]:
        return [index for dependency in self._dependencies[rule_index] for index in dependency.source_indexes]

    @cached_property
    def stateful_indexes(self) -> set[int]:
        """The rules that transitively read an alert of the group, or a recording that reads itself."""
        indexes = set(range(len(self.rules)))
        while stateless_indexes := {
            index for index in indexes if indexes.union(self.alert_rules).isdisjoint(self._list_source_indexes(index))
        }:
            indexes -= stateless_indexes
        return indexes

    @cached_property
    def feedback_indexes(self) -> set[int]:
        """The alerts, and the stateful recordings that are read before they are evaluated. Every cycle has one."""
        return set(self.alert_rules) | {
            index
            for reader_index in self.stateful_indexes
            for index in self._list_source_indexes(reader_index)
            if index >= reader_index and index in self.stateful_indexes
        }

    @cached_property
    def warm_up_ticks(self) -> int:
        """The input that an evaluation needs before its first tick, given the results of `feedback_indexes`."""

        @cache
        def sum_lookbacks(rule_index: int) -> int:
            return max(
                (
                    lookback_ticks + max(map(sum_lookbacks, set(source_indexes) - self.feedback_indexes), default=0)
                    for _, source_indexes, lookback_ticks in self._dependencies[rule_index]
                ),
                default=0,
            )

        return max(map(sum_lookbacks, range(len(self.rules))))

    def round_up_ticks(self, tick_count: int) -> int:
        """Rounds up to a multiple of the interval."""
        return tick_count + -tick_count % self.interval_ticks

    def get_alert_durations(self, rule_index: int) -> tuple[int, int]:
        """Returns the `for` and the `keep_firing_for` of an alerting rule, in ticks."""
        rule = self.rules[rule_index]
        pending_ticks, keep_firing_ticks = (
            self.round_up_ticks(convert_to_ticks(parse_duration(rule[key]))) if key in rule else 0
            for key in ("for", "keep_firing_for")
        )
        return pending_ticks, keep_firing_ticks


def _reads_alert(selector: Selector, alert_name: str) -> bool:
    return selector.metric_name == ALERTS_METRIC and selector.accepts_label("alertname", alert_name)


class _ScheduledRule(NamedTuple):
    interval_seconds: int
    rule: Rule


def build_rule_groups(
    rule_files: Mapping[str, str], file_names: Collection[str] | None = None
) -> list[RuleEvaluationGroup]:
    """Returns one group per interval of the alerts in `file_names`, or in all files, shortest interval first.

    `rule_files` has each file's text by its name. Each group repeats the recording rules that it needs, and receives
    the alerts of earlier groups as input series. The alerts of other files are assumed not to fire.
    """
    scheduled_rules = _load_rules(rule_files, rule_files if file_names is None else file_names)
    all_rules = [rule for _, rule in scheduled_rules]
    alerts = [scheduled_rule for scheduled_rule in scheduled_rules if "alert" in scheduled_rule.rule]
    return [
        RuleEvaluationGroup(
            interval_seconds,
            _add_dependencies([rule for seconds, rule in alerts if seconds == interval_seconds], all_rules),
            frozenset(rule["alert"] for seconds, rule in alerts if seconds < interval_seconds),
        )
        for interval_seconds in sorted({seconds for seconds, _ in alerts})
    ]


def build_query_group(rule_files: Mapping[str, str], expression: str) -> RuleEvaluationGroup:
    """Returns a group that is evaluated at every tick, and whose last rule records `expression`."""
    query_rule = {"record": _QUERY_METRIC, "expr": expression}
    all_rules = [*(rule for _, rule in _load_rules(rule_files, ())), query_rule]
    return RuleEvaluationGroup(EVALUATION_INTERVAL_SECONDS, _add_dependencies([query_rule], all_rules))


def split_group(group: RuleEvaluationGroup) -> list[RuleEvaluationGroup]:
    """Returns the smallest groups such that no alert of one reads an alert of another."""
    parts = [{rule["alert"]} for rule in group.alert_rules.values()]
    for rule in group.alert_rules.values():
        selectors = _collect_selectors(_add_dependencies([rule], group.rules))
        linked_parts = [
            part
            for part in parts
            if rule["alert"] in part or any(_reads_alert(selector, name) for selector in selectors for name in part)
        ]
        parts = [*(part for part in parts if part not in linked_parts), set().union(*linked_parts)]
    return [
        RuleEvaluationGroup(
            group.interval_seconds,
            _add_dependencies([rule for rule in group.alert_rules.values() if rule["alert"] in part], group.rules),
            group.faster_alert_names,
        )
        for part in parts
    ]


def _load_rules(rule_files: Mapping[str, str], file_names: Collection[str]) -> list[_ScheduledRule]:
    """Returns the alerting rules of `file_names` and the recording rules of all files."""
    scheduled_rules = []
    for file_name, text in rule_files.items():
        for group in yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))["groups"]:
            for rule in group["rules"]:
                if file_name in file_names or "record" in rule:
                    # Annotations do not affect firing, and their queries would run at every evaluation.
                    rule.pop("annotations", None)
                    rule["expr"] = str(rule["expr"])
                    scheduled_rules.append(_ScheduledRule(parse_duration(group["interval"]), rule))
    return scheduled_rules


def _collect_selectors(rules: list[Rule]) -> set[Selector]:
    return {selector for rule in rules for selector in find_selectors(rule["expr"])}


def _add_dependencies(rules: list[Rule], all_rules: list[Rule]) -> list[Rule]:
    """Returns `rules` and the recording rules that they transitively read, in the order of `all_rules`."""
    while True:
        metric_names = {selector.metric_name for selector in _collect_selectors(rules) if selector.metric_name}
        required_rules = [rule for rule in all_rules if rule in rules or rule.get("record") in metric_names]
        if required_rules == rules:
            return rules
        rules = required_rules
