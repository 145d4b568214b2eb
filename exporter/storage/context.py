"""What a repository is constructed from."""

from dataclasses import dataclass
from typing import Self

from exporter.config.schema import Config
from exporter.domain.series import WindowSpec
from exporter.storage.client import RedisClient, create_transport
from exporter.storage.clock import Clock, SimulatedTime
from exporter.storage.keys import KeySchema
from exporter.storage.nodes import Transport


@dataclass(frozen=True, eq=False)
class StorageContext:
    """A client, a key schema and a clock, with the config that they were made for. A reload makes a new one.

    Entry points (routes, commands, jobs) pass it to repositories. Other code takes the repositories that it uses.
    """

    client: RedisClient
    keys: KeySchema
    clock: Clock
    config: Config
    window_spec: WindowSpec  # the config's for payments; another monitor has its own

    def with_config(self, config: Config, window_spec: WindowSpec | None = None) -> StorageContext:
        """Shares this context's connections."""
        return _build_context(
            self.client.transport, config, window_spec or config.window_spec, self.clock.simulated_time
        )

    def with_simulated_time(self, simulated_time: SimulatedTime) -> StorageContext:
        """Shares this context's connections."""
        return _build_context(self.client.transport, self.config, self.window_spec, simulated_time)

    async def close(self) -> None:
        await self.client.transport.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_exception_info: object) -> None:
        await self.close()


def open_storage(url: str, config: Config, simulated_time: SimulatedTime | None = None) -> StorageContext:
    """Validates `url`. Connections are opened on first use."""
    return _build_context(create_transport(url), config, config.window_spec, simulated_time)


def _build_context(
    transport: Transport, config: Config, window_spec: WindowSpec, simulated_time: SimulatedTime | None
) -> StorageContext:
    client = RedisClient(transport, config.wait_for_replicas or 0, simulated_time)
    keys = KeySchema(window_spec, is_cluster=client.is_cluster)
    return StorageContext(client, keys, Clock(client, simulated_time), config, window_spec)
