"""Markdown output."""

from collections import Counter
from collections.abc import Iterable, Sequence
from math import inf, isfinite
from statistics import median


def print_table(title: str, header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n### {title}\n")
    for cells in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def format_median_delay(delays: Iterable[int | None], unit_seconds: int = 1) -> str:
    """None is a run without a page. The result is a dash if those are half of the runs or more."""
    median_seconds = median(inf if delay is None else delay for delay in delays)
    return f"{median_seconds / unit_seconds:.0f}" if isfinite(median_seconds) else "-"


def format_name_counts(names: Iterable[str]) -> str:
    return ", ".join(f"{name} {count}" for name, count in Counter(names).most_common()) or "-"
