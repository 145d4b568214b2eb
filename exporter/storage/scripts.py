"""Loads the Lua scripts, and describes one call of a script."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

_INCLUDE_DIRECTIVE = re.compile(rb"(?m)^-- include (\w+)$")


class ScriptCall(NamedTuple):
    """Built by the typed wrapper of `script_name`, in the `scripts.py` of the package that owns the script."""

    script_name: str
    keys: Sequence[str]
    arguments: Mapping[str, Any]
    now: int | None = None  # replaces the clock's time for this call
    is_binary: bool = False  # the arguments are sent as MessagePack, not JSON, and the reply's strings are bytes


class Script(NamedTuple):
    sha1: str
    source: bytes


@cache
def load_script(script_name: str) -> Script:
    """Replaces each line `-- include NAME` with lua/includes/NAME.lua."""
    lua_directory = files(__package__) / "lua"

    def read_include(directive: re.Match[bytes]) -> bytes:
        return (lua_directory / "includes" / f"{directive[1].decode()}.lua").read_bytes()

    source = _INCLUDE_DIRECTIVE.sub(read_include, (lua_directory / f"{script_name}.lua").read_bytes())
    return Script(hashlib.sha1(source, usedforsecurity=False).hexdigest(), source)
