"""Stores the windows that commands add. An ended window is retained as long as the hourly counts that it affects."""

import msgspec

from exporter.config.schema import Config
from exporter.counting.ledger import HOURLY_RETENTION_SECONDS
from exporter.domain.errors import PayrateError
from exporter.features.maintenance import scripts
from exporter.features.maintenance.models import MaintenanceWindow
from exporter.storage.nodes import Command
from exporter.storage.repository import Repository

_WINDOW_DECODER = msgspec.json.Decoder(MaintenanceWindow)


def mask_window(config: Config, window: MaintenanceWindow) -> MaintenanceWindow:
    """Masks the window's series, so that it equals the series under which the orders are counted."""
    return msgspec.structs.replace(window, series=config.mask_series(window.series))


class MaintenanceRepository(Repository):
    def build_read_windows_command(self, since: int) -> Command:
        """The reply is the JSON of each stored window that ends after `since`."""
        return "ZRANGEBYSCORE", self._keys.maintenance, f"({since}", "+inf"

    async def read_windows(self, since: int) -> list[MaintenanceWindow]:
        """Returns the config's windows, and the stored windows that end after `since`."""
        return [mask_window(self._config, window) for window in await self.read_unmasked_windows(since)]

    async def read_unmasked_windows(self, since: int) -> list[MaintenanceWindow]:
        """Like `read_windows`, but exactly as stored, which the `replaces` parameter of `save_window` requires."""
        members = await self._client.execute_command(*self.build_read_windows_command(since))
        stored_windows = [_WINDOW_DECODER.decode(member) for member in members]
        return [*self._config.maintenance_windows, *stored_windows]

    async def save_window(self, window: MaintenanceWindow, replaces: MaintenanceWindow | None = None) -> None:
        """Raises if a new window would exceed `limits.maintenance`."""
        max_windows = self._config.limits.maintenance
        is_saved = await scripts.save_maintenance_window(
            self._client,
            self._keys,
            window=msgspec.json.encode(window).decode(),
            ends_at=window.until,
            replaced_window=msgspec.json.encode(replaces).decode() if replaces else None,
            # The limit must not prevent ending an occurrence.
            max_windows=None if window.cuts else max_windows,
            retention_seconds=HOURLY_RETENTION_SECONDS,
        )
        if not is_saved:
            raise PayrateError(
                f"{max_windows} windows are stored, counting those of the last 35 days (limits.maintenance)"
            )
