"""Validates the value of each kind of detail field.

Each function returns None for an absent value, and raises ValueError for an unusable one. The error's message follows
the name of the field, and never quotes the value.
"""

import re
from collections.abc import Container, Mapping
from decimal import Decimal

from exporter.domain.currencies import CURRENCIES_BY_NUMBER, CURRENCIES_BY_SIGN, DECIMALS_BY_CURRENCY
from exporter.domain.durations import DAY
from exporter.domain.events import DetailValue
from exporter.domain.masking import mask_name
from exporter.domain.written_numbers import parse_written_number, split_unit
from exporter.ingest.detail_values import decode_detail_value

# The label of the values that exceed a limit. A real value with this text gets another label.
_OVERFLOW_VALUE = "(other)"
_ESCAPED_OVERFLOW_VALUE = "'(other)'"
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_MAX_LATENCY_MILLISECONDS = DAY * 1000
# In major units. It also keeps a card number in the wrong field from being stored.
_AMOUNT_LIMIT = 10**12
_MAX_AMOUNT_DECIMALS = 8
_SMALLEST_AMOUNT = Decimal(10) ** -_MAX_AMOUNT_DECIMALS
# The relative error of a producer's binary floating-point arithmetic, as in 0.30000000000000004.
_FLOAT_TOLERANCE = Decimal("1e-15")
_NUMERIC_CURRENCY_LENGTH = 3
# `1.234` is a usual amount in a currency with this many decimal places.
_THOUSANDTHS_DECIMALS = 3


def parse_dimension(raw_value: DetailValue | bytes, max_bytes: int) -> str | None:
    """Returns the masked value. `max_bytes` is limits.id_bytes."""
    value = decode_detail_value(raw_value)
    if value is None:
        return None
    if isinstance(value, Decimal):
        raise ValueError("is neither text nor a whole number")
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if len(text.encode()) > max_bytes:
        raise ValueError(f"is longer than {max_bytes} bytes (limits.id_bytes)")
    if _CONTROL_CHARACTER.search(text):
        raise ValueError("holds a control character")
    return _ESCAPED_OVERFLOW_VALUE if text == _OVERFLOW_VALUE else mask_name(text)


def parse_latency(raw_value: DetailValue | bytes, *, is_point_ambiguous: bool = False) -> int | None:
    value = decode_detail_value(raw_value)
    if value is None:
        return None
    if isinstance(value, str):
        text, unit = split_unit(value)
        if unit not in ("", "MS"):
            raise ValueError("is not a number of milliseconds")
        value = parse_written_number(text, is_point_ambiguous=is_point_ambiguous)
    _require_non_negative_number(value)
    if value > _MAX_LATENCY_MILLISECONDS:
        raise ValueError(f"is not a number up to {_MAX_LATENCY_MILLISECONDS:,}, which is a day")
    return round(value)


def parse_currency(raw_value: DetailValue | bytes, rated_currencies: Container[str]) -> str | None:
    """Returns the upper-case alphabetic code. `rated_currencies` are accepted in addition to ISO 4217's."""
    value = decode_detail_value(raw_value)
    if value is None:
        return None
    text = str(value).upper()
    code = CURRENCIES_BY_NUMBER.get(text.zfill(_NUMERIC_CURRENCY_LENGTH), text)
    if code not in DECIMALS_BY_CURRENCY and code not in rated_currencies:
        raise ValueError("is not an ISO 4217 code, and is not under amounts.rates")
    return code


def parse_amount(
    raw_value: DetailValue,
    currency: str | None,
    default_currency: str,
    minor_unit_decimals: Mapping[str, int] | None,
    *,
    is_point_ambiguous: bool,
) -> str | None:
    """Returns canonical text such as `12.5 EUR`. `minor_unit_decimals` is None if the value is in major units."""
    value = decode_detail_value(raw_value)
    if value is None:
        return None
    sign = ""
    if isinstance(value, str):
        text, sign = split_unit(value)
        if sign:
            currency = _resolve_currency_sign(sign, currency, default_currency)
        decimals = DECIMALS_BY_CURRENCY.get(currency or default_currency)
        # An amount with a sign was formatted for some locale, and a currency without decimals has no use for a point.
        may_group_with_point = is_point_ambiguous or bool(sign) or decimals == 0
        value = parse_written_number(
            text, is_point_ambiguous=may_group_with_point and decimals != _THOUSANDTHS_DECIMALS
        )
    _require_non_negative_number(value)
    currency = currency or default_currency
    amount = Decimal(value)
    if minor_unit_decimals is not None:
        if sign:
            raise ValueError("has a currency sign, but the source's `amount_unit` is minor")
        amount = _convert_minor_units(amount, minor_unit_decimals.get(currency))
    return f"{_format_amount(amount)} {currency}"


def _require_non_negative_number(value: int | Decimal) -> None:
    if isinstance(value, bool):
        raise ValueError("is not a number")
    if value < 0:
        raise ValueError("is negative")


def _resolve_currency_sign(sign: str, currency: str | None, default_currency: str) -> str:
    candidates = (sign,) if sign in DECIMALS_BY_CURRENCY else CURRENCIES_BY_SIGN.get(sign)
    if not candidates:
        raise ValueError("has text that is neither a currency sign nor a currency code")
    if (currency or default_currency) in candidates:
        return currency or default_currency
    if currency:
        raise ValueError(f"has the sign of another currency than {currency}")
    if len(candidates) > 1:
        raise ValueError("has a sign that several currencies use; add `currency`")
    return candidates[0]


def _convert_minor_units(amount: Decimal, decimals: int | None) -> Decimal:
    if decimals is None:
        raise ValueError("is in minor units of a currency that is not under the source's `currency_decimals`")
    if amount >= _AMOUNT_LIMIT * 10**decimals:
        return amount  # too large in any unit, and scaling could overflow
    # `1250.0` is an integer that was stored as a float, but `12.00` is in major units.
    if amount != amount.to_integral_value() or int(amount.as_tuple().exponent) < -1:
        raise ValueError("has decimals, but the source's `amount_unit` is minor")
    return amount.scaleb(-decimals)


def _format_amount(amount: Decimal) -> str:
    if amount >= _AMOUNT_LIMIT:
        raise ValueError(f"is not a number under {_AMOUNT_LIMIT:,}")
    rounded = amount.quantize(_SMALLEST_AMOUNT)
    if rounded != amount and (not rounded or abs(rounded - amount) > amount * _FLOAT_TOLERANCE):
        raise ValueError(f"has more than {_MAX_AMOUNT_DECIMALS} decimal places")
    return f"{abs(rounded).normalize():f}"  # abs() removes the sign of -0.0
