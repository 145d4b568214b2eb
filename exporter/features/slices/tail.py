"""Reads the tail: the entries that the fold job has not reached. With it, a reader is exact at once."""

from collections.abc import Callable

from exporter.features.slices.changes import OrderChanges, merge_entries
from exporter.features.slices.repository import SliceRepository


async def read_tail[T](
    repository: SliceRepository, channel: str, version: bytes, convert_page: Callable[[OrderChanges], T | None]
) -> list[T] | None:
    """Returns the converted pages, or None if the ledger no longer has `version` and must be read again."""
    converted_pages = []
    cursor = None
    while True:
        page = await repository.read_entries(channel, cursor)
        if page.version != version or page.is_reset:
            return None
        if page.members and (converted_page := convert_page(merge_entries(page.members))):
            converted_pages.append(converted_page)
        if not page.has_more:
            return converted_pages
        cursor = page.cursor
