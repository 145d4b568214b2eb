"""The typed wrapper of the maintenance script. The Lua file's header describes its arguments."""

from exporter.storage.client import RedisClient
from exporter.storage.keys import KeySchema
from exporter.storage.scripts import ScriptCall


async def save_maintenance_window(
    client: RedisClient,
    keys: KeySchema,
    *,
    window: str,
    ends_at: int,
    replaced_window: str | None,
    max_windows: int | None,
    retention_seconds: int,
) -> bool:
    """Returns False if the window was not stored because it would exceed `max_windows`."""
    arguments: dict[str, str | int] = {"window": window, "ends_at": ends_at, "retention_seconds": retention_seconds}
    # An optional argument is omitted, because Lua decodes JSON's null to a truthy value.
    if replaced_window is not None:
        arguments["replaced_window"] = replaced_window
    if max_windows is not None:
        arguments["max_windows"] = max_windows
    [is_saved] = await client.execute_pipeline([ScriptCall("save_maintenance_window", [keys.maintenance], arguments)])
    return bool(is_saved)
