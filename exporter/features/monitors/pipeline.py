"""Assembles the ingest pipeline of a monitor."""

from functools import partial

from exporter.features.monitors.classifier import MonitorClassifier
from exporter.features.monitors.mapping import MonitorMapper
from exporter.features.monitors.models import Monitor, MonitorEvent
from exporter.features.monitors.repository import MonitorEventRepository, build_monitor_storage
from exporter.ingest.messages import MessageDecoder, map_messages
from exporter.ingest.pipeline import PipelineSpec
from exporter.storage.context import StorageContext


def build_monitor_spec(storage: StorageContext, monitor: Monitor) -> PipelineSpec[MonitorEvent]:
    def create_decoder(_source_name: str) -> MessageDecoder[MonitorEvent]:
        """A monitor has only one source."""
        return partial(map_messages, MonitorMapper(monitor), max_body_bytes=monitor.config.limits.body_bytes)

    monitor_storage = build_monitor_storage(storage, monitor)
    write_batch = MonitorEventRepository(monitor_storage).record_events
    return PipelineSpec(monitor_storage, create_decoder, MonitorClassifier(monitor), write_batch)
