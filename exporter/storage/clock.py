"""The time that all counts follow. It is Redis's, so that the clocks of payrate's hosts do not matter."""

from collections.abc import Callable

from exporter.storage.client import RedisClient

# Returns Unix seconds. It replaces Redis's time in a backtest, a replay of history or a test.
type SimulatedTime = Callable[[], int]


class Clock:
    def __init__(self, client: RedisClient, simulated_time: SimulatedTime | None) -> None:
        self._client = client
        self.simulated_time = simulated_time

    async def get_time(self) -> int:
        if self.simulated_time:
            return self.simulated_time()
        seconds, _microseconds = await self._client.execute_command("TIME")
        return int(seconds)
