"""Stores each series' profile, its reference and its due time. A scrape reads only the references."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import msgspec

from exporter.counting.registry import SeriesRepository
from exporter.domain.series import Series
from exporter.features.baselines.profile import Profile
from exporter.features.baselines.reference import TESTED_WINDOWS_SECONDS, Reference
from exporter.storage.keys import format_series, parse_series
from exporter.storage.malformed import parse_valid_fields
from exporter.storage.nodes import Command
from exporter.storage.repository import Repository

_PROFILE_DECODER = msgspec.json.Decoder(Profile)
_REFERENCES_DECODER = msgspec.json.Decoder(list[Reference])


class RegistryVersion(NamedTuple):
    """A series' time in the registry only increases, so `series_count` changes whenever a series becomes active."""

    since: int
    series_count: int  # registered after `since`


def parse_references(stored: Mapping[str, str]) -> dict[Series, Reference]:
    # This runs in every scrape, and one call for all the values is faster than one for each.
    references = _REFERENCES_DECODER.decode(f"[{','.join(stored.values())}]")
    return dict(zip(map(parse_series, stored), references, strict=True))


def _parse_profiles(stored: Mapping[str, str]) -> dict[Series, Profile]:
    profiles = {parse_series(field): _PROFILE_DECODER.decode(value) for field, value in stored.items()}
    for profile in profiles.values():
        for outcome in profile.outcomes.values():
            if not len(outcome.counts) == len(outcome.totals) == len(TESTED_WINDOWS_SECONDS):
                raise ValueError("a profile needs one count and one total for each tested window")
    return profiles


class ProfileRepository(Repository):
    """Series have their masked names, as they are exported."""

    @property
    def profiles_key(self) -> str:
        return self._keys.get_global_key("profiles")

    @property
    def _references_key(self) -> str:
        return self._keys.get_global_key("references")

    @property
    def _registry_version_key(self) -> str:
        return self._keys.get_global_key("profiled_series")

    def build_read_references_command(self) -> Command:
        return "HGETALL", self._references_key

    async def has_due_or_new_series(self, now: int) -> bool:
        """Its cost does not depend on the number of series."""
        due_count, stored_version = await self._client.execute_pipeline(
            [("ZCOUNT", self._keys.profile_schedule, "-inf", now), ("GET", self._registry_version_key)]
        )
        if due_count or stored_version is None:
            return True
        try:
            version = msgspec.json.decode(stored_version, type=RegistryVersion)
        except ValueError:
            return True
        series_count = await self._client.execute_command("ZCOUNT", self._keys.registry, f"({version.since}", "+inf")
        return bool(series_count != version.series_count)

    async def list_active_series(self, now: int) -> tuple[list[Series], RegistryVersion]:
        """The series have their stored names."""
        series_repository = SeriesRepository(self._storage)
        since = now - self._config.limits.idle
        names = await self._client.execute_command(*series_repository.build_list_names_command(since))
        return series_repository.add_configured_channels(names), RegistryVersion(since, len(names))

    async def save_registry_version(self, version: RegistryVersion) -> None:
        await self._client.execute_command("SET", self._registry_version_key, msgspec.json.encode(version))

    async def read_schedule(self, now: int) -> tuple[set[Series], set[Series]]:
        """Returns the series that are due, and the others."""
        key = self._keys.profile_schedule
        due_names, other_names = await self._client.execute_pipeline(
            [("ZRANGEBYSCORE", key, "-inf", now), ("ZRANGEBYSCORE", key, f"({now}", "+inf")]
        )
        return set(map(parse_series, due_names)), set(map(parse_series, other_names))

    async def read_profiles(self, all_series: Sequence[Series]) -> tuple[dict[Series, Profile], list[Series]]:
        """Returns the profiles, and the series whose value is malformed."""
        fields = [format_series(series) for series in all_series]
        values = await self._client.execute_command("HMGET", self.profiles_key, *fields)
        stored = {field: value for field, value in zip(fields, values, strict=True) if value is not None}
        profiles, malformed_fields = parse_valid_fields(_parse_profiles, stored)
        return profiles, [parse_series(field) for field in malformed_fields]

    async def save_profiles(
        self, profiles: Mapping[Series, tuple[Profile, Reference]], due_times: Mapping[Series, int]
    ) -> None:
        profile_arguments: list[str | bytes] = []
        reference_arguments: list[str | bytes] = []
        for series, (profile, reference) in profiles.items():
            field = format_series(series)
            profile_arguments += [field, msgspec.json.encode(profile)]
            reference_arguments += [field, msgspec.json.encode(reference)]
        commands: list[Command] = []
        if profiles:
            commands.append(("HSET", self.profiles_key, *profile_arguments))
            commands.append(("HSET", self._references_key, *reference_arguments))
        # The schedule is written last, so that a series is still due after an interrupted save.
        schedule_arguments: list[int | str] = []
        for series, due_time in due_times.items():
            schedule_arguments += [due_time, format_series(series)]
        commands.append(("ZADD", self._keys.profile_schedule, *schedule_arguments))
        await self._client.execute_pipeline(commands)

    async def delete_profiles(self, all_series: Collection[Series]) -> None:
        """Also deletes the references and the due times."""
        if fields := [format_series(series) for series in all_series]:
            await self._client.execute_pipeline(
                [
                    ("HDEL", self._references_key, *fields),
                    ("HDEL", self.profiles_key, *fields),
                    ("ZREM", self._keys.profile_schedule, *fields),
                ]
            )
