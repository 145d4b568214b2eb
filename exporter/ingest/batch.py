"""Classified events, grouped by channel for one write."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Container, Sequence
from typing import Any, Protocol

import msgspec

from exporter.domain.counter_fields import AGE_BUCKETS
from exporter.domain.events import InvalidEvent
from exporter.domain.series import Series

AGE_COUNTERS = tuple(AGE_BUCKETS)
AGE_BOUNDS_SECONDS = tuple(AGE_BUCKETS.values())


class Rejection(msgspec.Struct):
    index: int
    error: str


class IngestResult(msgspec.Struct):
    """Each event is counted in exactly one of the first four fields."""

    accepted: int = 0
    late: int = 0
    ignored: int = 0
    rejected: list[Rejection] = []
    too_old: int = 0  # the events that were not counted because of their age
    unrecognized: dict[str, int] = {}  # event counts by status
    unusable: dict[str, int] = {}  # by field name, the events that were counted without that field

    @property
    def event_count(self) -> int:
        return self.accepted + self.late + self.ignored + len(self.rejected)

    def extend(self, other: IngestResult) -> None:
        """Adds the result for the events that came next."""
        offset = self.event_count
        self.accepted += other.accepted
        self.late += other.late
        self.ignored += other.ignored
        self.too_old += other.too_old
        for status, count in other.unrecognized.items():
            self.unrecognized[status] = self.unrecognized.get(status, 0) + count
        for field, count in other.unusable.items():
            self.unusable[field] = self.unusable.get(field, 0) + count
        self.rejected += [Rejection(offset + rejection.index, rejection.error) for rejection in other.rejected]


class Batch[EventT](ABC):
    def __init__(self, now: int, refused_series: Container[Series]) -> None:
        """`refused_series` are those that exceed the limit on the number of series."""
        self.now = now
        self.refused_series = refused_series
        self.event_count = 0
        self.all_series: set[Series] = set()  # each must be registered before the write
        self.rows: defaultdict[str, list[Any]] = defaultdict(list)  # by channel; their type is the writer's
        # Increments by channel, then by counter.
        self.counters: defaultdict[str, defaultdict[str, int]] = defaultdict(lambda: defaultdict(int))
        self.invalid_events: list[InvalidEvent] = []  # one for each rejection, in the same order

    @abstractmethod
    def add_events(self, events: Sequence[EventT | InvalidEvent]) -> IngestResult: ...

    def _reject(self, result: IngestResult, index: int, event: InvalidEvent) -> None:
        result.rejected.append(Rejection(index, event.error))
        self.invalid_events.append(event)


class Classifier[EventT](Protocol):
    def create_batch(self, now: int, refused_series: Container[Series] = ()) -> Batch[EventT]: ...
