"""Writes generated files: with a header, private if they contain secrets, and never over a user's file."""

import re
import stat
from collections.abc import Collection
from pathlib import Path
from typing import Any

import yaml

from exporter.domain.errors import PayrateError

GENERATED_FILE_HEADER = (
    "# Written by `payrate generate`. Change payrate's config and generate again; edits here are lost.\n"
)
_PRIVATE_FILE_MODE = 0o600
_PUBLIC_FILE_MODE = 0o644
_MAX_LINE_LENGTH = 120
# Go's YAML parser reads more unquoted strings as booleans and numbers than PyYAML does.
_AMBIGUOUS_STRING_PATTERN = re.compile(r"[yYnN]|[-+.\d][\w.+-]*")


class _Dumper(yaml.SafeDumper):
    """Emits no anchors, which could collide in a merged file, and emits multiline strings as block scalars."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        if "\n" in value:
            style = "|"
        elif tag.endswith(":str") and _AMBIGUOUS_STRING_PATTERN.fullmatch(value):
            style = "'"
        return super().represent_scalar(tag, value, style)


def format_yaml(*documents: object) -> str:
    return GENERATED_FILE_HEADER + yaml.dump_all(
        documents, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=_MAX_LINE_LENGTH
    )


def write_files(output_directory: Path, contents: dict[str, str], private_names: Collection[str]) -> list[Path]:
    """Writes `contents`, which maps relative paths to text. Writes nothing if one path is a user's file."""
    paths = sorted(output_directory / name for name in contents)
    try:
        for path in paths:
            if path.exists() and not _is_generated(path):
                raise PayrateError(f"{path} was not written by payrate; move it, or choose another --out")
        for name, text in contents.items():
            _write_file(output_directory / name, text, is_private=name in private_names)
    except OSError as error:
        raise PayrateError(f"{error.filename}: {error.strerror}") from None
    return paths


def _write_file(path: Path, text: str, *, is_private: bool) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(_PRIVATE_FILE_MODE if is_private else _PUBLIC_FILE_MODE)
    # A git checkout makes files world-readable. Access for only a group, such as Alertmanager's, is preserved.
    if is_private and path.stat().st_mode & stat.S_IRWXO:
        path.chmod(_PRIVATE_FILE_MODE)
    path.write_text(text, "utf-8")


def _is_generated(path: Path) -> bool:
    """JSON has no comments, so a dashboard is identified by its uid."""
    if path.suffix == ".json":
        return f'"uid": "payrate-{path.stem}"'.encode() in path.read_bytes()
    return path.read_bytes().startswith(GENERATED_FILE_HEADER.encode())
