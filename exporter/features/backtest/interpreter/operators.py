"""PromQL's binary operators."""

from typing import NamedTuple

import numpy as np

from exporter.features.backtest.interpreter.vectors import (
    Grouping,
    Labels,
    Mask,
    Row,
    Scalar,
    Vector,
    add_row,
    compute_presence,
    freeze_labels,
)

_COMPARISONS: frozendict[str, np.ufunc] = frozendict(
    {"==": np.equal, "!=": np.not_equal, "<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
)
_FUNCTIONS: frozendict[str, np.ufunc] = frozendict(
    {**_COMPARISONS, "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "%": np.fmod, "^": np.pow}
)
_SET_OPERATORS = frozenset({"and", "or", "unless"})
SUPPORTED_OPERATORS = _SET_OPERATORS | frozenset(_FUNCTIONS)


class BinaryOperator(NamedTuple):
    symbol: str
    matching: Grouping
    returns_bool: bool
    # The labels of `group_left` or `group_right`, or None for one-to-one matching.
    copied_labels: tuple[str, ...] | None
    is_group_right: bool

    def apply_to(self, left: Vector | Scalar, right: Vector | Scalar) -> Vector | Scalar:
        if isinstance(left, dict):
            if not isinstance(right, dict):
                return self._map_rows(left, right, is_scalar_left=False)
            if self.symbol in _SET_OPERATORS:
                return self._apply_set_operator(left, right)
            return self._join_vectors(left, right)
        if isinstance(right, dict):
            return self._map_rows(right, left, is_scalar_left=True)
        return np.asarray(_FUNCTIONS[self.symbol](left, right), dtype=np.float64)

    def _compute_row(self, left: Scalar, right: Scalar, filtered_row: Row) -> Row:
        """`filtered_row` has the steps at which both operands are present, and the values that a comparison keeps."""
        values = _FUNCTIONS[self.symbol](left, right)
        if self.symbol in _COMPARISONS and not self.returns_bool:
            return Row(filtered_row.values, filtered_row.is_present & values)
        return Row(values.astype(np.float64, copy=False), filtered_row.is_present)

    def _map_rows(self, vector: Vector, scalar: Scalar, *, is_scalar_left: bool) -> Vector:
        result: Vector = {}
        for labels, row in vector.items():
            left, right = (scalar, row.values) if is_scalar_left else (row.values, scalar)
            add_row(result, labels, self._compute_row(left, right, row))
        return result

    def _join_vectors(self, left: Vector, right: Vector) -> Vector:
        many_side, one_side = (right, left) if self.is_group_right else (left, right)
        one_side_groups = self.matching.group_series(one_side)
        result: Vector = {}
        for labels, row in many_side.items():
            signature = self.matching.select_labels(labels)
            for other_labels, other_row in one_side_groups.get(signature, {}).items():
                left_row, right_row = (other_row, row) if self.is_group_right else (row, other_row)
                filtered_row = Row(left_row.values, row.is_present & other_row.is_present)
                result_labels = signature if self.copied_labels is None else self._copy_labels(labels, other_labels)
                add_row(result, result_labels, self._compute_row(left_row.values, right_row.values, filtered_row))
        return result

    def _copy_labels(self, labels: Labels, source_labels: Labels) -> Labels:
        if not self.copied_labels:
            return labels
        source_values = dict(source_labels)
        return freeze_labels(dict(labels) | {name: source_values.get(name, "") for name in self.copied_labels})

    def _apply_set_operator(self, left: Vector, right: Vector) -> Vector:
        if self.symbol == "or":
            result = dict(left)
            for labels, row in self._filter_vector(right, left, keeps_matches=False).items():
                add_row(result, labels, row)
            return result
        return self._filter_vector(left, right, keeps_matches=self.symbol == "and")

    def _filter_vector(self, vector: Vector, other: Vector, *, keeps_matches: bool) -> Vector:
        masks: dict[Labels, Mask] = {
            signature: compute_presence(group) for signature, group in self.matching.group_series(other).items()
        }
        result: Vector = {}
        for labels, row in vector.items():
            has_match = masks.get(self.matching.select_labels(labels))
            if has_match is not None:
                add_row(result, labels, Row(row.values, row.is_present & (has_match if keeps_matches else ~has_match)))
            elif not keeps_matches:
                result[labels] = row
        return result
