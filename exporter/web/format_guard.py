"""Answers 503 in place of counts that are incomplete because the store has not been migrated."""

import asyncio
from collections.abc import Iterable
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler

from exporter.storage.errors import StorageUnavailableError
from exporter.storage.health import check_store_format
from exporter.storage.store_format import MigrationPendingError
from exporter.web.context import CONTEXT
from exporter.web.routing import Route
from exporter.web.storage_errors import make_unavailable_error

_CHECK_TIMEOUT_SECONDS = 0.5


def require_migrated_store(routes: Iterable[Route]) -> list[Route]:
    return [route._replace(handler=partial(_handle_if_migrated, route.handler)) for route in routes]


async def _handle_if_migrated(handler: Handler, request: web.Request) -> web.StreamResponse:
    try:
        await asyncio.wait_for(check_store_format(request.app[CONTEXT].storage), _CHECK_TIMEOUT_SECONDS)
    except MigrationPendingError as error:
        raise make_unavailable_error(error) from None
    except StorageUnavailableError, TimeoutError:
        pass  # each handler has its own response to an unavailable Redis
    return await handler(request)
