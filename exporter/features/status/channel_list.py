"""Filters and paginates the rows of the channel list. No I/O."""

from collections import Counter
from typing import NamedTuple

from exporter.features.status.models import StatusRow

_PAGE_SIZE = 300
_MAX_SEARCH_TERMS = 10


class ChannelPage(NamedTuple):
    rows: list[StatusRow]
    offset: int  # the index of the first of `rows` among the matching channels
    previous_offset: int | None  # None on the first page
    next_offset: int | None  # None on the last page
    is_paginated: bool
    match_count: int
    # Both cover all channels, including those that do not match.
    channel_count: int
    caveat_counts: Counter[str]


def build_channel_page(all_rows: list[StatusRow], query: str, requested_offset: int) -> ChannelPage:
    """A row matches if its channel, owner, caveats or alert names contain every term of `query`."""
    matching_rows = all_rows
    for term in query.casefold().split()[:_MAX_SEARCH_TERMS]:
        matching_rows = [row for row in matching_rows if term in _build_search_text(row)]
    match_count = len(matching_rows)
    offset = min(requested_offset, max(match_count - 1, 0))
    end_offset = offset + _PAGE_SIZE
    return ChannelPage(
        rows=matching_rows[offset:end_offset],
        offset=offset,
        previous_offset=max(offset - _PAGE_SIZE, 0) if offset else None,
        next_offset=end_offset if end_offset < match_count else None,
        is_paginated=match_count > _PAGE_SIZE,
        match_count=match_count,
        channel_count=len(all_rows),
        caveat_counts=Counter(caveat for row in all_rows for caveat in row.caveats),
    )


def _build_search_text(row: StatusRow) -> str:
    alert_names = [incident.alert for incident in row.firing_incidents]
    return " ".join([row.status.channel, row.status.owner, *row.caveats, *alert_names]).casefold()
