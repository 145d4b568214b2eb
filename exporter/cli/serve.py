"""`payrate serve`."""

import signal
from contextlib import nullcontext
from typing import Annotated, Literal
lazy import asyncio

lazy import uvloop

from exporter.config.loader import load_config
from exporter.console.converters import ListenAddress
from exporter.console.options import (
    DEFAULT_LISTEN_ADDRESS,
    DEFAULT_OPTIONS,
    CommonOptions,
    ListenAddressOption,
    create_logging_initializer,
    define_choices,
    define_environment_option,
)
from exporter.domain.errors import PayrateError
from exporter.domain.hosts import is_loopback
lazy from exporter.server.application import Application
lazy from exporter.server.settings import ServerSettings
lazy from exporter.server.signals import create_shutdown_event, wait_for_shutdown
lazy from exporter.storage.embedded import get_state_directory, run_embedded_redis

type _Role = Literal["all", "ingest", "export"]


def run_server(
    *,
    listen_address: ListenAddressOption = DEFAULT_LISTEN_ADDRESS,
    role: Annotated[
        _Role,
        define_environment_option("--role", "Run both components, only the sidecar, or only the exporter."),
        define_choices("all", "ingest", "export"),
    ] = "all",
    options: CommonOptions = DEFAULT_OPTIONS,
) -> None:
    uvloop.run(_serve_until_stopped(listen_address, role, options))


async def _serve_until_stopped(listen_address: ListenAddress, role: _Role, options: CommonOptions) -> None:
    config = load_config(options.config_file)
    host, port = listen_address
    if not options.redis_url and not is_loopback(host):
        raise PayrateError("on a non-loopback address, --redis.url is required, so that replicas share their counts")
    shutdown_requested = create_shutdown_event()
    redis_context = nullcontext(options.redis_url) if options.redis_url else run_embedded_redis(get_state_directory())
    async with redis_context as redis_url:
        settings = ServerSettings(host, port, redis_url, options.config_file, create_logging_initializer(options), role)
        application = Application(settings, config)
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, application.reloader.request_reload)
        async with application.serve() as components_task:
            await wait_for_shutdown(shutdown_requested, components_task)
