"""Evaluates a list of rules as one rule group of Prometheus would, given the state that the group itself creates."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from exporter.features.backtest.interpreter.aggregations import aggregate_vector, select_extremes
from exporter.features.backtest.interpreter.functions import INSTANT_FUNCTIONS
from exporter.features.backtest.interpreter.range_functions import (
    IDEMPOTENT_FUNCTIONS,
    RANGE_FUNCTIONS,
    PrometheusVersion,
    Window,
    select_instant,
)
from exporter.features.backtest.interpreter.syntax import (
    Aggregation,
    FunctionCall,
    Node,
    Operation,
    Selection,
    list_children,
    parse_expression,
)
from exporter.features.backtest.interpreter.vectors import (
    Row,
    Scalar,
    Vector,
    add_row,
    compute_presence,
    freeze_labels,
    set_labels,
)
from exporter.features.backtest.promql import Selector
from exporter.features.backtest.rule_groups import ALERTS_METRIC
from exporter.features.backtest.scrapes import SampleSeries
from exporter.generate.parameters import EVALUATION_INTERVAL_SECONDS


class Program:
    """Parsed `rules`, which are evaluated every `interval_seconds` with the semantics of Prometheus `version`."""

    def __init__(self, rules: Sequence[Mapping[str, Any]], interval_seconds: int, version: PrometheusVersion) -> None:
        self.rules = rules
        self.interval_seconds = interval_seconds
        self.version = version
        self.expressions = [parse_expression(str(rule["expr"])) for rule in rules]
        self.rule_indexes_by_metric: dict[str | None, list[int]] = {}
        for index, rule in enumerate(rules):
            self.rule_indexes_by_metric.setdefault(rule.get("record", ALERTS_METRIC), []).append(index)
        self.shared_nodes = self._find_shared_nodes()
        # By metric name, the age of the oldest sample that matters even if the next sample has the same value.
        self.exact_lookback_seconds: dict[str | None, int] = {}
        for selector, function, range_seconds, offset_seconds in chain(*map(_list_selections, self.expressions)):
            seconds = offset_seconds + (0 if function in IDEMPOTENT_FUNCTIONS else range_seconds)
            name = selector.metric_name
            self.exact_lookback_seconds[name] = max(seconds, self.exact_lookback_seconds.get(name, 0))

    def _find_shared_nodes(self) -> set[Node]:
        """Returns the subexpressions that occur more than once, and have the same value in each of their rules."""
        counts: Counter[Node] = Counter()

        def count_node(node: Node) -> None:
            counts[node] += 1
            if counts[node] == 1:
                for child in list_children(node):
                    count_node(child)

        for expression in self.expressions:
            count_node(expression)
        order_dependent_metrics = {
            metric_name
            for index, expression in enumerate(self.expressions)
            for metric_name in _list_metric_names(expression)
            if max(self.rule_indexes_by_metric.get(metric_name, [-1])) >= index
        }
        return {
            node
            for node, count in counts.items()
            if count > 1 and order_dependent_metrics.isdisjoint(_list_metric_names(node))
        }


def _list_selections(node: Node) -> Iterator[Selection]:
    if isinstance(node, Selection):
        yield node
    for child in list_children(node):
        yield from _list_selections(child)


def _list_metric_names(node: Node) -> Iterator[str | None]:
    return (selection.selector.metric_name for selection in _list_selections(node))


class Evaluation:
    """The results of `program` on `input_series`, which have the ticks in `ticks`. The first tick is the first step."""

    def __init__(self, program: Program, input_series: Iterable[SampleSeries], ticks: range) -> None:
        self._program = program
        self.steps = ticks[:: program.interval_seconds // EVALUATION_INTERVAL_SECONDS]
        self._input_series: defaultdict[str | None, list[SampleSeries]] = defaultdict(list)
        for series in input_series:
            self._input_series[series.name].append(series)
        self._input_vectors: dict[str | None, Vector] = {}
        self._rule_results: dict[int, Vector] = {}
        self._node_results: dict[Node, Any] = {}
        self._feedback: Mapping[int, Vector] = {}

    def set_feedback(self, feedback: Mapping[int, Vector], stale_indexes: Iterable[int]) -> None:
        """Makes selectors read `feedback` as the series of those rule indexes. It must have every alert that is read.

        The rules of `stale_indexes` are evaluated again.
        """
        self._feedback = feedback
        self._node_results.clear()
        for index in stale_indexes:
            self._rule_results.pop(index, None)

    def evaluate_rule(self, rule_index: int) -> Vector:
        if rule_index not in self._rule_results:
            with np.errstate(all="ignore"):
                result = self._evaluate_node(self._program.expressions[rule_index], rule_index)
            vector = result if isinstance(result, dict) else self._convert_scalar(result)
            self._rule_results[rule_index] = set_labels(vector, self._program.rules[rule_index].get("labels", {}))
        return self._rule_results[rule_index]

    def _evaluate_node(self, node: Node, rule_index: int) -> Any:
        """Returns a Vector, a Scalar or a string. The parser has checked that each operand has the required type."""
        if node not in self._program.shared_nodes:
            return self._compute_node(node, rule_index)
        if node not in self._node_results:
            self._node_results[node] = self._compute_node(node, rule_index)
        return self._node_results[node]

    def _compute_node(self, node: Node, rule_index: int) -> Vector | Scalar | str:
        match node:
            case Selection():
                return self._select_series(node, rule_index)
            case Operation(operator, left_node, right_node):
                left = self._evaluate_node(left_node, rule_index)
                if isinstance(left, dict) and not left and operator.symbol != "or":
                    return {}
                return operator.apply_to(left, self._evaluate_node(right_node, rule_index))
            case Aggregation(operator, grouping, operand, row_count):
                vector = self._evaluate_node(operand, rule_index)
                if row_count is None:
                    return aggregate_vector(operator, grouping, vector)
                return select_extremes(row_count, grouping, vector, is_top=operator == "topk")
            case FunctionCall(function, arguments):
                return self._call_function(function, [self._evaluate_node(child, rule_index) for child in arguments])
            case _:
                return node

    def _call_function(self, function: str, arguments: list[Any]) -> Vector | Scalar:
        match function:
            case "time":
                return np.array(self.steps, dtype=np.float64) * EVALUATION_INTERVAL_SECONDS
            case "vector":
                return self._convert_scalar(arguments[0])
            case "absent":
                result = self._convert_scalar(1.0)
                if arguments[0]:
                    add_row(result, (), Row(result.pop(()).values, ~compute_presence(arguments[0])))
                return result
            case _:
                return INSTANT_FUNCTIONS[function](*arguments)

    def _convert_scalar(self, scalar: Scalar) -> Vector:
        return {(): Row(np.broadcast_to(scalar, len(self.steps)), np.ones(len(self.steps), dtype=np.bool_))}

    def _select_series(self, selection: Selection, rule_index: int) -> Vector:
        program = self._program
        scrape_window = Window(
            step_count=len(self.steps),
            step_seconds=program.interval_seconds,
            sample_seconds=EVALUATION_INTERVAL_SECONDS,
            offset_seconds=selection.offset_seconds,
            range_seconds=selection.range_seconds,
            excludes_current_step=False,
            version=program.version,
        )
        sources = [(self._get_input_vector(selection.selector), scrape_window)]
        for index in program.rule_indexes_by_metric.get(selection.selector.metric_name, []):
            window = scrape_window._replace(
                sample_seconds=program.interval_seconds, excludes_current_step=index >= rule_index
            )
            sources.append((self._feedback[index] if index in self._feedback else self.evaluate_rule(index), window))
        function = select_instant if selection.function is None else RANGE_FUNCTIONS[selection.function]
        result: Vector = {}
        for vector, window in sources:
            if selection.function is None or window.sample_count > 0:
                for labels, row in vector.items():
                    if selection.selector.is_match(dict(labels)):
                        add_row(result, labels, function(row, window))
        return result

    def _get_input_vector(self, selector: Selector) -> Vector:
        metric_name = selector.metric_name
        if metric_name not in self._input_vectors:
            vector = self._input_vectors[metric_name] = {}
            for series in self._input_series[metric_name]:
                add_row(vector, freeze_labels(series.labels), Row(series.values, ~np.isnan(series.values)))
        return self._input_vectors[metric_name]
