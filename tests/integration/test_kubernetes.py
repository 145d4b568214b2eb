"""The manifests of `payrate generate --kubernetes`, checked without a cluster."""

import re
from base64 import b64decode
from dataclasses import replace
from typing import get_args

import kubernetes_validate
import pytest
import yaml
from cloudcoil.models.prometheus_operator import v1, v1alpha1
from pydantic import BaseModel, RootModel, ValidationError

from exporter.config.loader import load_config
from exporter.generate.kubernetes.receivers import SECTION_FIELDS, FieldType, parse_section_fields
from tests.support.alert_rules import ALERT_NAMES, RULE_TEST_FILES
from tests.support.commands import run_payrate, run_program
from tests.support.http_client import send_request
from tests.support.mock_http import MockHttpServer
from tests.support.polling import wait_until
from tests.support.ports import find_free_port
from tests.support.servers import Alertmanager, Payrate

pytestmark = pytest.mark.integration

SPECIAL_OWNER = 'Cards "EU", a\\b 组'
CONFIG = r"""
credentials: {send: "${SEND}"}
default_owner: wallets
owners:
  wallets:
    dingtalk: {url: "https://robot.example/send?access_token=hush-robot", secret: "${file:keys/sign}"}
    email_configs: [{to: a@example.org, headers: {Subject: "$${kept}"}}]
  'Cards "EU", a\b 组':
    pagerduty_configs: &shared [{routing_key: hush-pagerduty, links: [{href: "https://a.example", text: y}]}]
    slack_configs: [{channel: 1e3, send_resolved: true, fields: [{title: a, value: 1}]}]
  trial:
    pagerduty_configs: *shared
    telegram_configs: [{bot_token: hush-telegram, chat_id: -100, api_url: "https://telegram.example"}]
    webhook_configs: [{url: "https://a.example/hush-hook", http_config: {basic_auth: {username: u, password: hush}}}]
channels:
  unionpay: &base {preset: presets/custom.yml, statuses: {success: [00], fail: [NO]}}
  other: {<<: *base, owner: trial}
sources:
  orders:
    preset: alipay
    kafka: {brokers: "127.0.0.1:1", topics: orders, settings: {ssl.ca.location: "${CA}"}}
stack:
  replica_labels: [node]
  alertmanager_global:
    smtp_smarthost: mail.example:25
    smtp_from: payrate@example.org
    smtp_auth_password: hush-mail
    slack_api_url: https://slack.example/hush-slack
"""
TARGET_LABELS = {"job": "payrate", "namespace": "pay", "service": "payrate", "endpoint": "http", "container": "payrate"}


class GeneratedManifests:
    """Writes a config and the files that it refers to, runs `payrate generate --kubernetes`, and loads its output."""

    def __init__(self, directory, config_text=CONFIG, *flags, send_token="hush-send-token"):
        input_files = {
            "payrate.yml": config_text,
            "keys/sign": "hush-sign\n",
            "ca.pem": "a certificate",
            "presets/code": "77",
            "presets/custom.yml": 'statuses: {declined: ["${file:code}"]}',
        }
        for name, content in input_files.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_text(content)
        self.config_file = directory / "payrate.yml"
        self.output_directory = directory / "out"
        self.env = {"SEND": send_token, "CA": str(directory / "ca.pem")}
        self.result = run_payrate(
            "generate",
            f"--config.file={self.config_file}",
            "--kubernetes",
            "--namespace=pay",
            "--image=registry.example/payrate:1",
            f"--out={self.output_directory}",
            *flags,
            env=self.env,
        )
        files = sorted(self.output_directory.glob("*"))
        self.objects = [manifest for file in files for manifest in yaml.load_all(file.read_text(), yaml.CSafeLoader)]

    def get_objects(self, kind):
        assert self.objects, self.result.stderr
        return [manifest for manifest in self.objects if manifest["kind"] == kind]

    def get_spec(self, kind):
        [manifest] = self.get_objects(kind)
        return manifest["spec"]

    def get_secret_data(self):
        return {name: b64decode(value) for name, value in self.get_objects("Secret")[0]["data"].items()}

    def mount_secret(self, directory):
        """Returns the path of the config file."""
        for name, content in self.get_secret_data().items():
            (directory / name).write_bytes(content)
        return directory / "payrate.yml"

    def get_containers(self, service_name):
        """Returns the container of each pod that the Service selects."""
        [service] = [service for service in self.get_objects("Service") if service["metadata"]["name"] == service_name]
        containers = []
        for deployment in self.get_objects("Deployment"):
            template = deployment["spec"]["template"]
            if service["spec"]["selector"].items() <= template["metadata"]["labels"].items():
                containers += [template["spec"]["containers"][0]] * deployment["spec"]["replicas"]
        return containers


