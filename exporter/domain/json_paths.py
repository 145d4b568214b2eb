"""Dotted paths into decoded JSON: `data.items[0].id`, `data.items.0.id`, or `data["a.b"]` for a key with a dot."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

# Selects a document's envelope, or the document itself if it has none.
ENVELOPE_KEY = "$"
_SEGMENT = re.compile(r"""(?:^|(?<=.)\.)([^.\[\]{}]+)|\[(-?[0-9]+)\]|\["([^"]*)"\]|\['([^']*)'\]""")
_ARRAY_INDEX = re.compile(r"-?[0-9]{1,9}")
_PATH_CACHE_SIZE = 4096


@lru_cache(maxsize=_PATH_CACHE_SIZE)
def parse_path(path: str) -> tuple[str, ...]:
    segments = list(_SEGMENT.finditer(path))
    if not segments or "".join(segment[0] for segment in segments) != path:
        raise ValueError(f"{path!r} is not a path; write it like data.items[0].id")
    return tuple(segment[segment.lastindex or 0] for segment in segments)


class DocumentBatch:
    """Resolves a path in a batch of documents one segment at a time, which is much faster than one walk per document.

    The values at every path prefix are cached, so paths with a common prefix share the work.
    """

    def __init__(self, documents: Sequence[Any]) -> None:
        self._documents = documents
        self._values_by_path: dict[tuple[str, ...], Sequence[Any]] = {}

    def get_values(self, path: str) -> Sequence[Any]:
        """Returns one value per document, which is None if the document does not have `path`."""
        return self._resolve_keys(parse_path(path))

    def _resolve_keys(self, keys: tuple[str, ...]) -> Sequence[Any]:
        values = self._values_by_path.get(keys)
        if values is None:
            parents = self._resolve_keys(keys[:-1]) if len(keys) > 1 else self._documents
            values = _get_envelopes(parents) if keys == (ENVELOPE_KEY,) else _get_children(parents, keys[-1])
            self._values_by_path[keys] = values
        return values


def _get_envelopes(documents: Sequence[Any]) -> list[Any]:
    return [document.get(ENVELOPE_KEY, document) if type(document) is dict else document for document in documents]


def _get_children(parents: Sequence[Any], key: str) -> list[Any]:
    # This loop runs for every field of every event, so the common cases avoid a function call.
    children = []
    for parent in parents:
        if type(parent) is dict:
            children.append(parent.get(key))
        elif parent is None:
            children.append(None)
        else:
            children.append(_get_array_item(parent, key))
    return children


def _get_array_item(array: Any, key: str) -> Any:
    if type(array) is list and _ARRAY_INDEX.fullmatch(key) and -len(array) <= int(key) < len(array):
        return array[int(key)]
    return None


def get_value_at_path(path: str, document: Any) -> Any:
    return DocumentBatch([document]).get_values(path)[0]
