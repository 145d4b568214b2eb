"""The `dimensions` key."""

import re
from typing import Annotated

from exporter.config.value_types import ConfigValidationError
from exporter.domain.events import EVENT_FIELDS
from exporter.domain.orders import AMOUNT_FIELD, LATENCY_FIELD
from exporter.domain.outcomes import OUTCOMES

MAX_DIMENSION_COUNT = 8
_MAX_NAME_LENGTH = 32
_NAME = re.compile(r"[a-z][a-z0-9]*(?:_[a-z0-9]+)*")
_WORD_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+")
# It is always a dimension, so listing it has no effect.
_IMPLICIT_DIMENSION = "subchannel"
# The file readers take these columns for times and counts.
_FILE_COLUMNS = ("hour", "day", "date", "datetime", "timestamp", "start", "count", "orders", "outcome", *OUTCOMES)


def _remove_separators(name: str) -> str:
    """The file readers match column names in this form."""
    return name.replace("_", "")


def _parse_dimension_name(text: str) -> str:
    if not _NAME.fullmatch(text) or len(text) > _MAX_NAME_LENGTH:
        suggestion = _WORD_BOUNDARY.sub("_", text).strip("_").lower()
        example = suggestion if _NAME.fullmatch(suggestion) and len(suggestion) <= _MAX_NAME_LENGTH else "card_brand"
        raise ValueError(
            f"{text!r} is not a dimension name; write up to {_MAX_NAME_LENGTH} lower-case letters, digits and _, "
            f"such as {example}. A source's `fields` can read it from any key"
        )
    reserved_names = map(_remove_separators, (*EVENT_FIELDS, AMOUNT_FIELD, LATENCY_FIELD, *_FILE_COLUMNS))
    if text != _IMPLICIT_DIMENSION and _remove_separators(text) in reserved_names:
        raise ValueError(f"{text!r} already names an event field or a file column; choose another name")
    return text


DimensionName = Annotated[str, _parse_dimension_name]


def validate_dimensions(names: list[str]) -> list[str]:
    """Returns `names` without `subchannel`."""
    names_by_column: dict[str, str] = {}
    for number, name in enumerate(names, 1):
        if earlier_name := names_by_column.get(_remove_separators(name)):
            raise ConfigValidationError(f"{name!r} repeats {earlier_name!r}; keep one", "dimensions", str(number))
        names_by_column[_remove_separators(name)] = name
    dimensions = [name for name in names if name != _IMPLICIT_DIMENSION]
    if len(dimensions) > MAX_DIMENSION_COUNT:
        raise ConfigValidationError(f"list at most {MAX_DIMENSION_COUNT}, not {len(dimensions)}", "dimensions")
    return dimensions
