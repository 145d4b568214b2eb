"""The `amounts` section, and the value types of currencies."""

import re
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Annotated

from exporter.config.value_types import ConfigValidationError
from exporter.domain.currencies import DECIMALS_BY_CURRENCY

_MAX_CURRENCY_DECIMALS = 8


def _parse_currency_code(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z]{3}", text):
        raise ValueError(f"{text!r} is not a currency code; write three letters, such as USD")
    return text.upper()


def _parse_rate(text: str) -> Decimal:
    if not re.fullmatch(r"[0-9]{0,12}\.?[0-9]{1,20}([eE]-?[0-9])?", text) or not (rate := Decimal(text)):
        raise ValueError(f"{text!r} is not a rate above 0; write it like 1.08, with a decimal point and no commas")
    return rate


def _parse_decimal_count(text: str) -> int:
    if not text.isdecimal() or int(text) > _MAX_CURRENCY_DECIMALS:
        raise ValueError(f"{text!r} is not a number of decimal places from 0 to {_MAX_CURRENCY_DECIMALS}")
    return int(text)


CurrencyCode = Annotated[str, _parse_currency_code]
DecimalCount = Annotated[int, _parse_decimal_count]
Rate = Annotated[Decimal, _parse_rate]


@dataclass(frozen=True)
class Amounts:
    currency: CurrencyCode  # of an event that names none, and of converted totals
    rates: dict[CurrencyCode, Rate] = field(default_factory=dict)  # the value of one unit in `currency`

    def __post_init__(self) -> None:
        if self.currency not in DECIMALS_BY_CURRENCY:
            raise ConfigValidationError(
                f"{self.currency!r} is not an ISO 4217 currency code; use one such as USD or CNY", "currency"
            )
        if self.rates.get(self.currency, 1) != 1:
            raise ConfigValidationError(
                f"rates convert into {self.currency}, so its own rate is 1; remove it", "rates", self.currency
            )
