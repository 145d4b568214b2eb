"""The settings with which the ledger is written: its time zone, and how long live events can change an hour."""

from datetime import date, tzinfo
from zoneinfo import ZoneInfo

from exporter.counting.deferred_totals import DeferredTotalsRepository
from exporter.counting.ledger import LEDGER_TTL_SECONDS
from exporter.counting.reasons import ReasonRepository
from exporter.counting.registry import SeriesRepository
from exporter.domain.durations import DAY
from exporter.domain.errors import PayrateError
from exporter.domain.outcomes import OUTCOMES_WITH_REASONS
from exporter.domain.periods import MAX_PERIOD_DAYS, ONE_DAY, get_day_start, get_local_date
from exporter.domain.series import Series
from exporter.domain.times import get_hour_offset_seconds
from exporter.storage.repository import Repository

_KINDS_WITH_DAYS = ("daily", "slices", "imported_slices")
_KINDS_WITH_HOURS = ("ledger", "overlay")


class TimezoneChangeError(PayrateError):
    """The config's time zone would misread or corrupt the ledger."""


def _have_equal_days(first: tzinfo | None, second: tzinfo | None, today: date) -> bool:
    """Whether all the days that the ledger can hold, and the next year's, start at the same times."""
    days = (today + ONE_DAY * offset for offset in range(-MAX_PERIOD_DAYS, MAX_PERIOD_DAYS))
    return all(get_day_start(day, first) == get_day_start(day, second) for day in days)


class TimezoneRepository(Repository):
    async def publish_settings(self) -> None:
        """Stores the config's time zone and `order_retention`. Raises TimezoneChangeError instead of a wrong one."""
        await self.validate_timezone()
        retention_key = self._keys.get_global_key("order_retention")
        await self._client.execute_pipeline(
            [
                ("SET", self._get_key(), self._get_timezone_name(), "EX", LEDGER_TTL_SECONDS),
                ("SET", retention_key, self._config.order_retention_seconds, "EX", LEDGER_TTL_SECONDS),
            ]
        )

    async def publish_first_timezone(self) -> None:
        """For a command that writes the ledger, perhaps before `serve` has ever run."""
        command = ("SET", self._get_key(), self._get_timezone_name(), "NX", "EX", LEDGER_TTL_SECONDS)
        await self._client.execute_pipeline_partial([command])

    async def read_published_timezone(self) -> ZoneInfo | None:
        """Returns None if no time zone is configured, or if the key's shard is unavailable."""
        timezone_name = await self._read_timezone_name()
        return ZoneInfo(timezone_name) if timezone_name else None

    async def read_order_retention_seconds(self) -> int:
        """Returns the longer of this config's and that of `serve`."""
        published = await self._client.execute_command("GET", self._keys.get_global_key("order_retention"))
        return max(int(published or 0), self._config.order_retention_seconds)

    async def validate_timezone(self) -> None:
        """Raises TimezoneChangeError if the store has hours or days whose boundaries differ from the config's."""
        stored_name = await self._read_timezone_name()
        if stored_name is None or stored_name == self._get_timezone_name():
            return
        stored_timezone = ZoneInfo(stored_name) if stored_name else None
        timezone = self._config.timezone
        now = await self._clock.get_time()
        if _have_equal_days(stored_timezone, timezone, get_local_date(now, timezone)):
            return
        has_equal_hours = get_hour_offset_seconds(stored_timezone, now) == get_hour_offset_seconds(timezone, now)
        all_series = await SeriesRepository(self._storage).list_series_since(now - LEDGER_TTL_SECONDS - DAY)
        await DeferredTotalsRepository(self._storage).apply_totals({series.channel for series in all_series})
        for series in all_series:
            if not series.subchannel and await self._has_dependent_counts(series, has_equal_hours=has_equal_hours):
                step = f"Set `timezone: {stored_name}`" if stored_name else "Remove `timezone`"
                raise TimezoneChangeError(
                    f"`timezone` is {timezone or 'not set'}, but this Redis has counts by the "
                    f"{'days' if has_equal_hours else 'hours and days'} of {stored_name or 'UTC'}. {step}; a source "
                    "can have its own `timezone` for times with no offset. To change the ledger's, restore any drained "
                    "channel, start with a new `key_prefix`, and load the history with `payrate learn`"
                )

    async def _has_dependent_counts(self, series: Series, *, has_equal_hours: bool) -> bool:
        kinds = _KINDS_WITH_DAYS if has_equal_hours else _KINDS_WITH_DAYS + _KINDS_WITH_HOURS
        if await self._client.execute_command("EXISTS", *(self._keys.get_series_key(kind, series) for kind in kinds)):
            return True
        reason_repository = ReasonRepository(self._storage)
        return any([await reason_repository.has_days(series.channel, index) for index in OUTCOMES_WITH_REASONS])

    async def _read_timezone_name(self) -> str | None:
        """The name is empty for a store that is counted without `timezone`."""
        [timezone_name], _errors = await self._client.execute_pipeline_partial([("GET", self._get_key())])
        return None if timezone_name is None else str(timezone_name)

    def _get_timezone_name(self) -> str:
        return str(self._config.timezone or "")

    def _get_key(self) -> str:
        return self._keys.get_global_key("timezone")
