"""Skips a stored value that cannot be parsed, such as a manually edited one."""

from collections.abc import Callable, Mapping

type FieldParser[K, V] = Callable[[Mapping[str, str]], dict[K, V]]


def parse_valid_fields[K, V](parse: FieldParser[K, V], stored: Mapping[str, str]) -> tuple[dict[K, V], list[str]]:
    """Returns the parsed fields of a hash, and the names of the fields for which `parse` raised ValueError."""
    try:
        return parse(stored), []
    except ValueError:
        parsed: dict[K, V] = {}
        malformed_fields = []
        for field, value in stored.items():
            try:
                parsed |= parse({field: value})
            except ValueError:
                malformed_fields.append(field)
        return parsed, malformed_fields
