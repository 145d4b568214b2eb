"""PromQL's aggregation operators."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from exporter.features.backtest.interpreter.vectors import (
    Floats,
    Grouping,
    Labels,
    Row,
    Vector,
    add_row,
    compute_presence,
)


def _reduce_rows(function: np.ufunc, identity: float, rows: list[Row]) -> Floats:
    if len(rows) == 1:
        return rows[0].values
    return reduce(function, (row.fill_absent(identity) for row in rows))


def _count_rows(rows: list[Row]) -> Floats:
    return reduce(np.add, (row.is_present.astype(np.float64) for row in rows))


REDUCERS: frozendict[str, Callable[[list[Row]], Floats]] = frozendict(
    sum=lambda rows: _reduce_rows(np.add, 0, rows),
    min=lambda rows: _reduce_rows(np.fmin, np.nan, rows),
    max=lambda rows: _reduce_rows(np.fmax, np.nan, rows),
    avg=lambda rows: _reduce_rows(np.add, 0, rows) / _count_rows(rows),
    count=_count_rows,
    group=lambda rows: np.broadcast_to(1.0, rows[0].values.shape),
)


def _group_sorted_series(grouping: Grouping, vector: Vector) -> dict[Labels, Vector]:
    """The order of `vector` depends on its later steps, which must affect neither a tie nor a rounding error."""
    return grouping.group_series({labels: vector[labels] for labels in sorted(vector)})


def aggregate_vector(operator: str, grouping: Grouping, vector: Vector) -> Vector:
    return {
        labels: Row(REDUCERS[operator](list(group.values())), compute_presence(group))
        for labels, group in _group_sorted_series(grouping, vector).items()
    }


def select_extremes(row_count: int, grouping: Grouping, vector: Vector, *, is_top: bool) -> Vector:
    """Implements `topk` and `bottomk`. As in Prometheus, NaN ranks last, and the winner of a tie is unspecified."""
    result: Vector = {}
    for group in _group_sorted_series(grouping, vector).values():
        if len(group) <= row_count:
            result |= group
            continue
        values = np.array([row.values for row in group.values()])
        is_absent = ~np.array([row.is_present for row in group.values()])
        ranks = np.lexsort((-values if is_top else values, is_absent), axis=0).argsort(axis=0)
        for (labels, row), row_ranks in zip(group.items(), ranks, strict=True):
            add_row(result, labels, Row(row.values, row.is_present & (row_ranks < row_count)))
    return result
