"""Order counts by outcome: by hour for 35 days, then by day for 400."""

import asyncio
from collections.abc import AsyncGenerator, Mapping, Sequence
from datetime import tzinfo

import msgspec

from exporter.counting import scripts, window_scripts
from exporter.counting.deferred_totals import DeferredTotalsRepository
from exporter.counting.models import Ledger, RangeQuery
from exporter.counting.overlay import FileShare, OverlayEntry, apply_entry, apply_overlay, compute_adjustments
from exporter.domain.durations import DAY, HOUR
from exporter.domain.outcome_counts import ZERO_COUNTS
from exporter.domain.outcomes import OUTCOMES
from exporter.domain.series import Series
from exporter.domain.times import MAX_CLOCK_SKEW_SECONDS, MAX_TIMESTAMP, floor_to_day
from exporter.storage.repository import Repository

HOURLY_RETENTION_SECONDS = 35 * DAY
LEDGER_TTL_SECONDS = 401 * DAY
# Takes Redis about 5 ms, and this process as long.
SERIES_PER_PIPELINE = 5
_COUNTS_DECODER = msgspec.json.Decoder(list[list[int]])


def parse_hours(counts_json_by_time: Mapping[str, str]) -> dict[int, list[int]]:
    """Parses a hash from a time to JSON outcome counts. One decoder call for all values is faster than one for each."""
    all_counts = _COUNTS_DECODER.decode(f"[{','.join(counts_json_by_time.values())}]")
    return dict(zip(map(int, counts_json_by_time), all_counts, strict=True))


def get_first_retained_hour(timezone: tzinfo | None, now: int) -> int:
    """The hours before it are rolled up into their days."""
    return floor_to_day(timezone, now - HOURLY_RETENTION_SECONDS)


