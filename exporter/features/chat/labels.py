"""The constant words of a chat message: its tag, and the labels of its fields and links."""

from urllib.parse import quote

CHINESE = "zh"
_CHINESE_LABELS = frozendict(
    {
        "CRITICAL": "严重",
        "WARNING": "警告",
        "FIRING": "告警",
        "RESOLVED": "已解除",
        "DRAINED": "已切走",
        "EXPIRED": "状态未知",
        "REASSIGNED": "已转交",
        "REPORT": "日报",
        "Report": "完整报表",
        "Since": "开始时间",
        "Ended": "结束时间",
        "Failover": "切换渠道",
        "Evidence": "证据",
        "Runbook": "处理手册",
        "Status page": "状态页",
        "Alerts": "告警数",
    }
)
_URL_SAFE_CHARACTERS = "%/:=&?#+,;[]"


def translate_label(english_label: str, language: str) -> str:
    return _CHINESE_LABELS[english_label] if language == CHINESE else english_label


def format_link(english_label: str, url: str, language: str) -> str:
    return f"{translate_label(english_label, language)}: {quote(url, safe=_URL_SAFE_CHARACTERS)}"
