"""The embedded Redis: a redis-server subprocess that payrate runs if --redis.url is not set."""

import asyncio
import fcntl
import logging
import os
import shutil
import signal
import subprocess
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TextIO
from urllib.parse import quote

from exporter.config.schema import Config
from exporter.domain.errors import PayrateError
from exporter.storage.context import StorageContext, open_storage
from exporter.storage.errors import StorageUnavailableError

log = logging.getLogger(__name__)
_SOCKET_FILENAME = "redis.sock"
_PID_FILENAME = "redis.pid"
_LOG_FILENAME = "redis.log"
# The limit of sockaddr_un on macOS, which is lower than on Linux.
_MAX_SOCKET_PATH_BYTES = 103
_ORPHAN_TIMEOUT_SECONDS = 30
_POLL_INTERVAL_SECONDS = 0.02
_SUPERVISION_INTERVAL_SECONDS = 1
_BYTES_PER_MEBIBYTE = 1024 * 1024


def get_state_directory() -> Path:
    state_home = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(state_home).absolute() / "payrate"


def find_server_executable() -> str | None:
    return shutil.which("redis-server") or shutil.which("valkey-server")


def _build_socket_url(directory: Path) -> str:
    return f"unix://{quote(str(directory / _SOCKET_FILENAME))}"


def find_embedded_redis_url() -> str:
    """Returns the URL of the embedded Redis that `payrate serve` has started."""
    if not (get_state_directory() / _SOCKET_FILENAME).exists():
        raise PayrateError("no Redis found: start `payrate serve`, or give --redis.url")
    return _build_socket_url(get_state_directory())


@asynccontextmanager
async def run_embedded_redis(directory: Path, *, is_durable: bool = True) -> AsyncIterator[str]:
    """Runs redis-server and yields its URL. Restarts the server if it exits, and stops it when the context ends."""
    if len(bytes(directory / _SOCKET_FILENAME)) > _MAX_SOCKET_PATH_BYTES:
        raise PayrateError(f"{directory} is too long a path for a Unix socket; set XDG_STATE_HOME to a shorter one")
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    url = _build_socket_url(directory)
    with (directory / "lock").open("w") as owner_lock, (directory / "redis.lock").open("w") as data_lock:
        if not _try_acquire_lock(owner_lock):
            raise PayrateError(
                f"another payrate is using {directory}; stop it, or share its Redis with --redis.url {url}"
            )
        async with open_storage(url, Config()) as storage:
            server = _ServerProcess(directory, storage, data_lock, durable=is_durable)
            await server.stop_orphan()
            await server.start()
            supervisor_task = asyncio.create_task(server.supervise_process())
            try:
                yield url
            finally:
                supervisor_task.cancel()
                await server.stop()


def _try_acquire_lock(lock_file: TextIO) -> bool:
    try:
        fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class _ServerProcess:
    """Redis inherits `data_lock` and holds it until it exits, so two servers never write one append-only file."""

    process: subprocess.Popen[bytes]

    def __init__(self, directory: Path, storage: StorageContext, data_lock: TextIO, *, durable: bool) -> None:
        self.directory = directory
        self.storage = storage
        self.data_lock = data_lock
        self.durable = durable

    async def stop_orphan(self) -> None:
        """Stops a server that outlived the payrate process that started it."""
        if not _try_acquire_lock(self.data_lock):
            log.warning("waiting for the orphaned Redis of an earlier payrate process to stop")
        deadline = time.monotonic() + _ORPHAN_TIMEOUT_SECONDS
        while not _try_acquire_lock(self.data_lock):
            if time.monotonic() > deadline:
                raise PayrateError(
                    f"the orphaned Redis of an earlier payrate process in {self.directory} does not stop; "
                    f"kill the process whose id is in {_PID_FILENAME} there"
                )
            with suppress(StorageUnavailableError):
                await self.storage.client.execute_command("SHUTDOWN")
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)

    async def start(self) -> None:
        executable = find_server_executable()
        if executable is None:
            raise PayrateError("redis-server is not installed: install it, or give --redis.url")
        settings = {
            "port": "0",
            "unixsocket": _SOCKET_FILENAME,
            "unixsocketperm": "600",
            "appendonly": "yes" if self.durable else "no",
            # With `everysec`, Redis replies before it writes when the disk is slow or full.
            "appendfsync": "always",
            "save": "",
            "pidfile": _PID_FILENAME,
            "logfile": _LOG_FILENAME,
        }
        command = [executable]
        for name, value in settings.items():
            command += [f"--{name}", value]
        # A separate session does not receive Ctrl-C, so payrate can still write accepted events during shutdown.
        self.process = subprocess.Popen(
            command,
            cwd=self.directory,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            pass_fds=[self.data_lock.fileno()],
        )
        while self.process.poll() is None:
            with suppress(StorageUnavailableError):
                await self.storage.client.execute_command("DBSIZE")
                return
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
        raise PayrateError(f"the embedded Redis did not start; {self._format_diagnostic_hint()}")

    def _format_diagnostic_hint(self) -> str:
        """Includes the free space, because Redis cannot log an error if the disk is full."""
        free_mebibytes = shutil.disk_usage(self.directory).free // _BYTES_PER_MEBIBYTE
        return f"see {self.directory / _LOG_FILENAME} ({free_mebibytes} MiB are free on that disk)"

    async def supervise_process(self) -> None:
        while True:
            await asyncio.sleep(_SUPERVISION_INTERVAL_SECONDS)
            if self.process.poll() is not None:
                log.error("the embedded Redis stopped; starting it again; %s", self._format_diagnostic_hint())
                try:
                    await self.start()
                except PayrateError as error:
                    log.error("%s", error)

    async def stop(self) -> None:
        self.process.terminate()
        self.process.send_signal(signal.SIGCONT)  # A suspended process does not handle SIGTERM.
        await asyncio.to_thread(self.process.wait)
