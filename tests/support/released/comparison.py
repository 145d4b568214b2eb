"""The compatibility rule: every released value is still there, and an object may have gained keys."""

import math
import reprlib


def find_differences(expected, actual, path="$"):
    """One line for each value of `expected` that `actual` lacks or has changed."""
    if type(expected) is not type(actual):
        return [f"{path}: expected {reprlib.repr(expected)}, got {reprlib.repr(actual)}"]
    differences = []
    if isinstance(expected, dict):
        for key, value in expected.items():
            if key in actual:
                differences += find_differences(value, actual[key], f"{path}[{key!r}]")
            else:
                differences.append(f"{path}[{key!r}]: missing")
    elif isinstance(expected, list):
        if len(expected) != len(actual):
            return [f"{path}: expected {len(expected)} items, got {len(actual)}: {reprlib.repr(actual)}"]
        for index, (expected_item, actual_item) in enumerate(zip(expected, actual, strict=True)):
            differences += find_differences(expected_item, actual_item, f"{path}[{index}]")
    elif not (math.isclose(expected, actual, rel_tol=1e-12) if isinstance(expected, float) else expected == actual):
        differences.append(f"{path}: expected {expected!r}, got {actual!r}")
    return differences
