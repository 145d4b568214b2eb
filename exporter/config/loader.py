"""Loads a config file into the schema's dataclasses. An error names the line, the key and the fix.

The loader walks YAML's node tree instead of the constructed values, so that `00` and `NO` remain strings.
"""

import dataclasses
import os
import re
from functools import cache
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin, get_type_hints

import yaml

from exporter.config.schema import Config
from exporter.config.sources import FieldSelector, Preset, resolve_preset_path
from exporter.config.value_types import (
    KEY_SUFFIX_METADATA,
    OTHER_KEYS_METADATA,
    ConfigValidationError,
    describe_unknown_key,
)
from exporter.domain.errors import PayrateError

# Matches ${NAME}, ${file:PATH} and the escaped form $${…}.
REFERENCE_PATTERN = re.compile(r"\$(\$?)\{(file:)?([^}]+)\}")
_LIST_SEPARATOR = re.compile("[,;，、]")
_BOOLEAN_NULL_OR_INTEGER = re.compile(r"true|false|True|False|null|~|0|-?[1-9]\d*")
_MERGE_KEY = "<<"
_DUPLICATE_KEY_MESSAGE = "this key is given twice; keep one"

# The keys that lead from the top level of the file to a node.
type KeyPath = tuple[str, ...]


class ConfigError(PayrateError):
    """A config file cannot be loaded. The message starts with the file's path."""


class _MappingEntry(NamedTuple):
    key_node: yaml.Node
    value_node: yaml.Node


def load_config(path: Path | None) -> Config:
    return Config() if path is None else load_yaml_file(path, Config)


def load_yaml_file[T](path: Path, section_type: type[T]) -> T:
    try:
        root_node = yaml.compose(path.read_bytes(), Loader=yaml.CSafeLoader)
        result: T = ConfigReader(path).read_node(section_type, root_node, ()) if root_node else section_type()
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        # PyYAML's full message quotes the line, which may contain a secret.
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ConfigError(
            f"{path}:{line_number}: not valid YAML: {error.problem}. "
            "Indent with spaces; quote text that holds { } : or %"
        ) from None
    except RecursionError:
        raise ConfigError(f"{path}: an anchor is used inside itself; move the `*` out of it") from None
    except yaml.YAMLError:
        raise ConfigError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    return result


