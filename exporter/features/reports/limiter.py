"""Limits the memory and the Redis time that the reports of one server process use."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from exporter.domain.errors import PayrateError
from exporter.features.reports.models import Report, ReportQuery
from exporter.features.reports.service import ReportService


class TooManyReportsError(Exception):
    """The report may succeed once those in progress have finished."""


class ReportLimiter:
    """Bounds the reports in memory, and reads one at a time, so that reports do not starve ingestion of Redis."""

    def __init__(self, max_report_count: int, max_row_count: int) -> None:
        """`max_row_count` applies to the sum of all reports in progress."""
        self._max_report_count = max_report_count
        self._max_row_count = max_row_count
        self._read_lock = asyncio.Lock()
        self._report_count = 0
        self._row_count = 0

    @asynccontextmanager
    async def open_report(self, service: ReportService, query: ReportQuery) -> AsyncIterator[Report]:
        """The report counts against the limits until the block ends."""
        if self._report_count >= self._max_report_count:
            raise TooManyReportsError
        self._report_count += 1
        reserved_row_count = 0
        try:
            async with self._read_lock:
                selection = await service.select_series(query)
                reserved_row_count = self._reserve_rows(len(selection.stored_series_by_row))
                report = await service.read_selection(selection)
            yield report
        finally:
            self._report_count -= 1
            self._row_count -= reserved_row_count

    def _reserve_rows(self, row_count: int) -> int:
        if row_count > self._max_row_count:
            raise PayrateError(
                f"this report has {row_count:,} channels and subchannels, and the limit of /report is "
                f"{self._max_row_count:,}; choose an owner or a channel, or run `payrate report`"
            )
        if self._row_count + row_count > self._max_row_count:
            raise TooManyReportsError
        self._row_count += row_count
        return row_count
