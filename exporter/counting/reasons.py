"""A channel's failed and declined orders by reason: by minute while the windows have them, then by day.

Each outcome has one hash. A minute's field is its start time, and a day's field is its start time with a prefix.
An hour that `learn` imported has a field with another prefix, until the ledger rolls that hour up.
A correction subtracts its order from the minute of its result, even if that minute has been added to its day.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import batched

import msgspec

from exporter.config.schema import Config
from exporter.counting import scripts
from exporter.counting.deferred_totals import DeferredTotalsRepository
from exporter.counting.ledger import LEDGER_TTL_SECONDS, LedgerRepository, get_first_retained_hour
from exporter.counting.models import ReasonCount
from exporter.counting.overlay import limit_total
from exporter.domain.durations import MINUTE
from exporter.domain.outcomes import FAIL
from exporter.domain.times import floor_to_day
from exporter.storage.nodes import Command
from exporter.storage.repository import Repository

_DAY_FIELD_PREFIX = "d"
IMPORTED_HOUR_FIELD_PREFIX = "h"
OVERFLOW_REASON = "(other)"
_MINUTES_PER_CALL = 200
_COUNTS_DECODER = msgspec.json.Decoder(dict[str, int])


def parse_reason_counts(config: Config, stored_counts: Iterable[str | None]) -> list[ReasonCount]:
    """Sums the stored JSON counts of some minutes or days. Returns the most frequent reason first."""
    totals: Counter[str] = Counter()
    for counts_json in stored_counts:
        if counts_json:
            totals.update(_COUNTS_DECODER.decode(counts_json))
    return mask_and_sort_reasons(config, totals.items())


def mask_and_sort_reasons(config: Config, counts: Iterable[tuple[str, int]]) -> list[ReasonCount]:
    """Sums the counts of reasons that are equal after masking. Returns the most frequent reason first."""
    totals: Counter[str] = Counter()
    for reason, count in counts:
        totals[config.mask_code(reason)] += count
    # A reason is negative if an order left it after having been counted in the overflow.
    totals[OVERFLOW_REASON] += sum(count for reason, count in totals.items() if count < 0 and reason != OVERFLOW_REASON)
    reason_counts = [ReasonCount(reason, count) for reason, count in totals.items() if count > 0]
    return sorted(reason_counts, key=lambda reason_count: (-reason_count.count, reason_count.reason))


def limit_reasons(counts: Mapping[str, int], max_labels: int) -> dict[str, int]:
    """Keeps the `max_labels` most frequent reasons, and counts the others as OVERFLOW_REASON."""
    ranked_counts = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    limited_counts = dict(ranked_counts[:max_labels])
    if overflow_count := sum(count for _, count in ranked_counts[max_labels:]):
        limited_counts[OVERFLOW_REASON] = limited_counts.get(OVERFLOW_REASON, 0) + overflow_count
    return limited_counts


def _parse_field_time(field: str) -> int:
    return int(field.removeprefix(_DAY_FIELD_PREFIX).removeprefix(IMPORTED_HOUR_FIELD_PREFIX))


class ReasonRepository(Repository):
    def build_read_minutes_command(self, channel: str, since: int, until: int, outcome_index: int = FAIL) -> Command:
        """Selects the retained minutes that overlap `(since, until]`, and always the one that contains `until`."""
        first_second = max(since + 1, until - self._window_spec.retention_seconds)
        first_minute = min(first_second, until) // MINUTE * MINUTE
        return "HMGET", self._get_key(channel, outcome_index), *range(first_minute, until + 1, MINUTE)

    async def read_days(self, channel: str, since: int, until: int, outcome_index: int = FAIL) -> list[ReasonCount]:
        """Returns the most frequent reason first. `since` and `until` are starts of days in `timezone`."""
        await DeferredTotalsRepository(self._storage).apply_totals([channel])
        counts_by_field = await self._client.execute_command("HGETALL", self._get_key(channel, outcome_index))
        counts_in_range = {
            field: counts_json
            for field, counts_json in counts_by_field.items()
            if since <= _parse_field_time(field) < until
        }
        counts_in_range |= await self._exclude_live_orders(channel, outcome_index, counts_in_range)
        return parse_reason_counts(self._config, counts_in_range.values())

    async def has_days(self, channel: str, outcome_index: int) -> bool:
        fields = await self._client.execute_command("HKEYS", self._get_key(channel, outcome_index))
        return any(field.startswith(_DAY_FIELD_PREFIX) for field in fields)

    async def roll_up_reasons(self, channel: str, outcome_index: int, now: int) -> None:
        """Adds the minutes whose orders have expired to their days, and deletes the days past LEDGER_TTL_SECONDS.

        It also adds the old imported hours, so it must run before the ledger deletes their overlay entries.
        """
        fields = await self._client.execute_command("HKEYS", self._get_key(channel, outcome_index))
        minute_cutoff = now - self._window_spec.retention_seconds - MINUTE
        expired_minutes = [int(field) for field in fields if field.isdecimal() and int(field) < minute_cutoff]
        roll_ups: list[tuple[str, str] | tuple[str, str, str]] = [
            (str(minute), self._format_day_field(minute)) for minute in expired_minutes
        ]
        roll_ups += await self._plan_imported_roll_ups(channel, outcome_index, fields, now)
        expired_day_fields = [
            field
            for field in fields
            if field.startswith(_DAY_FIELD_PREFIX) and _parse_field_time(field) < now - LEDGER_TTL_SECONDS
        ]

        batches = list(batched(roll_ups, _MINUTES_PER_CALL))
        if expired_day_fields and not batches:
            batches.append(())
        for batch in batches:
            call = scripts.build_roll_up_reasons_call(
                reasons_key=self._get_key(channel, outcome_index),
                roll_ups=batch,
                expired_day_fields=expired_day_fields,
                max_labels=self._config.limits.labels,
            )
            await self._client.execute_pipeline([call])

    async def _plan_imported_roll_ups(
        self, channel: str, outcome_index: int, fields: Iterable[str], now: int
    ) -> list[tuple[str, str, str]]:
        first_retained_hour = get_first_retained_hour(self._config.timezone, now)
        old_fields = [
            field
            for field in fields
            if field.startswith(IMPORTED_HOUR_FIELD_PREFIX) and _parse_field_time(field) < first_retained_hour
        ]
        if not old_fields:
            return []
        values = await self._client.execute_command("HMGET", self._get_key(channel, outcome_index), *old_fields)
        stored_counts = {field: value for field, value in zip(old_fields, values, strict=True) if value}
        return [
            (field, self._format_day_field(_parse_field_time(field)), counts_json)
            for field, counts_json in (await self._exclude_live_orders(channel, outcome_index, stored_counts)).items()
        ]

    async def _exclude_live_orders(
        self, channel: str, outcome_index: int, counts_by_field: Mapping[str, str]
    ) -> dict[str, str]:
        """Returns the imported hours among `counts_by_field`, reduced to the orders that live events did not count."""
        imported_counts = {
            field: counts_json
            for field, counts_json in counts_by_field.items()
            if field.startswith(IMPORTED_HOUR_FIELD_PREFIX)
        }
        if hours := list(map(_parse_field_time, imported_counts)):
            shares = await LedgerRepository(self._storage).read_file_shares(channel, min(hours), max(hours) + 1)
            for hour, (field, counts_json) in zip(hours, imported_counts.items(), strict=True):
                if share := shares.get(hour):
                    counts = limit_total(_COUNTS_DECODER.decode(counts_json), share.file_only_counts[outcome_index])
                    imported_counts[field] = msgspec.json.encode(counts).decode()
        return imported_counts

    def _get_key(self, channel: str, outcome_index: int) -> str:
        return self._keys.get_channel_keys(channel).get_reasons_key(outcome_index)

    def _format_day_field(self, time: int) -> str:
        return f"{_DAY_FIELD_PREFIX}{floor_to_day(self._config.timezone, time)}"
