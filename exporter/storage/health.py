"""Checks that the mode, version, eviction policy and store format of a Redis give correct counts."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from exporter.storage.context import StorageContext
from exporter.storage.errors import IncompatibleRedisError, ShardUnavailableError
from exporter.storage.store_format import STORE_FORMAT, create_format_error

HEALTH_CHECK_TIMEOUT_SECONDS = 1.5
_MIN_VERSION = (6, 2)
# Managed services allow INFO where they forbid CONFIG.
_INFO_COMMANDS = (("INFO", "server"), ("INFO", "memory"), ("INFO", "stats"))
_URL_HINTS_BY_MODE = frozendict(
    cluster="a node of a Redis Cluster; write redis+cluster://host:port",
    sentinel="a sentinel; write redis+sentinel://host:port/NAME, with the primary's name, such as mymaster",
)


class RedisHealth(NamedTuple):
    memory_bytes: int  # of the shard that is nearest to its limit
    memory_limit_bytes: int  # of the same shard; 0 if it has no limit
    memory_usage_ratios: dict[str, float]  # by shard tag; 0 for a shard that has no limit
    evicted_keys: int
    run_ids: dict[str, str]  # of each primary that responds, by shard tag
    shard_errors: list[ShardUnavailableError]


class _PrimaryInfo(NamedTuple):
    """The replies to `_INFO_COMMANDS`."""

    server: Mapping[str, Any]
    memory: Mapping[str, Any]
    stats: Mapping[str, Any]

    @property
    def memory_bytes(self) -> int:
        return int(self.memory.get("used_memory", 0))

    @property
    def memory_limit_bytes(self) -> int:
        return int(self.memory.get("maxmemory", 0))

    @property
    def memory_usage_ratio(self) -> float:
        return self.memory_bytes / self.memory_limit_bytes if self.memory_limit_bytes else 0


async def check_redis_health(
    storage: StorageContext, timeout_seconds: float = HEALTH_CHECK_TIMEOUT_SECONDS
) -> RedisHealth:
    """Raises if no primary responds, or if any that responds is incompatible."""
    replies_by_shard, shard_errors = await storage.client.execute_on_primaries(_INFO_COMMANDS, timeout_seconds)
    if not replies_by_shard:
        raise shard_errors.pop(0)
    primaries = {shard_tag: _PrimaryInfo(*replies) for shard_tag, replies in replies_by_shard.items()}
    for primary in primaries.values():
        _check_primary(primary, is_cluster=storage.client.is_cluster)
    await check_store_format(storage, timeout_seconds)

    fullest_primary = max(primaries.values(), key=lambda primary: (primary.memory_usage_ratio, primary.memory_bytes))
    return RedisHealth(
        memory_bytes=fullest_primary.memory_bytes,
        memory_limit_bytes=fullest_primary.memory_limit_bytes,
        memory_usage_ratios={shard_tag: primary.memory_usage_ratio for shard_tag, primary in primaries.items()},
        evicted_keys=sum(primary.stats.get("evicted_keys", 0) for primary in primaries.values()),
        run_ids={shard_tag: str(primary.server.get("run_id")) for shard_tag, primary in primaries.items()},
        shard_errors=shard_errors,
    )


def _check_primary(primary: _PrimaryInfo, *, is_cluster: bool) -> None:
    # Valkey reports `server_mode`.
    mode = primary.server.get("redis_mode") or primary.server.get("server_mode")
    if mode in _URL_HINTS_BY_MODE and not is_cluster:
        raise IncompatibleRedisError(f"--redis.url points at {_URL_HINTS_BY_MODE[mode]} (rediss+{mode}:// for TLS)")

    server_name = f"Redis on port {primary.server.get('tcp_port')}" if is_cluster else "Redis"
    version = str(primary.server["redis_version"])
    major_and_minor = tuple(int(number) for number in version.split(".")[: len(_MIN_VERSION)])
    if major_and_minor < _MIN_VERSION:
        raise IncompatibleRedisError(f"{server_name} {version} is too old; payrate needs Redis 6.2 or later, or Valkey")

    eviction_policy = primary.memory.get("maxmemory_policy", "noeviction")
    if primary.memory_limit_bytes and eviction_policy != "noeviction":
        raise IncompatibleRedisError(
            f"{server_name} has a memory limit and the policy {eviction_policy}: "
            "eviction would silently distort the ratios; set maxmemory-policy to noeviction"
        )


async def read_store_format(
    storage: StorageContext, timeout_seconds: float = HEALTH_CHECK_TIMEOUT_SECONDS
) -> str | None:
    """Returns None if the store is new, or if the shard that has its metadata is unavailable."""
    command = ("HGET", storage.keys.metadata, "format")
    result = await storage.client.execute_pipeline_partial([command], timeout_seconds=timeout_seconds)
    stored_format: str | None = result.replies[0]
    return stored_format


async def check_store_format(storage: StorageContext, timeout_seconds: float = HEALTH_CHECK_TIMEOUT_SECONDS) -> None:
    stored_format = await read_store_format(storage, timeout_seconds)
    if stored_format is not None and stored_format != STORE_FORMAT:
        raise create_format_error(stored_format)
