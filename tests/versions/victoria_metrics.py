"""VictoriaMetrics as the dashboards' data source, and the rules' syntax in vmalert.

Prometheus evaluates the rules here. vmalert.py has the test in which vmalert does.
The dashboard tests are those of tests/support/contracts/, which also run on Prometheus.
"""

import json
import subprocess
import time
from compression import zstd
from math import isnan
from urllib.parse import urlencode

import pytest
import yaml

from exporter.features.backtest import promtool
from exporter.generate.files import write_stack_configs
from exporter.generate.parameters import EVALUATION_INTERVAL_SECONDS
from exporter.generate.rules import RULE_FILES, render_rule_files
from tests.support import monitors
from tests.support.commands import run_program
from tests.support.contracts.dashboard_queries import DashboardQueryTests
from tests.support.contracts.dashboard_states import DashboardStateTests
from tests.support.contracts.monitor_panels import MonitorPanelTests
from tests.support.dashboard_stack import (
    DASHBOARD_STACK_CONFIG,
    PAYMENT_DASHBOARDS,
    DashboardStack,
    run_dashboard_stack,
)
from tests.support.dashboards import PANELS, format_selector, interpolate_variables
from tests.support.harness import load_config_text
from tests.support.http_client import send_request
from tests.support.paths import REPOSITORY_ROOT
from tests.support.polling import wait_until
from tests.support.ports import find_free_port
from tests.support.process import ServerProcess
from tests.versions.remote_write import encode_write_request

pytestmark = [pytest.mark.integration, pytest.mark.xdist_group("victoria_metrics")]
# Longer than the largest range in the queries: `$__range` is 30m.
BACKFILL_SECONDS = 31 * 60


class VictoriaMetrics(ServerProcess):
    def __init__(self, directory):
        address = f"127.0.0.1:{find_free_port()}"
        self.url = f"http://{address}"
        command = [
            "victoria-metrics",
            f"-httpListenAddr={address}",
            f"-storageDataPath={directory / 'victoria-metrics-data'}",
            # By default, queries ignore the last 30 seconds of samples.
            "-search.latencyOffset=1ms",
            "-search.disableCache",
        ]
        super().__init__(command, directory / "victoria-metrics.log")

    def flush(self):
        """Makes the received samples visible to queries."""
        assert send_request(f"{self.url}/internal/force_flush").status == 200

    def query(self, expression, query_time):
        response = send_request(
            f"{self.url}/api/v1/query", urlencode({"query": expression, "time": query_time}).encode()
        ).json()
        assert response["status"] == "success", response
        return [(series["metric"], float(series["value"][1])) for series in response["data"]["result"]]

    def export_series(self, selector):
        response = send_request(f"{self.url}/api/v1/export", urlencode({"match[]": selector}).encode())
        assert response.status == 200, response.text
        return [json.loads(line) for line in response.text.splitlines()]

    def write_series(self, history):
        """Uses remote write, because the JSON import drops staleness markers."""
        body = zstd.compress(encode_write_request(history))
        response = send_request(f"{self.url}/api/v1/write", body, {"Content-Encoding": "zstd"})
        assert response.status == 204, response.text
        self.flush()


# The rules in vmalert.


def validate_rules(directory):
    command = ["vmalert", "-dryRun", f"-rule={directory}/*.yml"]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=60)


@pytest.mark.parametrize(
    "config",
    ["", yaml.safe_dump(DASHBOARD_STACK_CONFIG), monitors.build_monitors_config()],
    ids=["default", "owners", "monitors"],
)
def test_vmalert_loads_the_generated_rules(tmp_path, config):
    write_stack_configs(load_config_text(config, tmp_path), tmp_path / "out")
    result = validate_rules(tmp_path / "out" / "rules")
    assert result.returncode == 0, result.stdout
    assert f"found {len(RULE_FILES)} files" in result.stdout


@pytest.mark.parametrize(("valid", "invalid"), [("max without (", "max without (("), ("| query", "| no_such_function")])
def test_vmalert_rejects_an_invalid_expression_or_template(tmp_path, valid, invalid):
    """Shows that -dryRun parses both."""
    (tmp_path / "page.yml").write_text(
        (REPOSITORY_ROOT / "alert_rules" / "page.yml").read_text().replace(valid, invalid)
    )
    assert validate_rules(tmp_path).returncode != 0


# The payment dashboards, on the samples that a running Prometheus sends by remote write.


@pytest.fixture(scope="module")
def remote_storage(tmp_path_factory):
    with VictoriaMetrics(tmp_path_factory.mktemp("remote_storage")) as server:
        yield server


