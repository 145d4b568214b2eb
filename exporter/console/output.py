"""Prints results to standard output: styled on a terminal, and as plain text elsewhere."""

import sys
import unicodedata
from collections.abc import Iterable, Sequence

import msgspec
lazy from rich import box
lazy from rich.console import Console
lazy from rich.table import Table
lazy from rich.text import Text

from exporter.domain.escaping import escape_control_characters

_COLUMN_SEPARATOR = "  "
# rich needs about a millisecond per row, so longer tables are printed as plain text on a terminal too.
_MAX_STYLED_ROWS = 500


class NumericHeading(str):
    """The heading of a column that is aligned to the right."""


def print_json(value: object) -> None:
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(value), indent=2) + b"\n")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Escapes control characters in `rows`. A cell is never wrapped or truncated, so that ids can be copied."""
    header = [heading.upper() for heading in headings]
    body = [[escape_control_characters(cell) for cell in row] for row in rows]
    column_widths = [max(map(_measure_width, column)) for column in zip(header, *body, strict=True)]
    if sys.stdout.isatty() and len(body) <= _MAX_STYLED_ROWS:
        console = Console()
        if sum(column_widths) + len(_COLUMN_SEPARATOR) * len(headings) <= console.width:
            console.print(_build_styled_table(headings, body))
            return
    for row in (header, *body):
        print(_format_plain_row(headings, column_widths, row))


def _measure_width(text: str) -> int:
    """Returns the number of terminal cells that `text` occupies."""
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)


def _format_plain_row(headings: Sequence[str], column_widths: Sequence[int], row: Sequence[str]) -> str:
    padded_cells = []
    for heading, column_width, cell in zip(headings, column_widths, row, strict=True):
        padding = " " * (column_width - _measure_width(cell))
        padded_cells.append(padding + cell if isinstance(heading, NumericHeading) else cell + padding)
    return _COLUMN_SEPARATOR.join(padded_cells).rstrip()


def _build_styled_table(headings: Sequence[str], body: Iterable[Sequence[str]]) -> Table:
    """Every cell is a Text, because rich would parse markup and emoji codes in a str."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for heading in headings:
        is_numeric = isinstance(heading, NumericHeading)
        table.add_column(Text(heading.upper()), justify="right" if is_numeric else "left", overflow="fold")
    for row in body:
        table.add_row(*(Text(cell) for cell in row))
    return table
