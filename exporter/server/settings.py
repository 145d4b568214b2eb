"""What the command line decides about a server."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class ServerSettings:
    host: str
    port: int
    redis_url: str
    config_file: Path | None
    set_up_logging: Callable[[], None]
    role: Literal["all", "ingest", "export"] = "all"

    @property
    def is_sidecar(self) -> bool:
        return self.role != "export"

    @property
    def is_exporter(self) -> bool:
        return self.role != "ingest"
