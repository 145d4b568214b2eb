"""The values of an expression at consecutive evaluation times, which are called steps."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from exporter.domain.errors import PayrateError

type Floats = NDArray[np.float64]
type Mask = NDArray[np.bool_]
# Sorted pairs, with no empty value and no metric name.
type Labels = tuple[tuple[str, str], ...]


class Row(NamedTuple):
    """One series. `values` is arbitrary where `is_present` is false. NaN is an ordinary value, as in PromQL."""

    values: Floats
    is_present: Mask

    def fill_absent(self, fill_value: float) -> Floats:
        return np.where(self.is_present, self.values, fill_value)


# Vectors share their arrays, so no array is modified after it is returned.
type Vector = dict[Labels, Row]
type Scalar = float | Floats


class Grouping(NamedTuple):
    """The labels of `by` or `on` if `is_inclusive`, and otherwise those of `without` or `ignoring`."""

    names: frozenset[str]
    is_inclusive: bool

    def select_labels(self, labels: Labels) -> Labels:
        return tuple([pair for pair in labels if (pair[0] in self.names) == self.is_inclusive])

    def group_series(self, vector: Vector) -> dict[Labels, Vector]:
        groups: dict[Labels, Vector] = {}
        for labels, row in vector.items():
            groups.setdefault(self.select_labels(labels), {})[labels] = row
        return groups


def freeze_labels(labels: Mapping[str, str]) -> Labels:
    return tuple(sorted([pair for pair in labels.items() if pair[1]]))


def add_row(vector: Vector, labels: Labels, row: Row) -> None:
    """Omits a `row` with no sample, and merges it with an existing row that has the same `labels`."""
    if not np.count_nonzero(row.is_present):
        return
    existing = vector.get(labels)
    if existing is None:
        vector[labels] = row
    elif np.count_nonzero(existing.is_present & row.is_present):
        raise PayrateError(f"a PromQL result has two samples with the labels {dict(labels)}")
    else:
        vector[labels] = Row(
            np.where(row.is_present, row.values, existing.values), existing.is_present | row.is_present
        )


def compute_presence(vector: Vector) -> Mask:
    """Returns the steps at which the non-empty `vector` has any sample."""
    first_row, *other_rows = vector.values()
    is_present = first_row.is_present
    for row in other_rows:
        is_present = is_present | row.is_present
    return is_present


def set_labels(vector: Vector, new_labels: Mapping[str, str]) -> Vector:
    if not new_labels:
        return vector
    result: Vector = {}
    for labels, row in vector.items():
        add_row(result, freeze_labels({**dict(labels), **new_labels}), row)
    return result
