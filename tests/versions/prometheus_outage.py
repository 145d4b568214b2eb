"""Pages across a change of owner and an outage of Prometheus. It runs in real time, for about 15 minutes."""

import json
import signal
import time

import pytest

from tests.support.incidents import DEGRADED_ALERT
from tests.support.polling import wait_until
from tests.support.servers import Prometheus
from tests.versions.live_stack import HEALTHY_RATIO, LiveStack

pytestmark = pytest.mark.integration
TRAFFIC_ALERT = "PaymentTrafficLow"
HEALTHY_SECONDS = 120
DOWNTIME_SECONDS = 360


def test_pages_continue_as_the_same_incidents(exit_stack, tmp_path):
    channels = {"failing": {"backups": ["backup"]}, "backup": {}, "moved": {"backups": ["backup"]}, "idle": {}}
    stack = LiveStack(exit_stack, tmp_path, channels)
    prometheus = exit_stack.enter_context(Prometheus(stack.generated_directory))

    def read_failover_states():
        failovers = json.loads(stack.server.run_command("failover", "list", "--format=json").stdout)["failovers"]
        return {failover["id"]: failover["state"] for failover in failovers}

    def wait_for_states(expected_states, timeout_seconds=180):
        wait_until(lambda: stack.read_incident_states() == expected_states, timeout_seconds, interval_seconds=5)

    time.sleep(HEALTHY_SECONDS)
    assert not stack.list_alerts("wallets")
    stack.traffic.success_ratios = {"failing": 0.32, "moved": 0.32, "backup": HEALTHY_RATIO}
    for alert_name, channel in ((DEGRADED_ALERT, "failing"), (DEGRADED_ALERT, "moved"), (TRAFFIC_ALERT, "idle")):
        stack.wait_for_alert("wallets", alert_name, channel)
    incident_states = wait_until(lambda: len(states := stack.read_incident_states()) == 3 and states)
    failover_states = read_failover_states()
    assert list(failover_states.values()) == ["proposed"] * 2

    channels["moved"]["owner"] = "cards"
    stack.server.write_config(stack.config)
    stack.server.process.send_signal(signal.SIGHUP)
    stack.wait_for_alert("cards", DEGRADED_ALERT, "moved", timeout_seconds=60)
    incident_states = {
        incident_id: (channel, alert_name, "cards" if channel == "moved" else "wallets", "firing")
        for incident_id, (channel, alert_name, _, _) in incident_states.items()
    }
    wait_for_states(incident_states)
    wait_until(lambda: "【REASSIGNED】" in "".join(stack.chat.texts), 60)

    prometheus.kill()
    time.sleep(DOWNTIME_SECONDS)
    assert {state for *_, state in stack.read_incident_states().values()} == {"unreported"}
    assert stack.list_alerts("heartbeat")
    assert stack.list_alerts("heartbeat", "resolved")
    assert "【EXPIRED】" in "".join(stack.chat.texts)

    prometheus.start()
    wait_for_states(incident_states)
    assert read_failover_states() == failover_states
    assert "【RESOLVED】" not in "".join(stack.chat.texts)

    stack.traffic.success_ratios = dict.fromkeys(channels, HEALTHY_RATIO)
    wait_for_states({key: (*state[:3], "resolved") for key, state in incident_states.items()}, timeout_seconds=600)
    assert read_failover_states() == dict.fromkeys(failover_states, "lapsed")
    assert "PayrateWatchdog" not in {alert["labels"]["alertname"] for alert in stack.list_alerts("wallets")}