@pytest.fixture(scope="module")
def manifests(tmp_path_factory):
    return GeneratedManifests(tmp_path_factory.mktemp("cluster"), CONFIG, "--label=example.org/team=1")


def get_leaf_types(annotation):
    if not isinstance(annotation, type):
        return {leaf for argument in get_args(annotation) for leaf in get_leaf_types(argument)}
    if issubclass(annotation, RootModel):
        return get_leaf_types(annotation.model_fields["root"].annotation)
    return {annotation}


def get_only_model(leaf_types):
    [model] = [leaf_type for leaf_type in leaf_types if issubclass(leaf_type, BaseModel)]
    return model


def get_nested_model(model, *field_names):
    """Finds a model by its path in the CRD. The names of the generated classes change between releases."""
    for field_name in field_names:
        model = get_only_model(get_leaf_types(model.model_fields[field_name].annotation))
    return model


def validate_manifest(manifest):
    if not manifest["apiVersion"].startswith("monitoring"):
        return kubernetes_validate.validate(manifest, "1.30", strict=True)
    model = getattr(v1alpha1 if "alpha" in manifest["apiVersion"] else v1, manifest["kind"])
    # The CRD does not validate child routes, but the operator parses them with the schema of the root route.
    for route in manifest["spec"].get("route", {}).get("routes", []):
        get_nested_model(model, "spec", "route").model_validate(route, strict=True, extra="forbid", by_name=False)
    return model.model_validate(manifest, strict=True, extra="forbid", by_name=False)


def test_every_object_is_valid_and_an_unknown_field_is_rejected(manifests):
    assert len(manifests.objects) == 14
    for manifest in manifests.objects:
        validate_manifest(manifest)
        assert re.fullmatch("[a-z][a-z-]{0,61}[a-z]", manifest["metadata"]["name"])
        assert len(repr(manifest).encode()) < 200_000  # the limit of `kubectl apply` is 256 KiB
        if manifest["apiVersion"].startswith("monitoring"):
            assert manifest["metadata"]["labels"]["example.org/team"] == "1"
        if "spec" in manifest:
            with pytest.raises((ValidationError, kubernetes_validate.ValidationError)):
                validate_manifest(manifest | {"spec": manifest["spec"] | {"unknownField": 1}})
    assert all(re.fullmatch(r"[a-z0-9.-]+", key) for key in manifests.get_secret_data())
    # Go would read these as a number and a boolean.
    assert {"channel: '1e3'", "alt: 'y'"} <= {
        line.strip(" -") for line in (manifests.output_directory / "3-alertmanager.yml").read_text().splitlines()
    }


def test_every_receiver_field_that_payrate_converts_is_in_the_crd():
    python_types = {FieldType.BOOLEAN: bool, FieldType.INTEGER: int}
    required_keys = {FieldType.SECRET_REFERENCE: {"key", "name"}, FieldType.KEY_VALUE_LIST: {"key", "value"}}

    def check_section(section, model):
        """Yields the name of each section that it has checked."""
        annotations = {field.alias or name: field.annotation for name, field in model.model_fields.items()}
        for name, field_type in parse_section_fields(section).values():
            leaf_types = get_leaf_types(annotations[name]) - {type(None)} or {str}
            if field_type is FieldType.SECTION:
                yield from check_section(name, get_only_model(leaf_types))
            elif field_type in required_keys:
                assert required_keys[field_type] <= get_only_model(leaf_types).model_fields.keys(), name
            else:
                assert leaf_types == {python_types.get(field_type, str)}, name
        yield section

    receiver_model = get_nested_model(v1alpha1.AlertmanagerConfig, "spec", "receivers")
    assert set(check_section("receiver", receiver_model)) == set(SECTION_FIELDS)


def test_secrets_are_only_in_the_secret(manifests):
    assert (manifests.output_directory / "1-secret.yml").stat().st_mode & 0o077 == 0
    assert "hush" not in repr(manifests.objects) + manifests.result.stdout


