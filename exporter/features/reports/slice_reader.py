"""Adds the amounts, and the orders by dimension value, to the channels of a report."""

from dataclasses import dataclass, replace

import msgspec

from exporter.config.amounts import Amounts
from exporter.features.reports.calendar import ReportCalendar
from exporter.features.reports.models import Report, ReportRow
from exporter.features.reports.slices import summarize_amounts, summarize_dimension
from exporter.features.slices.ledger import SliceLedgerReader


@dataclass(frozen=True)
class ReportSliceReader:
    ledger_reader: SliceLedgerReader
    amounts: Amounts | None

    async def add_slices(self, report: Report, calendar: ReportCalendar, dimension: str | None) -> Report:
        sections = [
            section._replace(channel_row=await self._add_to_row(section.channel_row, calendar, dimension))
            for section in report.sections
        ]
        return replace(report, sections=sections, dimension=dimension)

    async def _add_to_row(self, row: ReportRow, calendar: ReportCalendar, dimension: str | None) -> ReportRow:
        time_range = calendar.start_time, calendar.end_time
        if self.amounts:
            sums_by_currency = await self.ledger_reader.read_amounts(row.channel, *time_range)
            amount_summary = summarize_amounts(self.amounts, sums_by_currency, row.order_count)
            row = msgspec.structs.replace(row, amounts=amount_summary)
        if dimension:
            counts_by_value = await self.ledger_reader.read_value_counts(row.channel, dimension, *time_range)
            dimension_summary = summarize_dimension(dimension, counts_by_value, list(row.counts_by_outcome.values()))
            row = msgspec.structs.replace(row, dimension_summary=dimension_summary)
        return row
