"""A page from vmalert, on what VictoriaMetrics scrapes. It runs in real time, for about 12 minutes."""

import re
import time

import pytest

from tests.support.http_client import send_request
from tests.support.incidents import DEGRADED_ALERT
from tests.support.polling import wait_until
from tests.support.ports import find_free_port
from tests.support.process import ServerProcess
from tests.versions.live_stack import HEALTHY_RATIO, LiveStack

pytestmark = pytest.mark.integration
HEALTHY_SECONDS = 180


class LoopbackServer(ServerProcess):
    def __init__(self, directory, program, *flags):
        address = f"127.0.0.1:{find_free_port()}"
        self.url = f"http://{address}"
        super().__init__([program, f"-httpListenAddr={address}", *flags], directory / f"{program}.log")


@pytest.mark.parametrize("query_delay", ["30s", "5s"], ids=["default-delay", "short-delay"])
def test_an_outage_pages_with_its_figures_and_resolves(exit_stack, tmp_path, query_delay):
    stack = LiveStack(exit_stack, tmp_path, {"failing": {}, "healthy": {}})
    storage = LoopbackServer(
        tmp_path,
        "victoria-metrics",
        f"-storageDataPath={tmp_path / 'victoria-metrics-data'}",
        f"-promscrape.config={stack.generated_directory / 'prometheus.yml'}",
        "-promscrape.config.strictParse=false",
        f"-search.latencyOffset={query_delay}",
    )
    exit_stack.enter_context(storage)
    vmalert = LoopbackServer(
        tmp_path,
        "vmalert",
        f"-rule={stack.generated_directory}/rules/*.yml",
        *(f"-{name}.url={storage.url}" for name in ("datasource", "remoteWrite", "remoteRead")),
        f"-notifier.url={stack.alertmanager.url}",
        "-rule.resendDelay=1m",
        f"-rule.evalDelay={query_delay}",
    )
    exit_stack.enter_context(vmalert)

    def list_rule_errors():
        groups = send_request(f"{vmalert.url}/api/v1/rules").json()["data"]["groups"]
        return [(rule["name"], rule["lastError"]) for group in groups for rule in group["rules"] if rule["lastError"]]

    time.sleep(HEALTHY_SECONDS)
    assert not list_rule_errors()
    assert stack.list_alerts("heartbeat")
    # Until the query delay has passed, vmalert sees no scrape.
    assert {alert["labels"]["alertname"] for alert in stack.list_alerts("wallets")} <= {"PayrateExporterDown"}

    stack.traffic.success_ratios["failing"] = 0.32
    outage_started_at = time.monotonic()
    alert = stack.wait_for_alert("wallets", DEGRADED_ALERT, "failing")
    print(f"With a query delay of {query_delay}, the page took {time.monotonic() - outage_started_at:.0f} s")
    description = alert["annotations"]["description"]
    assert re.match(r"Last 1m: \d+ of \d+ orders failed, a success rate of [\d.]+%", description), description
    assert "The threshold is" in description and "TIMEOUT (" in description, description

    time.sleep(60)
    assert not list_rule_errors()
    assert [incident["state"] for incident in stack.read_incidents()] == ["firing"]
    stack.traffic.success_ratios["failing"] = HEALTHY_RATIO
    stack.wait_for_alert("wallets", DEGRADED_ALERT, "failing", "resolved", timeout_seconds=600)
    wait_until(lambda: [incident["state"] for incident in stack.read_incidents()] == ["resolved"], 60, 5)
    time.sleep(60)
    payment_alerts = [alert for alert in stack.list_alerts("wallets") if "channel" in alert["labels"]]
    assert {(alert["labels"]["alertname"], alert["startsAt"]) for alert in payment_alerts} == {
        (DEGRADED_ALERT, alert["startsAt"])
    }
