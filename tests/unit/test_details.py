"""Dimensions, amounts and latency, through every input."""

import csv
import json
import tracemalloc
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from exporter.domain.events import InvalidEvent
from exporter.features.backtest.arrivals import ArrivalQueue
from exporter.ingest.decoding import decode_events
from exporter.ingest.details import DetailReader
from exporter.ingest.explain import EventExplainer, decode_message_samples
from exporter.ingest.files.error_summary import ImportErrorSummary
from exporter.ingest.files.events import read_events
from exporter.ingest.files.records import open_records
from exporter.ingest.mapping import create_event_mapper
from tests.support.harness import START_TIME, load_config_text, make_message_decoder
from tests.support.presets import PRESETS_CONFIG

CONFIG = """
dimensions: [issuer, subchannel, card_type, source]
amounts: {currency: usd, rates: {eur: 1.08, BTC: 90000}}
sources:
  mapped: {fields: {order_id: order_id}}
  nested: {fields: {issuer: card.bank, amount: "totals[0]", latency_ms: timing.total, time: total}}
  minor: {amount_unit: minor, currency_decimals: {ISK: 2}}
"""
CARD_NUMBER = "4111111111111111"


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return load_config_text(CONFIG, tmp_path_factory.mktemp("config"))


def make_document(members):
    """`members` is JSON text, so that a number keeps its digits."""
    return f'{{"order_id": "A", "channel": "c", "status": "fail", "time": {START_TIME}, {members}}}'


def read_details(config, event):
    """Returns the details, and the names of the unusable fields."""
    assert not isinstance(event, InvalidEvent)
    unusable_fields = {}
    return DetailReader(config).read_details(event, unusable_fields), list(unusable_fields)


def read_message(config, document, source_name=None):
    [event] = make_message_decoder(config, source_name)(document.encode())
    return read_details(config, event)


def read_file(config, path, source_name=None):
    with open_records(path, mapper=create_event_mapper(config, source_name), event_type=config.event_type) as records:
        [event] = [event for batch in read_events(records) for event in batch.events]
    return read_details(config, event)


def replay_file(config, path):
    with (
        ArrivalQueue(config, ImportErrorSummary()) as queue,
        open_records(path, event_type=config.event_type) as records,
    ):
        queue.load_records(records, lambda _: None)
        [(_, (_, [event]))] = queue.iterate_events(*queue.plan_time_ranges())
    return read_details(config, event)


def assert_json_inputs_give(config, directory, members, expected):
    document = make_document(members)
    assert read_message(config, document) == expected
    assert read_message(config, f"[{document}]") == expected
    assert read_message(config, document, "mapped") == expected
    path = directory / "events.json"
    for text in (document, f"[{document}]", document.replace("order_id", "Order ID")):
        path.write_text(text + "\n")
        assert read_file(config, path) == replay_file(config, path) == expected


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ('"other": 1', None),
        ('"issuer": null, "card_type": " ", "amount": "", "currency": "EUR", "latency_ms": null', None),
        ('"issuer": " hdfc ", "card_type": 7, "source": true', {"issuer": "hdfc", "card_type": "7", "source": "true"}),
        ('"issuer": "\\u5de5行", "card_type": "7", "source": 0', {"issuer": "工行", "card_type": "7", "source": "0"}),
        ('"issuer": "(other)"', {"issuer": "'(other)'"}),
        ('"latency_ms": 0', {"latency_ms": 0}),
        ('"latency_ms": 839.7', {"latency_ms": 840}),
        ('"latency_ms": "840 ms"', {"latency_ms": 840}),
        ('"amount": "12.50", "currency": "eur"', {"amount": "12.5 EUR"}),
        ('"amount": 1.25e1, "currency": 978', {"amount": "12.5 EUR"}),
        ('"amount": 100', {"amount": "100 USD"}),
        ('"amount": 100.00, "currency": null', {"amount": "100 USD"}),
        ('"amount": 1e2', {"amount": "100 USD"}),
        ('"amount": -0.0', {"amount": "0 USD"}),
        ('"amount": "1.234"', {"amount": "1.234 USD"}),
        ('"amount": 999999999999.12345678', {"amount": "999999999999.12345678 USD"}),
        ('"amount": 0.30000000000000004', {"amount": "0.3 USD"}),
        ('"amount": 1e-8, "currency": "BTC"', {"amount": "0.00000001 BTC"}),
    ],
)
def test_usable_values_are_canonical_in_every_json_input(config, tmp_path, members, expected):
    assert_json_inputs_give(config, tmp_path, members, (expected, []))


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *(
            (field, value)
            for field in ("issuer", "amount", "latency_ms")
            for value in ('{"a": [1]}', "[]", "NaN", "-Infinity", "1e99999999999999999999", f'"{"1" * 3000}"')
        ),
        *((field, value) for field in ("amount", "latency_ms") for value in ("-1", "true", '"NaN"', CARD_NUMBER)),
        ("issuer", "1.5"),
        ("issuer", '"a\\u001fb"'),
        ("issuer", f'"{"é" * 129}"'),
        ("amount", "1e-9"),
    ],
    ids=lambda text: text[:20],
)
def test_unusable_value_drops_only_its_field(config, tmp_path, field, value):
    members = f'"{field}": {value}, "card_type": "NaN"'
    assert_json_inputs_give(config, tmp_path, members, ({"card_type": "NaN"}, [field]))