def test_pod_loads_the_same_config_without_local_files(manifests, tmp_path, monkeypatch):
    pod_config = load_config(manifests.mount_secret(tmp_path))
    for name, value in manifests.env.items():
        monkeypatch.setenv(name, value)
    local_config = load_config(manifests.config_file)
    assert replace(pod_config, sources={}) == replace(local_config, sources={})
    assert pod_config.channels["other"].preset.statuses == {"declined": ["77"]}
    assert pod_config.sources["orders"].preset == local_config.sources["orders"].preset
    certificate_path = pod_config.sources["orders"].kafka.settings["ssl.ca.location"]
    assert manifests.get_secret_data()[certificate_path.removeprefix("/etc/payrate/")] == b"a certificate"


def test_tls_applies_to_the_pod_the_probes_and_both_clients(tmp_path):
    tls_manifests = GeneratedManifests(
        tmp_path, CONFIG + "tls: {cert_file: ca.pem, key_file: keys/sign, ca_file: ca.pem}"
    )
    for manifest in tls_manifests.objects:
        validate_manifest(manifest)
    assert (
        tls_manifests.get_secret_data()[
            load_config(tls_manifests.mount_secret(tls_manifests.output_directory)).tls.key_file
        ]
        == b"hush-sign\n"
    )
    assert tls_manifests.get_containers("payrate")[0]["livenessProbe"]["httpGet"]["scheme"] == "HTTPS"
    expected_tls_config = {
        "serverName": "payrate.pay.svc",
        "ca": {"secret": {"name": "payrate-config", "key": "ca.pem"}},
    }
    assert tls_manifests.get_spec("ServiceMonitor")["endpoints"][0]["tlsConfig"] == expected_tls_config
    webhooks = [
        webhook
        for receiver in tls_manifests.get_spec("AlertmanagerConfig")["receivers"]
        for webhook in receiver.get("webhookConfigs", [])
    ]
    assert [webhook["httpConfig"].get("tlsConfig") for webhook in webhooks] == [
        expected_tls_config,
        None,
        expected_tls_config,
    ]
    assert tls_manifests.get_secret_data()[webhooks[0]["urlSecret"]["key"]].startswith(b"https://payrate-relay.")


def test_only_a_config_change_triggers_a_rollout(manifests, tmp_path):
    assert GeneratedManifests(tmp_path / "same").get_objects("Deployment") == manifests.get_objects("Deployment")
    changed_deployments = GeneratedManifests(tmp_path / "changed", send_token="another-token").get_objects("Deployment")
    for old_deployment, new_deployment in zip(manifests.get_objects("Deployment"), changed_deployments, strict=True):
        assert old_deployment["spec"]["template"] != new_deployment["spec"]["template"]


def test_without_redis_the_exporters_and_the_one_relay_stay_ready(manifests, tmp_path):
    [relay_container] = manifests.get_containers("payrate-relay")
    scraped_containers = manifests.get_containers("payrate")
    assert scraped_containers == [relay_container] * 3
    selector_labels = manifests.get_spec("ServiceMonitor")["selector"]["matchLabels"].items()
    services = [service["metadata"] for service in manifests.get_objects("Service")]
    assert [service["name"] for service in services if selector_labels <= service["labels"].items()] == [
        "payrate-sidecar",
        "payrate",
    ]
    [endpoint] = manifests.get_spec("ServiceMonitor")["endpoints"]
    relabelings = {rule["targetLabel"]: rule["replacement"] for rule in endpoint["relabelings"]}
    assert relabelings == {label: TARGET_LABELS[label] for label in ("job", "service")}
    pod_config = yaml.safe_load(manifests.mount_secret(tmp_path).read_text())
    config = yaml.safe_dump(pod_config | {"sources": {}, "channels": {}})
    for container, expected_ready_status in (
        (relay_container, 200),
        (manifests.get_containers("payrate-sidecar")[0], 503),
    ):
        with Payrate(tmp_path, f"unix://{tmp_path}/none.sock", config, container["args"][1:]) as server:
            probe_paths = [
                container[f"{name}Probe"]["httpGet"]["path"] for name in ("startup", "liveness", "readiness")
            ]
            assert [send_request(server.url + path).status for path in probe_paths] == [200, 200, expected_ready_status]
            assert server.scrape_metrics().get_value("payrate_redis_up") == (
                0 if container is relay_container else None
            )


