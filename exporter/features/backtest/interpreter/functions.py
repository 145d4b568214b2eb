"""PromQL's functions of instant vectors."""

import re
from collections.abc import Callable
from functools import partial

import numpy as np

from exporter.features.backtest.interpreter.vectors import Floats, Row, Scalar, Vector, add_row, freeze_labels

_GROUP_REFERENCE_PATTERN = re.compile(r"\$(?:(\d+)|\{(\d+)\})")


def _map_values(function: Callable[..., Floats], vector: Vector, *arguments: Scalar) -> Vector:
    return {labels: Row(function(row.values, *arguments), row.is_present) for labels, row in vector.items()}


def _round_values(values: Floats, multiple: Scalar = 1.0) -> Floats:
    inverse = 1 / multiple
    return np.floor(values * inverse + 0.5) / inverse


def _clamp_vector(vector: Vector, minimum: Scalar, maximum: Scalar) -> Vector:
    return {} if np.all(maximum < minimum) else _map_values(np.clip, vector, minimum, maximum)


def _replace_label(vector: Vector, target_label: str, replacement: str, source_label: str, pattern: str) -> Vector:
    result: Vector = {}
    for labels, row in vector.items():
        label_values = dict(labels)
        if match := re.fullmatch(pattern, label_values.get(source_label, ""), re.DOTALL):
            label_values[target_label] = match.expand(_convert_replacement(replacement))
        add_row(result, freeze_labels(label_values), row)
    return result


def _convert_replacement(replacement: str) -> str:
    """Converts the numbered group references of Go to those of Python."""
    return _GROUP_REFERENCE_PATTERN.sub(r"\\g<\1\2>", replacement.replace("\\", "\\\\"))


_VALUE_FUNCTIONS: frozendict[str, Callable[..., Floats]] = frozendict(
    abs=np.abs,
    asin=np.asin,
    ceil=np.ceil,
    clamp_max=np.minimum,
    clamp_min=np.maximum,
    exp=np.exp,
    floor=np.floor,
    ln=np.log,
    round=_round_values,
    sgn=np.sign,
    sqrt=np.sqrt,
)
INSTANT_FUNCTIONS: frozendict[str, Callable[..., Vector]] = frozendict(
    {name: partial(_map_values, function) for name, function in _VALUE_FUNCTIONS.items()},
    clamp=_clamp_vector,
    label_replace=_replace_label,
)
