"""Sends yesterday's report to each owner that sets `daily_report`, through Alertmanager."""

import asyncio
import logging
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from exporter.config.owners import DAILY_REPORT_ALERT_NAME
from exporter.config.schema import Config
from exporter.domain.periods import ONE_DAY, Period
from exporter.features.alertmanager.client import MALFORMED_REPLY_ERRORS, REGENERATE_HINT, AlertmanagerClient
from exporter.features.reports.daily_alert import build_daily_report_alert
from exporter.features.reports.models import ReportQuery
from exporter.features.reports.repository import DailyReportRepository
from exporter.features.reports.service import ReportService, build_report_service
from exporter.http_client import RequestFailedError, open_session
from exporter.storage.clock import Clock
from exporter.storage.context import StorageContext

log = logging.getLogger(__name__)
# Alertmanager has this long to deliver the report. Then a silence starts, during which the alert ends: a silenced alert
# sends no resolved notification, regardless of the receiver's `send_resolved`.
DELIVERY_TIMEOUT = timedelta(minutes=30)
# The ends of the alert and of the silence, in multiples of DELIVERY_TIMEOUT.
_ALERT_DURATION_FACTOR = 2
_SILENCE_END_FACTOR = 4


async def send_daily_reports(storage: StorageContext) -> None:
    """The periodic job, which runs every minute."""
    sender = DailyReportSender(
        build_report_service(storage), DailyReportRepository(storage), storage.clock, storage.config
    )
    await sender.send_due_reports()


@dataclass(frozen=True)
class DailyReportSender:
    report_service: ReportService
    repository: DailyReportRepository
    clock: Clock
    config: Config

    async def send_due_reports(self) -> None:
        """A report that no Alertmanager accepted is due again on every call until the end of the day."""
        local_time = datetime.fromtimestamp(await self.clock.get_time(), self.config.timezone or UTC)
        day = local_time.date() - ONE_DAY
        alerts_by_owner = {}
        for owner in _list_due_owners(self.config, local_time.time()):
            if await self.repository.try_acquire_lease(owner, day):
                # The shadow owner receives the alerts of every channel, and so also their report.
                query = ReportQuery(Period(day, day), owner=None if self.config.shadow else owner)
                report = await self.report_service.read_report(query)
                alerts_by_owner[owner] = build_daily_report_alert(self.config, owner, day, report)
        await asyncio.gather(*(self._send_report(owner, day, alert) for owner, alert in alerts_by_owner.items()))

    async def _send_report(self, owner: str, day: date, alert: dict[str, Any]) -> None:
        # Posts to every member of the cluster, as Prometheus does. The members deduplicate the notification.
        addresses = self.config.stack.alertmanagers
        results = await asyncio.gather(*(_try_post_report(self.config, address, owner, alert) for address in addresses))
        await self.repository.release_lease(owner, day, is_sent=any(results))


def _list_due_owners(config: Config, time_of_day: time) -> list[str]:
    return [
        name
        for name, owner in config.owners.items()
        if owner.daily_report is not None and time_of_day >= owner.daily_report and config.shadow in (None, name)
    ]


async def _try_post_report(config: Config, address: str, owner: str, alert: dict[str, Any]) -> bool:
    """Returns whether the Alertmanager at `address` accepted the alert, and logs the result."""
    async with open_session() as session:
        client = AlertmanagerClient(session, address)
        try:
            await _post_report(client, config, owner, alert)
        except (RequestFailedError, *MALFORMED_REPLY_ERRORS) as error:
            reason = error if isinstance(error, RequestFailedError) else "this is not Alertmanager's API v2"
            log.error("no daily report for %s through %s: %s", owner, client.address, reason)
            return False
    log.info("Alertmanager at %s accepted the daily report for %s", client.address, owner)
    return True


async def _post_report(client: AlertmanagerClient, config: Config, owner: str, alert: dict[str, Any]) -> None:
    """Idempotent, because Alertmanager identifies an alert by its labels."""
    now = datetime.now(UTC)
    route = await client.find_route(config, owner)
    if route is None:
        raise RequestFailedError(f"it has no receiver for this owner; {REGENERATE_HINT}")
    if route.prefix and DAILY_REPORT_ALERT_NAME not in (await client.call_api("status"))["config"]["original"]:
        raise RequestFailedError(f"its routes would give {DAILY_REPORT_ALERT_NAME} to somebody else; {REGENERATE_HINT}")
    labels = alert["labels"] | route.labels
    alert_ends_at = now + _ALERT_DURATION_FACTOR * DELIVERY_TIMEOUT
    await client.call_api("alerts", [alert | {"labels": labels, "endsAt": alert_ends_at.isoformat()}])
    silence = {
        "matchers": [{"name": name, "value": value, "isRegex": False} for name, value in labels.items()],
        "startsAt": (now + DELIVERY_TIMEOUT).isoformat(),
        "endsAt": (now + _SILENCE_END_FACTOR * DELIVERY_TIMEOUT).isoformat(),
        "createdBy": "payrate",
        "comment": "Keeps the end of a daily report from being sent as a resolve.",
    }
    await client.call_api("silences", silence)
