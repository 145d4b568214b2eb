"""Each chat vendor's request format, signature, limits and error codes. No I/O.

Messages use the plain text type, which has the least markup to escape.
"""

import hmac
import json
from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

import msgspec

from exporter.config.owners import MENTION_ALL, PHONE_NUMBER_PATTERN, ChatBot
from exporter.config.request_template import RequestTemplate
from exporter.http_client import HttpResponse
from exporter.ingest.decoding import DECODE_ERRORS

_REQUEST_TIMEOUT_SECONDS = 8
# DingTalk and Feishu limit the JSON body to 20,000 bytes. The remainder is for mentions and the signature.
_MAX_JSON_TEXT_BYTES = 16_000
_MAX_WECOM_TEXT_BYTES = 2048
_RETRYABLE_CLIENT_STATUSES = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)

# A request, and the values of its placeholders other than {text}.
type PreparedRequest = tuple[RequestTemplate, dict[str, str]]


@dataclass(frozen=True)
class DeliveryFailure:
    """`reason` never includes the vendor's error message, which may contain the token."""

    reason: str
    is_retryable: bool = True


@dataclass(frozen=True)
class Vendor:
    # Takes the chat bot, the mentions and the Unix time.
    build_request: Callable[[ChatBot, Sequence[str], float], PreparedRequest]
    is_within_size_limit: Callable[[str], bool]
    # Up to `burst_size` messages are sent at once, then one every `interval_seconds`.
    burst_size: int
    interval_seconds: float
    error_code_field: str
    # Explanations by error code.
    retryable_errors: Mapping[int, str]
    permanent_errors: Mapping[int, str]

    def parse_failure(self, reply: HttpResponse) -> DeliveryFailure | None:
        error_code = self._parse_error_code(reply.body)
        is_retryable = reply.status in _RETRYABLE_CLIENT_STATUSES or reply.status >= HTTPStatus.INTERNAL_SERVER_ERROR
        if error_code:
            explanation = self.retryable_errors.get(error_code) or self.permanent_errors.get(error_code, _UNKNOWN_CODE)
            is_retryable = is_retryable or error_code in self.retryable_errors
            return DeliveryFailure(f"code {error_code}: {explanation}", is_retryable=is_retryable)
        if reply.status != HTTPStatus.OK:
            return DeliveryFailure(f"HTTP {reply.status}", is_retryable=is_retryable)
        if error_code is None:
            return DeliveryFailure(f"the reply has no integer `{self.error_code_field}`, so it is not from a chat bot")
        return None

    def _parse_error_code(self, body: bytes) -> int | None:
        """The code 0 means success."""
        try:
            error_code = msgspec.json.decode(body)[self.error_code_field]
        except (*DECODE_ERRORS, LookupError, TypeError):
            return None
        return error_code if type(error_code) is int else None


def _compute_signature(key: str, message: str) -> str:
    return b64encode(hmac.digest(key.encode(), message.encode(), "sha256")).decode()


