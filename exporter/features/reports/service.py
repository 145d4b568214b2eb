"""Selects the series of a report, and reads their data from the repositories."""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

from exporter.config.schema import Config
from exporter.counting.coverage import CoverageRepository
from exporter.counting.ledger import LedgerRepository
from exporter.counting.models import Ledger, ReasonCount
from exporter.counting.reasons import ReasonRepository, mask_and_sort_reasons
from exporter.counting.registry import SeriesRepository
from exporter.domain.durations import DAY
from exporter.domain.errors import PayrateError
from exporter.domain.outcome_counts import sum_counts_by_time
from exporter.domain.outcomes import DECLINED, FAIL
from exporter.domain.periods import get_local_date
from exporter.domain.series import Series
from exporter.features.incidents.repository import IncidentRepository
from exporter.features.reports.builder import ReportBuilder
from exporter.features.reports.calendar import ReportCalendar
from exporter.features.reports.models import ChannelData, Report, ReportQuery
from exporter.features.reports.slice_reader import ReportSliceReader
from exporter.features.slices.ledger import SliceLedgerReader
from exporter.features.slices.models import SUBCHANNEL_DIMENSION
from exporter.features.slices.repository import SliceRepository
from exporter.storage.clock import Clock
from exporter.storage.context import StorageContext

_MAX_QUOTED_NAME_LENGTH = 100
_UNIX_EPOCH = 0


class SeriesSelection(NamedTuple):
    """The scope of a report, which gives its size before any ledger is read."""

    calendar: ReportCalendar
    # Sorted, so a channel precedes its subchannels. Several stored series can have the same masked name.
    stored_series_by_row: dict[Series, list[Series]]
    required_channels: set[str]  # These have a row even with no orders.
    dimension: str | None

    @property
    def stored_series(self) -> list[Series]:
        return [series for row_series in self.stored_series_by_row.values() for series in row_series]


