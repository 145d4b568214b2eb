"""The three example monitors of payrate.yml, their messages, and a harness that records their scrapes."""

import itertools
import json
import re

import yaml

from exporter.features.monitors.models import resolve_monitor
from exporter.features.monitors.pipeline import build_monitor_spec
from exporter.features.monitors.repository import MonitorRepository
from exporter.ingest.messages import create_body_decoder
from exporter.ingest.pipeline import Pipeline
from tests.support.harness import START_TIME
from tests.support.paths import REPOSITORY_ROOT
from tests.support.recorded_metrics import RecordedMetrics, evaluate_recording

SCRAPE_INTERVAL_SECONDS = 5
SCRAPES_PER_MINUTE = 60 // SCRAPE_INTERVAL_SECONDS
OWNERS_CONFIG = {"owners": {"cards": {}, "rest": {}}, "default_owner": "rest"}
UNIQUE_IDS = itertools.count()


def read_example_monitors():
    """Parses the `monitors` section, which is commented out."""
    config_text = (REPOSITORY_ROOT / "payrate.yml").read_text()
    section = re.search(r"^# monitors:\n(#  .*\n)+", config_text, re.MULTILINE)[0]
    return yaml.safe_load(re.sub(r"(?m)^# ", "", section))["monitors"]


EXAMPLE_MONITORS = read_example_monitors()


def build_monitors_config(*names, **overrides):
    """Returns YAML text with the example monitors of these `names`, or with all of them."""
    monitors = {name: EXAMPLE_MONITORS[name] | overrides for name in names or EXAMPLE_MONITORS}
    return yaml.safe_dump(OWNERS_CONFIG | {"monitors": monitors})


def make_request_message(duration_milliseconds=1, timestamp=None, api="bank"):
    return {"request_id": next(UNIQUE_IDS), "api": api, "took_ms": duration_milliseconds, "at": timestamp}


def make_hit_message(merchant_id, timestamp=None):
    return {"order_id": next(UNIQUE_IDS), "rule": "velocity", "merchant": {"id": merchant_id}, "at": timestamp}


class MonitorHarness:
    """The example monitor `name` on a PipelineHarness."""

    def __init__(self, make_harness, name, **overrides):
        self.harness = make_harness(build_monitors_config(name, **overrides))
        monitor = resolve_monitor(self.harness.storage.config, name)
        spec = build_monitor_spec(self.harness.storage, monitor)
        self.storage = spec.storage
        self.repository = MonitorRepository(self.harness.storage, monitor)
        self.pipeline = Pipeline(spec)
        self.source = self.pipeline.add_source(name)
        self.decode_body = create_body_decoder(spec.create_decoder(name))
        self.recording = RecordedMetrics(START_TIME + SCRAPE_INTERVAL_SECONDS)

    def send_messages(self, *messages):
        events = self.decode_body(json.dumps(messages).encode())
        return self.harness.run_coroutine(self.pipeline.submit_events(self.source, events))

    def read_counts(self, key=None):
        return self.harness.run_coroutine(self.repository.read_counts(key))

    def simulate_minutes(self, minutes, make_messages=list, *, is_up=True):
        """Records scrapes. `make_messages()` returns the messages of one scrape interval, which are sent twice."""
        for _ in range(minutes * SCRAPES_PER_MINUTE):
            self.harness.now += SCRAPE_INTERVAL_SECONDS
            if is_up:
                self.harness.run_coroutine(self.pipeline.heartbeat.send_heartbeat())
                messages = make_messages()
                self.send_messages(*messages, *messages)
            self.recording.append_scrape(self.harness.collect_families())

    def evaluate_alerts(self):
        """Returns (alert name, start minute, end minute) for each alert that fires on the recorded scrapes."""
        firings = evaluate_recording(self.recording, self.harness.storage.config, ["other_monitors.yml"])
        return [
            (firing.alert, (firing.start - START_TIME) // 60, (firing.end - START_TIME) // 60) for firing in firings
        ]
