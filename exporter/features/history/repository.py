"""Writes a file's counts to the ledger."""

from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from itertools import batched

import msgspec

from exporter.counting.ledger import (
    HOURLY_RETENTION_SECONDS,
    LEDGER_TTL_SECONDS,
    SERIES_PER_PIPELINE,
    LedgerRepository,
    parse_hours,
)
from exporter.counting.reasons import IMPORTED_HOUR_FIELD_PREFIX
from exporter.counting.registry import SeriesRepository
from exporter.counting.timezone import TimezoneRepository
from exporter.domain.durations import DAY, HOUR
from exporter.domain.series import Series
from exporter.features.history.models import FilePart, HourlyCounts
from exporter.features.history.scripts import HashUpdate, build_update_ledger_fields_call
from exporter.features.history.series_history import SeriesHistory
from exporter.storage.nodes import Command
from exporter.storage.repository import Repository
from exporter.storage.scripts import ScriptCall

_HOURLY_TTL_SECONDS = HOURLY_RETENTION_SECONDS + DAY
_HOURS_PER_CALL = 100
_CALLS_PER_PIPELINE = 5


class HistoryRepository(Repository):
    async def read_first_reachable_hour(self, now: int) -> int:
        """Live events can still change an hour that starts at the returned time or later."""
        return now - await TimezoneRepository(self._storage).read_order_retention_seconds() - HOUR

    async def read_imported_hours(self, series: Series) -> HourlyCounts:
        """Returns the hours that a file covered. Their counts are empty or zero unless they are for baselines only."""
        return parse_hours(await self._client.execute_command("HGETALL", self._keys.get_series_key("loaded", series)))

    async def read_histories(
        self, all_series: Iterable[Series], first_reachable_hour: int
    ) -> AsyncIterator[list[SeriesHistory]]:
        """Yields small batches, so that events are written in between."""
        for batch in batched(all_series, SERIES_PER_PIPELINE):
            ledgers = await LedgerRepository(self._storage).read_stored_ledgers(batch)
            all_markers = await self._client.execute_pipeline(
                ("HGETALL", self._keys.get_series_key("loaded", series)) for series in batch
            )
            yield [
                SeriesHistory(
                    series=series,
                    ledger=ledger.hours,
                    overlay=overlay,
                    markers=parse_hours(markers),
                    first_reachable_hour=first_reachable_hour,
                )
                for series, (ledger, overlay), markers in zip(batch, ledgers, all_markers, strict=True)
            ]

    async def read_history(self, series: Series, first_reachable_hour: int) -> SeriesHistory:
        [[history]] = [batch async for batch in self.read_histories([series], first_reachable_hour)]
        return history

    async def read_parts(self, series: Series, hours: Collection[int]) -> dict[int, list[FilePart]]:
        """Returns those of `hours` of which no single file had the whole."""
        values = await self._client.execute_command("HMGET", self._keys.get_series_key("parts", series), *hours)
        return {
            hour: msgspec.json.decode(value, type=list[FilePart])
            for hour, value in zip(hours, values, strict=True)
            if value
        }

    async def write_changes(self, histories: Iterable[SeriesHistory]) -> None:
        """Each hour of a series changes atomically."""
        calls = []
        for history in histories:
            series, changes = history.series, history.changes
            get_reasons_key = self._keys.get_channel_keys(series.channel).get_reasons_key
            calls += _build_update_calls(
                [
                    HashUpdate(self._keys.get_series_key("ledger", series), changes.ledger, LEDGER_TTL_SECONDS),
                    HashUpdate(self._keys.get_series_key("overlay", series), changes.overlay, LEDGER_TTL_SECONDS),
                    HashUpdate(self._keys.get_series_key("loaded", series), changes.markers, _HOURLY_TTL_SECONDS),
                    HashUpdate(self._keys.get_series_key("parts", series), changes.parts, _HOURLY_TTL_SECONDS),
                    *(
                        HashUpdate(get_reasons_key(index), reasons, LEDGER_TTL_SECONDS, IMPORTED_HOUR_FIELD_PREFIX)
                        for index, reasons in changes.reasons_by_outcome.items()
                    ),
                ]
            )
            entries = changes.overlay.items()
            if hours := [hour for hour, entry in entries if entry and entry.file_end_time is not None]:
                await self._client.execute_command("ZADD", self._get_partial_hours_key(), max(hours), max(hours))
        await self._send_calls(calls)

    async def replace_days(self, series: Series, counts_by_day: Mapping[int, Sequence[int]]) -> None:
        values = {day: counts if any(counts) else None for day, counts in counts_by_day.items()}
        update = HashUpdate(self._keys.get_series_key("daily", series), values, LEDGER_TTL_SECONDS)
        await self._send_calls(_build_update_calls([update]))

    async def store_later_counts(self) -> None:
        """The periodic job for the hours in which a file has recently ended. See OverlayEntry."""
        now = await self._clock.get_time()
        key = self._get_partial_hours_key()
        await self._client.execute_command("ZREMRANGEBYSCORE", key, 0, now - self._window_spec.retention_seconds - HOUR)
        ledger_repository = LedgerRepository(self._storage)
        for hour in map(int, await self._client.execute_command("ZRANGEBYSCORE", key, 0, "+inf")):
            for series in await SeriesRepository(self._storage).list_series_since(hour - HOUR):
                await ledger_repository.store_later_counts(series, hour)

    async def record_imported_ranges(self, all_series: Iterable[Series], hours: Iterable[int], now: int) -> None:
        """Records for reports that a file supplied `hours` completely. The record lasts as long as the ledger."""
        scores_and_members: list[str] = []
        for start, end in _merge_adjacent_hours(hours):
            scores_and_members += [str(end), f"[{start},{end}]"]
        if not scores_and_members:
            return
        commands: list[Command] = []
        for series in all_series:
            key = self._keys.get_series_key("filed", series)
            commands += [
                ("ZADD", key, *scores_and_members),
                ("ZREMRANGEBYSCORE", key, "-inf", now - LEDGER_TTL_SECONDS),
                ("EXPIRE", key, LEDGER_TTL_SECONDS),
            ]
        await self._client.execute_pipeline(commands, is_durable=True)

    async def _send_calls(self, calls: Iterable[ScriptCall]) -> None:
        for batch in batched(calls, _CALLS_PER_PIPELINE):
            await self._client.execute_pipeline(batch, is_durable=True)

    def _get_partial_hours_key(self) -> str:
        return self._keys.get_global_key("partial_hours")


def _build_update_calls(updates: Sequence[HashUpdate]) -> list[ScriptCall]:
    updates = [update for update in updates if update.values_by_time]
    times = sorted({time for update in updates for time in update.values_by_time})
    return [build_update_ledger_fields_call(updates, batch) for batch in batched(times, _HOURS_PER_CALL)]


def _merge_adjacent_hours(hours: Iterable[int]) -> list[tuple[int, int]]:
    """Returns the start and the exclusive end of each range of consecutive hours."""
    starts_by_end: dict[int, int] = {}
    for hour in sorted(hours):
        starts_by_end[hour + HOUR] = starts_by_end.pop(hour, hour)
    return [(start, end) for end, start in starts_by_end.items()]
