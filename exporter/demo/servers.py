"""Runs the servers that the demo needs besides payrate."""

import asyncio
import os
import subprocess
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

lazy from fakeredis import FakeRedis, TcpFakeServer

from exporter.domain.errors import PayrateError

_LOG_TAIL_LENGTH = 1000
# Redis has these Lua libraries, and fakeredis does not.
_LUA_LIBRARY_DIRECTORY = Path(__file__).parent / "lua_libraries"


@asynccontextmanager
async def run_subprocess(command: list[str], log_file: Path) -> AsyncIterator[asyncio.Task[None]]:
    """Runs `command` until the block ends. Yields a task that raises if the process exits earlier."""
    with log_file.open("wb") as output:
        process = await asyncio.create_subprocess_exec(
            *command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )

    async def raise_on_exit() -> None:
        await process.wait()
        raise PayrateError(f"{log_file.stem} stopped:\n{log_file.read_text()[-_LOG_TAIL_LENGTH:]}")

    watcher_task = asyncio.create_task(raise_on_exit())
    try:
        yield watcher_task
    finally:
        watcher_task.cancel()
        with suppress(ProcessLookupError):
            process.terminate()
        await process.wait()


@asynccontextmanager
async def run_fake_redis() -> AsyncIterator[str]:
    """Runs fakeredis in a thread, for hosts without a Redis executable. Yields its URL."""
    server = TcpFakeServer(("127.0.0.1", 0))
    server.daemon_threads = True
    # A server's first script creates its Lua runtime, with the modules that the script's client names.
    os.environ["LUA_PATH"] = str(_LUA_LIBRARY_DIRECTORY / "?.lua")
    library_names = {file.stem for file in _LUA_LIBRARY_DIRECTORY.glob("*.lua")}
    FakeRedis(server=server.fake_server, lua_modules=library_names).eval("return 1", 0)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield f"redis://127.0.0.1:{server.server_address[1]}"
    finally:
        server.shutdown()