class ConfigReader:
    """Converts the YAML nodes of one file to the types that the schema's annotations declare."""

    def __init__(self, file: Path) -> None:
        self._file = file
        # Hundreds of channels may use the same preset.
        self._presets_by_name: dict[str, Preset] = {}

    def read_node(self, value_type: Any, node: yaml.Node, path: KeyPath) -> Any:
        origin = get_origin(value_type)
        type_arguments = get_args(value_type)
        if origin in (Union, UnionType):  # The schema's only unions have the form `T | None`.
            return self.read_node(type_arguments[0], node, path)
        is_shorthand = value_type in (FieldSelector, Preset) and isinstance(node, yaml.ScalarNode)
        if dataclasses.is_dataclass(value_type) and not is_shorthand:
            return self._read_section(value_type, node, path)
        if origin is dict:
            key_type, item_type = type_arguments
            return self._read_dict(key_type, item_type, node, path)
        if origin is list:
            return self._read_list(type_arguments[0], node, path)
        if value_type is Any:
            return self._read_untyped_node(node, path)
        return self._read_scalar(value_type, node, path)

    def expand_references(self, node: yaml.Node, path: KeyPath) -> str:
        """Substitutes ${NAME} and ${file:PATH} in a scalar node. $${…} produces the literal text ${…}."""

        def resolve_reference(match: re.Match[str]) -> str:
            escape_prefix, file_prefix, name = match.groups()
            if escape_prefix:
                return match[0].removeprefix("$")
            try:
                if file_prefix:
                    return (self._file.parent / name).read_text("utf-8").strip()
                return os.environ[name]
            except KeyError:
                raise self._make_error(node, path, f"the environment variable {name} is not set") from None
            except (OSError, UnicodeError) as error:
                raise self._make_error(node, path, f"cannot read {name}: {error}") from None

        return REFERENCE_PATTERN.sub(resolve_reference, node.value)

    def _make_error(self, node: yaml.Node, path: KeyPath, message: str) -> ConfigError:
        line_number = node.start_mark.line + 1
        dotted_path = ".".join(path) or "top level"
        return ConfigError(f"{self._file}:{line_number}: {dotted_path}: {message}")

    def _read_scalar(self, value_type: Any, node: yaml.Node, path: KeyPath) -> Any:
        if not isinstance(node, yaml.ScalarNode):
            raise self._make_error(node, path, "expected a single value; quote it if it holds braces or brackets")
        text = self.expand_references(node, path).strip()
        try:
            if value_type is Preset:
                return self._load_preset(text)
            if value_type is FieldSelector:
                return FieldSelector.from_text(text)
            if get_origin(value_type) is Annotated:
                parse_value = get_args(value_type)[1]
                return parse_value(text)
        except ValueError as error:
            raise self._make_error(node, path, str(error)) from None
        return text

    def _load_preset(self, name: str) -> Preset:
        if name not in self._presets_by_name:
            self._presets_by_name[name] = load_yaml_file(resolve_preset_path(name, self._file.parent), Preset)
        return self._presets_by_name[name]

    def _read_list(self, item_type: Any, node: yaml.Node, path: KeyPath) -> list[Any]:
        """A node that is not a sequence is read as a list of one item."""
        if _is_unquoted_scalar(node) and _LIST_SEPARATOR.search(node.value):
            raise self._make_error(node, path, "write a list as [a, b], or quote this if it is one value")
        if isinstance(node, yaml.SequenceNode):
            return [self.read_node(item_type, item_node, path) for item_node in node.value]
        if _is_null(node):
            return []
        return [self.read_node(item_type, node, path)]

    def _read_dict(self, key_type: Any, item_type: Any, node: yaml.Node, path: KeyPath) -> dict[Any, Any]:
        items = {}
        for raw_key, entry in self._read_entries(node, path).items():
            key = self.read_node(key_type, entry.key_node, path)
            if key in items:
                raise self._make_error(entry.key_node, (*path, raw_key), _DUPLICATE_KEY_MESSAGE)
            items[key] = self.read_node(item_type, entry.value_node, (*path, raw_key))
        return items

    def _read_entries(self, node: yaml.Node, path: KeyPath) -> dict[str, _MappingEntry]:
        """Returns a mapping's entries by key, including those that it inherits with `<<`."""
        if _is_null(node):
            return {}
        if not isinstance(node, yaml.MappingNode):
            raise self._make_error(node, path, "expected `key: value` entries")
        inherited_entries = {}
        explicit_entries = {}
        for key_node, value_node in node.value:
            key = self.read_node(str, key_node, path)
            if key == _MERGE_KEY:
                base_nodes = value_node.value if isinstance(value_node, yaml.SequenceNode) else [value_node]
                for base_node in reversed(base_nodes):
                    inherited_entries.update(self._read_entries(base_node, path))
            elif key in explicit_entries:
                raise self._make_error(key_node, (*path, key), _DUPLICATE_KEY_MESSAGE)
            else:
                explicit_entries[key] = _MappingEntry(key_node, value_node)
        return inherited_entries | explicit_entries

    def _read_section(self, section_type: Any, node: yaml.Node, path: KeyPath) -> Any:
        values = self._read_field_values(section_type, node, path)
        for field in dataclasses.fields(section_type):
            if field.name not in values and _is_required(field):
                raise self._make_error(node, path, f"add `{field.name}`")
        try:
            return section_type(**values)
        except ConfigValidationError as error:
            error_node = self._find_descendant(node, path, error.path)
            raise self._make_error(error_node, (*path, *error.path), str(error)) from None

    def _read_field_values(self, section_type: Any, node: yaml.Node, path: KeyPath) -> dict[str, Any]:
        schema = _get_section_schema(section_type)
        values: dict[str, Any] = {}
        other_values: dict[str, Any] = {}
        for raw_key, entry in self._read_entries(node, path).items():
            key = re.sub(r"[ -]", "_", raw_key.lower())
            key_path = (*path, raw_key)
            field_name = schema.field_names_by_key.get(key)
            if (field_name or key) in values or key in other_values:
                raise self._make_error(entry.key_node, key_path, _DUPLICATE_KEY_MESSAGE)
            if field_name:
                if not _is_null(entry.value_node):
                    values[field_name] = self.read_node(schema.field_types[field_name], entry.value_node, key_path)
            elif suffix_field_name := schema.find_suffix_field(key):
                values.setdefault(suffix_field_name, {})[key] = self._read_untyped_node(entry.value_node, key_path)
            elif schema.other_keys_field:
                _, item_type = get_args(schema.field_types[schema.other_keys_field])
                other_values[key] = self.read_node(item_type, entry.value_node, key_path)
            else:
                raise self._make_error(entry.key_node, key_path, describe_unknown_key(key, schema.list_keys()))
        if schema.other_keys_field:
            values[schema.other_keys_field] = other_values
        return values

    def _find_descendant(self, node: yaml.Node, path: KeyPath, relative_path: KeyPath) -> yaml.Node:
        """Follows `relative_path` from `node`, skipping keys that the file omits. Sequence items count from 1."""
        for key in relative_path:
            if isinstance(node, yaml.SequenceNode):
                node = node.value[int(key) - 1]
            elif isinstance(node, yaml.MappingNode) and (entry := self._read_entries(node, path).get(key)):
                node = entry.value_node
        return node

    def _read_untyped_node(self, node: yaml.Node, path: KeyPath) -> Any:
        """Reads a value that is passed through to another program."""
        if isinstance(node, yaml.MappingNode):
            return self._read_dict(str, Any, node, path)
        if isinstance(node, yaml.SequenceNode):
            return self._read_list(Any, node, path)
        text = self.expand_references(node, path)
        if _is_unquoted_scalar(node) and _BOOLEAN_NULL_OR_INTEGER.fullmatch(text):
            return yaml.safe_load(text)
        return text


