"""The top-level schema of the config file. Each dataclass field is a config key."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property

from exporter.config.amounts import Amounts
from exporter.config.codes import Codes
from exporter.config.dimensions import DimensionName, validate_dimensions
from exporter.config.owners import Owner
from exporter.config.sources import PRESET_DIMENSIONS, Preset, SourceConfig
from exporter.config.stack import Stack
from exporter.config.tls import TlsConfig
from exporter.config.value_types import (
    ConfigValidationError,
    Duration,
    PositiveInteger,
    PositiveNumber,
    Ratio,
    Secret,
    Timezone,
    Url,
)
from exporter.domain import masking
from exporter.domain.durations import DAY, HOUR, MINUTE, format_duration
from exporter.domain.events import Event, create_event_type
from exporter.domain.outcomes import DEFAULT_STATUSES, OUTCOMES, CodeLayer, StatusMap, normalize_code
from exporter.domain.series import Series, WindowSpec
from exporter.features.failover.config import FailoverConfig
from exporter.features.maintenance.config import MaintenanceConfig
from exporter.features.maintenance.models import MaintenanceWindow
from exporter.features.monitors.config import MonitorSettings
from exporter.features.order_lookup.config import OrderLookupConfig

# The alert rules depend on these, so a config can add windows but not remove them.
REQUIRED_WINDOWS_SECONDS = (15, MINUTE, 5 * MINUTE, HOUR)
# The `owner` label if the config has no owners.
_IMPLICIT_OWNER_NAME = "default"
# Below this range, noise pages daily. Above it, drift can keep even a total outage under the limit.
_MIN_EVIDENCE_LIMIT = 8
_MAX_EVIDENCE_LIMIT = 20
_DEFAULT_ORDER_RETENTION_SECONDS = 72 * HOUR
# A correction needs its order's hour in the ledger, which has only days after 35 days.
_MAX_ORDER_RETENTION_SECONDS = 30 * DAY


@dataclass(frozen=True)
class Channel(Codes):
    owner: str | None = None
    preset: Preset | None = None
    threshold: Ratio | None = None
    backups: list[str] = field(default_factory=list)
    capacity: PositiveNumber | None = None  # Orders per second.
    weight: PositiveNumber = 100
    maintenance: list[MaintenanceConfig] = field(default_factory=list)


@dataclass(frozen=True)
class Limits:
    body_bytes: PositiveInteger = 16 * 1024 * 1024
    buffered_bytes: PositiveInteger = 64 * 1024 * 1024
    connections: PositiveInteger = 1000
    request_time: Duration = 30
    id_bytes: PositiveInteger = 256
    series: PositiveInteger = 5000
    idle: Duration = 2 * DAY
    labels: PositiveInteger = 25
    slice_samples: PositiveInteger = 20_000
    pending: PositiveInteger = 100_000
    order_records: PositiveInteger = 20_000_000
    queued_events: PositiveInteger = 200_000
    maintenance: PositiveInteger = 5000
    incidents: PositiveInteger = 10_000


@dataclass(frozen=True)
class Credentials:
    send: list[Secret] = field(default_factory=list, repr=False)
    read: list[Secret] = field(default_factory=list, repr=False)
    operate: list[Secret] = field(default_factory=list, repr=False)


@dataclass(frozen=True)
class Links:
    """Base URLs for the links in notifications, as reachable by their recipients."""

    payrate: Url = "http://127.0.0.1:9810"
    grafana: Url = "http://127.0.0.1:3000"
    runbooks: Url | None = None


@dataclass(frozen=True)
class Config(Codes):
    timezone: Timezone | None = None
    owners: dict[str, Owner] = field(default_factory=dict)
    default_owner: str | None = None
    # If set, every alert is routed to this owner only, for evaluating payrate.
    shadow: str | None = None
    channels: dict[str, Channel] = field(default_factory=dict)
    sources: dict[str, SourceConfig] = field(default_factory=dict)
    monitors: dict[str, MonitorSettings] = field(default_factory=dict)
    order_lookup: OrderLookupConfig | None = None
    failover: FailoverConfig = field(default_factory=FailoverConfig)
    # A higher limit gives fewer false alerts, and later ones.
    evidence_limit: PositiveNumber = 12
    windows: list[Duration] = field(default_factory=list)
    hold: Duration | None = None
    order_retention: Duration | None = None
    dimensions: list[DimensionName] = field(default_factory=list)
    amounts: Amounts | None = None
    key_prefix: str = "pay"
    wait_for_replicas: PositiveInteger | None = None
    limits: Limits = Limits()
    credentials: Credentials = Credentials()
    tls: TlsConfig | None = None
    stack: Stack = field(default_factory=Stack)
    links: Links = Links()

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "dimensions", validate_dimensions(self.dimensions))
        self._validate_mapped_dimensions()
        self._validate_storage_settings()
        self._validate_evidence_limit()
        self._validate_owners()
        self._validate_channels()
        self._validate_source_and_monitor_names()
        self._validate_monitors()
        self._validate_approvers()
        _ = self.maintenance_windows  # Raises if a window is invalid.
        if self.shadow:
            # Shadow mode must not notify the real owners, and a ticket would.
            object.__setattr__(self, "failover", replace(self.failover, ticket=None))
        if self.tls and self.links.payrate == Links.payrate:
            object.__setattr__(self, "links", replace(self.links, payrate=Links.payrate.replace("http", "https")))

    def _validate_evidence_limit(self) -> None:
        if not _MIN_EVIDENCE_LIMIT <= self.evidence_limit <= _MAX_EVIDENCE_LIMIT:
            raise ConfigValidationError(
                f"expected a number from {_MIN_EVIDENCE_LIMIT} to {_MAX_EVIDENCE_LIMIT}", "evidence_limit"
            )

    def _validate_mapped_dimensions(self) -> None:
        for name, source in self.sources.items():
            source.fields.require_known_dimensions(self.dimensions, "sources", name, "fields")
        preset_dimensions = list(dict.fromkeys([*self.dimensions, *PRESET_DIMENSIONS]))
        for config_key in ("channels", "sources"):
            for name, section in getattr(self, config_key).items():
                if preset := section.preset:
                    preset.fields.require_known_dimensions(preset_dimensions, config_key, name, "preset", "fields")

    def _validate_storage_settings(self) -> None:
        max_window_seconds = self.window_spec.windows_seconds[-1]
        if self.window_spec.hold_seconds < max_window_seconds:
            raise ConfigValidationError(
                f"must be at least the widest window, {format_duration(max_window_seconds)}", "hold"
            )
        hold_seconds = self.window_spec.hold_seconds
        if (
            self.order_retention is not None
            and not hold_seconds <= self.order_retention <= _MAX_ORDER_RETENTION_SECONDS
        ):
            raise ConfigValidationError(
                f"must be at least `hold`, {format_duration(hold_seconds)}, "
                f"and at most {format_duration(_MAX_ORDER_RETENTION_SECONDS)}",
                "order_retention",
            )
        if not re.fullmatch(r"[\w.:-]+", self.key_prefix):
            raise ConfigValidationError("use only letters, digits and _ . : -", "key_prefix")

    def _validate_owners(self) -> None:
        if self.default_owner is None and len(self.owners) > 1:
            raise ConfigValidationError(
                "add `default_owner`: it gets unlisted channels and alerts about payrate", "owners"
            )
        self._require_owner(self.default_owner, "default_owner")
        self._require_owner(self.shadow, "shadow")

    def _validate_channels(self) -> None:
        for name, channel in self.channels.items():
            self._require_owner(channel.owner, "channels", name, "owner")
            if name in channel.backups or len(set(channel.backups)) < len(channel.backups):
                raise ConfigValidationError(
                    "list each backup once, and not the channel itself", "channels", name, "backups"
                )

    def _validate_source_and_monitor_names(self) -> None:
        for kind, config_key in (("source", "sources"), ("monitor", "monitors")):
            for name in getattr(self, config_key):
                if name == "http":
                    raise ConfigValidationError(
                        "this name is taken by POST /api/v1/events; choose another", config_key, name
                    )
                if not re.fullmatch(r"\w[\w.-]*", name):
                    raise ConfigValidationError(
                        f"use only letters, digits and _ . - in a {kind}'s name", config_key, name
                    )

    def _validate_monitors(self) -> None:
        for name, settings in self.monitors.items():
            self._require_owner(settings.owner, "monitors", name, "owner")
            if name in self.sources:
                message = "a source has this name, and the two would share a queue; choose another"
                raise ConfigValidationError(message, "monitors", name)

    def _validate_approvers(self) -> None:
        for name, secret in self.failover.approvers.items():
            if any(secret in role_secrets for role_secrets in vars(self.credentials).values()):
                raise ConfigValidationError(
                    "this is under `credentials` too; use another", "failover", "approvers", name
                )

    def _require_owner(self, name: str | None, *path: str) -> None:
        if name is not None and name not in self.owners:
            raise ConfigValidationError(f"{name!r} is not under `owners`; add it there", *path)

    @property
    def event_type(self) -> type[Event]:
        """The type that every input decodes to. It has the configured detail fields."""
        return create_event_type(tuple(self.dimensions), has_amounts=self.amounts is not None)

    @cached_property
    def window_spec(self) -> WindowSpec:
        windows = tuple(sorted({*REQUIRED_WINDOWS_SECONDS, *self.windows}))
        return WindowSpec(self.key_prefix, OUTCOMES, windows, self.hold or windows[-1])

    @cached_property
    def has_slices(self) -> bool:
        """Whether orders are counted by dimension or by amount."""
        return bool(self.dimensions or self.amounts)

    @cached_property
    def order_retention_seconds(self) -> int:
        return self.order_retention or max(_DEFAULT_ORDER_RETENTION_SECONDS, self.window_spec.hold_seconds)

    @cached_property
    def maintenance_windows(self) -> list[MaintenanceWindow]:
        windows = []
        for name, channel in self.channels.items():
            for number, entry in enumerate(channel.maintenance, 1):
                try:
                    windows.append(entry.build_window(f"config:{name}:{number}", name, self.timezone))
                except ValueError as error:
                    raise ConfigValidationError(str(error), "channels", name, "maintenance", str(number)) from None
        return windows

    @cached_property
    def fallback_owner(self) -> str:
        return self.default_owner or next(iter(self.owners), _IMPLICIT_OWNER_NAME)

    def get_channel_config(self, name: str) -> Channel:
        return self.channels.get(name, _DEFAULT_CHANNEL_CONFIG)

    def get_channel_owner(self, channel: str) -> str:
        return self.get_channel_config(channel).owner or self.fallback_owner

    def build_status_map(self, channel: str, source: str = "") -> StatusMap:
        """Returns the code tables that apply to an event of this channel and source."""
        paths_by_precedence = (
            ("channels", channel),
            ("sources", source),
            ("channels", channel, "preset"),
            ("sources", source, "preset"),
            (),
        )
        layers = [self._layers[path] for path in paths_by_precedence if path in self._layers]
        return StatusMap([*layers, CodeLayer("default", DEFAULT_STATUSES, {})])

    @cached_property
    def _layers(self) -> dict[tuple[str, ...], CodeLayer]:
        """The code layers by config path. The path is a tuple because a name may contain dots."""
        sections: dict[tuple[str, ...], Codes] = {(): self}
        for config_key in ("channels", "sources"):
            for name, section in getattr(self, config_key).items():
                sections[config_key, name] = section
                if section.preset:
                    sections[config_key, name, "preset"] = section.preset
        return {path: section.build_layer(".".join(path) or "top level") for path, section in sections.items()}

    def mask_code(self, text: str) -> str:
        """Returns a status or a reason as a label. A code that the config lists is trusted, and is not masked."""
        is_listed = len(text) <= masking.MAX_CODE_LENGTH and normalize_code(text) in self._listed_codes
        return " ".join(text.split()) if is_listed else masking.mask_code(text)

    def mask_series(self, series: Series) -> Series:
        """Masks the subchannel, and masks the channel only if it is unlisted and consists of sensitive data alone."""
        channel, subchannel = series
        if channel not in self.channels and masking.is_fully_masked(channel):
            channel = masking.mask_name(channel)
        return Series(channel, masking.mask_name(subchannel))

    @cached_property
    def _listed_codes(self) -> frozenset[str]:
        layers = list(self._layers.values())
        if self.order_lookup:
            layers.append(self.order_lookup.code_layer)
        return frozenset(code for layer in layers for code in (*layer.statuses, *layer.reasons))


_DEFAULT_CHANNEL_CONFIG = Channel()
