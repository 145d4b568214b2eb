"""The committed Grafana dashboards: their structure, and their queries in promtool."""

import json
import re
import subprocess
import sys

import pytest
import yaml

from exporter.generate.grafana.states import ChannelState
from tests.support.contracts.dashboard_states import DashboardStateTests
from tests.support.dashboards import DASHBOARDS, PANELS, format_selector, get_panel_query
from tests.support.paths import REPOSITORY_ROOT


@pytest.mark.integration
def test_the_committed_dashboards_are_current(tmp_path):
    subprocess.run([sys.executable, "-m", "exporter.generate.grafana", tmp_path], check=True, cwd=REPOSITORY_ROOT)
    built_dashboards = {path.stem: json.loads(path.read_text()) for path in tmp_path.iterdir()}
    assert built_dashboards == DASHBOARDS, "run: python -m exporter.generate.grafana dashboards"


@pytest.mark.parametrize("name", PANELS)
def test_a_panel_has_a_description_and_a_unit(name):
    assert PANELS[name]["description"]
    assert PANELS[name]["fieldConfig"]["defaults"]["unit"]


@pytest.mark.parametrize("name", [name for name, panel in PANELS.items() if panel["type"] == "timeseries"])
def test_every_series_has_a_color_and_only_successes_are_green(name):
    overrides = PANELS[name]["fieldConfig"]["overrides"]
    colors = {override["matcher"]["options"]: override["properties"][0]["value"] for override in overrides}
    for target in PANELS[name]["targets"]:
        assert ("green" in colors[target["refId"]]["fixedColor"]) == (target["legendFormat"] == "success")


def test_every_state_has_a_value_mapping_and_only_ok_is_green():
    mappings = [mapping["options"] for mapping in PANELS["channel/State"]["fieldConfig"]["defaults"]["mappings"]]
    is_green_by_state = {mapping["from"]: "green" in mapping["result"]["color"] for mapping in mappings}
    assert is_green_by_state == {state: state == ChannelState.OK for state in ChannelState}


def test_links_are_valid_and_every_dashboard_links_to_all_others():
    texts = [json.dumps(DASHBOARDS), *(path.read_text() for path in (REPOSITORY_ROOT / "alert_rules").iterdir())]
    uids = {dashboard["uid"] for dashboard in DASHBOARDS.values()}
    assert set(re.findall(r"/d/([\w-]+)", "".join(texts))) == uids
    for dashboard in DASHBOARDS.values():
        assert set(re.findall(r"/d/([\w-]+)", json.dumps(dashboard["links"]))) == uids - {dashboard["uid"]}


def assert_promtool_result(directory, series, expression, samples, at="1m"):
    expected = [{"labels": format_selector("", **labels), "value": value} for labels, value in samples]
    case = {"expr": expression, "eval_time": at, "exp_samples": expected}
    file = directory / "test.yml"
    file.write_text(yaml.safe_dump({"tests": [{"interval": "1m", "input_series": series, "promql_expr_test": [case]}]}))
    result = subprocess.run(["promtool", "test", "rules", file], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.integration
def test_process_table_shows_down_processes_and_failed_reloads(tmp_path):
    series = [{"series": format_selector("up", job="j", instance="down"), "values": "0 0"}]
    for instance, is_reloaded in (("up", 1), ("refused", 0)):
        target = {"job": "j", "instance": instance}
        series += [
            {"series": format_selector("up", **target), "values": "1 1"},
            {"series": format_selector("payrate_build_info", role="all", version="1", **target), "values": "1 1"},
            {
                "series": format_selector("payrate_config_last_reload_successful", **target),
                "values": f"1 {is_reloaded}",
            },
        ]
    build_labels = {"role": "all", "version": "1"}
    expected = [
        ({"instance": "up", **build_labels}, 0),
        ({"instance": "refused", **build_labels}, 1),
        ({"instance": "down"}, 2),
    ]
    assert_promtool_result(tmp_path, series, get_panel_query("Processes", "pipeline"), expected)


class TestDashboardStates(DashboardStateTests):
    assert_query_result = staticmethod(assert_promtool_result)
