"""Reads and writes the JSON fixtures."""

import json

from tests.support.released import FIXTURE_DIRECTORY

MAX_INLINE_LENGTH = 320


def load_fixture(name):
    return json.loads((FIXTURE_DIRECTORY / f"{name}.json").read_text("utf-8"))


def save_fixture(name, value):
    (FIXTURE_DIRECTORY / f"{name}.json").write_text(format_json(value) + "\n", "utf-8")


def format_json(value, depth=0):
    """Indented JSON in which a short object or array stays on one line."""
    inline = json.dumps(value, ensure_ascii=False)
    if len(inline) <= MAX_INLINE_LENGTH or not isinstance(value, dict | list):
        return inline
    if isinstance(value, dict):
        opening, closing = "{}"
        lines = [f"{format_json(key)}: {format_json(item, depth + 1)}" for key, item in value.items()]
    else:
        opening, closing = "[]"
        lines = [format_json(item, depth + 1) for item in value]
    body = ",\n".join("\t" * (depth + 1) + line for line in lines)
    return f"{opening}\n{body}\n" + "\t" * depth + closing
