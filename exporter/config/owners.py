"""The `owners` section: the Alertmanager receivers and the chat bots of each team."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import time
from typing import Annotated, Any, ClassVar
from urllib.parse import urlsplit

from exporter.config.request_template import RequestTemplate, collect_strings
from exporter.config.value_types import BOOLEANS_BY_TEXT, KEY_SUFFIX_METADATA, Boolean, ConfigValidationError, Url
from exporter.domain.times import convert_to_24_hour

MENTION_ALL = "all"
# The name of the alert that delivers the daily report.
DAILY_REPORT_ALERT_NAME = "DailyReport"
PHONE_NUMBER_PATTERN = re.compile(r"\+?[\d-]{7,}")
_VENDORS_BY_HOST = frozendict(
    {
        "oapi.dingtalk.com": "dingtalk",
        "open.feishu.cn": "feishu",
        "open.larksuite.com": "feishu",
        "qyapi.weixin.qq.com": "wecom",
    }
)
_BOT_URL = re.compile(f"https?://({'|'.join(map(re.escape, _VENDORS_BY_HOST))})/(robot|open-apis/bot|cgi-bin/webhook)/")
_DEFAULT_REPORT_TIME = time(hour=9)
_MAX_KEYWORD_LENGTH = 50
_MAX_MENTIONS = 20
_RECEIVER_KEY_SUFFIX = "_configs"


def _parse_language(text: str) -> str:
    if re.fullmatch(r"(zh|cn)([-_]\w+)?|chinese|中文", text.lower()):
        return "zh"
    if re.fullmatch(r"en([-_]\w+)?|english", text.lower()):
        return "en"
    raise ValueError(f"{text!r} is not one of en, zh")


def _parse_mention(text: str) -> str:
    name = text.removeprefix("@")
    if not re.fullmatch(r"[\w.+@-]{1,64}", name, re.ASCII):
        raise ValueError(f"{text!r} is not a phone number without spaces, a user id or `all`")
    return MENTION_ALL if name.lower() == MENTION_ALL else name


def _parse_report_time(text: str) -> time | None:
    lowercase_text = text.lower()
    if lowercase_text in BOOLEANS_BY_TEXT:
        return _DEFAULT_REPORT_TIME if BOOLEANS_BY_TEXT[lowercase_text] else None
    if match := re.fullmatch(r"([01]?\d|2[0-3])(?:[:：]([0-5]\d)(?::00)?)? ?([ap]m)?", lowercase_text):
        hour, minute, meridiem = match.groups()
        return time(convert_to_24_hour(int(hour), meridiem), int(minute or 0))
    raise ValueError(f"{text!r} is not a time of day; write it like 09:00, or true")


@dataclass(frozen=True)
class ChatBot:
    """A group chat bot. Its URL is a secret, so no error message quotes it."""

    vendor: ClassVar[str]
    url: Url = field(repr=False)
    secret: str = field(default="", repr=False)
    language: Annotated[str, _parse_language] = "en"
    mentions: list[Annotated[str, _parse_mention]] = field(default_factory=list)
    keyword: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        if re.search(r"[{}\s]", self.url):
            raise ConfigValidationError("paste the URL as the console gives it, with no spaces or braces", "url")
        RequestTemplate(url=self.url)  # Raises if the URL is invalid.
        url_vendor = _VENDORS_BY_HOST.get(urlsplit(self.url).hostname or "", self.vendor)
        if url_vendor != self.vendor:
            raise ConfigValidationError(f"this is another vendor's address; put the bot under `{url_vendor}`", "url")
        if len(self.keyword) > _MAX_KEYWORD_LENGTH:
            raise ConfigValidationError(f"a keyword has at most {_MAX_KEYWORD_LENGTH} characters", "keyword")
        if len(self.mentions) > _MAX_MENTIONS:
            raise ConfigValidationError(f"mention at most {_MAX_MENTIONS} people, or `all`", "mentions")
        if self.vendor == "wecom" and self.secret:
            raise ConfigValidationError("WeCom bots do not sign; remove this", "secret")
        if self.vendor == "feishu" and any(map(PHONE_NUMBER_PATTERN.fullmatch, self.mentions)):
            raise ConfigValidationError(
                "Feishu cannot mention a phone number; use an open id (ou_…) or `all`", "mentions"
            )


class DingTalkBot(ChatBot):
    vendor = "dingtalk"


class FeishuBot(ChatBot):
    vendor = "feishu"


class WeComBot(ChatBot):
    vendor = "wecom"


@dataclass(frozen=True)
class Owner:
    # Collects the keys that end in `_configs`, which are passed through to Alertmanager.
    receiver: dict[str, Any] = field(default_factory=dict, metadata={KEY_SUFFIX_METADATA: _RECEIVER_KEY_SUFFIX})
    dingtalk: list[DingTalkBot] = field(default_factory=list)
    feishu: list[FeishuBot] = field(default_factory=list)
    lark: list[FeishuBot] = field(default_factory=list)
    wecom: list[WeComBot] = field(default_factory=list)
    # If true, this owner receives the alerts about payrate itself, as the default owner does.
    monitor_alerts: Boolean = False
    # If true, this owner receives PayrateWatchdog every minute.
    watchdog: Boolean = False
    # The time of day, in `timezone`, at which the previous day's report is sent.
    daily_report: Annotated[time | None, _parse_report_time] = None

    def __post_init__(self) -> None:
        for key, settings in self.receiver.items():
            vendor = key.removesuffix(_RECEIVER_KEY_SUFFIX)
            if vendor in self._bots_by_config_key:
                raise ConfigValidationError(
                    f"Alertmanager has no such receiver; write `{vendor}`, and payrate relays to it", key
                )
            # A bot would reject each notification with HTTP 200, which Alertmanager treats as success.
            if bot_vendor := _find_bot_vendor(settings):
                raise ConfigValidationError(f"Alertmanager cannot post to a chat bot; put it under `{bot_vendor}`", key)
        if not isinstance(self.receiver.get("webhook_configs") or [], list):
            raise ConfigValidationError("expected a list, such as [{url: …}]", "webhook_configs")
        if self.watchdog and any(self._bots_by_config_key.values()):
            raise ConfigValidationError(
                "a chat bot cannot detect that messages stop; set this on an owner that has only a dead man's switch",
                "watchdog",
            )

    @property
    def _bots_by_config_key(self) -> dict[str, Sequence[ChatBot]]:
        return {"dingtalk": self.dingtalk, "feishu": self.feishu, "lark": self.lark, "wecom": self.wecom}

    def get_chat_bots(self, owner_name: str) -> dict[str, ChatBot]:
        """Returns the bots by their names in routes, logs and metrics, such as wallets/dingtalk-2."""
        bots_by_name = {}
        for config_key, bots in self._bots_by_config_key.items():
            for number, bot in enumerate(bots, 1):
                suffix = f"-{number}" if number > 1 else ""
                bots_by_name[f"{owner_name}/{config_key}{suffix}"] = bot
        return bots_by_name


def _find_bot_vendor(receiver_settings: Any) -> str | None:
    """Returns the vendor of the first chat bot URL in `receiver_settings`, if there is one."""
    for text in collect_strings(receiver_settings):
        if match := _BOT_URL.match(text):
            return _VENDORS_BY_HOST[match[1]]
    return None


def collect_chat_bots(owners: Mapping[str, Owner]) -> dict[str, ChatBot]:
    bots_by_name: dict[str, ChatBot] = {}
    for owner_name, owner in owners.items():
        bots_by_name |= owner.get_chat_bots(owner_name)
    return bots_by_name
