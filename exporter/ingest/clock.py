"""A sidecar's estimate of Redis's time, which needs no round trip."""

import time

from exporter.storage.clock import SimulatedTime


class SidecarClock:
    """Extrapolates from the last heartbeat with the monotonic clock, so this host's wall clock may be wrong."""

    def __init__(self, simulated_time: SimulatedTime | None) -> None:
        self._simulated_time = simulated_time
        self._offset_seconds = 0.0

    def get_time(self) -> int:
        if self._simulated_time:
            return self._simulated_time()
        return self.convert_monotonic_time(time.monotonic())

    def convert_monotonic_time(self, monotonic_time: float) -> int:
        return int(monotonic_time + self._offset_seconds)

    def synchronize(self, redis_time: float) -> None:
        self._offset_seconds = redis_time - time.monotonic()
