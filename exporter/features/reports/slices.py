"""A channel's amounts, and its orders by the values of one dimension. The structs are also the JSON output."""

from collections.abc import Mapping, Sequence
from decimal import Decimal, localcontext

import msgspec

from exporter.config.amounts import Amounts
from exporter.domain.currencies import DECIMALS_BY_CURRENCY
from exporter.domain.outcome_counts import sum_counts
from exporter.domain.outcomes import OUTCOMES, compute_success_ratios
from exporter.features.slices.ledger_tables import EXACT_CONTEXT, keep_largest_values
from exporter.features.slices.models import OTHER_VALUE, AmountSum

_MAX_LISTED_VALUES = 200
_DEFAULT_CURRENCY_DECIMALS = 2


class CurrencyAmounts(msgspec.Struct, frozen=True):
    currency: str
    counts_by_outcome: dict[str, int] = msgspec.field(name="orders")
    amounts_by_outcome: dict[str, Decimal] = msgspec.field(name="amount")


class AmountSummary(msgspec.Struct, frozen=True):
    currencies: list[CurrencyAmounts]
    converted: CurrencyAmounts | None  # in amounts.currency; None if a currency has no rate, or no order an amount
    currencies_without_rate: list[str]
    orders_without_amount: int

    def list_labeled_rows(self) -> list[tuple[str, CurrencyAmounts]]:
        """Omits a converted total that would repeat the only currency's row."""
        rows = [(row.currency, row) for row in self.currencies]
        if self.converted and any(row.currency != self.converted.currency for row in self.currencies):
            rows.append((f"Total in {self.converted.currency}", self.converted))
        return rows


class ValueSummary(msgspec.Struct, frozen=True):
    value: str | None  # None for the orders that do not have the dimension
    counts_by_outcome: dict[str, int] = msgspec.field(name="orders")
    realtime_ratio: float | None = msgspec.field(name="realtime")
    overall_ratio: float | None = msgspec.field(name="overall")

    @property
    def order_count(self) -> int:
        return sum(self.counts_by_outcome.values())


class DimensionSummary(msgspec.Struct, frozen=True):
    dimension: str
    values: list[ValueSummary]  # the largest first; then OTHER_VALUE and None


def summarize_amounts(
    amounts: Amounts, sums_by_currency: Mapping[str, Sequence[AmountSum]], order_count: int
) -> AmountSummary:
    """`order_count` includes the orders that have no amount."""
    currency = amounts.currency
    rates = {**amounts.rates, currency: Decimal(1)}
    rows = [_build_currency_amounts(name, sums) for name, sums in sorted(sums_by_currency.items())]
    currencies_without_rate = sorted(sums_by_currency.keys() - rates.keys())
    counts = sum_counts([list(row.counts_by_outcome.values()) for row in rows])
    converted = None
    if rows and not currencies_without_rate:
        with localcontext(EXACT_CONTEXT):
            totals = [
                sum((row.amounts_by_outcome[outcome] * rates[row.currency] for row in rows), Decimal())
                for outcome in OUTCOMES
            ]
            if sums_by_currency.keys() - {currency}:
                totals = [total.quantize(_get_minor_unit(currency)) for total in totals]
        converted = _build_currency_amounts(currency, list(map(AmountSum, counts, totals, strict=True)))
    return AmountSummary(rows, converted, currencies_without_rate, max(order_count - sum(counts), 0))


def _get_minor_unit(currency: str) -> Decimal:
    return Decimal(1).scaleb(-DECIMALS_BY_CURRENCY.get(currency, _DEFAULT_CURRENCY_DECIMALS))


def _set_decimal_places(amount: Decimal, currency: str) -> Decimal:
    """Returns the same number with the currency's decimal places, or with more if it needs them."""
    rounded = amount.quantize(_get_minor_unit(currency), context=EXACT_CONTEXT)
    return rounded if rounded == amount else amount.normalize(EXACT_CONTEXT)


def _build_currency_amounts(currency: str, sums: Sequence[AmountSum]) -> CurrencyAmounts:
    sums_by_outcome = dict(zip(OUTCOMES, sums, strict=True))
    return CurrencyAmounts(
        currency,
        {outcome: total.order_count for outcome, total in sums_by_outcome.items()},
        {outcome: _set_decimal_places(total.amount, currency) for outcome, total in sums_by_outcome.items()},
    )


def summarize_dimension(
    dimension: str, counts_by_value: dict[str, list[int]], channel_counts: Sequence[int]
) -> DimensionSummary:
    """`channel_counts` include the orders that do not have `dimension`."""
    counts_by_value = keep_largest_values(counts_by_value, _MAX_LISTED_VALUES)
    values = sorted(counts_by_value, key=lambda value: (value == OTHER_VALUE, -sum(counts_by_value[value]), value))
    summaries = [_summarize_value(value, counts_by_value[value]) for value in values]
    sliced_counts = sum_counts(counts_by_value.values())
    remaining_counts = [max(total - sliced, 0) for total, sliced in zip(channel_counts, sliced_counts, strict=True)]
    if any(remaining_counts):
        summaries.append(_summarize_value(None, remaining_counts))
    return DimensionSummary(dimension, summaries)


def _summarize_value(value: str | None, counts: Sequence[int]) -> ValueSummary:
    ratios = compute_success_ratios(counts)
    return ValueSummary(value, dict(zip(OUTCOMES, counts, strict=True)), ratios.get("realtime"), ratios.get("overall"))