@pytest.mark.parametrize("currency", ['"EURO"', '"ZZZ"', "1", "{}", "true"])
def test_unusable_currency_does_not_fall_back_to_the_default(config, tmp_path, currency):
    assert_json_inputs_give(config, tmp_path, f'"amount": 5, "currency": {currency}', (None, ["currency"]))


@pytest.mark.parametrize("value", [CARD_NUMBER, f'"{CARD_NUMBER}"', '"4111 1111 1111 1111"', '"jo@example.com"'])
def test_sensitive_dimension_value_is_masked(config, value):
    details, _ = read_message(config, make_document(f'"issuer": {value}'))
    assert details["issuer"].rpartition("-")[0] in ("[number]", "[redacted]")


@pytest.mark.parametrize(
    ("delimiter", "amount", "currency", "expected"),
    [
        *(
            (delimiter, amount, "", "1234.5 USD")
            for delimiter in ",;"
            for amount in ("1,234.50", "1.234,50", "1\u202f234,5", "1'234.50", "$1,234.50", "'1234.50", "１２３４．５")
        ),
        (";", "12,50 €", "", "12.5 EUR"),
        (",", "eur 12.50", "EUR", "12.5 EUR"),
        (",", "Rs. 1,23,456.50", "INR", "123456.5 INR"),
        (",", "¥1,200,000", "JPY", "1200000 JPY"),
        (",", "$5", "CAD", "5 CAD"),
        (",", "1.234", "", "1.234 USD"),
        (";", "1.234", "KWD", "1.234 KWD"),
        (";", "0,125", "", "0.125 USD"),
        (";", "1.234", "", None),
        (",", "15.000", "VND", None),
        (",", "$5", "EUR", None),
        (",", "kr.50", "DKK", None),
        *(
            (",", amount, "", None)
            for amount in ("1,234", "€1.234", "¥5", "(5)", "5-", "$-5", "1.23E+11", "1,2,3", "1.23,456", "5k", "N/A")
        ),
    ],
)
def test_written_amount_is_exact_or_unusable(config, tmp_path, delimiter, amount, currency, expected):
    path = tmp_path / "events.csv"
    with path.open("w") as file:
        csv.writer(file, delimiter=delimiter).writerows(
            [
                ["Order ID", "Channel", "Status", "Time", "Amount", "Currency", "Card Type", "Latency (ms)"],
                ["A", "c", "fail", START_TIME, amount, currency, "debit", 840],
            ]
        )
    details = {"card_type": "debit", "latency_ms": 840}
    result = (details | {"amount": expected}, []) if expected else (details, ["amount"])
    assert read_file(config, path) == read_file(config, path, "mapped") == replay_file(config, path) == result


