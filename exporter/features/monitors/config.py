"""The `monitors` section: sliding windows over events other than payments."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

from exporter.config.brokers import Kafka, RabbitMQ
from exporter.config.sources import ArrayPaths, FieldSelector, SourceConfig
from exporter.config.value_types import (
    ConfigValidationError,
    PositiveInteger,
    PositiveNumber,
    Ratio,
    Timezone,
    make_choice_parser,
)
from exporter.domain.durations import HOUR, MINUTE

_MAX_TOP_KEYS = 1000


class MonitorKind(NamedTuple):
    outcomes: tuple[str, ...]  # In descending precedence.
    windows_seconds: tuple[int, ...]  # The alert rules depend on these.
    threshold_setting: str  # The name of the setting that is exported as the alert threshold.
    defaults: Mapping[str, float | None]  # The settings that apply to this kind. None marks a required setting.


MONITOR_KINDS = frozendict(
    slow=MonitorKind(
        outcomes=("slow", "fast"),
        windows_seconds=(MINUTE, 5 * MINUTE),
        threshold_setting="share",
        defaults=frozendict(over=500, share=0.05, least=10, keys=200),
    ),
    top=MonitorKind(
        outcomes=("hit",),
        windows_seconds=(MINUTE, 5 * MINUTE),
        threshold_setting="hits",
        defaults=frozendict(hits=None, top=10),
    ),
    spike=MonitorKind(
        outcomes=("request",),
        windows_seconds=(MINUTE, 5 * MINUTE, HOUR),
        threshold_setting="factor",
        defaults=frozendict(factor=3, least=100, keys=200),
    ),
)
_KIND_SPECIFIC_SETTINGS = tuple(dict.fromkeys(name for kind in MONITOR_KINDS.values() for name in kind.defaults))


@dataclass(frozen=True)
class MonitorFields:
    id: list[FieldSelector] = field(default_factory=lambda: [FieldSelector("id")])
    key: list[FieldSelector] | None = None
    value: list[FieldSelector] | None = None
    time: list[FieldSelector] | None = None


@dataclass(frozen=True)
class MonitorSettings:
    """One entry under `monitors`. A numeric setting that does not apply to `kind` is 0."""

    kind: Annotated[str, make_choice_parser(*MONITOR_KINDS)]
    owner: str | None = None
    fields: MonitorFields = field(default_factory=MonitorFields)
    each: ArrayPaths | None = None
    timezone: Timezone | None = None
    kafka: Kafka | None = None
    rabbitmq: RabbitMQ | None = None
    over: PositiveNumber = 0
    share: Ratio = 0
    hits: PositiveInteger = 0
    top: PositiveInteger = 0
    factor: PositiveNumber = 0
    least: PositiveInteger = 0
    keys: PositiveInteger = 0

    def __post_init__(self) -> None:
        self._apply_kind_defaults()
        if self.fields.value and self.kind != "slow":
            raise ConfigValidationError(f"a {self.kind} monitor counts events, and reads no value", "fields", "value")
        if 0 < self.factor <= 1:
            raise ConfigValidationError(
                "must be above 1: it is the multiple of the baseline volume that counts as a spike", "factor"
            )
        if self.top > _MAX_TOP_KEYS:
            raise ConfigValidationError(
                f"at most {_MAX_TOP_KEYS} keys are exported; `payrate monitor` looks up any other", "top"
            )
        self.build_queue_config()  # Raises if the queue settings are invalid.

    def _apply_kind_defaults(self) -> None:
        defaults = MONITOR_KINDS[self.kind].defaults
        for name in _KIND_SPECIFIC_SETTINGS:
            is_set = bool(getattr(self, name))
            if is_set and name not in defaults:
                raise ConfigValidationError(
                    f"a {self.kind} monitor has no use for this; it takes {', '.join(defaults)}", name
                )
            if not is_set and name in defaults:
                if defaults[name] is None:
                    raise ConfigValidationError(f"add `{name}`: the alert fires above it")
                object.__setattr__(self, name, defaults[name])

    @property
    def threshold(self) -> float:
        return float(getattr(self, MONITOR_KINDS[self.kind].threshold_setting))

    def build_queue_config(self) -> SourceConfig:
        """Returns a source with only the queue settings. Without a queue, the monitor receives events over HTTP."""
        return SourceConfig(kafka=self.kafka, rabbitmq=self.rabbitmq)