@pytest.fixture(scope="module")
def prometheus_stack(tmp_path_factory, remote_storage):
    endpoint = {"url": f"{remote_storage.url}/api/v1/write", "queue_config": {"batch_send_deadline": "200ms"}}
    with run_dashboard_stack(tmp_path_factory.mktemp("dashboards"), {"remote_write": [endpoint]}) as stack:
        yield stack


def backfill_counters(server):
    """Repeats each counter's first sample over the preceding BACKFILL_SECONDS, as if it had been scraped then.

    The fixture's series are seconds old. For a series younger than the range, MetricsQL's `rate` divides by the age
    of the series, and its `increase` may count the first value. Both agree with PromQL once the range is covered.
    """
    history = []
    for series in server.export_series('{__name__=~".+_(total|count|sum|bucket)"}'):
        first_time = series["timestamps"][0] / 1000
        first_value = series["values"][0]
        history.append((series["metric"], {first_time - age: first_value for age in range(BACKFILL_SECONDS, 0, -1)}))
    server.write_series(history)


@pytest.fixture(scope="module")
def dashboard_stack(prometheus_stack, remote_storage):
    def has_received_all_samples():
        remote_storage.flush()
        later_scrapes = remote_storage.query(f"timestamp(up) > {prometheus_stack.end_time + 1}", time.time())
        return len(later_scrapes) == len(prometheus_stack.replicas)

    wait_until(has_received_all_samples, interval_seconds=0.5)
    backfill_counters(remote_storage)
    return DashboardStack(remote_storage, prometheus_stack.replicas, prometheus_stack.end_time)


class TestDashboardQueries(DashboardQueryTests):
    """Queries VictoriaMetrics."""


def test_annotations_return_the_same_alerts_as_on_prometheus(dashboard_stack, prometheus_stack):
    for name, dashboard in PAYMENT_DASHBOARDS.items():
        for annotation in dashboard["annotations"].get("list", []):
            actual, expected = (
                {labels["alertname"] for labels, _ in stack.run_query(annotation["expr"], name, is_range=True)}
                for stack in (dashboard_stack, prometheus_stack)
            )
            assert actual == expected != set()


class TestDashboardStates(DashboardStateTests):
    """The cases with missing and stale series, in vmalert-tool instead of promtool."""

    @staticmethod
    def assert_query_result(directory, series, expression, samples, at="1m"):
        expected = [{"labels": format_selector("", **labels), "value": value} for labels, value in samples]
        case = {"expr": expression, "eval_time": at, "exp_samples": expected}
        # vmalert-tool requires a rule file, and evaluates queries only at the times of its rules.
        rules = {"groups": [{"name": "unused", "rules": [{"record": "unused", "expr": "vector(0)"}]}]}
        test = {"interval": "1m", "input_series": series, "metricsql_expr_test": [case]}
        (directory / "rules.yml").write_text(yaml.safe_dump(rules))
        (directory / "test.yml").write_text(yaml.safe_dump({"rule_files": ["rules.yml"], "tests": [test]}))
        run_program("env", f"TMPDIR={directory}", "vmalert-tool", "unittest", f"--files={directory / 'test.yml'}")


class TestMonitorPanels(MonitorPanelTests):
    """The recorded scrapes of each kind of monitor, written to VictoriaMetrics."""

    @pytest.fixture(autouse=True)
    def _use_victoria_metrics(self, exit_stack, tmp_path):
        self.server = exit_stack.enter_context(VictoriaMetrics(tmp_path))

    def query_panels(self, monitor, minute, *titles):
        last_tick = minute * 60 // EVALUATION_INTERVAL_SECONDS
        end_time = int(time.time()) - 60
        all_series = monitor.recording.read_series(last_tick + 1, job="j")
        history = []
        for series in all_series:
            samples = {}
            for tick in range(last_tick + 1):
                timestamp = end_time - (last_tick - tick) * EVALUATION_INTERVAL_SECONDS
                if not isnan(series.values[tick]):
                    samples[timestamp] = float(series.values[tick])
                elif tick and not isnan(series.values[tick - 1]):
                    samples[timestamp] = None
            if samples:
                history.append(({"__name__": series.name, **series.labels}, samples))
        [group] = yaml.safe_load(render_rule_files(monitor.harness.storage.config)["other_monitors.yml"])["groups"]
        rules = [rule for rule in group["rules"] if "record" in rule]
        queries = [promtool.Query(rule["record"], minute * 60) for rule in rules]
        history += [
            (labels, {end_time: value}) for labels, value in promtool.run_queries(all_series, rules, 15, queries)
        ]
        self.server.write_series(history)

        targets = [target for title in titles for target in PANELS[f"monitors/{title}"]["targets"]]
        results = [self.server.query(interpolate_variables(target["expr"]), end_time) for target in targets]
        return [[round(value, 2) for _, value in result] for result in results]
