"""Estimates consumer lag from offsets alone, so it needs neither message timestamps nor accurate producer clocks."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from exporter.counting.coverage import MAX_LAG_SECONDS

type PartitionOffsets = Mapping[Hashable, float]  # offsets by partition

_MAX_CHECKPOINTS = 120
# An offset query can fail while the consumer is up to date, for example during a leader election.
_FAILURE_GRACE_SECONDS = 3


class _Checkpoint(NamedTuple):
    observed_at: float
    end_offsets: PartitionOffsets


class LagEstimator:
    """Each update records the queue's end offsets as a checkpoint.

    The lag is the age of the newest checkpoint whose offsets have all been written to Redis. Times are monotonic.
    """

    def __init__(self) -> None:
        self._checkpoints: list[_Checkpoint] = []
        self._complete_as_of: float | None = None
        self._has_caught_up = False
        self._updated_at: float | None = None
        self._lag_seconds: float | None = None

    def update_lag(
        self,
        now: float,
        end_offsets: PartitionOffsets,
        written_offsets: PartitionOffsets,
        last_message_age_seconds: float = 0,
    ) -> float | None:
        """Returns the lag in seconds.

        The age of the last consumed message is used only to estimate a backlog that existed before the first update.
        """
        self._updated_at = now
        self._checkpoints.append(_Checkpoint(now, end_offsets))
        if checkpoint := self._pop_reached_checkpoints(end_offsets, written_offsets):
            self._complete_as_of = checkpoint.observed_at
            self._has_caught_up = True
        elif self._complete_as_of is None:
            self._complete_as_of = now
        downsample_history(self._checkpoints, _MAX_CHECKPOINTS)

        self._lag_seconds = now - self._complete_as_of
        if not self._has_caught_up:
            # Only a lower bound is known, and a small one must not be reported as a healthy lag.
            min_lag_seconds = max(self._lag_seconds, last_message_age_seconds)
            self._lag_seconds = min_lag_seconds if min_lag_seconds >= MAX_LAG_SECONDS else None
        return self._lag_seconds

    def get_lag_after_failure(self, now: float) -> float | None:
        """Returns the lag to report after an offset query has failed."""
        if self._updated_at is not None and now - self._updated_at < _FAILURE_GRACE_SECONDS:
            return self._lag_seconds
        return None

    def clear_checkpoints(self) -> None:
        """Called for each new connection, because RabbitMQ's delivery tags restart at 1."""
        self._checkpoints.clear()

    def _pop_reached_checkpoints(
        self, end_offsets: PartitionOffsets, written_offsets: PartitionOffsets
    ) -> _Checkpoint | None:
        """Removes the newest fully written checkpoint and all older ones, and returns the newest."""
        for index in reversed(range(len(self._checkpoints))):
            checkpoint = self._checkpoints[index]
            is_reached = all(
                written_offsets.get(partition, 0) >= offset
                for partition, offset in checkpoint.end_offsets.items()
                if partition in end_offsets  # a partition that no longer exists is never written
            )
            if is_reached:
                del self._checkpoints[: index + 1]
                return checkpoint
        return None


def downsample_history(history: list[Any], max_length: int) -> None:
    """Above `max_length`, deletes every second entry of the older half. The oldest entry is always retained."""
    if len(history) > max_length:
        del history[1 : max_length // 2 : 2]
