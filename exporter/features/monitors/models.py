"""A monitor, its events and its counts."""

from dataclasses import replace
from typing import NamedTuple

import msgspec

from exporter.config.schema import Config
from exporter.domain.durations import HOUR
from exporter.domain.errors import PayrateError
from exporter.domain.series import WindowSpec
from exporter.features.monitors.config import MONITOR_KINDS, MonitorSettings

# The window of a reading's totals. Every kind of monitor has it.
RECENT_WINDOW = "5m"
_SERIES_IDLE_SECONDS = 2 * HOUR

type CountsByKey = dict[str, dict[str, dict[str, int]]]  # by key, then by window, then by outcome


class MonitorEvent(msgspec.Struct, gc=False):
    id: str
    key: str  # never masked: it is the subject of alerts and lookups, and is often a long number
    value: float | None = None  # only a slow monitor reads it
    time: int | float | str | None = None


# A ZSet member, its outcome's index plus 1, and its time.
type MonitorRow = tuple[str, int, int]


class MonitorReading(msgspec.Struct, frozen=True):
    """The JSON of GET /api/v1/monitors/MONITOR and of `payrate monitor`."""

    monitor_name: str = msgspec.field(name="monitor")
    counts: CountsByKey
    completeness: dict[str, float]  # by window
    recent_event_count: int = msgspec.field(name="events")  # of all keys, in RECENT_WINDOW
    recent_key_count: int = msgspec.field(name="keys")  # the keys with an event in RECENT_WINDOW
    rejected_counts: dict[str, int] = msgspec.field(name="rejected")  # by cause


class Monitor(NamedTuple):
    name: str
    settings: MonitorSettings
    window_spec: WindowSpec
    # The timezone and the limits that apply to this monitor. Its only source has the monitor's name.
    config: Config


def resolve_monitor(config: Config, name: str) -> Monitor:
    """Raises if `name` is not under `monitors` in `config`."""
    if name not in config.monitors:
        hint = f"it has {', '.join(config.monitors)}" if config.monitors else "name the config with --config.file"
        raise PayrateError(f"{name!r} is not under `monitors` in the config; {hint}")
    settings = config.monitors[name]
    kind = MONITOR_KINDS[settings.kind]
    window_spec = WindowSpec(
        key_prefix=f"{config.key_prefix}:monitor:{settings.kind}:{name}",
        outcomes=kind.outcomes,
        windows_seconds=kind.windows_seconds,
        hold_seconds=kind.windows_seconds[-1],
        is_payments=False,
        is_keyed=settings.kind == "top",
    )
    # A top monitor stores all keys in one series.
    max_series = 1 if window_spec.is_keyed else settings.keys
    derived_config = Config(
        sources={name: settings.build_queue_config()},
        timezone=settings.timezone or config.timezone,
        key_prefix=window_spec.key_prefix,
        wait_for_replicas=config.wait_for_replicas,
        limits=replace(config.limits, series=max_series, idle=_SERIES_IDLE_SECONDS),
    )
    return Monitor(name, settings, window_spec, derived_config)
