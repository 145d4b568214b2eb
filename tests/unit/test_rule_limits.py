"""Limits that keep the shipped rules auditable."""

import pytest
import yaml

from exporter.config.schema import Config
from exporter.config.value_types import ConfigValidationError
from exporter.generate.rules import render_rule_files

MAX_RECORDING_RULE_COUNT = 35
MAX_EXPRESSION_LINE_COUNT = 15


def load_rules():
    groups = [group for text in render_rule_files(Config()).values() for group in yaml.safe_load(text)["groups"]]
    return [rule for group in groups for rule in group["rules"]]


def test_the_number_of_recording_rules_is_limited():
    recording_names = [rule["record"] for rule in load_rules() if "record" in rule]
    assert 0 < len(recording_names) <= MAX_RECORDING_RULE_COUNT


def test_the_length_of_each_expression_is_limited():
    long_expressions = {
        rule.get("record") or rule["alert"]: line_count
        for rule in load_rules()
        if (line_count := len(rule["expr"].splitlines())) > MAX_EXPRESSION_LINE_COUNT
    }
    assert long_expressions == {}


def test_evidence_limit_sets_the_limits_in_the_rules():
    assert 'vector(15), "window", "1h"' in render_rule_files(Config(evidence_limit=15))["page.yml"]
    with pytest.raises(ConfigValidationError, match="from 8 to 20"):
        Config(evidence_limit=0.9)
