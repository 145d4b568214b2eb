"""Every query of every dashboard, against Prometheus with the generated rules, scraping two exporters on one Redis."""

from urllib.parse import parse_qs, urlsplit

import pytest

from tests.support.contracts.dashboard_queries import DashboardQueryTests
from tests.support.dashboard_stack import JOB_NAME, PAYMENT_DASHBOARDS, run_dashboard_stack
from tests.support.dashboards import SPECIAL_CHANNEL
from tests.support.http_client import send_request

pytestmark = [pytest.mark.integration, pytest.mark.xdist_group("dashboards")]


@pytest.fixture(scope="module")
def dashboard_stack(tmp_path_factory):
    with run_dashboard_stack(tmp_path_factory.mktemp("dashboards"), {}) as stack:
        yield stack


def test_annotations_show_firing_alerts_and_the_alert_links_to_its_dashboard(dashboard_stack):
    alerts_by_annotation = {
        (name, annotation["name"]): {
            labels["alertname"] for labels, _ in dashboard_stack.run_query(annotation["expr"], name, is_range=True)
        }
        for name, dashboard in PAYMENT_DASHBOARDS.items()
        for annotation in dashboard["annotations"].get("list", [])
    }
    assert "PayrateEventsRejected" in alerts_by_annotation.pop(("pipeline", "Alerts"))
    alerts = send_request(f"{dashboard_stack.prometheus.url}/api/v1/alerts").json()["data"]["alerts"]
    [degradation_alert] = [alert for alert in alerts if alert["labels"]["alertname"] == "PaymentSubchannelDegraded"]
    link = urlsplit(degradation_alert["annotations"]["dashboard_url"])
    assert (link.path, parse_qs(link.query)) == (
        "/d/payrate-channel",
        {"var-channel": [SPECIAL_CHANNEL], "var-job": [JOB_NAME]},
    )
    assert alerts_by_annotation == {
        ("channel", "Pages"): {"PaymentSubchannelDegraded"},
        ("channel", "Warnings"): {"PaymentUnrecognizedStatus", "PaymentEventsTooOld"},
    }


class TestDashboardQueries(DashboardQueryTests):
    """Queries Prometheus."""
