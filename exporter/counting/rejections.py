"""A bounded sample of the events that each source rejected. It contains no value from a message."""

from collections.abc import Iterable
from itertools import batched

import msgspec

from exporter.counting.coverage import CoverageRepository
from exporter.counting.models import RejectionSample
from exporter.domain.durations import DAY
from exporter.storage.context import StorageContext
from exporter.storage.nodes import Command
from exporter.storage.repository import Repository

MAX_SAMPLES_PER_SOURCE = 50
_RETENTION_SECONDS = 7 * DAY
_FILE_SOURCE_NAME = ""


class RejectionRepository(Repository):
    def __init__(self, storage: StorageContext) -> None:
        super().__init__(storage)
        self._coverage_repository = CoverageRepository(storage)

    async def write_samples(self, samples: Iterable[RejectionSample]) -> None:
        """Samples that differ only in time are one ZSet member, so a frequent error does not evict the others."""
        commands: list[Command] = []
        for sample in samples:
            key = self._get_samples_key(sample.source)
            commands += [
                ("ZADD", key, sample.time, msgspec.json.encode([sample.cause, sample.error, sample.shape])),
                ("ZREMRANGEBYRANK", key, 0, -MAX_SAMPLES_PER_SOURCE - 1),
                ("EXPIRE", key, _RETENTION_SECONDS),
            ]
        await self._client.execute_pipeline(commands)

    async def read_samples(self) -> list[RejectionSample]:
        """Returns the samples of all sources, newest first."""
        since = await self._clock.get_time() - _RETENTION_SECONDS
        stored_source_names = await self._coverage_repository.list_source_names()
        source_names = sorted({_FILE_SOURCE_NAME, *self._config.sources, *stored_source_names})
        replies = await self._client.execute_pipeline(
            ("ZRANGEBYSCORE", self._get_samples_key(source_name), since, "+inf", "WITHSCORES")
            for source_name in source_names
        )
        samples = []
        for source_name, reply in zip(source_names, replies, strict=True):
            for member, score in batched(reply, 2, strict=True):
                cause, error, structure = msgspec.json.decode(member)
                samples.append(RejectionSample(source_name, int(float(score)), cause, error, structure))
        return sorted(samples, key=lambda sample: sample.time, reverse=True)

    def _get_samples_key(self, source_name: str) -> str:
        return self._keys.get_global_key("rejects", source_name)
