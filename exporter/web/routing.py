"""What a feature gives the server for each of its endpoints."""

from typing import NamedTuple

from aiohttp.typedefs import Handler

from exporter.web.access import Role


class Route(NamedTuple):
    method: str
    path: str
    role: Role  # the credential that a caller needs
    handler: Handler
