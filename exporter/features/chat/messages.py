"""Formats chat notifications as one message within a chat bot's size limit. No I/O."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import NamedTuple

from exporter.config.owners import ChatBot
from exporter.features.chat.labels import format_link, translate_label
from exporter.features.chat.notifications import ChatNotification
from exporter.features.chat.vendors import VENDORS

# Limits on the notifications of a digest: with a body, with links, and in a compact digest, which has only subjects.
_MAX_FULL_COUNT = 3
_MAX_DETAILED_COUNT = 20
_MAX_COMPACT_COUNT = 1000
_MIN_TITLE_LENGTH = 100
_ELLIPSIS = "…"


class ChatMessage(NamedTuple):
    text: str
    notification_count: int


def compose_message(notifications: Sequence[ChatNotification], bot: ChatBot, status_page_url: str) -> ChatMessage:
    """The message includes the first `notification_count` of `notifications`, and at least one."""
    status_link = format_link("Status page", status_page_url, bot.language)
    return (
        _compose_detailed_digest(notifications, bot)
        or _compose_compact_digest(notifications, bot, status_link)
        or _compose_single_message(notifications[0], bot, status_link)
    )


def _compose_detailed_digest(notifications: Sequence[ChatNotification], bot: ChatBot) -> ChatMessage | None:
    if not 1 < len(notifications) <= _MAX_DETAILED_COUNT:
        return None
    for full_count in range(_MAX_FULL_COUNT, -1, -1):
        blocks = [_format_full_block(notification) for notification in notifications[:full_count]]
        blocks += [_format_brief_block(notification) for notification in notifications[full_count:]]
        text = _format_digest(bot, len(notifications), "\n\n".join(blocks))
        if _is_within_size_limit(bot, text):
            return ChatMessage(text, len(notifications))
    return None


def _compose_compact_digest(
    notifications: Sequence[ChatNotification], bot: ChatBot, status_link: str
) -> ChatMessage | None:
    def format_text(count: int) -> str:
        sections = [
            f"{heading}\n{', '.join(notification.subject for notification in group)}"
            for heading, group in groupby(notifications[:count], lambda notification: notification.heading)
        ]
        return _format_digest(bot, count, *sections, status_link)

    max_count = min(len(notifications), _MAX_COMPACT_COUNT)
    included_count = _find_largest(max_count, lambda count: _is_within_size_limit(bot, format_text(count)))
    return ChatMessage(format_text(included_count), included_count) if included_count > 1 else None


def _compose_single_message(notification: ChatNotification, bot: ChatBot, status_link: str) -> ChatMessage:
    """Links are never truncated. The text is, down to the start of the title, before any link is dropped."""

    def has_capacity_for(*sections: str) -> bool:
        return _is_within_size_limit(bot, _join_sections(bot, *sections))

    links = list(notification.links)
    shortest_text = notification.title[:_MIN_TITLE_LENGTH] + _ELLIPSIS
    while links and not has_capacity_for(shortest_text, *links):
        links.remove(max(links, key=len))
    if len(links) < len(notification.links) and has_capacity_for(shortest_text, *links, status_link):
        links.append(status_link)
    text = f"{notification.title}\n{notification.body}".strip()
    if not has_capacity_for(text, *links):
        max_length = _find_largest(len(text), lambda length: has_capacity_for(text[:length] + _ELLIPSIS, *links))
        text = text[:max_length] + _ELLIPSIS
    return ChatMessage(_join_sections(bot, text, *links), 1)


def _is_within_size_limit(bot: ChatBot, text: str) -> bool:
    return VENDORS[bot.vendor].is_within_size_limit(text)


def _format_digest(bot: ChatBot, notification_count: int, *sections: str) -> str:
    return _join_sections(bot, f"{translate_label('Alerts', bot.language)}: {notification_count}\n", *sections)


def _join_sections(bot: ChatBot, *sections: str) -> str:
    """Appends the bot's keyword, without which the vendor rejects the message."""
    return "\n".join(filter(None, [*sections, bot.keyword]))


def _format_full_block(notification: ChatNotification) -> str:
    return "\n".join(filter(None, [notification.title, notification.body, *notification.links]))


def _format_brief_block(notification: ChatNotification) -> str:
    # The last of several links is the runbook, which is omitted.
    links = notification.links[:-1] or notification.links
    return "\n".join([notification.title, *links])


def _find_largest(limit: int, predicate: Callable[[int], bool]) -> int:
    """Returns the largest number from 1 to `limit` that satisfies the monotonic `predicate`, or 0."""
    return bisect_left(range(1, limit + 1), 1, key=lambda number: not predicate(number))
