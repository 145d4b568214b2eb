"""The base of the classes that read and write Redis. No other code sends a command."""

from exporter.storage.context import StorageContext


class Repository:
    def __init__(self, storage: StorageContext) -> None:
        self._storage = storage
        self._client = storage.client
        self._keys = storage.keys
        self._clock = storage.clock
        self._config = storage.config
        self._window_spec = storage.window_spec
