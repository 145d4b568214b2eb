"""A mock chat bot server that enforces its vendor's rules on the token, signature, keyword, size and rate."""

import hashlib
import hmac
import time
from base64 import b64encode
from urllib.parse import parse_qsl, urlsplit

from tests.support.mock_http import MockHttpServer

TOKEN = "tok3n0fTheRobot"
SECRET = "SECtest"
PATHS = frozendict(
    dingtalk=f"/robot/send?access_token={TOKEN}",
    feishu=f"/open-apis/bot/v2/hook/{TOKEN}",
    wecom=f"/cgi-bin/webhook/send?key={TOKEN}",
)
# By vendor, then by violated rule.
ERROR_CODES = frozendict(
    dingtalk={"token": 300005, "signature": 310000, "keyword": 310000, "size": 460101, "rate": 410100},
    feishu={"token": 19001, "signature": 19021, "keyword": 19024, "size": 9499, "rate": 11232},
    wecom={"token": 93000, "size": 40058, "rate": 45009},
)
# By vendor: the maximum number of requests, by window in seconds.
RATE_LIMITS = frozendict(dingtalk={60: 20}, feishu={60: 100, 1: 5}, wecom={60: 20})
DINGTALK_BLOCK_SECONDS = 600
MAX_CLOCK_SKEW_SECONDS = 3600
MAX_BODY_BYTES = 20_000
MAX_WECOM_TEXT_BYTES = 2048


def compute_signature(key, message):
    return b64encode(hmac.new(key.encode(), message.encode(), hashlib.sha256).digest()).decode()


class MockChatBot(MockHttpServer):
    """`texts` holds the accepted messages. `queued_replies` are returned first, without checking the request."""

    def __init__(self, vendor, get_time=time.time, keyword=""):
        super().__init__(self._handle_message)
        self.vendor = vendor
        self.texts = []
        self.violations = []
        self.queued_replies = []
        self.settings = {"url": self.url + PATHS[vendor]}
        if vendor != "wecom":
            self.settings["secret"] = SECRET
        self._get_time = get_time
        self._keyword = keyword
        self._request_times = []
        self._blocked_until = None

    def build_reply(self, error_code):
        return 200, {"code" if self.vendor == "feishu" else "errcode": error_code, "errmsg": f"about {TOKEN}"}

    def _handle_message(self, request):
        self._request_times.append(self._get_time())
        if self.queued_replies:
            return self.queued_replies.pop(0)
        body = request.json()
        assert request.headers["Content-Type"] == "application/json"
        assert body["msg_type" if self.vendor == "feishu" else "msgtype"] == "text"
        text = body["content"]["text"] if self.vendor == "feishu" else body["text"]["content"]
        if rule := self._find_violated_rule(request, text):
            self.violations.append(rule)
            return self.build_reply(ERROR_CODES[self.vendor][rule])
        self.texts.append(text)
        return self.build_reply(0)

    def _find_violated_rule(self, request, text):
        checks = {
            "token": request.path.startswith(PATHS[self.vendor]),
            "signature": self._has_valid_signature(request),
            "keyword": self._keyword in text,
            "size": self._is_within_size_limit(request, text),
            "rate": self._apply_rate_limit(),
        }
        return next((rule for rule, has_passed in checks.items() if not has_passed), None)

    def _has_valid_signature(self, request):
        if self.vendor == "wecom":
            return True
        fields = dict(parse_qsl(urlsplit(request.path).query)) if self.vendor == "dingtalk" else request.json()
        timestamp = fields.get("timestamp", "0")
        if self.vendor == "dingtalk":
            expected_signature = compute_signature(SECRET, f"{timestamp}\n{SECRET}")
            signed_at = int(timestamp) / 1000
        else:
            expected_signature = compute_signature(f"{timestamp}\n{SECRET}", "")
            signed_at = int(timestamp)
        return fields.get("sign") == expected_signature and abs(signed_at - self._get_time()) < MAX_CLOCK_SKEW_SECONDS

    def _is_within_size_limit(self, request, text):
        if self.vendor == "wecom":
            return len(text.encode()) <= MAX_WECOM_TEXT_BYTES
        return len(request.body) <= MAX_BODY_BYTES

    def _apply_rate_limit(self):
        """Returns whether the latest request is allowed."""
        now = self._get_time()
        for window_seconds, max_request_count in RATE_LIMITS[self.vendor].items():
            request_count = sum(request_time >= now - window_seconds for request_time in self._request_times)
            if request_count > max_request_count:
                if self.vendor == "dingtalk":
                    self._blocked_until = now + DINGTALK_BLOCK_SECONDS
                return False
        return self._blocked_until is None or now >= self._blocked_until
