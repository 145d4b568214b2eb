"""Formats the messages of the catalog, and parses an English description back into messages. No I/O."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from string import Formatter
from typing import NamedTuple

from exporter.generate.message_catalog import MESSAGE_TEMPLATES

# Only the daily report has it. A rule has none, because Prometheus would run its queries twice.
CHINESE_DESCRIPTION_ANNOTATION = "description_zh"
# The daily report's templates are too short to identify a message.
_UNPARSED_ID_PREFIX = "report_"
# The value of these placeholders extends to the end of its line.
_LIST_PLACEHOLDERS = frozenset({"reasons", "subchannels"})
# Bounds the time that a description from other rules can take to parse.
_MAX_VALUE_LENGTH = 200


class Message(NamedTuple):
    id: str
    values: Mapping[str, object] = frozendict()

    def format_english(self) -> str:
        return MESSAGE_TEMPLATES[self.id].english.format_map(self.values)

    def format_chinese(self) -> str:
        return MESSAGE_TEMPLATES[self.id].chinese.format_map(self.values)


type MessageLine = Sequence[Message]


def format_english_lines(lines: Iterable[MessageLine]) -> str:
    return "\n".join(" ".join(message.format_english() for message in line) for line in lines)


def format_chinese_lines(lines: Iterable[MessageLine]) -> str:
    return "\n".join("".join(message.format_chinese() for message in line) for line in lines)


def parse_english_line(line: str) -> MessageLine:
    """Returns no messages unless all of `line` is from the catalog, which may not hold for another version's rules."""
    messages = []
    index = 0
    while index < len(line):
        matches = {
            message_id: match
            for message_id, pattern in _compile_patterns().items()
            if (match := pattern.match(line, index))
        }
        if not matches:
            return []
        # A template that starts with a placeholder also matches from the start of an earlier message.
        message_id, match = min(matches.items(), key=lambda item: item[1].end())
        messages.append(Message(message_id, match.groupdict()))
        index = match.end() + len(" ")
    return messages


@cache
def _compile_patterns() -> dict[str, re.Pattern[str]]:
    return {
        message_id: _compile_pattern(template.english)
        for message_id, template in MESSAGE_TEMPLATES.items()
        if not message_id.startswith(_UNPARSED_ID_PREFIX)
    }


def _compile_pattern(template: str) -> re.Pattern[str]:
    """A value and the text after it are one atomic group, so a mismatch does not backtrack into earlier values."""
    pattern = "(?>"
    for text, placeholder, _, _ in Formatter().parse(template):
        pattern += re.escape(text)
        if placeholder:
            value_pattern = ".*" if placeholder in _LIST_PLACEHOLDERS else f".{{0,{_MAX_VALUE_LENGTH}}}?"
            pattern += f")(?>(?P<{placeholder}>{value_pattern})"
    return re.compile(f"{pattern}(?= |$))")


def write_message(message_id: str, **pipelines: object) -> str:
    """Returns the Prometheus template that prints the message in English. `pipelines` compute its values."""
    actions = {name: f"{{{{ {pipeline} }}}}" for name, pipeline in pipelines.items()}
    return Message(message_id, actions).format_english()
