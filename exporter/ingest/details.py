"""Builds an order's details from an event's dimensions, amount, currency and latency.

This is a hot path. Dimension values, currencies and latencies repeat, so each costs one dict lookup. Amounts rarely
repeat, so their usual forms bypass the parser. `b"" + raw` copies JSON text in half the time of `bytes(raw)`.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec import Raw

from exporter.config.schema import Config
from exporter.domain.events import CURRENCY_FIELD, DetailValue, Event
from exporter.domain.orders import AMOUNT_FIELD, LATENCY_FIELD, Details
from exporter.ingest.detail_parsers import parse_amount, parse_currency, parse_dimension, parse_latency

# The reason that each unusable field was dropped, by field name.
type UnusableFields = dict[str, str]

_CACHE_SIZE = 50_000
_MAX_CACHED_VALUE_LENGTH = 80
# A JSON number, a JSON string or a cell that is valid and unambiguous in any currency.
_SIMPLE_AMOUNT = re.compile(r'"?((?:0|[1-9][0-9]{0,11})(\.[0-9][0-9]?)?)"?')


class _ValueCache[T](dict[Any, T]):
    """Parsed values by their JSON text, cell or integer. Indexing a dict costs no Python call."""

    def __init__(self, parse_value: Callable[[Any], T]) -> None:
        self._parse_value = parse_value

    def __missing__(self, key: bytes | str | int | None) -> T:
        value = self._parse_value(key)
        if len(self) >= _CACHE_SIZE:
            self.clear()
        if len(key if isinstance(key, bytes) else str(key)) <= _MAX_CACHED_VALUE_LENGTH:
            self[key] = value
        return value


class DetailReader:
    def __init__(self, config: Config) -> None:
        amounts = config.amounts
        self._default_currency = amounts.currency if amounts else ""
        self._latencies = _ValueCache(parse_latency)
        self._currencies = _ValueCache(partial(parse_currency, rated_currencies=amounts.rates if amounts else ()))
        dimension_values = _ValueCache(partial(parse_dimension, max_bytes=config.limits.id_bytes))
        attributes = config.event_type.attributes_by_detail_field
        self._amount_attribute = attributes.get(AMOUNT_FIELD)
        self._currency_attribute = attributes.get(CURRENCY_FIELD, "")
        self._dimensions = [
            (name, attributes[name], self._currencies if name == CURRENCY_FIELD else dimension_values)
            for name in config.dimensions
        ]
        self._decimals_by_source = {
            name: source.build_decimals_table() for name, source in config.sources.items() if source.is_in_minor_units
        }

    def read_details(self, event: Event, unusable_fields: UnusableFields) -> Details | None:
        """Returns the usable fields, and adds the others to `unusable_fields`.

        `event` may lack an attribute, because it may have been decoded before a reload.
        """
        details: Details = {}
        for name, attribute, cache in self._dimensions:
            if (value := getattr(event, attribute, None)) is not None:
                try:
                    if text := cache[b"" + value if type(value) is Raw else value]:
                        details[name] = text
                except ValueError as error:
                    unusable_fields[name] = str(error)
        if (value := event.latency_ms) is not None:
            try:
                if event.is_point_ambiguous:
                    latency = parse_latency(value, is_point_ambiguous=True)
                else:
                    latency = self._latencies[b"" + value if type(value) is Raw else value]
                if latency is not None:
                    details[LATENCY_FIELD] = latency
            except ValueError as error:
                unusable_fields[LATENCY_FIELD] = str(error)
        value = getattr(event, self._amount_attribute, None) if self._amount_attribute else None
        if value is not None and (amount := self._read_amount(event, value, unusable_fields)):
            details[AMOUNT_FIELD] = amount
        return details or None

    def _read_amount(self, event: Event, value: DetailValue, unusable_fields: UnusableFields) -> str | None:
        currency = getattr(event, self._currency_attribute)
        try:
            currency = self._currencies[b"" + currency if type(currency) is Raw else currency]
        except ValueError as error:
            unusable_fields[CURRENCY_FIELD] = f"{error}, so the amount is dropped"
            return None
        minor_unit_decimals = self._decimals_by_source.get(event.source)
        text = str(value, "latin-1") if type(value) is Raw else str(value)
        if minor_unit_decimals is None and (match := _SIMPLE_AMOUNT.fullmatch(text)):
            number = match[1].rstrip("0").rstrip(".") if match[2] else match[1]
            return f"{number} {currency or self._default_currency}"
        try:
            return parse_amount(
                value,
                currency,
                self._default_currency,
                minor_unit_decimals,
                is_point_ambiguous=event.is_point_ambiguous,
            )
        except ValueError as error:
            unusable_fields[AMOUNT_FIELD] = str(error)
            return None
