"""Parses numbers and amounts as people and spreadsheets write them, and rejects those that have two readings.

The message of each ValueError follows the name of the field, and never quotes the value.
"""

import re
import unicodedata
from decimal import Decimal

_PLAIN_NUMBER = re.compile(r"[0-9]+(?:[.,][0-9]*)?|[.,][0-9]+")
_SCIENTIFIC_NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)?[eE]-?[0-9]{1,2}")
# The separator may be a decimal separator or a thousands separator.
_AMBIGUOUS_NUMBER = re.compile(r"[1-9][0-9]{0,2}(?P<separator>[.,])[0-9]{3}")
# Groups of three digits, or the Indian groups of two before the last three. The decimal separator is another character.
_GROUPED_NUMBER = re.compile(
    r"""(?P<integer>[1-9][0-9]{0,2}(?P<separator>[.,' ’])(?:(?:[0-9]{3}(?P=separator))*|(?<=,)(?:[0-9]{2},)+)[0-9]{3})
    (?:(?!(?P=separator))[.,](?P<fraction>[0-9]+))?""",
    re.VERBOSE,
)
_NUMBER_WITH_UNIT = re.compile(r"(?P<prefix>[^0-9.,]*+(?:(?<=R[sp])\. *+)?+)(?P<number>.*[0-9])(?P<suffix>[^0-9]*)")
_NEGATIVE_MARKERS = frozenset("-−–(")


def split_unit(text: str) -> tuple[str, str]:
    """Returns the number and the upper-case text before or after it: `12,50 eur` gives `12,50` and `EUR`."""
    # A spreadsheet's leading apostrophe marks a cell as text.
    match = _NUMBER_WITH_UNIT.fullmatch(unicodedata.normalize("NFKC", text).strip().removeprefix("'"))
    if not match:
        raise ValueError("is not a number")
    prefix = match["prefix"].strip(" +.")
    suffix = match["suffix"].strip(" .")
    if not _NEGATIVE_MARKERS.isdisjoint(prefix) or suffix == "-":
        raise ValueError("is negative")
    # In `kr.50`, the point may belong to the sign.
    if prefix and (suffix or (prefix[-1].isalpha() and not match["number"][0].isdigit())):
        raise ValueError("is not a number")
    return match["number"], (prefix or suffix).upper()


def parse_written_number(text: str, *, is_point_ambiguous: bool) -> Decimal:
    """`1,234` is always ambiguous, and `1.234` is if `is_point_ambiguous`.

    `1.23E+11` is not accepted, because a spreadsheet writes it for a number that it has rounded.
    """
    if (match := _AMBIGUOUS_NUMBER.fullmatch(text)) and (is_point_ambiguous or match["separator"] == ","):
        raise ValueError(f"is ambiguous: {match['separator']!r} may separate decimals or thousands")
    if _PLAIN_NUMBER.fullmatch(text) or _SCIENTIFIC_NUMBER.fullmatch(text):
        return Decimal(text.replace(",", "."))
    if match := _GROUPED_NUMBER.fullmatch(text):
        return Decimal(f"{re.sub('[^0-9]', '', match['integer'])}.{match['fraction'] or ''}")
    raise ValueError("is not a number")
