"""The promtool test files, and the names of the alerts in the default rules."""

import yaml

from exporter.config.schema import Config
from exporter.generate.rules import render_rule_files
from tests.support.paths import REPOSITORY_ROOT

RULE_TEST_FILES = sorted((REPOSITORY_ROOT / "tests" / "rules").glob("*.yml"))

ALERT_NAMES = {
    rule["alert"]
    for rule_file_text in render_rule_files(Config()).values()
    for group in yaml.safe_load(rule_file_text)["groups"]
    for rule in group["rules"]
    if "alert" in rule
}
