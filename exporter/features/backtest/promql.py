"""Static analysis of PromQL expressions: which series they select, and over what time range."""

import re
from collections.abc import Mapping
from datetime import timedelta
from functools import cache
from typing import NamedTuple

import promql_parser
from promql_parser import (
    AggModifierType,
    AggregateExpr,
    BinaryExpr,
    BinModifier,
    Call,
    Expr,
    LabelModifier,
    LabelModifierType,
    Matcher,
    MatchOp,
    MatrixSelector,
    ParenExpr,
    SubqueryExpr,
    UnaryExpr,
    VectorMatchCardinality,
    VectorSelector,
)

# What Prometheus adds to each scraped series.
TARGET_LABELS = frozendict(job="payrate")
_LABEL_DROPPING_FUNCTIONS = frozenset({"absent", "absent_over_time", "scalar", "vector"})


class LabelMatcher(NamedTuple):
    """A hashable form of a PromQL matcher, in which a literal value is an escaped pattern."""

    label: str
    pattern: re.Pattern[str]
    is_negated: bool

    def is_match(self, value: str) -> bool:
        return bool(self.pattern.fullmatch(value)) != self.is_negated


class Selector(NamedTuple):
    metric_name: str | None
    matchers: tuple[LabelMatcher, ...]

    def is_match(self, labels: Mapping[str, str]) -> bool:
        """A label that is not in `labels` has its value in TARGET_LABELS, or else is empty."""
        for matcher in self.matchers:
            if not matcher.is_match(labels.get(matcher.label) or TARGET_LABELS.get(matcher.label, "")):
                return False
        return True

    def accepts_label(self, label: str, value: str) -> bool:
        return all(matcher.is_match(value) for matcher in self.matchers if matcher.label == label)


@cache
def find_selectors(expression: str) -> frozendict[Selector, int]:
    """Returns each selector's lookback in seconds: its largest range plus offset, including those of subqueries."""
    return frozendict(_find_lookbacks(promql_parser.parse(expression)))


def _find_lookbacks(root: Expr) -> dict[Selector, int]:
    lookbacks: dict[Selector, int] = {}

    def add_lookback(selector: Selector, *durations: timedelta | None) -> None:
        seconds = int(sum(duration.total_seconds() for duration in durations if duration))
        lookbacks[selector] = max(seconds, lookbacks.get(selector, 0))

    for node in _list_nodes(root):
        match node:
            case VectorSelector():
                add_lookback(convert_selector(node), node.offset)
            case MatrixSelector():
                add_lookback(convert_selector(node.vector_selector), node.range, node.vector_selector.offset)
            case SubqueryExpr():
                for selector, seconds in _find_lookbacks(node.expr).items():
                    add_lookback(selector, node.range, node.offset, timedelta(seconds=seconds))
    return lookbacks


def preserves_unknown_labels(expression: str) -> bool:
    """Returns whether a label that `expression` does not name separates its series, from its input to its result."""
    return _preserves_unknown_labels(promql_parser.parse(expression))


def _preserves_unknown_labels(node: Expr) -> bool:
    match node:
        case ParenExpr() | UnaryExpr() | SubqueryExpr():
            return _preserves_unknown_labels(node.expr)
        case AggregateExpr():
            has_without = node.modifier is not None and node.modifier.type == AggModifierType.Without
            return has_without and _preserves_unknown_labels(node.expr)
        case BinaryExpr(modifier=BinModifier(matching=LabelModifier(type=LabelModifierType.Include))):
            return _is_join_with_constants(node) and _preserves_unknown_labels(node.lhs)
        case BinaryExpr():
            return _preserves_unknown_labels(node.lhs) and _preserves_unknown_labels(node.rhs)
        case Call():
            return node.func.name not in _LABEL_DROPPING_FUNCTIONS and all(map(_preserves_unknown_labels, node.args))
        case _:
            return True


def _is_join_with_constants(node: BinaryExpr) -> bool:
    is_group_left = node.modifier is not None and node.modifier.card == VectorMatchCardinality.ManyToOne
    return (is_group_left or str(node.op) in ("and", "unless")) and not _find_lookbacks(node.rhs)


def _list_nodes(root: Expr) -> list[Expr]:
    nodes: list[Expr] = []
    promql_parser.walk(root, nodes.append)
    return nodes


def convert_selector(selector: VectorSelector) -> Selector:
    return Selector(selector.name, tuple(_convert_matcher(matcher) for matcher in selector.matchers.matchers))


def _convert_matcher(matcher: Matcher) -> LabelMatcher:
    is_regex = matcher.op in (MatchOp.Re, MatchOp.NotRe)
    pattern = re.compile(matcher.value if is_regex else re.escape(matcher.value))
    return LabelMatcher(matcher.name, pattern, is_negated=matcher.op in (MatchOp.NotEqual, MatchOp.NotRe))
