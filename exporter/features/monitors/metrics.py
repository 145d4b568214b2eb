"""The metrics of the monitors. They share no name with those of payments, so no payment rule can match them."""

import asyncio
import logging
from collections.abc import Iterator, Mapping

from prometheus_client import Metric

from exporter.config.schema import Config
from exporter.domain.metric_families import MetricFamilyBuilder
from exporter.features.monitors.models import MonitorReading, resolve_monitor
from exporter.features.monitors.repository import MonitorRepository
from exporter.storage.context import StorageContext
from exporter.storage.errors import StorageUnavailableError

log = logging.getLogger(__name__)


async def read_monitors(storage: StorageContext, timeout_seconds: float) -> dict[str, MonitorReading]:
    """Reads all monitors concurrently, and omits each that fails or exceeds `timeout_seconds`."""
    readings = {}

    async def read_monitor(name: str) -> None:
        try:
            repository = MonitorRepository(storage, resolve_monitor(storage.config, name))
            readings[name] = await asyncio.wait_for(repository.read_counts(), timeout_seconds)
        except (StorageUnavailableError, TimeoutError, ValueError) as error:
            cause = str(error) or f"Redis took over {timeout_seconds:.1f} s"
            log.warning("scrape without monitor %s: %s", name, cause)

    await asyncio.gather(*(read_monitor(name) for name in storage.config.monitors))
    return readings


def build_monitor_metrics(config: Config, readings: Mapping[str, MonitorReading]) -> Iterator[Metric]:
    """A monitor that is not in `readings` has only the metrics of its settings."""
    ordered_readings = [readings[name] for name in config.monitors if name in readings]
    yield from _build_setting_metrics(config)
    yield from _build_key_metrics(ordered_readings)
    yield from _build_summary_metrics(ordered_readings)


def _build_setting_metrics(config: Config) -> list[Metric]:
    info = MetricFamilyBuilder("monitor_info", "Always 1. Gives a monitor's kind and owner.")
    threshold = MetricFamilyBuilder("monitor_threshold", "The monitor's `share`, `hits` or `factor`.")
    min_events = MetricFamilyBuilder("monitor_least_events", "The fewest events on which the monitor alerts.")
    for name, settings in config.monitors.items():
        info.add_value(1, monitor=name, kind=settings.kind, owner=settings.owner or config.fallback_owner)
        threshold.add_value(settings.threshold, monitor=name)
        if settings.least:
            min_events.add_value(settings.least, monitor=name)
    return [info, threshold, min_events]


def _build_key_metrics(readings: list[MonitorReading]) -> list[Metric]:
    events = MetricFamilyBuilder(
        "monitor_events", "Events whose time is in the window. A top monitor gives its highest keys only."
    )
    slow_ratio = MetricFamilyBuilder(
        "monitor_slow_ratio", "Share of the window's requests whose value is above `over`."
    )
    for reading in readings:
        name = reading.monitor_name
        for key, counts_by_window in reading.counts.items():
            for window, counts in counts_by_window.items():
                for outcome, count in counts.items():
                    events.add_value(count, monitor=name, key=key, window=window, outcome=outcome)
                if "slow" in counts and (request_count := sum(counts.values())):
                    slow_ratio.add_value(counts["slow"] / request_count, monitor=name, key=key, window=window)
    return [events, slow_ratio]


def _build_summary_metrics(readings: list[MonitorReading]) -> list[Metric]:
    recent_events = MetricFamilyBuilder("monitor_recent_events", "Events of all keys in the last 5 minutes.")
    recent_keys = MetricFamilyBuilder("monitor_recent_keys", "Keys with an event in the last 5 minutes.")
    completeness = MetricFamilyBuilder(
        "monitor_completeness_ratio", "Share of the window during which events could be counted."
    )
    rejected_events = MetricFamilyBuilder("monitor_rejected_events_total", "Events that could not be used.")
    for reading in readings:
        name = reading.monitor_name
        recent_events.add_value(reading.recent_event_count, monitor=name)
        recent_keys.add_value(reading.recent_key_count, monitor=name)
        for window, ratio in reading.completeness.items():
            completeness.add_value(ratio, monitor=name, window=window)
        for cause, count in reading.rejected_counts.items():
            rejected_events.add_value(count, monitor=name, cause=cause)
    return [recent_events, recent_keys, completeness, rejected_events]