@given(st.decimals(0, 10**11, places=2), st.sampled_from(["{}", '"{}"', '"{:,}"', "{:e}", '"{}00"']))
def test_equal_amounts_give_equal_text(config, amount, template):
    details, _ = read_message(config, make_document(f'"amount": {template.format(amount)}'))
    assert details == {"amount": f"{amount.normalize():f} USD"}


@pytest.mark.parametrize(
    ("amount", "currency", "expected"),
    [
        ("1250", "null", "12.5 USD"),
        ("1250.0", '"JPY"', "1250 JPY"),
        ('"000000001250"', '"414"', "1.25 KWD"),
        ("1200", '"ISK"', "12 ISK"),
        ("12.5", "null", None),
        ('"12.00"', "null", None),
        ('"$12"', "null", None),
        ("1e999", "null", None),
        ("5", '"BTC"', None),
    ],
)
def test_minor_units_follow_the_currency(config, amount, currency, expected):
    result = read_message(config, make_document(f'"amount": {amount}, "currency": {currency}'), "minor")
    assert result == (({"amount": expected}, []) if expected else (None, ["amount"]))


def test_nested_paths_keep_every_digit(config):
    members = '"card": {"bank": "x"}, "totals": [12345678901.12345678], "timing": {"total": 7.2}, "total": 1800001800.5'
    expected = {"issuer": "x", "amount": "12345678901.12345678 USD", "latency_ms": 7}
    assert read_message(config, make_document(members), "nested") == (expected, [])


def test_only_latency_is_read_by_default(tmp_path):
    default_config = load_config_text("sources: {s: {preset: {fields: {issuer: bank}}}}", tmp_path)
    document = make_document('"issuer": {}, "bank": "x", "amount": "bad", "latency_ms": 3')
    for source_name in (None, "s"):
        assert read_message(default_config, document, source_name) == ({"latency_ms": 3}, [])


def test_event_decoded_before_a_reload_keeps_the_common_fields(config, tmp_path):
    other_config = load_config_text("dimensions: [method, issuer]", tmp_path)
    document = make_document('"issuer": "x", "method": "y", "amount": 1').encode()
    for old_config, new_config in ((config, other_config), (other_config, config)):
        [event] = decode_events(document, old_config.event_type)
        assert read_details(new_config, event) == ({"issuer": "x"}, [])


def test_currency_can_be_a_dimension(tmp_path):
    currency_config = load_config_text("dimensions: [currency]\namounts: {currency: USD}", tmp_path)
    document = make_document('"amount": 1, "currency": "eur"')
    assert read_message(currency_config, document) == ({"currency": "EUR", "amount": "1 EUR"}, [])


def test_config_has_upper_case_codes_exact_rates_and_no_subchannel(config):
    assert config.dimensions == ["issuer", "card_type", "source"]
    assert (config.amounts.currency, config.amounts.rates) == ("USD", {"EUR": Decimal("1.08"), "BTC": 90000})


def test_large_structure_is_not_decoded(config):
    structure = "[" + "{}," * 300_000 + "{}]"
    body = make_document(f'"issuer": {structure}, "amount": {structure}, "latency_ms": {structure}').encode()
    tracemalloc.start()
    try:
        [event] = decode_events(body, config.event_type)
        result = read_details(config, event)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert result == (None, ["issuer", "latency_ms", "amount"])
    assert peak_bytes < len(body)


def test_explanation_has_stored_values_and_causes(config):
    document = make_document(f'"card": {{"bank": "{CARD_NUMBER}"}}, "totals": ["1,234"], "timing": {{"total": 7}}')
    [sample] = decode_message_samples(document.encode(), create_event_mapper(config, "nested"), config.event_type)
    explanation = EventExplainer(config).explain_event(sample, START_TIME)
    assert explanation["fields"]["latency_ms"] == {"value": 7, "from": "timing.total"}
    assert explanation["unusable"] == {
        "amount": {"error": "is ambiguous: ',' may separate decimals or thousands", "from": "totals[0]"}
    }
    assert CARD_NUMBER not in json.dumps(explanation)