@dataclass(frozen=True, kw_only=True)
class ReportService:
    series_repository: SeriesRepository
    ledger_repository: LedgerRepository
    reason_repository: ReasonRepository
    coverage_repository: CoverageRepository
    incident_repository: IncidentRepository
    slice_reader: ReportSliceReader
    clock: Clock
    config: Config

    async def get_today(self) -> date:
        return get_local_date(await self.clock.get_time(), self.config.timezone)

    async def read_report(self, query: ReportQuery) -> Report:
        return await self.read_selection(await self.select_series(query))

    async def select_series(self, query: ReportQuery) -> SeriesSelection:
        """Raises PayrateError if `query` names an unknown owner or channel."""
        config = self.config
        calendar = ReportCalendar(query.period, config.timezone, await self.clock.get_time())
        _validate_owner(config, query.owner)
        _validate_dimension(config, query.dimension)
        # A channel that the query names has a row, however long it has been inactive.
        active_since = _UNIX_EPOCH if query.channels else calendar.earliest_time - DAY
        stored_series = await self.series_repository.list_series_since(active_since)
        stored_series_by_row = self.series_repository.group_by_mask(stored_series)
        if unknown_channels := set(query.channels).difference(series.channel for series in stored_series_by_row):
            name = min(unknown_channels)[:_MAX_QUOTED_NAME_LENGTH]
            raise PayrateError(f"no channel is named {name!r}; names are exact, letter case included")
        selected_series = {
            series: row_series
            for series, row_series in stored_series_by_row.items()
            if _is_channel_selected(config, query, series.channel)
        }
        return SeriesSelection(calendar, selected_series, {*query.channels, *config.channels}, query.dimension)

    async def read_selection(self, selection: SeriesSelection) -> Report:
        calendar = selection.calendar
        stored_channels = {series.channel for series in selection.stored_series}
        incidents = await self.incident_repository.list_incidents(
            stored_channels, calendar.start_time, calendar.end_time, limit=self.config.limits.incidents
        )
        builder = ReportBuilder(calendar, self.config, await self.coverage_repository.read_covered_hours(), incidents)
        # The builder has summarized the incidents, so they need not stay in memory while the ledgers are read.
        del incidents
        async for series, ledger in self._read_row_ledgers(selection):
            if series.subchannel:
                builder.add_subchannel(series, ledger)
            else:
                channel_data = await self._read_channel_data(selection.stored_series_by_row[series], calendar)
                builder.add_channel(series, ledger, channel_data)
        report = builder.build_report(selection.required_channels)
        return await self.slice_reader.add_slices(report, calendar, selection.dimension)

    async def _read_row_ledgers(self, selection: SeriesSelection) -> AsyncIterator[tuple[Series, Ledger]]:
        """Yields the ledger of each row, which is the sum of the ledgers of its stored series."""
        calendar = selection.calendar
        ledgers = self.ledger_repository.read_ledgers(
            selection.stored_series, calendar.earliest_time, calendar.end_time
        )
        async with aclosing(ledgers):
            for series, row_series in selection.stored_series_by_row.items():
                row_ledger = await anext(ledgers)
                for _ in row_series[1:]:
                    row_ledger = _merge_ledgers(row_ledger, await anext(ledgers))
                yield series, row_ledger

    async def _read_channel_data(self, stored_series: list[Series], calendar: ReportCalendar) -> ChannelData:
        too_old_counts: Counter[int] = Counter()
        for series in stored_series:
            too_old_counts.update(await self.ledger_repository.read_too_old_counts(series.channel))
        return ChannelData(
            failure_reasons=await self._read_reasons(stored_series, calendar, FAIL),
            decline_reasons=await self._read_reasons(stored_series, calendar, DECLINED),
            too_old_counts_by_hour={
                hour: count for hour, count in too_old_counts.items() if calendar.start_time <= hour < calendar.end_time
            },
        )

    async def _read_reasons(
        self, stored_series: list[Series], calendar: ReportCalendar, outcome_index: int
    ) -> list[ReasonCount]:
        reason_counts = []
        for series in stored_series:
            reason_counts += await self.reason_repository.read_days(
                series.channel, calendar.start_time, calendar.end_time, outcome_index
            )
        return mask_and_sort_reasons(self.config, [(entry.reason, entry.count) for entry in reason_counts])


def build_report_service(storage: StorageContext) -> ReportService:
    return ReportService(
        series_repository=SeriesRepository(storage),
        ledger_repository=LedgerRepository(storage),
        reason_repository=ReasonRepository(storage),
        coverage_repository=CoverageRepository(storage),
        incident_repository=IncidentRepository(storage),
        slice_reader=ReportSliceReader(
            SliceLedgerReader(SliceRepository(storage), storage.config.timezone), storage.config.amounts
        ),
        clock=storage.clock,
        config=storage.config,
    )


def _validate_owner(config: Config, owner: str | None) -> None:
    owners = list(config.owners) or [config.fallback_owner]
    if owner is not None and owner not in owners:
        raise PayrateError(f"{owner[:_MAX_QUOTED_NAME_LENGTH]!r} is not an owner; the owners are {', '.join(owners)}")


def _validate_dimension(config: Config, dimension: str | None) -> None:
    if dimension == SUBCHANNEL_DIMENSION:
        raise PayrateError("every report has a row for each subchannel; choose another dimension, or none")
    if dimension is not None and dimension not in config.dimensions:
        names = ", ".join(config.dimensions) or "none"
        raise PayrateError(f"{dimension[:_MAX_QUOTED_NAME_LENGTH]!r} is not under `dimensions`; the config has {names}")


def _is_channel_selected(config: Config, query: ReportQuery, channel: str) -> bool:
    if query.channels and channel not in query.channels:
        return False
    return query.owner is None or query.owner == config.get_channel_owner(channel)


def _merge_ledgers(first: Ledger, second: Ledger) -> Ledger:
    return Ledger(
        sum_counts_by_time([first.hours, second.hours]),
        sum_counts_by_time([first.days, second.days]),
        sorted({*first.imported_ranges, *second.imported_ranges}),
    )
