"""Tables of status and reason codes."""

from dataclasses import dataclass, field

from exporter.config.value_types import ConfigValidationError, Outcome
from exporter.domain.outcomes import CodeLayer, normalize_code

CodeTable = dict[Outcome, list[str]]


@dataclass(frozen=True)
class Codes:
    statuses: CodeTable = field(default_factory=dict)
    reasons: CodeTable = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.build_layer("")  # Raises if a code is listed under two outcomes.

    def build_layer(self, name: str) -> CodeLayer:
        statuses = _index_by_code(self.statuses, "statuses")
        reasons = _index_by_code(self.reasons, "reasons")
        return CodeLayer(name, statuses, reasons)


def _index_by_code(table: CodeTable, config_key: str) -> dict[str, str]:
    outcomes_by_code: dict[str, str] = {}
    for outcome, codes in table.items():
        for code in codes:
            existing_outcome = outcomes_by_code.setdefault(normalize_code(code), outcome)
            if existing_outcome != outcome:
                message = f"{code!r} is listed under both {existing_outcome} and {outcome}; keep one"
                raise ConfigValidationError(message, config_key, outcome)
    return outcomes_by_code
