"""Detects a file's format and field names from the start of its text."""

import csv
import re
from collections.abc import Callable, Collection
from enum import Enum, auto
from itertools import product
from typing import NamedTuple

from exporter.ingest.decoding import LENIENT_JSON_DECODER
from exporter.ingest.files.text_reader import TextReader

type NameNormalizer = Callable[[str], str]

_DELIMITERS = ",;\t|"
# Exports often have title lines above the header.
_MAX_HEADER_LINE_NUMBER = 50
# A line of JSON that is parsed as CSV can contain one expected name.
_MIN_MATCHES_TO_EXCLUDE_JSON = 2
# A title line can contain two expected names.
_MIN_MATCHES_TO_CONFIRM_HEADER = 3
# UTF-16 without a byte order mark decodes as UTF-8, with a NUL beside each ASCII character.
_NUL_SAMPLE_LENGTH = 100
_MAX_NUL_COUNT = 5
_EXAMPLE_NAME_COUNT = 4
_MULTILINE_JSON_START = re.compile(r"\s*(?:\[(?=\s*[{\]])|(?=\{[ \t]*\n))")
_JSON_LINE_START = re.compile(r'^[ \t]*(?P<object>\{\s*")', re.MULTILINE)


class FileFormat(Enum):
    CSV = auto()
    JSON_LINES = auto()
    MULTILINE_JSON = auto()  # an array, or a sequence of objects that span several lines each


class CsvHeader(NamedTuple):
    line_number: int
    delimiter: str
    field_names: list[str]  # normalized
    match_count: int  # the number of distinct expected names among `field_names`


class FormatDetection(NamedTuple):
    file_format: FileFormat
    field_names: list[str]  # normalized; from the CSV header or the first JSON object
    csv_header: CsvHeader | None
    is_conclusive: bool  # False if a longer prefix could change the result


def detect_format(text: TextReader, expected_names: Collection[str], normalize_name: NameNormalizer) -> FormatDetection:
    """Reads no more of `text` than necessary, since a pipe may block. A CSV result always has a `csv_header`."""
    detection = _analyze_prefix(text.prefix, expected_names, normalize_name)
    while not detection.is_conclusive and text.extend_prefix():
        detection = _analyze_prefix(text.prefix, expected_names, normalize_name)
    if not text.prefix.strip():
        raise text.make_error("the file is empty")
    if detection.file_format is FileFormat.CSV:
        _validate_csv_header(text, detection.csv_header, expected_names)
    return detection


def _analyze_prefix(prefix: str, expected_names: Collection[str], normalize_name: NameNormalizer) -> FormatDetection:
    if _MULTILINE_JSON_START.match(prefix):
        return _analyze_json_prefix(prefix, FileFormat.MULTILINE_JSON, normalize_name)
    if prefix.lstrip().startswith("{"):
        return _analyze_json_prefix(prefix, FileFormat.JSON_LINES, normalize_name)

    header = _find_csv_header(prefix, expected_names, normalize_name)
    match_count = header.match_count if header else 0
    if match_count < _MIN_MATCHES_TO_EXCLUDE_JSON and _JSON_LINE_START.search(prefix):
        return _analyze_json_prefix(prefix, FileFormat.JSON_LINES, normalize_name)

    required_line_count = _MAX_HEADER_LINE_NUMBER
    if header and match_count >= _MIN_MATCHES_TO_CONFIRM_HEADER:
        required_line_count = header.line_number
    field_names = header.field_names if header else []
    return FormatDetection(FileFormat.CSV, field_names, header, is_conclusive=prefix.count("\n") >= required_line_count)


def _analyze_json_prefix(prefix: str, file_format: FileFormat, normalize_name: NameNormalizer) -> FormatDetection:
    field_names = [normalize_name(key) for key in _parse_first_object_keys(prefix)]
    has_complete_line = file_format is FileFormat.JSON_LINES and "}\n" in prefix
    return FormatDetection(file_format, field_names, None, is_conclusive=bool(field_names) or has_complete_line)


def _parse_first_object_keys(prefix: str) -> list[str]:
    """Returns no keys if the first object is malformed or incomplete."""
    # The opening bracket of an array is replaced with a space, which preserves offsets.
    match = _JSON_LINE_START.search(prefix.replace("[", " ", 1))
    if match is None:
        return []
    try:
        first_object, _ = LENIENT_JSON_DECODER.raw_decode(prefix[match.start("object") :])
    except ValueError, RecursionError:
        return []
    return list(first_object)


def _find_csv_header(prefix: str, expected_names: Collection[str], normalize_name: NameNormalizer) -> CsvHeader | None:
    """Returns the first combination of line and delimiter with the most expected names, or None if none has any."""
    lines = prefix.split("\n", _MAX_HEADER_LINE_NUMBER)[:_MAX_HEADER_LINE_NUMBER]
    candidates = []
    for (line_number, line), delimiter in product(enumerate(lines, 1), _DELIMITERS):
        try:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            continue
        field_names = [normalize_name(cell) for cell in cells]
        if match_count := len(set(field_names).intersection(expected_names)):
            candidates.append(CsvHeader(line_number, delimiter, field_names, match_count))
    return max(candidates, key=lambda header: header.match_count, default=None)


def _validate_csv_header(text: TextReader, header: CsvHeader | None, expected_names: Collection[str]) -> None:
    if text.prefix[:_NUL_SAMPLE_LENGTH].count("\0") > _MAX_NUL_COUNT:
        raise text.make_error(f"this is not {text.encoding} text; try --encoding utf-16-le")
    if header is None:
        examples = ", ".join(list(expected_names)[:_EXAMPLE_NAME_COUNT])
        raise text.make_error(
            f"found neither JSON nor a header in the first {_MAX_HEADER_LINE_NUMBER} lines; "
            f"a header names columns such as {examples}"
        )
    for name in header.field_names:
        if name in expected_names and header.field_names.count(name) > 1:
            raise text.make_error(f"two columns are named {name}; keep one", header.line_number)
