"""Leases that let one of several processes run a periodic job."""

from exporter.storage.errors import RedisOutOfMemoryError
from exporter.storage.repository import Repository


class JobLeaseRepository(Repository):
    async def try_acquire_lease(self, job_name: str, duration_seconds: int) -> bool:
        """Returns True for one of the processes that ask within `duration_seconds`."""
        key = self._keys.get_global_key("turn", job_name)
        try:
            return bool(await self._client.execute_command("SET", key, 1, "NX", "EX", duration_seconds))
        except RedisOutOfMemoryError:
            # A full Redis refuses SET but allows deletions, and only the retention jobs will free it.
            return True
