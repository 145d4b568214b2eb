"""Stores drift: the number of orders in unrepaired gaps."""

from collections.abc import Mapping
from datetime import date

from exporter.domain.durations import DAY
from exporter.features.reconciliation.scripts import build_record_drift_call
from exporter.storage.nodes import Command
from exporter.storage.repository import Repository

_DRIFT_RETENTION_SECONDS = 14 * DAY


class DriftRepository(Repository):
    async def record_drift(self, day: date, drift: Mapping[tuple[str, str], int]) -> None:
        """`drift` has order counts by channel and outcome. Other days, channels and outcomes keep their drift."""
        call = build_record_drift_call(
            drift_key=self._keys.get_global_key("drift"),
            summary_key=self._summary_key,
            day=day,
            drift=drift,
            retention_seconds=_DRIFT_RETENTION_SECONDS,
        )
        await self._client.execute_pipeline([call], is_durable=True)

    def build_read_summary_command(self) -> Command:
        return "GET", self._summary_key

    @property
    def _summary_key(self) -> str:
        return self._keys.get_global_key("reconciled")