@pytest.fixture(scope="module")
def presets_config(tmp_path_factory):
    text = PRESETS_CONFIG + "dimensions: [method, country, issuer]\namounts: {currency: USD}\n"
    return load_config_text(text, tmp_path_factory.mktemp("presets"))


def make_stripe_message(event_type="charge.failed", **fields):
    return {"type": event_type, "data": {"object": {"id": "pi_1", **fields}}}


def make_adyen_message(currency, **fields):
    item = {"merchantReference": "A", "eventCode": "AUTHORISATION", "amount": {"value": 1200, "currency": currency}}
    return {"notificationItems": [{"NotificationRequestItem": item | fields}]}


PRESET_CASES = [
    *(
        ("stripe", make_stripe_message(amount=1200, currency=amount[-3:].lower()), {"amount": amount})
        for amount in ("12 EUR", "1200 JPY", "1.2 KWD", "12 ISK", "12 UGX", "1200 MGA", "12 HUF", "1200 CLP")
    ),
    *(
        ("adyen", make_adyen_message(amount[-3:]), {"amount": amount})
        for amount in ("12 EUR", "1200 JPY", "1.2 BHD", "12 CLP", "1200 CVE", "1200 IDR", "12 ISK", "1200 UGX")
    ),
    (
        "stripe",
        make_stripe_message(payment_method_details={"type": "card", "card": {"country": "DE"}}),
        {"method": "card", "country": "DE"},
    ),
    ("stripe", make_stripe_message("payment_intent.created", payment_method_types=["ideal"]), {"method": "ideal"}),
    ("stripe", make_stripe_message("payment_intent.created", payment_method_types=["card", "ideal"]), None),
    (
        "adyen",
        make_adyen_message("EUR", paymentMethod="mc", additionalData={"issuerCountry": "SE", "cardIssuingBank": "SEB"}),
        {"amount": "12 EUR", "method": "mc", "country": "SE", "issuer": "SEB"},
    ),
    (
        "alipay",
        {"out_trade_no": "A", "trade_status": "TRADE_SUCCESS", "total_amount": "69.00", "country": "CN"},
        {"amount": "69 CNY", "country": "CN"},
    ),
    (
        "wechat",
        {"out_trade_no": "A", "result_code": "SUCCESS", "total_fee": "101", "trade_type": "APP", "bank_type": "CMC"},
        {"amount": "1.01 CNY", "method": "APP", "issuer": "CMC"},
    ),
    (
        "wechat",
        {"resource": {"out_trade_no": "A", "trade_state": "SUCCESS", "amount": {"total": 100, "currency": "HKD"}}},
        {"amount": "1 HKD"},
    ),
    (
        "unionpay",
        {"orderId": "A", "respCode": "00", "txnAmt": "100", "currencyCode": "156", "issInsCode": "ABC"},
        {"amount": "1 CNY", "issuer": "ABC"},
    ),
    ("iso8583", {"37": "A", "39": "00", "4": "000000001250", "49": "036"}, {"amount": "12.5 AUD"}),
    (
        "paypal",
        {
            "event_type": "PAYMENT.CAPTURE.COMPLETED",
            "resource": {"id": "A", "amount": {"value": "1200", "currency_code": "HUF"}},
        },
        {"amount": "1200 HUF"},
    ),
    (
        "razorpay",
        {
            "event": "payment.captured",
            "payload": {
                "payment": {"entity": {"id": "A", "amount": 9900, "currency": "INR", "method": "emi", "bank": "HDFC"}}
            },
        },
        {"amount": "99 INR", "method": "emi", "issuer": "HDFC"},
    ),
]


@pytest.mark.parametrize(("preset", "message", "expected"), PRESET_CASES)
def test_preset_supplies_details(presets_config, preset, message, expected):
    assert read_message(presets_config, json.dumps(message), preset) == (expected, [])
