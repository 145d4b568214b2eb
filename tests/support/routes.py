"""The routes of a server with both roles."""

import asyncio

from exporter.config.schema import Config
from exporter.server.application import Application
from exporter.server.settings import ServerSettings


def list_routes():
    """Starts no process and opens no socket."""

    async def build_routes():
        settings = ServerSettings("127.0.0.1", 0, "unix:///none.sock", None, print)
        return Application(settings, Config()).build_routes()

    return asyncio.run(build_routes())