def format_labels(labels):
    return "{" + ",".join(f'{name}="{value}"' for name, value in labels.items()) + "}"


def make_pod_series(selector, values, pod_names=("payrate-exporter-1", "payrate-relay-1"), **extra_labels):
    """Returns promtool input series with the target's labels: one per pod, or one for a series that rules produce."""
    metric_name, _, original_labels = selector.rstrip("}").partition("{")
    if ":" in metric_name or metric_name == "ALERTS":
        pod_label_sets = [{}]
    else:
        pod_label_sets = [{"pod": pod_name, "instance": f"{pod_name}:9810"} for pod_name in pod_names]
    series = []
    for pod_labels in pod_label_sets:
        added_labels = format_labels(TARGET_LABELS | pod_labels | extra_labels).removesuffix("}")
        series.append({"series": f"{metric_name}{added_labels},{original_labels}}}", "values": values})
    return series


def make_firing_check(evaluation_time, alerts, matcher=""):
    samples = [{"labels": "ALERTS" + format_labels(alert | {"alertstate": "firing"}), "value": 1} for alert in alerts]
    return {"expr": f'ALERTS{{alertstate="firing",{matcher}}}', "eval_time": evaluation_time, "exp_samples": samples}


def run_promtool_tests(directory, groups, interval, tests):
    (directory / "rules.yml").write_text(yaml.safe_dump({"groups": groups}))
    group_names = [group["name"] for group in groups]
    cases = {
        "rule_files": ["rules.yml"],
        "evaluation_interval": interval,
        "group_eval_order": group_names,
        "tests": tests,
    }
    (directory / "cases.yml").write_text(yaml.safe_dump(cases))
    assert "SUCCESS" in run_program("promtool", "test", "rules", directory / "cases.yml")


def find_first_firing_cases(test, excluded_alert_names):
    """Returns the first case of a promtool `test` in which each alert fires, by alert name."""
    cases = {}
    for case in test.get("alert_rule_test", []):
        if case.get("exp_alerts") and case["alertname"] not in excluded_alert_names:
            cases.setdefault(case["alertname"], case)
    return cases


def convert_to_pod_test(test, cases_by_alert_name):
    """Replaces the target labels of a promtool `test` with those that the operator adds."""
    values_by_selector = {
        re.sub(r'\b(job|instance|pod|namespace)="[^"]*",? ?', "", series["series"]): series["values"]
        for series in reversed(test["input_series"])
    }
    input_series = [
        series for selector, values in values_by_selector.items() for series in make_pod_series(selector, values)
    ]
    checks = []
    for name, case in cases_by_alert_name.items():
        alerts = [alert["exp_labels"] | TARGET_LABELS | {"alertname": name} for alert in case["exp_alerts"]]
        checks.append(make_firing_check(case["eval_time"], alerts, f'alertname="{name}"'))
    return {"interval": test.get("interval", "1m"), "input_series": input_series, "promql_expr_test": checks}


def test_each_alert_fires_once_from_two_pods_and_keeps_its_namespace(manifests, tmp_path):
    """Reuses each alert's first firing case from tests/rules/."""
    groups = manifests.get_spec("PrometheusRule")["groups"]
    # The next test covers these.
    tested_alert_names = {"PayrateExporterDown", "PayrateChatRelayDown", "PayrateWatchdog"}
    for file in RULE_TEST_FILES:
        # BaseLoader keeps scalars as text: the series notation 0x80 is not the number 128.
        suite = yaml.load(file.read_text(), yaml.BaseLoader)
        tests = []
        for test in suite["tests"]:
            if cases := find_first_firing_cases(test, tested_alert_names):
                tested_alert_names.update(cases)
                tests.append(convert_to_pod_test(test, cases))
        group_names = {
            group["name"]
            for name in suite["rule_files"]
            for group in yaml.safe_load((file.parent / name).read_text())["groups"]
        }
        suite_groups = [group for group in groups if group["name"] in group_names]
        run_promtool_tests(tmp_path, suite_groups, suite.get("evaluation_interval", "1m"), tests)
    assert tested_alert_names == ALERT_NAMES


