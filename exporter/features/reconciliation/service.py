"""Compares one day of the ledger with a reference file, records the drift, and repairs the ledger."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from datetime import date

from exporter.config.schema import Config
from exporter.counting.ledger import LedgerRepository
from exporter.counting.registry import SeriesRepository
from exporter.domain.durations import DAY, HOUR
from exporter.domain.errors import PayrateError
from exporter.domain.outcome_counts import ZERO_COUNTS, sum_counts, sum_counts_by_time
from exporter.domain.outcomes import FAIL, SUCCESS
from exporter.domain.periods import get_local_date, select_period
from exporter.domain.series import Series
from exporter.features.history.archive import HistoryArchiver
from exporter.features.history.models import HourlyCounts
from exporter.features.history.reader import HistoryFileReader
from exporter.features.history.repository import HistoryRepository
from exporter.features.reconciliation.gaps import compute_drift, find_gaps
from exporter.features.reconciliation.guards import find_refusal
from exporter.features.reconciliation.models import ZERO_TOLERANCE, Comparison, ComparisonScope, ReconciliationRequest
from exporter.features.reconciliation.repair import build_cleared_entries, build_repaired_entries, split_ambiguous_hours
from exporter.features.reconciliation.repository import DriftRepository
from exporter.features.reconciliation.scope import determine_scope, select_reference_counts
from exporter.storage.clock import Clock
from exporter.storage.context import StorageContext


@dataclass(frozen=True, kw_only=True)
class ReconciliationService:
    file_reader: HistoryFileReader
    history_repository: HistoryRepository
    ledger_repository: LedgerRepository
    archiver: HistoryArchiver
    series_repository: SeriesRepository
    drift_repository: DriftRepository
    clock: Clock
    config: Config

    async def reconcile_day(self, request: ReconciliationRequest) -> Comparison:
        now = await self.clock.get_time()
        comparison = await self._read_comparison(request, now)
        comparison.gaps = find_gaps(comparison, request.tolerance)
        if not request.force:
            comparison.refusal = find_refusal(comparison, is_repair=request.repair)
        if comparison.refusal:
            return comparison
        if request.repair:
            comparison.changes = find_gaps(comparison, ZERO_TOLERANCE)
        if request.dry_run or comparison.scope.is_provisional:
            return comparison
        if request.repair:
            await self._repair_ledger(comparison, now)
            comparison.is_repaired = True
        await self.drift_repository.record_drift(comparison.scope.day, compute_drift(comparison))
        return comparison

    async def _read_comparison(self, request: ReconciliationRequest, now: int) -> Comparison:
        requested_day = self._parse_requested_day(request.day_text, now)
        async with self.file_reader.open_counts(
            request.path, request.encoding, request.source_name, now, requested_day
        ) as file_counts:
            scope = determine_scope(file_counts, request, requested_day, self.config, now)
            reference_counts = select_reference_counts(file_counts, scope)
        stored_counts = await self._read_ledger(scope, reference_counts.keys(), now)
        comparison = Comparison(scope=scope, error_summary=file_counts.error_summary)
        _match_series(comparison, reference_counts, stored_counts, self.series_repository.group_by_mask(stored_counts))
        split_ambiguous_hours(comparison, file_counts.ambiguous_hours)
        return comparison

    def _parse_requested_day(self, day_text: str | None, now: int) -> date | None:
        if day_text is None:
            return None
        return select_period(get_local_date(now, self.config.timezone), day_text).first

    async def _read_ledger(
        self, scope: ComparisonScope, file_series: Collection[Series], now: int
    ) -> dict[Series, HourlyCounts]:
        """Returns the entries within `scope`, for `file_series` and for every series that was active then."""
        registered_series = await self.series_repository.list_series_since(scope.start_times[0] - DAY)
        all_series = sorted({*file_series, *registered_series})
        if scope.is_rolled_up:
            await self.archiver.archive_series(all_series, now)
        # A day with a daylight saving transition can be one hour shorter.
        end_time = scope.start_times[-1] + (DAY - HOUR if scope.is_rolled_up else HOUR)
        stored_counts = {}
        async with aclosing(self.ledger_repository.read_ledgers(all_series, scope.start_times[0], end_time)) as ledgers:
            for series in all_series:
                ledger = await anext(ledgers)
                entries = ledger.days if scope.is_rolled_up else ledger.hours
                stored_counts[series] = {time: list(entries[time]) for time in scope.start_times if time in entries}
                # A repair would count the orders of entries on another time zone's boundaries twice.
                if len(entries) > len(stored_counts[series]) and series in file_series:
                    raise PayrateError(
                        f"the ledger counted {scope.day} under another `timezone`; use a config with that one"
                    )
        return stored_counts

    async def _repair_ledger(self, comparison: Comparison, now: int) -> None:
        scope = comparison.scope
        repaired_entries = build_repaired_entries(comparison)
        # Registering a series exports it again, so only those that a report of this day would not find are registered.
        registered_series = await self.series_repository.list_series_since(scope.start_times[0] - 1)
        refused_series = await self.series_repository.register_series(None, repaired_entries.keys() - registered_series)
        if refused_series:
            raise PayrateError(f"nothing was repaired: {len(refused_series)} of the file's series exceed limits.series")

        # An hour with only its successes restored would enter the baseline with a ratio of 100%.
        is_complete = {SUCCESS, FAIL}.issubset(scope.outcome_indexes)
        all_entries = repaired_entries | build_cleared_entries(comparison)
        if scope.is_rolled_up:
            for series, entries in all_entries.items():
                await self._repair_day(series, scope, entries[scope.day_start])
        else:
            await self._repair_hours(all_entries, scope, now, is_complete=is_complete and scope.is_hourly)
        if is_complete:
            hours = range(scope.day_start, scope.day_end, HOUR) if scope.is_rolled_up else scope.start_times
            await self.history_repository.record_imported_ranges(repaired_entries, hours, now)

    async def _repair_hours(
        self, all_entries: Mapping[Series, HourlyCounts], scope: ComparisonScope, now: int, *, is_complete: bool
    ) -> None:
        first_reachable_hour = await self.history_repository.read_first_reachable_hour(now)
        async for batch in self.history_repository.read_histories(all_entries, first_reachable_hour):
            for history in batch:
                for hour, counts in all_entries[history.series].items():
                    history.repair_hour(hour, counts, scope.outcome_indexes, is_complete=is_complete)
            await self.history_repository.write_changes(batch)

    async def _repair_day(self, series: Series, scope: ComparisonScope, reference_counts: list[int]) -> None:
        ledger, _ = await self.ledger_repository.read_stored_ledger(series, scope.day_start, scope.day_start + 1)
        counts = list(ledger.days.get(scope.day_start, ZERO_COUNTS))
        for index in scope.outcome_indexes:
            counts[index] = reference_counts[index]
        await self.history_repository.replace_days(series, {scope.day_start: counts})


def _match_series(
    comparison: Comparison,
    reference_counts: Mapping[Series, HourlyCounts],
    stored_counts: Mapping[Series, HourlyCounts],
    series_by_mask: Mapping[Series, list[Series]],
) -> None:
    """Adds each masked series to `comparison`, with its counts from both sides or as uncompared."""
    file_channels = {series.channel for series in reference_counts}
    itemized_channels = _find_itemized_channels(reference_counts)
    for series, stored_series_list in series_by_mask.items():
        ledger_hours = sum_counts_by_time(stored_counts[stored_series] for stored_series in stored_series_list)
        comparison.unmasked_series[series] = [
            stored_series
            for stored_series in stored_series_list
            if stored_series != series and stored_counts[stored_series]
        ]
        if series in reference_counts or (ledger_hours and series.channel in itemized_channels):
            comparison.ledger_counts[series] = ledger_hours
            comparison.reference_counts[series] = reference_counts.get(series, {})
        elif ledger_hours and (series.channel in file_channels or not series.subchannel):
            comparison.uncompared_series.append(series)


def _find_itemized_channels(reference_counts: Mapping[Series, HourlyCounts]) -> set[str]:
    """Returns the channels whose subchannels in the file add up to their total, so that no other one had orders."""
    subchannel_rows: dict[str, list[list[int]]] = defaultdict(list)
    for series, hourly_counts in reference_counts.items():
        if series.subchannel:
            subchannel_rows[series.channel] += hourly_counts.values()
    return {
        channel
        for channel, rows in subchannel_rows.items()
        if rows and sum_counts(rows) == sum_counts(reference_counts[Series(channel)].values())
    }


async def reconcile_ledger(storage: StorageContext, request: ReconciliationRequest) -> Comparison:
    """The entry point of `payrate reconcile`."""
    service = ReconciliationService(
        file_reader=HistoryFileReader(storage.config),
        history_repository=HistoryRepository(storage),
        ledger_repository=LedgerRepository(storage),
        archiver=HistoryArchiver(storage),
        series_repository=SeriesRepository(storage),
        drift_repository=DriftRepository(storage),
        clock=storage.clock,
        config=storage.config,
    )
    return await service.reconcile_day(request)
