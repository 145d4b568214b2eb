import json
import re
from string import Formatter

import pytest
import yaml

from exporter.config.schema import Config
from exporter.features.chat.notifications import parse_notifications
from exporter.generate.alert_messages import (
    Message,
    format_chinese_lines,
    format_english_lines,
    parse_english_line,
)
from exporter.generate.message_catalog import CHINESE_TITLES, MESSAGE_TEMPLATES
from exporter.generate.rules import list_alert_names
from tests.support.paths import REPOSITORY_ROOT


def load_expected_annotations():
    """Returns the annotations of the rule tests, which promtool compares with what Prometheus renders."""
    return [
        alert["exp_annotations"]
        for path in (REPOSITORY_ROOT / "tests" / "rules").glob("*.yml")
        for test in yaml.safe_load(path.read_text())["tests"]
        for case in test.get("alert_rule_test", [])
        for alert in case.get("exp_alerts") or []
    ]


def get_placeholders(template):
    return {name for _, name, _, _ in Formatter().parse(template) if name}


def test_every_alert_has_a_chinese_title():
    assert set(CHINESE_TITLES) == {*list_alert_names(Config()), "PageTest", "DailyReport"}


def test_both_languages_have_the_same_placeholders():
    for message_id, template in MESSAGE_TEMPLATES.items():
        assert get_placeholders(template.english) == get_placeholders(template.chinese), message_id


def test_each_description_of_the_rules_is_translated():
    expected_annotations = load_expected_annotations()
    assert len(expected_annotations) > 20
    for annotations in expected_annotations:
        lines = [parse_english_line(line) for line in annotations["description"].splitlines()]
        assert format_english_lines(lines) == annotations["description"].strip()
        assert not re.search("[a-z]+ [a-z]+ [a-z]+", format_chinese_lines(lines))


def test_each_message_is_parsed_alone_and_before_another():
    for message_id, template in MESSAGE_TEMPLATES.items():
        if message_id.startswith("report_"):
            continue
        placeholders = get_placeholders(template.english)
        line = [Message(message_id, {name: f"{name} 1.5%" for name in placeholders})]
        assert parse_english_line(format_english_lines([line])) == line
        if not placeholders & {"reasons", "subchannels"}:
            line.append(Message("backup_full", {"backup": "b"}))
            assert parse_english_line(format_english_lines([line])) == line


@pytest.mark.parametrize(
    "value",
    ["", "a. b (1), c.", "{reasons} {0} \\1", "银行😀\u2028", "a. b has no room."],
)
def test_a_list_may_contain_any_text(value):
    message = Message("top_reasons", {"reasons": value})
    assert parse_english_line(message.format_english()) == [message]


@pytest.mark.parametrize("line", ["", "Custom text.", "b has no room. Custom text.", "No orders."])
def test_a_line_with_unknown_text_has_no_messages(line):
    assert parse_english_line(line) == []


def test_a_value_cannot_add_markup_to_a_notification():
    description = Message("top_reasons", {"reasons": "<@all> https://a.example"}).format_english()
    alert = {
        "status": "firing",
        "labels": {},
        "annotations": {"description": description},
        "startsAt": "0001-01-01T00:00:00Z",
    }
    [notification] = parse_notifications(json.dumps({"alerts": [alert]}).encode(), "zh", Config())
    assert notification.body == "5 分钟内主要失败原因（含此后支付成功的订单）：＜＠all＞ https：//a․example。"
