import pytest
import yaml

from exporter.config.schema import Config
from exporter.domain.errors import PayrateError
from exporter.generate.files import write_stack_configs
from exporter.generate.rules import render_rule_files
from tests.support.alert_rules import ALERT_NAMES, RULE_TEST_FILES
from tests.support.commands import run_payrate, run_program
from tests.support.harness import load_config_text
from tests.support.paths import REPOSITORY_ROOT


def test_the_committed_rules_are_current():
    """Run `make generate` if this fails."""
    committed_rules = {file.name: file.read_text() for file in (REPOSITORY_ROOT / "alert_rules").iterdir()}
    assert committed_rules == render_rule_files(Config())


def test_no_group_exceeds_the_default_limit_of_mimir():
    groups = [group for text in render_rule_files(Config()).values() for group in yaml.safe_load(text)["groups"]]
    assert max(len(group["rules"]) for group in groups) <= 20


@pytest.mark.parametrize("file", RULE_TEST_FILES, ids=lambda file: file.stem)
@pytest.mark.integration
def test_promtool_rule_tests_pass(file):
    assert "SUCCESS" in run_program("promtool", "test", "rules", file)


def test_each_alert_has_a_runbook_and_cases_for_silence_and_for_firing():
    assert {file.stem for file in (REPOSITORY_ROOT / "docs" / "runbooks").iterdir()} == ALERT_NAMES
    cases = [
        case
        for file in RULE_TEST_FILES
        for test in yaml.safe_load(file.read_text())["tests"]
        for case in test.get("alert_rule_test", [])
    ]
    assert {case["alertname"] for case in cases if case.get("exp_alerts")} == ALERT_NAMES
    assert {case["alertname"] for case in cases if not case.get("exp_alerts")} == ALERT_NAMES - {"PayrateWatchdog"}


@pytest.mark.integration
def test_routes_match_owner_names_with_special_characters(tmp_path):
    special_owner = 'a "b", c\\d 组'
    config_text = yaml.safe_dump({"owners": {special_owner: {}, "rest": {}}, "default_owner": "rest"})
    write_stack_configs(load_config_text(config_text, tmp_path), tmp_path / "out")
    alertmanager_file = tmp_path / "out" / "alertmanager.yml"
    run_program("promtool", "check", "config", tmp_path / "out" / "prometheus.yml")
    assert alertmanager_file.stat().st_mode & 0o077 == 0
    for labels, receiver in (
        (['owner="a \\"b\\", c\\\\d 组"'], special_owner),
        (["owner=gone"], "rest"),
        (["x=y"], "rest"),
    ):
        assert (
            run_program("amtool", "config", "routes", "test", f"--config.file={alertmanager_file}", *labels) == receiver
        )


@pytest.mark.parametrize("name", ["prometheus.yml", "dashboards/overview.json"])
def test_user_file_is_never_overwritten(tmp_path, name):
    write_stack_configs(Config(), tmp_path)
    write_stack_configs(Config(), tmp_path)
    (tmp_path / name).write_text('{"uid": "mine"}')
    with pytest.raises(PayrateError, match="not written by payrate"):
        write_stack_configs(Config(), tmp_path)
    assert (tmp_path / name).read_text() == '{"uid": "mine"}'


@pytest.mark.integration
def test_page_test_command_fails_without_an_alertmanager(tmp_path):
    file = tmp_path / "payrate.yml"
    owners = {"a": {"webhook_configs": [{"url": "https://a.example"}]}}
    file.write_text(yaml.safe_dump({"owners": owners, "default_owner": "a", "stack": {"alertmanagers": []}}))
    result = run_payrate("page-test", "a", f"--config.file={file}")
    assert result.returncode == 1 and "stack.alertmanagers is empty" in result.stderr
