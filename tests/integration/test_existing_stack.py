"""Config fragments for an existing Prometheus and Alertmanager, and shadow mode."""

import pytest
import yaml

from exporter.config.loader import ConfigError
from exporter.generate.files import write_fragments, write_stack_configs
from exporter.generate.rules import RULE_FILES
from tests.support.alert_rules import ALERT_NAMES
from tests.support.commands import run_payrate, run_program
from tests.support.harness import load_config_text

pytestmark = pytest.mark.integration

CONFIG = """
default_owner: wallets
owners:
  wallets: {slack_configs: [{channel: "#wallets"}]}
  cards: {webhook_configs: [{url: "https://a.example/hush"}], monitor_alerts: true}
  trial: {email_configs: [{to: trial@example.org, from: payrate@example.org, smarthost: "mail.example:25"}]}
failover: {ticket: {url: "https://tickets.example"}}
stack: {alertmanager_global: {slack_api_url: "https://slack.example/hush"}}
"""
EXISTING_PROMETHEUS_CONFIG = """
global: {scrape_interval: 1m, scrape_timeout: 10s, evaluation_interval: 1m}
rule_files: [theirs/*.yml]
scrape_configs: [{job_name: node, static_configs: [{targets: ["node.example:9100"]}]}]
"""
EXISTING_ALERTMANAGER_CONFIG = """
route:
  receiver: mail
  group_by: [cluster]
  routes: [{matchers: [severity=critical], receiver: pager}, {matchers: [owner=cards], receiver: cards}]
receivers: [{name: mail}, {name: pager}, {name: cards}, {name: payrate}]
"""


def run_generate(directory, config_text, *flags):
    (directory / "payrate.yml").write_text(config_text)
    result = run_payrate("generate", f"--config.file={directory / 'payrate.yml'}", f"--out={directory / 'out'}", *flags)
    assert result.returncode == 0, result.stderr
    return result.stdout


def merge_values(existing, fragment):
    if isinstance(fragment, list):
        return fragment + existing
    return existing | {key: merge_values(existing[key], value) for key, value in fragment.items()}


def merge_fragment(directory, name, existing_text):
    fragment = yaml.safe_load((directory / "out" / f"{name}.fragment.yml").read_text())
    (directory / f"{name}.yml").write_text(yaml.safe_dump(merge_values(yaml.safe_load(existing_text), fragment)))
    return directory / f"{name}.yml"


def resolve_receivers(file, labels):
    return run_program("amtool", "config", "routes", "test", f"--config.file={file}", *labels.split())


def test_merged_fragments_do_not_reroute_other_alerts(tmp_path):
    (tmp_path / "out").mkdir()
    fragment_file = tmp_path / "out" / "alertmanager.fragment.yml"
    assert "shadow" not in run_generate(tmp_path, CONFIG, "--fragments")
    fragment_file.chmod(0o644)
    run_generate(tmp_path, CONFIG, "--fragments")
    assert fragment_file.stat().st_mode & 0o077 == 0
    check_output = run_program(
        "promtool", "check", "config", merge_fragment(tmp_path, "prometheus", EXISTING_PROMETHEUS_CONFIG)
    )
    assert f"{len(RULE_FILES)} rule files found" in check_output
    file = merge_fragment(tmp_path, "alertmanager", EXISTING_ALERTMANAGER_CONFIG)
    for labels, expected_receivers in {
        "alertname=PaymentChannelDegraded owner=cards severity=critical": "payrate/payrate,payrate/cards",
        "alertname=PayrateRedisDown severity=critical": "payrate/payrate,payrate/cards,payrate/wallets",
        "alertname=PageTest owner=cards severity=critical": "payrate/cards",
        "alertname=PaymentServiceDown severity=critical": "pager",
        "alertname=DiskFull owner=cards": "cards",
        "alertname=DiskFull": "mail",
    }.items():
        assert resolve_receivers(file, labels) == expected_receivers
    [matcher] = yaml.safe_load(file.read_text())["route"]["routes"][0]["matchers"]
    assert set(matcher.split('"')[1].split("|")) == ALERT_NAMES | {"PageTest", "DailyReport"}


@pytest.mark.parametrize("shadow", ["", "shadow: trial"])
@pytest.mark.parametrize(
    ("watchdog_owners", "expected_receivers"),
    [("", ["discard"]), ("  a: {watchdog: true}\n  b: {watchdog: true}\n", ["a", "b"])],
    ids=["none", "two"],
)
def test_the_watchdog_reaches_only_the_owners_that_ask_for_it(tmp_path, shadow, watchdog_owners, expected_receivers):
    config = load_config_text(CONFIG.replace("owners:\n", f"owners:\n{watchdog_owners}") + shadow, tmp_path)
    write_stack_configs(config, tmp_path / "full")
    write_fragments(config, tmp_path / "out")
    merged_file = merge_fragment(tmp_path, "alertmanager", EXISTING_ALERTMANAGER_CONFIG)
    for file, prefix in ((tmp_path / "full" / "alertmanager.yml", ""), (merged_file, "payrate/")):
        receivers = resolve_receivers(file, "alertname=PayrateWatchdog severity=none")
        assert receivers.split(",") == [prefix + name for name in expected_receivers]


def test_with_tls_both_clients_use_https(tmp_path):
    run_generate(
        tmp_path, CONFIG + "tls: {cert_file: a.pem, key_file: a.key, server_name: payrate.example}", "--fragments"
    )
    files = (
        merge_fragment(tmp_path, "prometheus", EXISTING_PROMETHEUS_CONFIG),
        merge_fragment(tmp_path, "alertmanager", EXISTING_ALERTMANAGER_CONFIG),
    )
    run_program("promtool", "check", "config", files[0])
    run_program("amtool", "check-config", files[1])
    prometheus, alertmanager = (yaml.safe_load(file.read_text()) for file in files)
    job = prometheus["scrape_configs"][0]
    [webhook] = alertmanager["receivers"][4]["webhook_configs"]
    assert (job["scheme"], webhook["url"]) == ("https", "https://127.0.0.1:9810/api/v1/alerts")
    assert job["tls_config"] == webhook["http_config"]["tls_config"] == {"server_name": "payrate.example"}


def test_shadow_routes_every_alert_to_one_owner_and_prints_a_notice(tmp_path):
    for flags in ([], ["--fragments"]):
        assert "shadow is on: every alert goes to trial" in run_generate(tmp_path, CONFIG + "shadow: trial", *flags)
    assert "shadow is on" in run_payrate("check", tmp_path / "payrate.yml").stdout
    files = {
        "": tmp_path / "out" / "alertmanager.yml",
        "payrate/": merge_fragment(tmp_path, "alertmanager", EXISTING_ALERTMANAGER_CONFIG),
    }
    for prefix, file in files.items():
        for labels in ("alertname=PaymentChannelDegraded owner=cards severity=critical", "alertname=PayrateRedisDown"):
            assert resolve_receivers(file, labels) == f"{prefix}payrate,{prefix}trial"


def test_shadow_disables_tickets_and_requires_an_owner(tmp_path):
    assert load_config_text(CONFIG, tmp_path).failover.ticket
    assert load_config_text(CONFIG + "shadow: trial", tmp_path).failover.ticket is None
    with pytest.raises(ConfigError, match="shadow: 'true' is not under `owners`"):
        load_config_text(CONFIG + "shadow: true", tmp_path)
