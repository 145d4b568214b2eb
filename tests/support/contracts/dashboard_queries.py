"""Every query of the payment dashboards, on the events of tests/support/dashboard_stack.py."""

import re
from urllib.parse import urlencode

import pytest

from tests.support.contracts.panel_values import EXPECTED_VALUES, Between, get_expected_by_replica
from tests.support.dashboard_stack import JOB_NAME, PAYMENT_DASHBOARDS, PAYMENT_PANELS
from tests.support.dashboards import SPECIAL_CHANNEL, interpolate_variables
from tests.support.http_client import send_request

ROW_NAME_LABELS = ("subchannel", "status", "field", "value", "instance", "channel")


def get_series_name(panel, target, labels):
    """Returns the name of the table row or the legend, or None if the legend does not depend on `labels`."""
    if panel["type"] == "table":
        return next(labels[name] for name in ROW_NAME_LABELS if name in labels)
    legend = target.get("legendFormat", "")
    if "{{" not in legend:
        return None
    return re.sub(r"\{\{(\w+)\}\}", lambda match: labels[match[1]], legend)


def make_matchers(expected):
    """`expected` is a single value, or the values by series name."""
    values = expected if isinstance(expected, dict) else {None: expected}
    return {name: value if isinstance(value, Between) else pytest.approx(value) for name, value in values.items()}


class DashboardQueryTests:
    """The module of a subclass provides a DashboardStack as the `dashboard_stack` fixture."""

    @pytest.mark.parametrize("name", PAYMENT_PANELS)
    def test_panel_values_match_the_sent_events(self, dashboard_stack, name):
        panel = PAYMENT_PANELS[name]
        dashboard_name = name.split("/")[0]
        expected_by_panel = EXPECTED_VALUES | get_expected_by_replica(dashboard_stack.replicas)
        for target, expected in zip(panel["targets"], expected_by_panel[name], strict=True):
            result = dashboard_stack.run_query(target["expr"], dashboard_name, is_range=target.get("range"))
            values = {get_series_name(panel, target, labels): value for labels, value in result}
            assert len(values) == len(result), "two series have the same row or legend"
            assert values == make_matchers(expected)

    @pytest.mark.parametrize("name", [name for name, panel in PAYMENT_PANELS.items() if panel["type"] == "table"])
    def test_table_renames_or_excludes_every_query_field(self, dashboard_stack, name):
        panel = PAYMENT_PANELS[name]
        dashboard_name = name.split("/")[0]
        fields = {"Time"}
        for target in panel["targets"]:
            for labels, _ in dashboard_stack.run_query(target["expr"], dashboard_name, is_range=False):
                fields |= {*labels, f"Value #{target['refId']}"}
        organize_options = panel["transformations"][1]["options"]
        assert fields == {*organize_options["renameByName"], *organize_options["excludeByName"]}

    @pytest.mark.parametrize("dashboard_name", PAYMENT_DASHBOARDS)
    @pytest.mark.parametrize(
        ("owner_filter", "channels"), [({}, {SPECIAL_CHANNEL, "visa", "quiet"}), ({"owner": "cards"}, {"visa"})]
    )
    def test_variable_options_are_the_existing_label_values(
        self, dashboard_stack, dashboard_name, owner_filter, channels
    ):
        options = {}
        for variable in PAYMENT_DASHBOARDS[dashboard_name]["templating"]["list"][1:]:
            selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            query_string = urlencode({"match[]": interpolate_variables(selector, job=JOB_NAME, **owner_filter)})
            response = send_request(f"{dashboard_stack.prometheus.url}/api/v1/label/{label}/values?{query_string}")
            options[variable["name"]] = set(response.json()["data"])
        assert options == {"job": {JOB_NAME}, "owner": {"wallets", "cards"}, "channel": channels}
