"""The `sources` section: field selectors, message formats and provider presets."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Self

from exporter.config.amounts import CurrencyCode, DecimalCount
from exporter.config.brokers import Kafka, RabbitMQ
from exporter.config.codes import Codes
from exporter.config.value_types import (
    OTHER_KEYS_METADATA,
    ConfigValidationError,
    FieldPath,
    Timezone,
    describe_unknown_key,
    make_choice_parser,
    validate_field_path,
)
from exporter.domain.currencies import DECIMALS_BY_CURRENCY
from exporter.domain.outcomes import CodeLayer, normalize_code

PRESETS_DIRECTORY = Path(__file__).parent / "presets"
# A preset may supply these even if the config does not list them.
PRESET_DIMENSIONS = ("method", "country", "issuer")


@dataclass(frozen=True)
class FieldSelector:
    """Selects a field's value from a message, optionally under the conditions `when` and `unless`."""

    path: FieldPath | None = None
    value: str | None = None
    join: list[FieldPath] = field(default_factory=list)
    when: dict[FieldPath, list[str]] = field(default_factory=dict)
    unless: dict[FieldPath, list[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        provided_count = sum((self.path is not None, self.value is not None, bool(self.join)))
        if provided_count != 1:
            raise ConfigValidationError("give one of `path`, `value` (a constant) and `join` (several paths)")
        for key, conditions in (("when", self.when), ("unless", self.unless)):
            if not all(conditions.values()):
                raise ConfigValidationError('give each path a value to match, or "*" for any', key)

    @classmethod
    def from_text(cls, text: str) -> Self:
        if "{" in text:
            raise ValueError("to build a value from several fields, write {join: [a, b]}")
        return cls(validate_field_path(text))


@dataclass(frozen=True)
class Fields:
    """The first selector that yields a value is used. A field without selectors is read from the key of that name."""

    order_id: list[FieldSelector] | None = None
    channel: list[FieldSelector] | None = None
    status: list[FieldSelector] | None = None
    subchannel: list[FieldSelector] | None = None
    reason: list[FieldSelector] | None = None
    attempt_id: list[FieldSelector] | None = None
    time: list[FieldSelector] | None = None
    confirmed: list[FieldSelector] | None = None
    received: list[FieldSelector] | None = None
    amount: list[FieldSelector] | None = None
    currency: list[FieldSelector] | None = None
    latency_ms: list[FieldSelector] | None = None
    dimensions: dict[str, list[FieldSelector]] = field(default_factory=dict, metadata={OTHER_KEYS_METADATA: True})

    def get_configured_selectors(self) -> dict[str, list[FieldSelector]]:
        selectors_by_field = {name: getattr(self, name) for name in self._list_standard_fields()} | self.dimensions
        return {name: selectors for name, selectors in selectors_by_field.items() if selectors is not None}

    def require_known_dimensions(self, known_dimensions: list[str], *path: str) -> None:
        """`path` is the location of this section in the config."""
        for name in self.dimensions:
            if name not in known_dimensions:
                message = describe_unknown_key(name, [*self._list_standard_fields(), *known_dimensions])
                raise ConfigValidationError(f"{message} (a dimension must be listed under `dimensions`)", *path, name)

    def _list_standard_fields(self) -> list[str]:
        return [name for name in vars(self) if name != "dimensions"]


def _parse_array_paths(text: str) -> list[str]:
    """Splits `a[].b[*]` into the paths of the nested arrays, `a` and `b`."""
    return [validate_field_path(path.removeprefix(".")) for path in re.split(r"\[\*?\]", text) if path]


ArrayPaths = Annotated[list[str], _parse_array_paths]


def _compile_pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text, re.IGNORECASE)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None


@dataclass(frozen=True)
class MessageFormat(Codes):
    """The settings that a source and a preset have in common."""

    fields: Fields = Fields()
    each: ArrayPaths | None = None
    timezone: Timezone | None = None
    amount_unit: Annotated[str, make_choice_parser("major", "minor")] | None = None
    currency_decimals: dict[CurrencyCode, DecimalCount] = field(default_factory=dict)  # exceptions to ISO 4217


@dataclass(frozen=True)
class Preset(MessageFormat):
    code_prefix: Annotated[re.Pattern[str], _compile_pattern] | None = None
    failed_with_reason: list[str] = field(default_factory=list)
    repeats: list[str] = field(default_factory=list)

    def build_layer(self, name: str) -> CodeLayer:
        """Each reason code is also accepted as a status, because producers often send an error code in that field."""
        base_layer = super().build_layer(name)
        statuses = {**base_layer.reasons, **base_layer.statuses}
        failed_with_reason = {normalize_code(status) for status in self.failed_with_reason}
        repeats = {normalize_code(status) for status in self.repeats}
        return CodeLayer(name, statuses, base_layer.reasons, self.code_prefix, failed_with_reason, repeats)


def resolve_preset_path(name: str, config_directory: Path) -> Path:
    """`name` is the name of a built-in preset, or a file path relative to `config_directory`."""
    if "/" in name or name.lower().endswith((".yml", ".yaml")):
        path = config_directory / name
        if not path.is_file():
            raise ValueError(f"there is no file {path}")
        return path
    builtin_paths = sorted(PRESETS_DIRECTORY.glob("*.yml"))
    for path in builtin_paths:
        if _normalize_preset_name(path.stem) == _normalize_preset_name(name):
            return path
    builtin_names = ", ".join(path.stem for path in builtin_paths)
    raise ValueError(f"{name!r} is not a preset; use one of {builtin_names}, or the path of a .yml file")


def _normalize_preset_name(name: str) -> str:
    """Returns `wechat` for `WeChat Pay`, `wechat_pay` and `wechat-v3`."""
    alphanumeric_name = re.sub(r"[\W_]", "", name.lower())
    return re.sub(r"(pay)?(v[23])?$", "", alphanumeric_name, count=1)


@dataclass(frozen=True)
class SourceConfig(MessageFormat):
    """A source without `kafka` or `rabbitmq` receives its events over HTTP or from files."""

    kafka: Kafka | None = None
    rabbitmq: RabbitMQ | None = None
    preset: Preset | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kafka and self.rabbitmq:
            raise ConfigValidationError("a source reads one queue; give the other a source of its own", "rabbitmq")
        if self.fields.amount and not self.amount_unit and self.is_in_minor_units:
            raise ConfigValidationError(
                "the preset's amount is in minor units; add `amount_unit: minor` or `amount_unit: major` for this one",
                "fields",
                "amount",
            )
        if self.currency_decimals and not self.is_in_minor_units:
            raise ConfigValidationError("this applies only with `amount_unit: minor`", "currency_decimals")

    @property
    def is_in_minor_units(self) -> bool:
        return (self.amount_unit or (self.preset and self.preset.amount_unit)) == "minor"

    def build_decimals_table(self) -> dict[str, int]:
        """Returns the decimal places of each currency's minor unit in this source's messages."""
        preset_decimals = self.preset.currency_decimals if self.preset else {}
        return {**DECIMALS_BY_CURRENCY, **preset_decimals, **self.currency_decimals}
