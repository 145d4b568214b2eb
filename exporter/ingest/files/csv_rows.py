"""Reads the rows of a CSV file in batches. A batch ends before any read that could block."""

import csv
import io
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from operator import itemgetter
from typing import Any, NamedTuple

from exporter.domain.events import InvalidEvent
from exporter.ingest.files.text_reader import TextReader

_MAX_BATCH_SIZE = 5000


class RowBatch(NamedTuple):
    line_numbers: Sequence[int]  # the first line of each row
    rows: Sequence[list[str]]  # all have the header's length
    errors: dict[int, InvalidEvent]  # by row index; the cells of these rows are empty

    def get_column(self, index: int) -> list[str]:
        """Returns the stripped cells. Nested `map` calls keep the loop over the rows in C."""
        return list(map(str.strip, map(itemgetter(index), self.rows)))


def read_csv_rows(text: TextReader, header_line_number: int, delimiter: str) -> Iterator[RowBatch]:
    """Skips title lines, empty rows and header rows."""
    header: list[str] = []
    for line_numbers, rows in _parse_rows(text, header_line_number, delimiter):
        if not header and rows:
            if isinstance(rows[0], InvalidEvent):
                raise text.make_error(rows[0].error, header_line_number)
            header = [cell.strip() for cell in rows[0]]
        batch = RowBatch(line_numbers, rows, {})
        yield batch if _is_normalized(batch, header) else _normalize_rows(batch, header, delimiter)


def _parse_rows(text: TextReader, header_line_number: int, delimiter: str) -> Iterator[tuple[list[int], list[Any]]]:
    """Yields (line numbers, rows), starting with the header. A row is a list of raw cells, or an error."""
    lines = chain.from_iterable(io.StringIO(block + "\n") for _, block in text.read_line_blocks())
    reader = csv.reader(
        islice(lines, header_line_number - 1, None), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    line_numbers: list[int] = []
    rows: list[list[str] | InvalidEvent] = []
    line_number = header_line_number
    while True:
        try:
            rows.append(next(reader))
        except StopIteration:
            yield line_numbers, rows
            return
        except csv.Error as error:
            # An unterminated quote consumes the following lines, so the row boundaries after it are unknown.
            spans_several_lines = header_line_number + reader.line_num > line_number + 1
            if spans_several_lines:
                yield line_numbers, rows
                message = f"a quote on this line is not closed where it should be: {error}"
                raise text.make_error(message, line_number) from None
            rows.append(InvalidEvent(f"not valid CSV: {error}"))
        line_numbers.append(line_number)
        line_number = header_line_number + reader.line_num
        # A line after `text.line_count` is not buffered yet, and reading it could block.
        if line_number > text.line_count or len(rows) == _MAX_BATCH_SIZE:
            yield line_numbers, rows
            line_numbers = []
            rows = []


def _is_normalized(batch: RowBatch, header: list[str]) -> bool:
    """Checks the whole batch with set operations, so that most batches skip the loop in `_normalize_rows`."""
    if set(map(type, batch.rows)) != {list} or set(map(len, batch.rows)) != {len(header)}:
        return False
    # The first cell is enough to rule out both an empty row and a header row.
    return {"", header[0]}.isdisjoint(batch.get_column(0))


def _normalize_rows(batch: RowBatch, header: list[str], delimiter: str) -> RowBatch:
    """Drops empty rows and header rows, pads short rows, and records an error for each malformed row."""
    column_count = len(header)
    line_numbers: list[int] = []
    rows: list[list[str]] = []
    errors = {}
    for line_number, row in zip(batch.line_numbers, batch.rows, strict=True):
        if isinstance(row, InvalidEvent):
            errors[len(rows)] = row
            cells = []
        else:
            cells = list(map(str.strip, row))
            if cells == header or not any(cells):  # concatenated files repeat their header
                continue
        if any(cells[column_count:]):
            message = f"{len(cells)} cells under {column_count} columns; quote text that holds {delimiter!r}"
            errors[len(rows)] = InvalidEvent(message)
            cells = []
        if len(cells) != column_count:
            cells = (cells + [""] * column_count)[:column_count]
        line_numbers.append(line_number)
        rows.append(cells)
    return RowBatch(line_numbers, rows, errors)
