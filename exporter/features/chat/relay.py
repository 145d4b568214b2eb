"""Delivers chat notifications through each chat bot's outbox, and counts the results."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from enum import StrEnum

from prometheus_client import Metric

from exporter.config.owners import ChatBot, collect_chat_bots
from exporter.config.schema import Config
from exporter.domain.metric_families import MetricFamilyBuilder
from exporter.features.chat.notifications import ChatNotification
from exporter.features.chat.outbox import MAX_QUEUE_LENGTH, Clock, DeliveryFuture, Outbox
from exporter.features.chat.vendors import DeliveryFailure
from exporter.http_client import open_session

log = logging.getLogger(__name__)
# Alertmanager closes the connection after the route's group_interval, which is 30 seconds.
_DELIVERY_TIMEOUT_SECONDS = 25.0
# The `robot` label for a request that names no configured chat bot.
UNKNOWN_BOT_NAME = "unknown"
_TIMEOUT_FAILURE = DeliveryFailure("the notification is still queued by the chat bot's rate limit")


class _DeliveryResult(StrEnum):
    """The values of the `result` label."""

    DELIVERED = "delivered"
    RETRYABLE_FAILURE = "failed"
    PERMANENT_FAILURE = "refused"


class ChatRelay:
    def __init__(self, clock: Clock | None = None) -> None:
        self._clock = clock or Clock()
        # By URL, so that a chat bot's rate limit applies across the owners that use it, and across reloads.
        self._outboxes: dict[str, Outbox] = {}
        self._result_counts: Counter[tuple[str, _DeliveryResult]] = Counter()
        self._last_logged_failures: dict[str, DeliveryFailure | None] = {}

    @asynccontextmanager
    async def run_session(self) -> AsyncIterator[None]:
        async with open_session() as self._session:
            try:
                yield
            finally:
                tasks = [outbox.sender_task for outbox in self._outboxes.values() if outbox.sender_task]
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)

    async def deliver_notifications(
        self,
        bot_name: str,
        bot: ChatBot,
        notifications: list[ChatNotification],
        status_page_url: str,
        timeout_seconds: float = _DELIVERY_TIMEOUT_SECONDS,
    ) -> DeliveryFailure | None:
        """Returns None only if the chat bot has accepted every notification."""
        if bot.url not in self._outboxes:
            self._outboxes[bot.url] = Outbox(self._session, self._clock)
        futures = self._outboxes[bot.url].enqueue(notifications, bot, status_page_url)
        failure: DeliveryFailure | None
        if futures is None:
            failure = DeliveryFailure(f"the chat bot's queue would exceed {MAX_QUEUE_LENGTH} alerts")
        else:
            failure = await _wait_for_deliveries(futures, timeout_seconds)
        self.record_result(bot_name, failure)
        return failure

    def record_result(self, bot_name: str, failure: DeliveryFailure | None) -> None:
        """Counts the result of a delivery, and logs it if it differs from the chat bot's previous result."""
        self._result_counts[bot_name, _classify_result(failure)] += 1
        if failure == self._last_logged_failures.get(bot_name):
            return
        self._last_logged_failures[bot_name] = failure
        if failure:
            log.error("delivery to chat bot %s failed: %s", bot_name, failure.reason)
        else:
            log.info("chat bot %s accepts messages again", bot_name)

    def collect_metrics(self, config: Config, *, is_exporter: bool) -> list[Metric]:
        bots = collect_chat_bots(config.owners)
        if not bots and not self._result_counts:
            return []
        counter = MetricFamilyBuilder(
            "chat_notifications_total", "Notifications per chat bot in this process. failed is retried."
        )
        label_pairs = [(bot_name, result) for bot_name in bots for result in _DeliveryResult]
        for bot_name, result in [*label_pairs, (UNKNOWN_BOT_NAME, _DeliveryResult.PERMANENT_FAILURE)]:
            counter.add_value(self._result_counts[bot_name, result], robot=bot_name, result=result.value)
        relay_info = MetricFamilyBuilder(
            "chat_relay_info", "Always 1. Names the exporter that relays to chat bots, if there are several."
        )
        # If a sidecar exported this, PayrateChatRelayDown would fire together with PayrateExporterDown.
        if is_exporter and bots and not config.stack.payrate_urls and len(config.stack.exporters) > 1:
            relay_info.add_value(1, relay=config.stack.exporters[0])
        return [counter, relay_info]


async def _wait_for_deliveries(futures: list[DeliveryFuture], timeout_seconds: float) -> DeliveryFailure | None:
    """Of several failures, returns a retryable one, so that Alertmanager resends the notifications."""
    if futures:
        await asyncio.wait(futures, timeout=timeout_seconds)
    results = (future.result() if future.done() else _TIMEOUT_FAILURE for future in futures)
    return max(filter(None, results), key=lambda failure: failure.is_retryable, default=None)


def _classify_result(failure: DeliveryFailure | None) -> _DeliveryResult:
    if failure is None:
        return _DeliveryResult.DELIVERED
    return _DeliveryResult.RETRYABLE_FAILURE if failure.is_retryable else _DeliveryResult.PERMANENT_FAILURE
