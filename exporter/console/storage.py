"""Connects a command to Redis."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

lazy import uvloop

from exporter.config.loader import load_config
from exporter.console.options import CommonOptions
lazy from exporter.counting.timezone import TimezoneRepository
lazy from exporter.storage.context import StorageContext, open_storage
lazy from exporter.storage.embedded import find_embedded_redis_url
lazy from exporter.storage.health import check_redis_health


def run_with_storage[T](options: CommonOptions, operation: Callable[[StorageContext], Awaitable[T]]) -> T:
    """Runs `operation` on the Redis at --redis.url, or else on the embedded Redis of a running `serve`."""

    async def run_operation() -> T:
        config = load_config(options.config_file)
        async with open_storage(options.redis_url or find_embedded_redis_url(), config) as storage:
            await check_redis_health(storage)
            if options.config_file is None:
                timezone = await TimezoneRepository(storage).read_published_timezone()
                return await operation(storage.with_config(replace(config, timezone=timezone)))
            return await operation(storage)

    return uvloop.run(run_operation())


def run_with_ledger[T](
    options: CommonOptions, operation: Callable[[StorageContext], Awaitable[T]], *, is_read_only: bool = False
) -> T:
    """As `run_with_storage`, but refuses a config whose `timezone` does not match the ledger's hours and days."""

    async def run_operation(storage: StorageContext) -> T:
        repository = TimezoneRepository(storage)
        await repository.validate_timezone()
        if not is_read_only:
            await repository.publish_first_timezone()
        return await operation(storage)

    return run_with_storage(options, run_operation)