def test_missing_pods_alert_once_in_their_namespace(manifests, tmp_path):
    groups = manifests.get_spec("PrometheusRule")["groups"]
    exporter_down_alert = {"alertname": "PayrateExporterDown", "severity": "critical"}
    relay_down_alert = {"alertname": "PayrateChatRelayDown", "severity": "critical", "relay": "payrate-relay"}
    watchdog_alert = {"alertname": "PayrateWatchdog", "severity": "none", "namespace": "pay"}
    staging_series = make_pod_series("payrate_redis_up", "0x20", namespace="staging")
    scenarios = [
        (make_pod_series("payrate_redis_up", "1x20"), []),
        ([], [exporter_down_alert | {"namespace": "pay"}]),
        (make_pod_series("up", "0x20"), [exporter_down_alert | TARGET_LABELS]),
        (make_pod_series("up", "1x20", ["payrate-sidecar-1"]), [exporter_down_alert | TARGET_LABELS]),
        (make_pod_series("up", "0x20", ["payrate-sidecar-1"]) + make_pod_series("payrate_redis_up", "1x20"), []),
        (make_pod_series("payrate_redis_up", "1x4 stale"), [exporter_down_alert | TARGET_LABELS]),
        (
            make_pod_series("payrate_redis_up", "1x20", ["payrate-exporter-1", "payrate-exporter-2"]),
            [relay_down_alert | TARGET_LABELS],
        ),
    ]
    tests = [
        {
            "interval": "15s",
            "input_series": series + staging_series,
            "promql_expr_test": [make_firing_check("3m", [*alerts, watchdog_alert])],
        }
        for series, alerts in scenarios
    ]
    run_promtool_tests(tmp_path, groups, "15s", tests)


def render_section(section_name, section, secret_data):
    """Converts a section, or a list of sections, from the operator's schema to Alertmanager's."""
    if isinstance(section, list):
        return [render_section(section_name, entry, secret_data) for entry in section]
    rendered = {}
    for alertmanager_name, (operator_name, field_type) in parse_section_fields(section_name).items():
        if operator_name not in section:
            continue
        value = section[operator_name]
        match field_type:
            case FieldType.SECRET_REFERENCE:
                value = secret_data[value["key"]].decode()
            case FieldType.KEY_VALUE_LIST:
                value = {pair["key"]: pair["value"] for pair in value}
            case FieldType.SECTION:
                value = render_section(operator_name, value, secret_data)
        rendered[alertmanager_name] = value
    return rendered


def render_matcher(matcher):
    escaped_value = matcher["value"].replace("\\", "\\\\").replace('"', '\\"')
    return f'{matcher["name"]}{matcher["matchType"]}"{escaped_value}"'


def render_route(route, *extra_matchers):
    snake_case_fields = {re.sub("[A-Z]", r"_\g<0>", key).lower(): value for key, value in route.items()}
    return snake_case_fields | {
        "receiver": f"pay/payrate/{route['receiver']}",
        "matchers": [*map(render_matcher, route.get("matchers", [])), *extra_matchers],
        "routes": [render_route(child_route) for child_route in route.get("routes", [])],
    }


def render_alertmanager_config(manifests):
    """Like the operator, prefixes the receivers, adds a namespace matcher and `continue`, and puts the route first."""
    spec = manifests.get_spec("AlertmanagerConfig")
    secret_data = manifests.get_secret_data()
    route = render_route(spec["route"], 'namespace="pay"') | {"continue": True}
    receivers = [
        {"name": f"pay/payrate/{receiver['name']}"} | render_section("receiver", receiver, secret_data)
        for receiver in spec["receivers"]
    ]
    return {"route": {"receiver": "existing", "routes": [route]}, "receivers": [{"name": "existing"}, *receivers]}


def resolve_receivers(config, directory, *labels):
    (directory / "rendered.yml").write_text(yaml.safe_dump(config))
    output = run_program("amtool", "config", "routes", "test", f"--config.file={directory / 'rendered.yml'}", *labels)
    return output.replace("pay/payrate/", "")


