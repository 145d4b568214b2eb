"""Stores baselines and expected volumes, in a layout that a scrape reads with two commands."""

from collections.abc import Collection, Mapping, Sequence

import msgspec

from exporter.domain.series import Series
from exporter.domain.times import HOURS_PER_WEEK, get_hour_of_week
from exporter.features.baselines.models import Baseline, OutcomeBaseline
from exporter.storage.keys import escape_key_part, format_series, parse_series
from exporter.storage.malformed import parse_valid_fields
from exporter.storage.nodes import Command
from exporter.storage.repository import Repository

_BASELINE_DECODER = msgspec.json.Decoder(Baseline)
_BASELINES_DECODER = msgspec.json.Decoder(list[Baseline])
_OUTCOMES_DECODER = msgspec.json.Decoder(dict[str, OutcomeBaseline])
_UNKNOWN_VOLUME = ""


def parse_baselines(stored: Mapping[str, str]) -> dict[Series, Baseline]:
    # This runs in every scrape, and one call for all the values is faster than one for each.
    baselines = _BASELINES_DECODER.decode(f"[{','.join(stored.values())}]")
    return dict(zip(map(parse_series, stored), baselines, strict=True))


def parse_expected_volumes(stored: Mapping[str, str]) -> dict[str, int]:
    """Returns orders per hour, by channel."""
    return {parse_series(field).channel: int(volume) for field, volume in stored.items() if volume != _UNKNOWN_VOLUME}


class BaselineRepository(Repository):
    @property
    def baselines_key(self) -> str:
        return self._keys.baselines

    @property
    def outcomes_key(self) -> str:
        """The `outcomes` of a baseline are most of its size, and no scrape needs them, so they have their own hash."""
        return self._keys.get_global_key("outcome_baselines")

    def build_read_baselines_command(self) -> Command:
        return "HGETALL", self.baselines_key

    def build_read_expected_volume_command(self, now: int) -> Command:
        return "HGETALL", self._get_expected_volume_key(get_hour_of_week(self._config.timezone, now))

    async def read_baselines(self) -> tuple[dict[Series, Baseline], list[str]]:
        """Returns the baselines without their `outcomes`, and the fields whose value is malformed."""
        stored = await self._client.execute_command(*self.build_read_baselines_command())
        return parse_valid_fields(parse_baselines, stored)

    async def read_complete_baselines(self, all_series: Sequence[Series]) -> tuple[dict[Series, Baseline], list[str]]:
        """Returns those of `all_series` with their `outcomes`, and the fields whose value is malformed."""
        fields = [format_series(series) for series in all_series]
        replies = await self._client.execute_pipeline(
            ("HMGET", key, *fields) for key in (self.baselines_key, self.outcomes_key)
        )
        baselines = {}
        malformed_fields = []
        for series, field, summary, outcomes in zip(all_series, fields, *replies, strict=True):
            if summary is not None and outcomes is not None:
                try:
                    baseline = _BASELINE_DECODER.decode(summary)
                    baseline.outcomes = _OUTCOMES_DECODER.decode(outcomes)
                    baselines[series] = baseline
                except ValueError:
                    malformed_fields.append(field)
        return baselines, malformed_fields

    async def list_series_with_outcomes(self) -> set[Series]:
        return set(map(parse_series, await self._client.execute_command("HKEYS", self.outcomes_key)))

    async def save_baselines(
        self, baselines: Mapping[Series, Baseline], expected_volumes: Mapping[str, Sequence[int | None]]
    ) -> None:
        """`expected_volumes` has each channel's orders by hour of the week."""
        channel_fields = [escape_key_part(channel) for channel in expected_volumes]
        commands: list[Command] = []
        for hour_of_week, volumes in enumerate(zip(*expected_volumes.values(), strict=True)):
            fields_and_values: list[str] = []
            for field, volume in zip(channel_fields, volumes, strict=True):
                fields_and_values += [field, _UNKNOWN_VOLUME if volume is None else str(volume)]
            commands.append(("HSET", self._get_expected_volume_key(hour_of_week), *fields_and_values))
        # Baselines are written last, so that a channel is still due after an interrupted save.
        for series, baseline in baselines.items():
            field = format_series(series)
            summary = (baseline.refresh_at, baseline.hours, baseline.ratios)
            commands.append(("HSET", self.outcomes_key, field, msgspec.json.encode(baseline.outcomes)))
            commands.append(("HSET", self.baselines_key, field, msgspec.json.encode(summary)))
            # This makes the series due, so that the profile job recomputes its reference.
            commands.append(("ZADD", self._keys.profile_schedule, "XX", 0, field))
        await self._client.execute_pipeline(commands)

    async def delete_fields(self, fields: Collection[str]) -> None:
        if fields:
            await self._client.execute_pipeline(
                ("HDEL", key, *fields) for key in (self.outcomes_key, self.baselines_key)
            )

    async def delete_baselines(self, all_series: Collection[Series]) -> None:
        """Also deletes the expected volumes of the channels in `all_series`."""
        await self.delete_fields([format_series(series) for series in all_series])
        channel_fields = [escape_key_part(series.channel) for series in all_series if not series.subchannel]
        if channel_fields:
            for hour_of_week in range(HOURS_PER_WEEK):
                await self._client.execute_command("HDEL", self._get_expected_volume_key(hour_of_week), *channel_fields)

    def _get_expected_volume_key(self, hour_of_week: int) -> str:
        return self._keys.get_global_key("usual", str(hour_of_week))