class _SectionSchema(NamedTuple):
    """The keys that a section's dataclass accepts."""

    field_types: dict[str, Any]
    field_names_by_key: dict[str, str]
    field_names_by_suffix: dict[str, str]
    other_keys_field: str | None

    def find_suffix_field(self, key: str) -> str | None:
        for suffix, field_name in self.field_names_by_suffix.items():
            if key.endswith(suffix):
                return field_name
        return None

    def list_keys(self) -> list[str]:
        return list(self.field_names_by_key) + [f"*{suffix}" for suffix in self.field_names_by_suffix]


@cache
def _get_section_schema(section_type: Any) -> _SectionSchema:
    field_names_by_key = {}
    field_names_by_suffix = {}
    other_keys_field = None
    for field in dataclasses.fields(section_type):
        if suffix := field.metadata.get(KEY_SUFFIX_METADATA):
            field_names_by_suffix[suffix] = field.name
        elif field.metadata.get(OTHER_KEYS_METADATA):
            other_keys_field = field.name
        else:
            # The field for a key that is a Python keyword has a trailing underscore.
            field_names_by_key[field.name.removesuffix("_")] = field.name
    field_types = get_type_hints(section_type, include_extras=True)
    return _SectionSchema(field_types, field_names_by_key, field_names_by_suffix, other_keys_field)


def _is_required(field: dataclasses.Field[Any]) -> bool:
    return field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING


def _is_null(node: yaml.Node) -> bool:
    return node.tag == "tag:yaml.org,2002:null"


def _is_unquoted_scalar(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style
