import re

import pytest
import yaml

from exporter.config.schema import Config
from exporter.domain.durations import parse_duration
from exporter.generate.alert_expiry import EARLIEST_END_ANNOTATION, is_expired
from exporter.generate.rules import render_rule_files

EVALUATED_AT = 1_800_000_000
# 4 times Prometheus's default resend delay.
EXPIRY_SECONDS = 240


@pytest.fixture(scope="module")
def rule_groups():
    return [group for text in render_rule_files(Config()).values() for group in yaml.safe_load(text)["groups"]]


def test_the_expiry_of_each_alert_differs_from_its_resolve(rule_groups):
    alerting_rules = [(group, rule) for group in rule_groups for rule in group["rules"] if "alert" in rule]
    assert len(alerting_rules) > 30
    for group, rule in alerting_rules:
        [offset_text] = re.findall(r'"time\(\)(?: \+ (\d+))?"', rule["annotations"][EARLIEST_END_ANNOTATION])
        earliest_end = str(EVALUATED_AT + int(offset_text or 0))
        keep_firing_seconds = parse_duration(rule["keep_firing_for"]) if "keep_firing_for" in rule else 0
        resolved_at = EVALUATED_AT + parse_duration(group["interval"]) + keep_firing_seconds
        assert not is_expired(earliest_end, resolved_at), rule["alert"]
        assert is_expired(earliest_end, EVALUATED_AT + EXPIRY_SECONDS), rule["alert"]


@pytest.mark.parametrize("earliest_end", ["", "<error expanding template>", "NaN", "²", "9" * 5000])
def test_an_alert_without_a_valid_annotation_has_not_expired(earliest_end):
    assert not is_expired(earliest_end, EVALUATED_AT)
