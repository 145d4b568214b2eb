"""Formats `--help` as two columns of plain text."""

import sys
import textwrap
from collections.abc import Iterable
lazy import shutil

lazy from cyclopts.help import HelpEntry, HelpPanel
lazy from rich.console import Console, ConsoleOptions

_INDENT = " " * 4
_DESCRIPTION_INDENT = " " * 26
_MIN_LINE_LENGTH = 60
_UNWRAPPED_LINE_LENGTH = 1000


def print_help_section(title: str, entries: Iterable[tuple[str, str]]) -> None:
    """Prints each label and description in `entries`. Lines are wrapped only on a terminal."""
    line_length = _UNWRAPPED_LINE_LENGTH
    if sys.stdout.isatty():
        line_length = max(shutil.get_terminal_size().columns, _MIN_LINE_LENGTH)
    print(f"{title}:")
    for label, description in entries:
        prefix = f"{_INDENT}{label}  ".ljust(len(_DESCRIPTION_INDENT))
        if len(prefix) > len(_DESCRIPTION_INDENT):
            print(prefix.rstrip())
            prefix = _DESCRIPTION_INDENT
        print(textwrap.fill(description, line_length, initial_indent=prefix, subsequent_indent=_DESCRIPTION_INDENT))
    print()


class HelpFormatter:
    """Replaces cyclopts's default formatter, which draws boxes in piped output too."""

    def __call__(self, console: Console, options: ConsoleOptions, panel: HelpPanel) -> None:
        entries = [
            (", ".join(entry.display_labels_with_metavar), _describe_entry(console, options, entry))
            for entry in panel.entries
        ]
        if entries:
            print_help_section(str(panel.title), entries)

    def render_usage(self, _console: Console, _options: ConsoleOptions, usage: object) -> None:
        print(f"Usage: {usage}")


def _describe_entry(console: Console, options: ConsoleOptions, entry: HelpEntry) -> str:
    segments = console.render(entry.description or "", options.update(width=_UNWRAPPED_LINE_LENGTH))
    description = "".join(segment.text for segment in segments).strip()
    if entry.env_var:
        description += f" [{', '.join(entry.env_var)}]"
    if entry.default is not None:
        description += f" [default: {entry.default}]"
    if entry.required:
        description += " [required]"
    return description
