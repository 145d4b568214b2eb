"""Applies the config's field selectors to a batch of items.

This is a hot path, so it operates on columns: a selector is interpreted once per batch rather than once per item,
and a `when` or `unless` pattern is matched once per distinct value.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

from exporter.config.sources import FieldSelector
from exporter.domain.outcomes import normalize_code

type Column = Sequence[Any]  # one value per item; None if the item has no value
type ColumnGetter = Callable[[str], Column]  # takes a field path
type SelectorsByField = Mapping[str, list[FieldSelector]]
type _Filter = tuple[list[str], set[str]]  # a condition's input for each item, and the inputs that satisfy it

_MAX_MATCHED_LENGTH = 256  # bounds the time that wildcard matching takes
_PATTERN_CACHE_SIZE = 1024
_JOIN_SEPARATOR = ":"


def select_column(selectors: list[FieldSelector], get_column: ColumnGetter, item_count: int) -> Column | None:
    """Returns, for each item, the value of the first selector that has one. May return None if no item has a value."""
    values = None
    for selector in selectors:
        if values and None not in values:
            break
        candidates = _apply_selector(selector, get_column, item_count)
        if not candidates:
            continue
        if values:
            pairs = zip(values, candidates, strict=True)
            values = [candidate if value is None else value for value, candidate in pairs]
        else:
            values = candidates
    return values


def _apply_selector(selector: FieldSelector, get_column: ColumnGetter, item_count: int) -> Column | None:
    """An empty string is treated as a missing value."""
    filters = _evaluate_conditions(selector, get_column) if selector.when or selector.unless else ()
    if filters is None:
        return None
    values = _get_unfiltered_values(selector, get_column, item_count)
    if values.count(None) == item_count:
        return None
    for inputs, accepted_inputs in filters:
        values = [value if text in accepted_inputs else None for value, text in zip(values, inputs, strict=True)]
    if all(values):  # avoids a copy in the common case
        return values
    return [None if value == "" else value for value in values]


def _get_unfiltered_values(selector: FieldSelector, get_column: ColumnGetter, item_count: int) -> Column:
    if selector.path:
        return get_column(selector.path)
    if selector.join:
        return _join_columns(selector.join, get_column)
    return [selector.value] * item_count


def _evaluate_conditions(selector: FieldSelector, get_column: ColumnGetter) -> list[_Filter] | None:
    """Returns a filter for each condition that excludes some items, or None if a condition excludes all items."""
    filters = []
    for should_match, conditions in ((True, selector.when), (False, selector.unless)):
        for path, patterns in conditions.items():
            inputs = _format_column(get_column(path))
            distinct_inputs = set(inputs)
            pattern = _compile_wildcards(*patterns)
            matches = {
                text
                for text in distinct_inputs
                if text and pattern.fullmatch(normalize_code(text)[:_MAX_MATCHED_LENGTH])
            }
            accepted_inputs = matches if should_match else distinct_inputs - matches
            if not accepted_inputs:
                return None
            if accepted_inputs != distinct_inputs:
                filters.append((inputs, accepted_inputs))
    return filters


@lru_cache(maxsize=_PATTERN_CACHE_SIZE)
def _compile_wildcards(*patterns: str) -> re.Pattern[str]:
    alternatives = (re.escape(normalize_code(pattern)).replace(r"\*", ".*") for pattern in patterns)
    return re.compile("|".join(alternatives), re.DOTALL)


def _join_columns(paths: list[str], get_column: ColumnGetter) -> Column:
    """A missing value leaves an empty segment, as in `a::c`, so that the later segments keep their positions."""
    columns = (map(str.strip, _format_column(get_column(path))) for path in paths)
    return [_JOIN_SEPARATOR.join(segments).rstrip(_JOIN_SEPARATOR) for segments in zip(*columns, strict=True)]


def _format_column(values: Column) -> list[str]:
    # Strings and None are handled inline, because a function call per value is slower.
    texts = []
    for value in values:
        if type(value) is str:
            texts.append(value)
        elif value is None:
            texts.append("")
        else:
            texts.append(format_value(value))
    return texts


def format_value(value: Any) -> str:
    if type(value) is bool:
        return "true" if value else "false"
    if type(value) in (dict, list):
        return "(several values)"
    return str(value)


def describe_selector(selector: FieldSelector) -> str:
    """Returns where the selector gets its value, for error messages and `payrate explain`."""
    if selector.value is None:
        return selector.path or " + ".join(selector.join)
    condition_paths = [*selector.when, *selector.unless]
    return f"a constant, by {condition_paths[0]}" if condition_paths else "a constant"


def describe_paths(selectors: list[FieldSelector]) -> str:
    """Returns the paths that `selectors` read, for an error message. The result is empty if all are constants."""
    return " or ".join(dict.fromkeys(describe_selector(selector) for selector in selectors if selector.value is None))


def list_paths(selectors_by_field: SelectorsByField) -> list[str]:
    """Returns every path that a selector reads, including those of its conditions."""
    paths = []
    for selector in chain.from_iterable(selectors_by_field.values()):
        paths += [path for path in (selector.path, *selector.join, *selector.when, *selector.unless) if path]
    return paths
