"""payrate and Alertmanager under constant traffic, for tests that add the server that evaluates the rules."""

import asyncio
import itertools
import json
import threading
import time

import msgspec
import yaml

from exporter.demo.seed_data import replay_recent_orders
from exporter.domain.events import Event
from exporter.storage.context import open_storage
from tests.support.harness import load_config_text
from tests.support.mock_chat_bot import MockChatBot
from tests.support.mock_http import MockHttpServer
from tests.support.polling import wait_until
from tests.support.ports import find_free_port
from tests.support.servers import Alertmanager, Payrate, Redis

ORDERS_PER_SECOND = 25
HEALTHY_RATIO = 0.96
# Fills the 5m window.
REPLAY_SECONDS = 330


class Traffic(threading.Thread):
    """Sends ORDERS_PER_SECOND for each channel in `success_ratios`, which a test may change."""

    def __init__(self, channels):
        super().__init__(daemon=True)
        self.success_ratios = dict.fromkeys(channels, HEALTHY_RATIO)
        self.stop_event = threading.Event()
        self.server = None
        self.start_time = None  # set by replay_recent_orders()

    def generate_events(self, timestamp):
        return [
            Event(
                f"{timestamp}-{index}",
                channel,
                "success" if index < round(ORDERS_PER_SECOND * ratio) else "fail",
                subchannel=f"bank_{(timestamp + index) % 2}",
                reason="TIMEOUT",
                time=timestamp,
            )
            for channel, ratio in self.success_ratios.copy().items()
            for index in range(ORDERS_PER_SECOND)
        ]

    def run(self):
        for timestamp in itertools.count(self.start_time):
            if self.stop_event.wait(timestamp - time.time()):
                return
            self.server.post_events(msgspec.json.encode(self.generate_events(timestamp)))

    def close(self):
        self.stop_event.set()
        self.join()


class LiveStack:
    """Each owner's notifications go to `pager`, at /OWNER. Those of `wallets`, the default owner, also go to `chat`."""

    def __init__(self, exit_stack, directory, channels):
        self.pager = exit_stack.enter_context(MockHttpServer())
        self.chat = exit_stack.enter_context(MockChatBot("wecom"))
        self.generated_directory = directory / "generated"
        payrate_port, alertmanager_port = find_free_port(), find_free_port()
        owners = {
            name: {"webhook_configs": [{"url": f"{self.pager.url}/{name}"}]}
            for name in ("wallets", "cards", "heartbeat")
        }
        owners["wallets"]["wecom"] = [self.chat.settings]
        owners["heartbeat"]["watchdog"] = True
        self.config = {
            "owners": owners,
            "default_owner": "wallets",
            "channels": channels,
            "stack": {"exporters": [f"127.0.0.1:{payrate_port}"], "alertmanagers": [f"127.0.0.1:{alertmanager_port}"]},
        }
        redis = exit_stack.enter_context(Redis(directory))
        self.traffic = Traffic(channels)
        asyncio.run(self._replay_orders(redis.url, load_config_text(yaml.safe_dump(self.config), directory)))
        self.server = exit_stack.enter_context(Payrate(directory, redis.url, self.config, port=payrate_port))
        self.traffic.server = self.server
        self.traffic.start()
        exit_stack.callback(self.traffic.close)
        assert self.server.run_command("generate", "--out", self.generated_directory).returncode == 0
        self.alertmanager = exit_stack.enter_context(Alertmanager(self.generated_directory, alertmanager_port))

    async def _replay_orders(self, redis_url, config):
        async with (storage := open_storage(redis_url, config)):
            await replay_recent_orders(storage, self.traffic, REPLAY_SECONDS)

    def list_alerts(self, owner, status="firing"):
        """Returns the alerts with `status` in all notifications to `owner`, oldest first."""
        requests = [request for request in self.pager.requests if request.path == f"/{owner}"]
        return [alert for request in requests for alert in request.json()["alerts"] if alert["status"] == status]

    def wait_for_alert(self, owner, alert_name, channel, status="firing", timeout_seconds=300):
        def find_alert():
            for alert in self.list_alerts(owner, status):
                if (alert["labels"]["alertname"], alert["labels"].get("channel")) == (alert_name, channel):
                    return alert
            return None

        return wait_until(find_alert, timeout_seconds, interval_seconds=0.5)

    def read_incidents(self):
        return json.loads(self.server.run_command("incidents", "--format=json").stdout)["incidents"]

    def read_incident_states(self):
        """Returns (channel, alert, owner, state) by incident id."""
        return {
            incident["id"]: (incident["channel"], incident["alert"], incident["owner"], incident["state"])
            for incident in self.read_incidents()
        }
