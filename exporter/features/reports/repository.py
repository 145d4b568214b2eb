"""Records which daily reports are being sent, or have been sent."""

from datetime import date

from exporter.domain.durations import DAY, MINUTE
from exporter.storage.repository import Repository

_LEASE_SECONDS = 5 * MINUTE
_SENT_STATE_TTL_SECONDS = 3 * DAY


class DailyReportRepository(Repository):
    async def try_acquire_lease(self, owner: str, day: date) -> bool:
        """Returns False if the report has been sent, or another process holds its lease."""
        key = self._get_state_key(owner, day)
        return bool(await self._client.execute_command("SET", key, "sending", "NX", "EX", _LEASE_SECONDS))

    async def release_lease(self, owner: str, day: date, *, is_sent: bool) -> None:
        """Unless `is_sent`, the lease can be acquired again."""
        key = self._get_state_key(owner, day)
        if is_sent:
            await self._client.execute_command("SET", key, "sent", "EX", _SENT_STATE_TTL_SECONDS)
        else:
            await self._client.execute_command("DEL", key)

    def _get_state_key(self, owner: str, day: date) -> str:
        return self._keys.get_global_key("report", f"{day}.{owner}")
