"""Converts promql_parser's syntax tree to hashable nodes, and rejects what the interpreter does not support."""

from datetime import timedelta
from typing import NamedTuple

import promql_parser
from promql_parser import (
    AggModifierType,
    AggregateExpr,
    BinaryExpr,
    Call,
    Expr,
    LabelModifierType,
    MatrixSelector,
    NumberLiteral,
    ParenExpr,
    StringLiteral,
    UnaryExpr,
    VectorMatchCardinality,
    VectorSelector,
)

from exporter.domain.errors import PayrateError
from exporter.features.backtest.interpreter.aggregations import REDUCERS
from exporter.features.backtest.interpreter.functions import INSTANT_FUNCTIONS
from exporter.features.backtest.interpreter.operators import SUPPORTED_OPERATORS, BinaryOperator
from exporter.features.backtest.interpreter.range_functions import RANGE_FUNCTIONS
from exporter.features.backtest.interpreter.vectors import Grouping
from exporter.features.backtest.promql import Selector, convert_selector

_ALL_LABELS = Grouping(frozenset(), is_inclusive=False)
_NO_LABELS = Grouping(frozenset(), is_inclusive=True)
_MULTIPLICATION = BinaryOperator("*", _ALL_LABELS, returns_bool=False, copied_labels=None, is_group_right=False)
_STEP_FUNCTIONS = frozenset({"absent", "time", "vector"})


class UnsupportedExpressionError(PayrateError):
    def __init__(self, expression: Expr) -> None:
        super().__init__(f"a backtest does not support this PromQL expression: {expression}")


class Selection(NamedTuple):
    """An instant selector if `function` is None, and otherwise a function of a range selector."""

    selector: Selector
    function: str | None
    range_seconds: int
    offset_seconds: int


class Operation(NamedTuple):
    operator: BinaryOperator
    left: Node
    right: Node


class Aggregation(NamedTuple):
    operator: str
    grouping: Grouping
    operand: Node
    row_count: int | None  # The parameter of `topk` and `bottomk`.


class FunctionCall(NamedTuple):
    function: str
    arguments: tuple[Node, ...]


type Node = Selection | Operation | Aggregation | FunctionCall | float | str


def parse_expression(text: str) -> Node:
    return _convert_node(promql_parser.parse(text))


def list_children(node: Node) -> tuple[Node, ...]:
    match node:
        case Operation():
            return node.left, node.right
        case Aggregation():
            return (node.operand,)
        case FunctionCall():
            return node.arguments
        case _:
            return ()


def _convert_node(expression: Expr) -> Node:
    match expression:
        case NumberLiteral() | StringLiteral():
            return expression.val
        case ParenExpr():
            return _convert_node(expression.expr)
        case UnaryExpr():
            return Operation(_MULTIPLICATION, _convert_node(expression.expr), -1.0)
        case VectorSelector():
            return _convert_selection(expression, None, timedelta())
        case BinaryExpr():
            return Operation(
                _convert_operator(expression), _convert_node(expression.lhs), _convert_node(expression.rhs)
            )
        case AggregateExpr():
            return _convert_aggregation(expression)
        case Call():
            return _convert_call(expression)
    raise UnsupportedExpressionError(expression)


def _convert_selection(selector: VectorSelector, function: str | None, duration: timedelta) -> Selection:
    offset = selector.offset or timedelta()
    has_whole_seconds = not (offset.microseconds or duration.microseconds)
    if not selector.name or selector.at or selector.matchers.or_matchers or offset.days < 0 or not has_whole_seconds:
        raise UnsupportedExpressionError(selector)
    return Selection(convert_selector(selector), function, int(duration.total_seconds()), int(offset.total_seconds()))


def _convert_operator(expression: BinaryExpr) -> BinaryOperator:
    symbol, modifier = str(expression.op), expression.modifier
    if symbol not in SUPPORTED_OPERATORS:
        raise UnsupportedExpressionError(expression)
    if modifier is None:
        return _MULTIPLICATION._replace(symbol=symbol)
    if modifier.fill_values.lhs is not None or modifier.fill_values.rhs is not None:
        raise UnsupportedExpressionError(expression)
    matching = _ALL_LABELS
    if modifier.matching is not None:
        matching = Grouping(frozenset(modifier.matching.labels), modifier.matching.type == LabelModifierType.Include)
    is_group_right = modifier.card == VectorMatchCardinality.OneToMany
    is_grouped = is_group_right or modifier.card == VectorMatchCardinality.ManyToOne
    copied_labels = tuple(modifier.group_labels or ()) if is_grouped else None
    return BinaryOperator(symbol, matching, modifier.return_bool, copied_labels, is_group_right)


def _convert_aggregation(expression: AggregateExpr) -> Aggregation:
    operator, modifier, parameter = str(expression.op), expression.modifier, expression.param
    grouping = Grouping(frozenset(modifier.labels), modifier.type == AggModifierType.By) if modifier else _NO_LABELS
    if operator in REDUCERS:
        return Aggregation(operator, grouping, _convert_node(expression.expr), None)
    if operator in ("topk", "bottomk") and isinstance(parameter, NumberLiteral):
        return Aggregation(operator, grouping, _convert_node(expression.expr), int(parameter.val))
    raise UnsupportedExpressionError(expression)


def _convert_call(call: Call) -> Node:
    function, arguments = call.func.name, call.args
    if function in RANGE_FUNCTIONS and isinstance(arguments[0], MatrixSelector):
        return _convert_selection(arguments[0].vector_selector, function, arguments[0].range)
    if function not in INSTANT_FUNCTIONS and function not in _STEP_FUNCTIONS:
        raise UnsupportedExpressionError(call)
    nodes = tuple(_convert_node(argument) for argument in arguments)
    # `absent` copies labels from the matchers of its argument.
    if function == "absent" and isinstance(nodes[0], Selection) and nodes[0].selector.matchers:
        raise UnsupportedExpressionError(call)
    return FunctionCall(function, nodes)
