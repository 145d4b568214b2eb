"""The `order_lookup` section: the request that queries the order service for an order's result."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

from exporter.config.codes import Codes
from exporter.config.request_template import RequestTemplate
from exporter.config.value_types import ConfigValidationError, FieldPath, PositiveInteger, make_choice_parser
from exporter.domain.outcomes import CodeLayer


@dataclass(frozen=True)
class ResponseFields:
    """Dotted paths into the JSON response."""

    status: FieldPath = "status"
    reason: FieldPath = "reason"
    time: FieldPath = "time"


@dataclass(frozen=True, kw_only=True)
class OrderLookupConfig(RequestTemplate, Codes):
    fields: ResponseFields = ResponseFields()
    when: Annotated[str, make_choice_parser("conflict", "always")] = "conflict"
    concurrency: PositiveInteger = 8
    waiting: PositiveInteger = 10_000

    def __post_init__(self) -> None:
        RequestTemplate.__post_init__(self)
        Codes.__post_init__(self)
        if self.placeholder_names.isdisjoint({"order_id", "attempt_id"}):
            raise ConfigValidationError("put {order_id} in the URL, a header or the body", "url")

    @cached_property
    def placeholder_names(self) -> set[str]:
        return self.validate_placeholders(("order_id", "attempt_id", "channel"))

    @cached_property
    def code_layer(self) -> CodeLayer:
        return self.build_layer("order_lookup")
