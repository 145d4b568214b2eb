"""The pipeline, store and collector in this process, on a clock that the test advances."""

import asyncio
import json

from exporter.config.loader import load_config
from exporter.features.baselines.profiling import update_profiles
from exporter.ingest.decoding import decode_events
from exporter.ingest.mapping import create_payment_decoder
from exporter.ingest.pipeline import Pipeline, build_payment_spec
from exporter.metrics.collector import RedisCollector
from exporter.storage.context import open_storage
from tests.support.samples import Samples

# 2027-01-15 08:30:00 UTC: the middle of an hour.
START_TIME = 1_800_001_800
COLLECT_TIMEOUT_SECONDS = 30


def make_event(order_id, status, time=None, channel="c", **fields):
    return {"order_id": order_id, "channel": channel, "status": status, "time": time, **fields}


def load_config_text(text, directory):
    """Writes `text` to payrate.yml in `directory`, and loads that file."""
    config_file = directory / "payrate.yml"
    config_file.write_text(text)
    return load_config(config_file)


def make_message_decoder(config, source_name):
    """Returns a function that decodes one queue message, given its body and the broker's timestamp."""
    decode_messages = create_payment_decoder(config, source_name)

    def decode_message(body, timestamp=None):
        return decode_messages([(body, timestamp)])[0]

    return decode_message


class PipelineHarness:
    def __init__(self, redis_url, config):
        self.now = START_TIME
        self.runner = asyncio.Runner()
        self.storage = open_storage(redis_url, config, lambda: self.now)
        self.pipeline, self.source = self.create_sidecar()

    def create_sidecar(self, source_name="http"):
        """Returns the pipeline and the source of another ingesting process on the same store."""
        pipeline = Pipeline(build_payment_spec(self.storage))
        return pipeline, pipeline.add_source(source_name)

    def run_coroutine(self, coroutine):
        return self.runner.run(coroutine)

    def send_events(self, *events, sidecar=None):
        """`sidecar` is a result of `create_sidecar`, and defaults to the first."""
        pipeline, source = sidecar or (self.pipeline, self.source)
        decoded_events = decode_events(json.dumps(events).encode(), self.storage.config.event_type)
        return self.run_coroutine(pipeline.submit_events(source, decoded_events))

    def advance_clock(self, seconds, *pipelines):
        """Sends a heartbeat every second from each of `pipelines`, or from the first sidecar's."""
        for _ in range(seconds):
            self.now += 1
            for pipeline in pipelines or [self.pipeline]:
                self.run_coroutine(pipeline.heartbeat.send_heartbeat())

    def update_profiles(self):
        """Runs the `profile` job at `now`. A sidecar runs it every 5 s, and it samples only the series that are due."""
        self.run_coroutine(update_profiles(self.storage))

    def collect_families(self):
        return RedisCollector(self.storage, self.runner, COLLECT_TIMEOUT_SECONDS).collect()

    def scrape_metrics(self):
        return Samples.from_families(self.collect_families())

    def get_order_counts(self, channel="c", window="1h", subchannel=""):
        return self.scrape_metrics().get_order_counts(channel, window, subchannel)

    def close(self):
        self.run_coroutine(self.storage.close())
        self.runner.close()