class LedgerRepository(Repository):
    async def read_hours(self, series: Series) -> dict[int, list[int]]:
        """Returns outcome counts by the start of their hour."""
        ledger = await self._apply_overlay(series, *await self.read_stored_ledger(series))
        return {hour: list(counts) for hour, counts in ledger.hours.items()}

    async def read_stored_ledger(
        self, series: Series, since: int = 0, until: int = MAX_TIMESTAMP
    ) -> tuple[Ledger, dict[int, OverlayEntry]]:
        """Returns the ledger without its overlay, and the overlay."""
        return (await self.read_stored_ledgers([series], since, until))[0]

    async def read_stored_ledgers(
        self, all_series: Sequence[Series], since: int = 0, until: int = MAX_TIMESTAMP
    ) -> list[tuple[Ledger, dict[int, OverlayEntry]]]:
        """Reads `all_series` in one round trip, so there should be about SERIES_PER_PIPELINE."""
        await DeferredTotalsRepository(self._storage).apply_totals({series.channel for series in all_series})
        replies = await self._client.execute_pipeline(
            scripts.build_read_ledger_call(self._keys, series=series, start_time=since, end_time=until)
            for series in all_series
        )
        return list(map(scripts.parse_read_ledger_reply, replies))

    async def read_file_shares(self, channel: str, since: int, until: int) -> dict[int, FileShare]:
        """Returns the hours that have an overlay entry."""
        ledger, overlay = await self.read_stored_ledger(Series(channel), since, until)
        overlay |= await self._read_changed_entries(Series(channel), overlay)
        shares = {}
        for hour, entry in overlay.items():
            adjustments = compute_adjustments(entry, ledger.hours.get(hour, ZERO_COUNTS))
            shares[hour] = FileShare(entry.file_counts, [max(adjustment, 0) for adjustment in adjustments])
        return shares

    async def read_later_counts(self, series: Series, hour: int, file_end_time: int) -> list[int] | None:
        """Returns the hour's live orders after `file_end_time`, or None if the windows no longer have them all."""
        now = await self._clock.get_time()
        if file_end_time < now - self._window_spec.retention_seconds:
            return None
        end_time = min(hour + HOUR - 1, now + MAX_CLOCK_SKEW_SECONDS)
        query = RangeQuery(series, file_end_time, max(end_time - file_end_time, 1), step_count=1)
        build_calls = (
            window_scripts.build_read_subchannel_time_series_calls
            if series.subchannel
            else window_scripts.build_read_time_series_calls
        )
        [reply] = await self._client.execute_pipeline(build_calls(self._storage, [query], list(range(len(OUTCOMES)))))
        [counts_by_outcome] = window_scripts.parse_read_time_series_reply(reply, outcomes=OUTCOMES)
        return [count for [count] in counts_by_outcome.values()]

    async def store_later_counts(self, series: Series, hour: int) -> None:
        """Updates the `later_counts` of the hour's overlay entry, before their orders leave the windows."""
        entry_json = await self._client.execute_command("HGET", self._keys.get_series_key("overlay", series), hour)
        if entry_json is None:
            return
        await DeferredTotalsRepository(self._storage).apply_totals([series.channel])
        stored_entry = msgspec.json.decode(entry_json, type=OverlayEntry)
        for entry in (await self._read_changed_entries(series, {hour: stored_entry})).values():
            call = scripts.build_replace_overlay_entry_call(
                self._keys, series=series, hour=hour, expected=stored_entry, entry=entry
            )
            await self._client.execute_pipeline([call])

    async def _read_changed_entries(
        self, series: Series, overlay: Mapping[int, OverlayEntry]
    ) -> dict[int, OverlayEntry]:
        """Returns the entries whose `later_counts` are out of date, with the current ones."""
        changed_entries = {}
        for hour, entry in overlay.items():
            if entry.file_end_time is not None:
                later_counts = await self.read_later_counts(series, hour, entry.file_end_time)
                if later_counts is not None and later_counts != list(entry.later_counts):
                    changed_entries[hour] = msgspec.structs.replace(entry, later_counts=later_counts)
        return changed_entries

    async def _apply_overlay(self, series: Series, ledger: Ledger, overlay: dict[int, OverlayEntry]) -> Ledger:
        ledger.hours = apply_overlay(overlay | await self._read_changed_entries(series, overlay), ledger.hours)
        return ledger

    async def read_ledgers(self, all_series: Sequence[Series], since: int, until: int) -> AsyncGenerator[Ledger]:
        """Reads in small batches, so that events are written in between, and prefetches one batch."""

        def start_read(start_index: int) -> asyncio.Task[list[str]]:
            calls = [
                scripts.build_read_ledger_call(self._keys, series=series, start_time=since, end_time=until)
                for series in all_series[start_index : start_index + SERIES_PER_PIPELINE]
            ]
            return asyncio.create_task(self._client.execute_pipeline(calls))

        await DeferredTotalsRepository(self._storage).apply_totals({series.channel for series in all_series})
        prefetch_task = start_read(0)
        try:
            for start_index in range(0, len(all_series), SERIES_PER_PIPELINE):
                replies = await prefetch_task
                prefetch_task = start_read(start_index + SERIES_PER_PIPELINE)
                for index, reply in enumerate(replies, start_index):
                    await asyncio.sleep(0)  # runs other tasks, including the prefetch
                    yield await self._apply_overlay(all_series[index], *scripts.parse_read_ledger_reply(reply))
        finally:
            await asyncio.gather(prefetch_task, return_exceptions=True)

    async def read_too_old_counts(self, channel: str) -> dict[int, int]:
        """Returns the number of events that were too old to count, by the start of the hour of their result."""
        await DeferredTotalsRepository(self._storage).apply_totals([channel])
        counts = await self._client.execute_command("HGETALL", self._keys.get_channel_keys(channel).too_old_counts)
        return {int(hour): int(count) for hour, count in counts.items()}

    async def delete_expired_too_old_counts(self, channel: str, now: int) -> None:
        hours = await self.read_too_old_counts(channel)
        if expired_hours := [hour for hour in hours if hour < now - LEDGER_TTL_SECONDS]:
            key = self._keys.get_channel_keys(channel).too_old_counts
            await self._client.execute_command("HDEL", key, *expired_hours)

    async def roll_up_hours(self, series: Series, now: int) -> None:
        """Adds the hours past HOURLY_RETENTION_SECONDS to their days, and deletes the days past LEDGER_TTL_SECONDS."""
        timezone = self._config.timezone
        first_retained_hour = get_first_retained_hour(timezone, now)
        ledger, overlay = await self.read_stored_ledger(series, until=first_retained_hour)
        roll_ups: list[tuple[int, int] | tuple[int, int, Sequence[int]]] = [
            (hour, floor_to_day(timezone, hour)) for hour in ledger.hours if hour not in overlay
        ]
        roll_ups += [
            (hour, floor_to_day(timezone, hour), apply_entry(entry, ledger.hours.get(hour, ZERO_COUNTS)))
            for hour, entry in overlay.items()
        ]
        expired_days = [day for day in ledger.days if day < now - LEDGER_TTL_SECONDS]

        for kind in ("loaded",) if series.subchannel else ("loaded", "parts"):
            key = self._keys.get_series_key(kind, series)
            hours = await self._client.execute_command("HKEYS", key)
            if expired_hours := [hour for hour in hours if int(hour) < first_retained_hour]:
                await self._client.execute_command("HDEL", key, *expired_hours)
        if roll_ups or expired_days:
            call = scripts.build_roll_up_hours_call(
                self._keys, series=series, roll_ups=roll_ups, expired_days=expired_days, ttl_seconds=LEDGER_TTL_SECONDS
            )
            await self._client.execute_pipeline([call])
