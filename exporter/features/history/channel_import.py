"""Writes one channel of a file to the ledger, for `learn`."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import chain

from exporter.counting.ledger import LedgerRepository
from exporter.counting.reasons import limit_reasons
from exporter.domain.durations import HOUR
from exporter.domain.outcome_counts import ZERO_COUNTS
from exporter.domain.outcomes import OUTCOMES_WITH_REASONS
from exporter.domain.series import Series
from exporter.features.history.file_extent import FileExtent
from exporter.features.history.models import FileHour, FilePart, sum_file_hours
from exporter.features.history.repository import HistoryRepository
from exporter.features.history.series_history import SeriesHistory
from exporter.features.slices.imported_tables import ImportedTableWriter


class HourStatus(Enum):
    IMPORTED = auto()
    LIVE = auto()  # not changed: it was repaired, or live events counted as many orders
    KEPT = auto()  # not changed: an earlier file had more of it


@dataclass(frozen=True, kw_only=True)
class ChannelImporter:
    history_repository: HistoryRepository
    ledger_repository: LedgerRepository
    table_writer: ImportedTableWriter
    extent: FileExtent
    listed_outcomes: Collection[int]
    ambiguous_hours: Collection[tuple[int, int]]
    series_by_mask: Mapping[Series, list[Series]]  # every registered series
    max_reasons: int
    first_reachable_hour: int
    now: int

    async def import_channel(
        self, channel: str, file_hours: Mapping[int, FileHour], subchannels: Collection[str]
    ) -> Counter[HourStatus]:
        """Imports only `subchannels`. Returns how many of `file_hours` have each status."""
        history = await self._read_history(Series(channel))
        unmasked_histories = await self._read_unmasked_histories(channel)
        live_hours = self._find_unchangeable_hours(history, chain.from_iterable(unmasked_histories.values()))
        parts_by_hour, statuses = await self._merge_with_earlier_files(history, file_hours, live_hours)
        for hour, parts in list(parts_by_hour.items()):
            if await self._has_as_many_live_orders(history, hour, parts):
                history.delete_entry(hour)
                del parts_by_hour[hour]
                statuses[hour] = HourStatus.LIVE
        contents = {hour: sum_file_hours([part.content for part in parts]) for hour, parts in parts_by_hour.items()}
        superseded_hours = [hour for hour, entry in history.changes.overlay.items() if entry is None]
        replacements = contents | {hour: FileHour() for hour in superseded_hours}
        self._plan_reasons(history, replacements)

        live_hours |= _find_live_hours(history) - contents.keys()
        covered_hours = [hour for hour in self.extent.list_covered_hours(file_hours) if hour not in live_hours]
        subchannel_series = self._list_subchannel_series(channel, subchannels)
        async for batch in self.history_repository.read_histories(subchannel_series, self.first_reachable_hour):
            for subchannel_history in batch:
                for hour in superseded_hours:
                    subchannel_history.delete_entry(hour)
                await self._plan_series(subchannel_history, unmasked_histories, contents, parts_by_hour, covered_hours)
            await self.history_repository.write_changes(batch)
        await self._plan_series(history, unmasked_histories, contents, parts_by_hour, covered_hours)
        # An interrupted import is repeated from the channel's stored state, so that is written last.
        await self.history_repository.write_changes([*chain.from_iterable(unmasked_histories.values()), history])
        await self.table_writer.replace_hours(channel, {hour: content.tables for hour, content in replacements.items()})
        all_series = [Series(channel, subchannel) for subchannel in ("", *subchannels)]
        await self.history_repository.record_imported_ranges(all_series, covered_hours, self.now)
        return Counter(statuses.values())

    async def _read_history(self, series: Series) -> SeriesHistory:
        return await self.history_repository.read_history(series, self.first_reachable_hour)

    async def _read_unmasked_histories(self, channel: str) -> dict[Series, list[SeriesHistory]]:
        """Readers add an unmasked series to its masked series, so a file must replace the hours of both."""
        return {
            series: [await self._read_history(other) for other in stored_series if other != series]
            for series, stored_series in self.series_by_mask.items()
            if series.channel == channel
        }

    def _list_subchannel_series(self, channel: str, subchannels: Collection[str]) -> list[Series]:
        """A file that has any subchannels of `channel` also replaces what earlier files had for the others."""
        if not subchannels:
            return []
        registered_series = {
            series for series in self.series_by_mask if series.channel == channel and series.subchannel
        }
        return sorted(registered_series | {Series(channel, subchannel) for subchannel in subchannels})

    def _find_unchangeable_hours(self, history: SeriesHistory, unmasked_histories: Iterable[SeriesHistory]) -> set[int]:
        hours = {hour for hour in (*history.ledger, *history.overlay) if history.is_protected(hour)}
        # The file has the orders of both occurrences of a repeated hour in one of them.
        for repeated_hours in self.ambiguous_hours:
            if any(any(history.get_live_counts(hour)) for hour in repeated_hours):
                hours.update(repeated_hours)
        # An overlay entry cannot account for the live orders of another series.
        return hours.union(*map(_find_live_hours, unmasked_histories))

    async def _merge_with_earlier_files(
        self, history: SeriesHistory, file_hours: Mapping[int, FileHour], live_hours: Collection[int]
    ) -> tuple[dict[int, list[FilePart]], dict[int, HourStatus]]:
        """Returns the parts of each hour that the file changes, and the status of every hour."""
        stored_parts_by_hour = await self.history_repository.read_parts(history.series, file_hours.keys())
        parts_by_hour = {}
        statuses = {}
        for hour, content in file_hours.items():
            stored_parts = stored_parts_by_hour.get(hour, [])
            if not stored_parts and (order_count := history.get_imported_order_count(hour)):
                stored_parts = [FilePart(hour, hour + HOUR - 1, FileHour({"": [order_count]}))]
            if hour in live_hours:
                statuses[hour] = HourStatus.LIVE
            elif parts := self.extent.merge_parts(hour, self.extent.build_part(hour, content), stored_parts):
                statuses[hour] = HourStatus.IMPORTED
                parts_by_hour[hour] = parts
                is_whole_hour = (parts[0].start_time, parts[0].end_time) == (hour, hour + HOUR - 1)
                if not is_whole_hour or hour in stored_parts_by_hour:
                    history.changes.parts[hour] = None if is_whole_hour else parts
            else:
                statuses[hour] = HourStatus.KEPT
        return parts_by_hour, statuses

    async def _has_as_many_live_orders(self, history: SeriesHistory, hour: int, parts: Sequence[FilePart]) -> bool:
        live_counts = history.get_live_counts(hour)
        if not any(live_counts):
            return False
        _, later_counts = await self._read_later_counts(history, hour, parts)
        live_order_count = sum(live_counts[index] - later_counts[index] for index in self.listed_outcomes)
        return live_order_count >= sum(part.content.order_count for part in parts)

    async def _read_later_counts(
        self, history: SeriesHistory, hour: int, parts: Sequence[FilePart]
    ) -> tuple[int | None, Sequence[int]]:
        """Returns the `file_end_time` and the `later_counts` of the hour's overlay entry."""
        end_time = parts[-1].end_time
        if end_time < hour + HOUR - 1:
            later_counts = await self.ledger_repository.read_later_counts(history.series, hour, end_time)
            if later_counts is not None:
                return end_time, later_counts
            if (entry := history.overlay.get(hour)) and entry.file_end_time == end_time:
                return end_time, entry.later_counts
        return None, ZERO_COUNTS

    def _plan_reasons(self, history: SeriesHistory, contents: Mapping[int, FileHour]) -> None:
        for outcome_index in OUTCOMES_WITH_REASONS:
            history.changes.reasons_by_outcome[outcome_index] = {
                hour: limit_reasons(content.reasons.get(outcome_index, {}), self.max_reasons) or None
                for hour, content in contents.items()
            }

    async def _plan_series(
        self,
        history: SeriesHistory,
        unmasked_histories: Mapping[Series, Sequence[SeriesHistory]],
        contents: Mapping[int, FileHour],
        parts_by_hour: Mapping[int, Sequence[FilePart]],
        covered_hours: Sequence[int],
    ) -> None:
        subchannel = history.series.subchannel
        file_hours = [hour for hour, content in contents.items() if subchannel in content.counts_by_subchannel]
        for hour, content in contents.items():
            counts = content.counts_by_subchannel.get(subchannel)
            # A corrected file may no longer have the subchannel in this hour.
            if counts is None and not history.get_imported_order_count(hour):
                continue
            file_end_time, later_counts = await self._read_later_counts(history, hour, parts_by_hour[hour])
            history.import_hour(
                hour,
                [
                    count if count or index in self.listed_outcomes else None
                    for index, count in enumerate(counts or ZERO_COUNTS)
                ],
                is_finished=hour + HOUR <= self.now,
                file_end_time=file_end_time,
                later_counts=later_counts,
            )
        first_hour = min(file_hours, default=self.now)
        for hour in covered_hours:
            if hour > first_hour and hour not in history.changes.markers:
                history.mark_empty_hour(hour)

        for unmasked_history in unmasked_histories.get(history.series, ()):
            for hour in file_hours:
                if unmasked_history.get_imported_order_count(hour):
                    unmasked_history.import_hour(hour, ZERO_COUNTS)


def _find_live_hours(history: SeriesHistory) -> set[int]:
    return {hour for hour in history.ledger if any(history.get_live_counts(hour))}
