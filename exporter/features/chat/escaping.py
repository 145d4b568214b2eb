"""Prevents text from events from becoming markup, a mention or a link in a chat message."""

import re

from exporter.domain.escaping import escape_control_characters

# Feishu interprets tags and some Markdown even in plain text, WeCom interprets tags, and all vendors link addresses.
_FULL_WIDTH_FORMS = str.maketrans("<>@[]*~&", "＜＞＠［］＊～＆")
_DOT_IN_ADDRESS = re.compile(r"(?<=\S)\.(?=[a-z]{2,}\b|\d+\.\d+\.\d)", re.ASCII | re.IGNORECASE)


def escape_markup(text: str) -> str:
    """Returns `text` on one line, with special characters replaced by similar ones that no vendor interprets."""
    escaped_text = escape_control_characters(text).translate(_FULL_WIDTH_FORMS).replace("://", "：//")
    return _DOT_IN_ADDRESS.sub("\N{ONE DOT LEADER}", escaped_text)
