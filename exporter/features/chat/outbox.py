"""The rate-limited queue of one chat bot."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import aiohttp

from exporter.config.owners import ChatBot
from exporter.features.chat.messages import compose_message
from exporter.features.chat.notifications import ChatNotification
from exporter.features.chat.vendors import VENDORS, DeliveryFailure
from exporter.http_client import RequestFailedError, send_request

MAX_QUEUE_LENGTH = 20_000
# For this long after a delivery, a notification with the same key and state is treated as a retry and is not sent.
_DEDUPLICATION_SECONDS = 300
_POLL_INTERVAL_SECONDS = 0.1
_MAX_MENTION_COUNT = 20
# Only urgent notifications may use this many messages of the burst, so that warnings never delay them.
_RESERVED_MESSAGE_COUNT = 1

# The result is None once the chat bot has accepted the notification.
type DeliveryFuture = asyncio.Future[DeliveryFailure | None]


@dataclass(frozen=True)
class Clock:
    get_wall_time: Callable[[], float] = time.time
    get_monotonic_time: Callable[[], float] = time.monotonic
    sleep: Callable[[float], Awaitable[None]] = asyncio.sleep


@dataclass
class _QueueEntry:
    notification: ChatNotification
    mentions: list[str]
    future: DeliveryFuture = field(default_factory=asyncio.Future)


class _Delivery(NamedTuple):
    state: Hashable
    expires_at: float


class Outbox:
    def __init__(self, session: aiohttp.ClientSession, clock: Clock) -> None:
        self._session = session
        self._clock = clock
        # By the notification's key and state, in order of arrival.
        self._queue: dict[tuple[Hashable, Hashable], _QueueEntry] = {}
        # By the notification's key.
        self._recent_deliveries: dict[Hashable, _Delivery] = {}
        # The monotonic time at which the vendor's whole burst is available again.
        self._burst_refilled_at = clock.get_monotonic_time()
        self.sender_task: asyncio.Task[None] | None = None

    def enqueue(
        self, notifications: list[ChatNotification], bot: ChatBot, status_page_url: str
    ) -> list[DeliveryFuture] | None:
        """Returns None if the queue is full. A notification is sent even if its future is no longer awaited."""
        if len(self._queue) + len(notifications) > MAX_QUEUE_LENGTH:
            return None
        self._bot = bot
        self._status_page_url = status_page_url
        futures = []
        for notification in notifications:
            if not self._is_duplicate(notification):
                new_entry = _QueueEntry(notification, bot.mentions if notification.is_urgent else [])
                entry = self._queue.setdefault((notification.key, notification.state), new_entry)
                futures.append(entry.future)
        if self._queue and (self.sender_task is None or self.sender_task.done()):
            self.sender_task = asyncio.create_task(self._flush_queue())
        return futures

    def _is_duplicate(self, notification: ChatNotification) -> bool:
        delivery = self._recent_deliveries.get(notification.key)
        if delivery is None:
            return False
        return delivery.state == notification.state and delivery.expires_at > self._clock.get_monotonic_time()

    async def _flush_queue(self) -> None:
        while self._queue:
            if self._is_rate_limited():
                await self._clock.sleep(_POLL_INTERVAL_SECONDS)
                continue
            candidates = self._select_candidates()
            notifications = [entry.notification for entry in candidates]
            message = compose_message(notifications, self._bot, self._status_page_url)
            batch = candidates[: message.notification_count]
            failure = await self._send_message(message.text, batch)
            self._record_delivery_result(batch, failure)

    def _is_rate_limited(self) -> bool:
        vendor = VENDORS[self._bot.vendor]
        has_urgent_entry = any(entry.notification.is_urgent for entry in self._queue.values())
        required_message_count = 1 if has_urgent_entry else 1 + _RESERVED_MESSAGE_COUNT
        seconds_until_refilled = self._burst_refilled_at - self._clock.get_monotonic_time()
        return seconds_until_refilled > (vendor.burst_size - required_message_count) * vendor.interval_seconds

    def _select_candidates(self) -> list[_QueueEntry]:
        """Returns the oldest entry of each alert, which keeps its states in order. The most severe alert is first."""
        oldest_entries: dict[Hashable, _QueueEntry] = {}
        for entry in self._queue.values():
            oldest_entries.setdefault(entry.notification.key, entry)
        return sorted(
            oldest_entries.values(), key=lambda entry: (entry.notification.sort_key, entry.notification.heading)
        )

    async def _send_message(self, text: str, batch: list[_QueueEntry]) -> DeliveryFailure | None:
        vendor = VENDORS[self._bot.vendor]
        mentions = list(dict.fromkeys(mention for entry in batch for mention in entry.mentions))
        request, values = vendor.build_request(self._bot, mentions[:_MAX_MENTION_COUNT], self._clock.get_wall_time())
        try:
            reply = await send_request(self._session, request, values | {"text": text})
        except RequestFailedError as error:
            return DeliveryFailure(str(error))
        return vendor.parse_failure(reply)

    def _record_delivery_result(self, batch: list[_QueueEntry], failure: DeliveryFailure | None) -> None:
        # The interval starts at the reply, because the vendor may have counted the message at any time before it.
        now = self._clock.get_monotonic_time()
        self._burst_refilled_at = max(self._burst_refilled_at, now) + VENDORS[self._bot.vendor].interval_seconds
        self._recent_deliveries = {
            key: delivery for key, delivery in self._recent_deliveries.items() if delivery.expires_at > now
        }
        for entry in batch:
            notification = entry.notification
            del self._queue[notification.key, notification.state]
            if failure is None:
                self._recent_deliveries[notification.key] = _Delivery(notification.state, now + _DEDUPLICATION_SECONDS)
            entry.future.set_result(failure)