def _split_mentions(mentions: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the phone numbers and the user ids."""
    phone_numbers = [mention for mention in mentions if PHONE_NUMBER_PATTERN.fullmatch(mention)]
    user_ids = [mention for mention in mentions if mention not in phone_numbers and mention != MENTION_ALL]
    return phone_numbers, user_ids


def _build_dingtalk_request(bot: ChatBot, mentions: Sequence[str], now: float) -> PreparedRequest:
    phone_numbers, user_ids = _split_mentions(mentions)
    # DingTalk ignores a mention that is not also in the text.
    mention_text = " ".join(f"@{mention}" for mention in phone_numbers + user_ids)
    body = {
        "msgtype": "text",
        "text": {"content": f"{{text}}\n{mention_text}".strip()},
        "at": {"atMobiles": phone_numbers, "atUserIds": user_ids, "isAtAll": MENTION_ALL in mentions},
    }
    url = bot.url
    if bot.secret:
        url += ("&" if "?" in url else "?") + "timestamp={timestamp}&sign={sign}"
    timestamp_milliseconds = str(int(now * 1000))
    signature = _compute_signature(bot.secret, f"{timestamp_milliseconds}\n{bot.secret}")
    values = {"timestamp": timestamp_milliseconds, "sign": signature}
    return RequestTemplate(url=url, body=body, timeout=_REQUEST_TIMEOUT_SECONDS), values


def _build_feishu_request(bot: ChatBot, mentions: Sequence[str], now: float) -> PreparedRequest:
    mention_text = " ".join(f'<at user_id="{mention}"></at>' for mention in mentions)
    body: dict[str, Any] = {"msg_type": "text", "content": {"text": f"{{text}}\n{mention_text}".strip()}}
    if bot.secret:
        timestamp_seconds = str(int(now))
        body |= {"timestamp": timestamp_seconds, "sign": _compute_signature(f"{timestamp_seconds}\n{bot.secret}", "")}
    return RequestTemplate(url=bot.url, body=body, timeout=_REQUEST_TIMEOUT_SECONDS), {}


def _build_wecom_request(bot: ChatBot, mentions: Sequence[str], _now: float) -> PreparedRequest:
    phone_numbers, user_ids = _split_mentions(mentions)
    if MENTION_ALL in mentions:
        user_ids.append("@all")
    text = {"content": "{text}", "mentioned_list": user_ids, "mentioned_mobile_list": phone_numbers}
    return RequestTemplate(url=bot.url, body={"msgtype": "text", "text": text}, timeout=_REQUEST_TIMEOUT_SECONDS), {}


def _is_within_json_limit(text: str) -> bool:
    return len(json.dumps(text)) <= _MAX_JSON_TEXT_BYTES


def _is_within_wecom_limit(text: str) -> bool:
    return len(text.encode()) <= _MAX_WECOM_TEXT_BYTES


_UNKNOWN_CODE = "see the vendor's list of error codes"
_VENDOR_BUSY = "the vendor is busy"
_RATE_LIMITED = "the rate limit is exceeded"
_MESSAGE_TOO_LONG = "the message is too long"
_INVALID_TOKEN = "the token in `url` is invalid"
_BOT_DISABLED = "the chat bot or its group is disabled or deleted"
VENDORS = frozendict(
    # Sends at most 19 messages in any minute. The limit is 20.
    dingtalk=Vendor(
        _build_dingtalk_request,
        _is_within_json_limit,
        burst_size=5,
        interval_seconds=4.5,
        error_code_field="errcode",
        retryable_errors={-1: _VENDOR_BUSY, 410100: _RATE_LIMITED, 130101: _RATE_LIMITED},
        permanent_errors={
            310000: "check `secret`, `keyword`, this machine's clock and the chat bot's IP allowlist",
            **dict.fromkeys((300001, 300005, 400101), _INVALID_TOKEN),
            **dict.fromkeys((400013, 400102, 400106), _BOT_DISABLED),
            **dict.fromkeys(range(430101, 430105), "the vendor's content filter rejected the text or a link"),
            **dict.fromkeys((460101, 101002), _MESSAGE_TOO_LONG),
        },
    ),
    # Sends at most 4 messages in any second and 63 in any minute. The limits are 5 and 100.
    feishu=Vendor(
        _build_feishu_request,
        _is_within_json_limit,
        burst_size=3,
        interval_seconds=1,
        error_code_field="code",
        retryable_errors={11232: _RATE_LIMITED},
        permanent_errors={
            19001: _INVALID_TOKEN,
            19021: "check `secret` and this machine's clock",
            19022: "this machine is not on the chat bot's IP allowlist",
            19024: "check `keyword`",
        },
    ),
    wecom=Vendor(
        _build_wecom_request,
        _is_within_wecom_limit,
        burst_size=5,
        interval_seconds=4.5,
        error_code_field="errcode",
        retryable_errors={-1: _VENDOR_BUSY, 45009: _RATE_LIMITED},
        permanent_errors={93000: _INVALID_TOKEN, 40058: _MESSAGE_TOO_LONG},
    ),
)
