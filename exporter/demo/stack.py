"""Runs Redis, payrate, Prometheus, Alertmanager and a pager in a temporary directory, with simulated traffic."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from exporter.config.loader import load_config
from exporter.demo.pager import run_pager
from exporter.demo.ports import find_free_port
from exporter.demo.seed_data import replay_recent_orders, seed_hourly_history
from exporter.demo.sender import send_traffic
from exporter.demo.servers import run_fake_redis, run_subprocess
from exporter.demo.traffic import CHANNELS, TrafficGenerator
from exporter.domain.durations import HOUR, MINUTE
from exporter.domain.errors import PayrateError
from exporter.domain.hosts import is_loopback
from exporter.generate.command_lines import build_alertmanager_command, build_prometheus_command
from exporter.generate.files import write_stack_configs
from exporter.server.application import Application
from exporter.server.settings import ServerSettings
from exporter.server.signals import create_shutdown_event, wait_for_shutdown
from exporter.storage.embedded import find_server_executable, run_embedded_redis

_DEFAULT_PROMETHEUS_PORT = 9090
_DEFAULT_ALERTMANAGER_PORT = 9093
_REPLAY_SECONDS = HOUR
_FAKE_REDIS_REPLAY_SECONDS = MINUTE  # fakeredis is too slow for more
_LABEL_COLUMN_WIDTH = 13


async def run_demo_stack(host: str, port: int, set_up_logging: Callable[[], None]) -> None:
    """Runs until SIGINT or SIGTERM."""
    if not is_loopback(host):
        raise PayrateError("the demo listens on loopback only; use --send-to to send its traffic to another sidecar")
    shutdown_event = create_shutdown_event()
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    has_redis = bool(find_server_executable())
    async with AsyncExitStack() as exit_stack:
        directory = Path(exit_stack.enter_context(TemporaryDirectory(prefix="payrate-demo-")))
        redis_server = run_embedded_redis(directory, is_durable=False) if has_redis else run_fake_redis()
        redis_url = await exit_stack.enter_async_context(redis_server)
        pager_url = await exit_stack.enter_async_context(run_pager())
        alertmanager_port = find_free_port(_DEFAULT_ALERTMANAGER_PORT)

        config_file = directory / "payrate.yml"
        config_file.write_text(yaml.safe_dump(_build_config(address, alertmanager_port, pager_url)))
        config = load_config(config_file)
        write_stack_configs(config, directory)
        application = Application(ServerSettings(host, port, redis_url, config_file, set_up_logging), config)

        print("Simulating two weeks of history…", flush=True)
        traffic = TrafficGenerator(int(time.time()))
        await seed_hourly_history(application.storage, traffic, directory / "history.csv")
        await replay_recent_orders(
            application.storage, traffic, _REPLAY_SECONDS if has_redis else _FAKE_REDIS_REPLAY_SECONDS
        )

        application_task = await exit_stack.enter_async_context(application.serve())
        _print_row("Status page", f"http://{address}")
        watcher_tasks = await _start_alerting_servers(exit_stack, directory, alertmanager_port)
        _print_row("Try", f"payrate status --config.file {config_file} --redis.url {redis_url}")
        print("Ctrl-C stops everything.\n", flush=True)

        sender_task = asyncio.create_task(send_traffic(traffic, f"http://{address}"))
        exit_stack.callback(sender_task.cancel)
        await wait_for_shutdown(shutdown_event, sender_task, application_task, *watcher_tasks)


def _build_config(address: str, alertmanager_port: int, pager_url: str) -> dict[str, object]:
    return {
        "owners": {channel.owner: {"webhook_configs": [{"url": pager_url}]} for channel in CHANNELS},
        "default_owner": CHANNELS[0].owner,
        "channels": {channel.name: {"owner": channel.owner, "backups": list(channel.backups)} for channel in CHANNELS},
        "stack": {"exporters": [address], "alertmanagers": [f"127.0.0.1:{alertmanager_port}"]},
        "links": {"payrate": f"http://{address}"},
    }


async def _start_alerting_servers(
    exit_stack: AsyncExitStack, directory: Path, alertmanager_port: int
) -> list[asyncio.Task[None]]:
    """Starts Alertmanager and Prometheus, if they are installed. Returns the tasks that watch their processes."""
    prometheus_port = find_free_port(_DEFAULT_PROMETHEUS_PORT)
    watcher_tasks = []
    for name, port, command in (
        ("Alertmanager", alertmanager_port, build_alertmanager_command(directory, alertmanager_port)),
        ("Prometheus", prometheus_port, build_prometheus_command(directory, prometheus_port)),
    ):
        if command:
            process = run_subprocess(command, directory / f"{name}.log")
            watcher_tasks.append(await exit_stack.enter_async_context(process))
            _print_row(name, f"http://127.0.0.1:{port}")
        else:
            _print_row(name, "is not installed, so no alert will be delivered")
    return watcher_tasks


def _print_row(label: str, text: str) -> None:
    print(label.ljust(_LABEL_COLUMN_WIDTH), text)
