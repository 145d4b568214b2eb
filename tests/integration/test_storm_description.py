"""The description of a page while many pages fire."""

import pytest
import yaml

from exporter.generate.parameters import MAX_DETAILED_PAGES
from tests.support.commands import run_program
from tests.support.paths import REPOSITORY_ROOT

pytestmark = pytest.mark.integration

FULL_DESCRIPTION = (
    "Last 1m: 300 of 600 orders failed, a success rate of 50.0%.\nThe threshold is 95%, set in the config."
)
ABRIDGED_DESCRIPTION = (
    "Failed orders in the last minute: 300. Many pages are firing, so the details are on the status page."
)
RESTORING_LINE = "The channel is on its way back, at 50% of its weight. It can be drained again."
VALUES_BY_SERIES = {
    'payrate_channel_info{channel="a", owner="o"}': 1,
    'payrate_configured_threshold_ratio{channel="a"}': 0.95,
    'payrate_orders{channel="a", window="1m", outcome="success"}': 300,
    'payrate_orders{channel="a", window="1m", outcome="fail"}': 300,
    'payrate_expected_ratio{channel="a", outcome="fail", window="1m"}': 0.04,
    'payrate_expected_ratio{channel="a", outcome="fail", window="1h"}': 0.04,
    'payrate_dispersion{channel="a", outcome="fail"}': 1,
    'payrate_drift{channel="a", outcome="fail"}': 0.1,
    'payrate_failover_weight_ratio{channel="a"}': 0.5,
}


def build_expectation(seconds, description):
    annotations = {
        "earliest_end": str(seconds),
        "summary": "Payments through a are failing",
        "description": f"{description}\n{RESTORING_LINE}",
        "runbook_url": "http://127.0.0.1:9810/runbooks/PaymentChannelDegraded.md",
        "dashboard_url": "http://127.0.0.1:3000/d/payrate-channel?var-channel=a",
        "evidence_url": "http://127.0.0.1:9810/channel?name=a",
    }
    alert = {"exp_labels": {"severity": "critical", "channel": "a", "owner": "o"}, "exp_annotations": annotations}
    return {"eval_time": f"{seconds}s", "alertname": "PaymentChannelDegraded", "exp_alerts": [alert]}


@pytest.mark.parametrize(
    ("page_count", "later_description"),
    [(MAX_DETAILED_PAGES, FULL_DESCRIPTION), (MAX_DETAILED_PAGES + 1, ABRIDGED_DESCRIPTION)],
)
def test_a_page_is_abridged_only_in_a_storm_and_after_it_first_fires(tmp_path, page_count, later_description):
    other_pages = {
        f'ALERTS{{alertname="PaymentSubchannelDegraded", alertstate="firing", channel="b", subchannel="{index}"}}': 1
        for index in range(page_count - 1)
    }
    test = {
        "interval": "5s",
        "input_series": [
            {"series": series, "values": f"{value}x10"} for series, value in (VALUES_BY_SERIES | other_pages).items()
        ],
        "alert_rule_test": [build_expectation(25, FULL_DESCRIPTION), build_expectation(40, later_description)],
    }
    test_file = tmp_path / "test.yml"
    test_file.write_text(
        yaml.safe_dump(
            {
                "rule_files": [str(REPOSITORY_ROOT / "alert_rules" / name) for name in ("page.yml", "channels.yml")],
                "evaluation_interval": "5s",
                "group_eval_order": ["payrate-thresholds", "payrate-page", "payrate-storm"],
                "tests": [test],
            }
        )
    )
    assert "SUCCESS" in run_program("promtool", "test", "rules", test_file)
