"""One input of events, and whether it has accepted them without a gap."""

from enum import Enum, auto

HTTP_SOURCE_NAME = "http"


class CoverageState(Enum):
    INTERRUPTED = auto()  # events were refused since the last heartbeat, or there has been no heartbeat
    REPORTING = auto()  # a heartbeat is in flight, and no event was refused since it began
    CONTINUOUS = auto()  # no event was refused since the last heartbeat


class Source:
    """A source without a name, such as a file, covers no time."""

    def __init__(self, name: str = "", lag_seconds: float | None = 0) -> None:
        self.name = name
        self.lag_seconds = lag_seconds  # None while its queue cannot be read
        self._state = CoverageState.INTERRUPTED
        self._last_heartbeat_time = 0

    def mark_gap(self) -> None:
        """The seconds between the last heartbeat and the next one will not count as covered."""
        self._state = CoverageState.INTERRUPTED

    def begin_heartbeat(self) -> int | None:
        """Returns the time since which coverage has been continuous, or None after a gap."""
        is_continuous = self._state is CoverageState.CONTINUOUS
        self._state = CoverageState.REPORTING
        return self._last_heartbeat_time if is_continuous else None

    def finish_heartbeat(self, heartbeat_time: int, *, was_reading: bool) -> None:
        if self._state is CoverageState.REPORTING:
            self._state = CoverageState.CONTINUOUS if was_reading else CoverageState.INTERRUPTED
            self._last_heartbeat_time = heartbeat_time
