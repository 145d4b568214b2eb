"""The errors that a Redis operation raises."""

from exporter.domain.errors import PayrateError


class StorageUnavailableError(PayrateError):
    """Redis cannot be used now. A retry may succeed, and is safe."""


class IncompatibleRedisError(StorageUnavailableError):
    """This Redis would give wrong counts, because of its version, its settings or its data."""


class RedisOutOfMemoryError(StorageUnavailableError):
    """Redis is at `maxmemory`. It still allows reads and deletions."""


class WriteRefusedError(StorageUnavailableError):
    """Redis allows only reads: it cannot persist, lacks replicas, or is a replica."""


class RedisCommandError(StorageUnavailableError):
    """Redis works, but fails this command: for a key's type or value, or for lack of a permission."""


class ShardUnavailableError(StorageUnavailableError):
    """One shard of a cluster cannot be used now. The commands for the other shards were executed."""


class SlotMigrationError(ShardUnavailableError):
    """A slot has been migrating for longer than the timeout. It refuses writes, although every shard responds."""
