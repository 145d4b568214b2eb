"""The state that all request handlers share."""

import asyncio

from aiohttp import web

from exporter.config.schema import Config
from exporter.storage.context import StorageContext


class WebContext:
    def __init__(self, storage: StorageContext, *, is_loopback: bool) -> None:
        self.storage = storage
        self.is_loopback = is_loopback
        self.large_body_bytes: dict[int, int] = {}  # the size of each large body in flight, by the id of its request
        self.large_body_lock = asyncio.Lock()  # held while one is parsed

    @property
    def config(self) -> Config:
        return self.storage.config

    async def apply_config(self, storage: StorageContext) -> None:
        self.storage = storage


CONTEXT = web.AppKey("context", WebContext)