def test_rendered_routes_reach_the_expected_receivers(manifests, tmp_path):
    config = render_alertmanager_config(manifests)
    alert_label = "alertname=PaymentChannelDegraded"
    special_owner_label = 'owner="Cards \\"EU\\", a\\\\b 组"'
    for labels, receivers in (
        ((alert_label, special_owner_label, "namespace=pay"), f"payrate,{SPECIAL_OWNER}"),
        (("alertname=PayrateExporterDown", "namespace=pay"), "payrate,wallets"),
        (("alertname=PageTest", "owner=trial", "namespace=pay"), "trial"),
        (("alertname=PayrateWatchdog", "namespace=pay"), "discard"),
        ((alert_label, special_owner_label, "namespace=staging"), "existing"),
        (("alertname=KubePodCrashLooping", "namespace=pay"), "existing"),
    ):
        assert resolve_receivers(config, tmp_path, *labels) == receivers
    wallets, cards, _trial, _discard, payrate_receiver = config["receivers"][1:]
    assert wallets["webhook_configs"][0]["url"].startswith("http://payrate-relay.pay.svc:9810/api/v1/chat?")
    assert wallets["email_configs"][0]["auth_password"] == "hush-mail"
    assert cards["slack_configs"][0]["api_url"] == "https://slack.example/hush-slack"
    [webhook] = payrate_receiver["webhook_configs"]
    assert webhook["url"] == "http://payrate.pay.svc:9810/api/v1/alerts"
    assert webhook["http_config"]["authorization"] == {"credentials": "hush-send-token"}


def test_page_test_reaches_an_owner_behind_the_namespace_matcher(tmp_path, exit_stack):
    webhook_server = exit_stack.enter_context(MockHttpServer())
    owners = {name: {"webhook_configs": [{"url": f"{webhook_server.url}/{name}"}]} for name in ("wallets", "cards")}
    config_text = yaml.safe_dump(
        {"owners": owners, "default_owner": "wallets", "credentials": {"send": "a-send-token"}}
    )
    manifests = GeneratedManifests(tmp_path, config_text)
    (tmp_path / "alertmanager.yml").write_text(yaml.safe_dump(render_alertmanager_config(manifests)))
    alertmanager = exit_stack.enter_context(Alertmanager(tmp_path, find_free_port()))
    flags = (f"--config.file={manifests.config_file}", f"--alertmanager.url={alertmanager.url}")
    result = run_payrate("page-test", "cards", *flags)
    assert result.returncode == 0 and "routed it to pay/payrate/cards." in result.stdout
    wait_until(lambda: webhook_server.get_alerts("/cards", "PageTest"))
    manifests.config_file.write_text(config_text + "shadow: wallets")
    assert "shadow is on" in run_payrate("page-test", "cards", *flags).stderr


def test_a_cluster_without_a_read_credential_gets_a_warning(manifests, tmp_path):
    assert "credentials.read is not set" in manifests.result.stdout
    protected_manifests = GeneratedManifests(
        tmp_path, CONFIG.replace("credentials: {", "credentials: {read: hush-read-token, ")
    )
    assert protected_manifests.objects and "credentials.read" not in protected_manifests.result.stdout


def test_shadow_routes_cluster_alerts_to_one_owner(tmp_path):
    manifests = GeneratedManifests(tmp_path, CONFIG + "shadow: trial\n")
    assert "shadow is on" in manifests.result.stdout
    labels = "alertname=PaymentChannelDegraded", "owner=wallets", "namespace=pay"
    assert resolve_receivers(render_alertmanager_config(manifests), tmp_path, *labels) == "payrate,trial"


@pytest.mark.parametrize(
    ("old_text", "new_text", "message"),
    [
        ("bot_token: hush", "bot_token: a, unknown_field: hush", "unknown_field"),
        ("u, password: hush", "u, password_file: /hush", "write password: ${file:PATH}"),
        ("basic_auth: {username: u, password: hush}", 'proxy_url: "http://u:hush@a.example"', "URL's password"),
        ("  trial:", "  trial:\n    daily_report: true", "set stack.alertmanagers"),
        ("credentials:", "#", "set credentials.send"),
        ("replica_labels: [node]", "kubernetes: {namespace: Pay_Rate}", "lower-case"),
    ],
)
def test_unsupported_config_is_rejected_and_nothing_is_written(tmp_path, old_text, new_text, message):
    manifests = GeneratedManifests(tmp_path, CONFIG.replace(old_text, new_text))
    assert (manifests.result.returncode, manifests.objects) == (1, [])
    assert message in manifests.result.stderr and "hush" not in manifests.result.stderr
