import json
from datetime import datetime

import pytest

from exporter.config.loader import ConfigError
from exporter.ingest.explain import EventExplainer, decode_message_samples
from exporter.ingest.mapping import create_event_mapper
from tests.support.harness import START_TIME, load_config_text, make_event, make_message_decoder
from tests.support.http_client import send_request
from tests.support.presets import (
    CARD_DETAILS,
    OUTCOME_CASES,
    PAID_AT,
    PRESETS_CONFIG,
    format_beijing_time,
    format_rfc3339,
    make_adyen_message,
    make_alipay_message,
    make_paypal_message,
    make_razorpay_message,
    make_stripe_message,
    make_unionpay_message,
    make_wechat_message,
)


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return load_config_text(PRESETS_CONFIG, tmp_path_factory.mktemp("config"))


def explain_message(config, source, message):
    [sample] = decode_message_samples(
        json.dumps(message).encode(), create_event_mapper(config, source), config.event_type
    )
    return EventExplainer(config).explain_event(sample, START_TIME)


@pytest.mark.parametrize("case", OUTCOME_CASES)
def test_provider_notification_has_the_expected_outcome(config, case):
    notification, outcome = OUTCOME_CASES[case]
    explanation = explain_message(config, *notification)
    assert (explanation.get("outcome"), explanation.get("rejected")) == (outcome, None)


@pytest.mark.parametrize(
    "notification",
    [
        make_alipay_message(
            "TRADE_FINISHED", gmt_payment=format_beijing_time(PAID_AT), gmt_close=format_beijing_time(START_TIME)
        ),
        make_alipay_message("TRADE_CLOSED", gmt_close=format_beijing_time(PAID_AT)),
        make_wechat_message(result_code="SUCCESS", time_end=format_beijing_time(PAID_AT, "%Y%m%d%H%M%S")),
        make_wechat_message(result_code="SUCCESS", time_end=int(format_beijing_time(PAID_AT, "%Y%m%d%H%M%S"))),
        make_wechat_message(trade_state="SUCCESS", success_time=format_rfc3339(PAID_AT)),
        make_stripe_message("payment_intent.succeeded"),
        make_adyen_message("AUTHORISATION", "true"),
        make_paypal_message("PAYMENT.CAPTURE.COMPLETED"),
        make_razorpay_message("payment.failed"),
    ],
)
def test_event_time_is_the_result_time_in_the_provider_timezone(config, notification):
    assert datetime.fromisoformat(explain_message(config, *notification)["time"]).timestamp() == PAID_AT


def test_unionpay_event_uses_the_arrival_time(config):
    source, message = make_unionpay_message("01", "00")
    assert make_message_decoder(config, source)(json.dumps(message).encode(), PAID_AT)[0].time == PAID_AT


@pytest.mark.parametrize(
    ("preset", "status", "reason", "outcome"),
    [
        ("wechat", "PAYERROR", "NOTENOUGH", "declined"),
        ("wechat", "PAYERROR", None, "fail"),
        ("wechat", "NOTENOUGH", None, "declined"),
        ("wechat", "FAIL", "USERPAYING", "pending"),
        ("alipay", "aop.ACQ.SYSTEM_ERROR", None, "fail"),
        ("alipay", "PAY_FAIL", "ACQ.BUYER_BALANCE_NOT_ENOUGH", "declined"),
        ("stripe", "payment_intent.payment_failed", "insufficient_funds", "declined"),
        ("stripe", "requires_payment_method", None, "pending"),
        ("stripe", "requires_payment_method", "processing_error", "fail"),
        ("stripe", "requires_payment_method", "do_not_honor", "declined"),
        ("adyen", "Refused", "Issuer Unavailable", "fail"),
        ("adyen", "Refused", 12, "declined"),
        ("paypal", "DECLINED", "0960", "fail"),
        ("razorpay", "failed", "customer", "declined"),
        ("unionpay", "05", None, "pending"),
        ("iso8583", "05", None, "declined"),
        ("iso8583", "91", None, "fail"),
        ("iso8583", "failed", "51", "declined"),
        ("iso8583", "failed", "00", "fail"),
        ("iso8583", "N7", None, "unknown"),
    ],
)
def test_provider_codes_in_a_plain_event_are_classified(config, preset, status, reason, outcome):
    assert (
        explain_message(config, None, make_event("A", status, channel=f"plain_{preset}", reason=reason))["outcome"]
        == outcome
    )


def test_payment_counts_once_despite_refund_and_late_completion_messages(make_harness):
    harness = make_harness(PRESETS_CONFIG)
    for source, message in [
        make_stripe_message("payment_intent.payment_failed"),
        make_stripe_message("payment_intent.succeeded"),
        make_stripe_message("charge.succeeded", id="ch_1", payment_intent="pi_1"),
        make_stripe_message("charge.refunded", id="ch_1", payment_intent="pi_1"),
        make_paypal_message("CHECKOUT.ORDER.APPROVED", id="O1", invoice_id=None),
        make_paypal_message("PAYMENT.CAPTURE.COMPLETED", supplementary_data={"related_ids": {"order_id": "O1"}}),
        make_alipay_message("TRADE_FINISHED", gmt_payment=format_beijing_time(START_TIME - 90 * 86400)),
    ]:
        events = make_message_decoder(harness.storage.config, source)(json.dumps(message).encode(), None)
        result = harness.run_coroutine(harness.pipeline.submit_events(harness.source, events))
        assert (result.rejected, result.too_old) == ([], 0)
    assert [harness.get_order_counts(name) for name in ("stripe", "paypal", "alipay")] == [
        {"success": 1},
        {"success": 1},
        {},
    ]


def test_card_details_in_an_adyen_reason_appear_in_no_output(start_payrate, tmp_path):
    server = start_payrate(PRESETS_CONFIG)
    valid_message = make_adyen_message("AUTHORISATION", "true", CARD_DETAILS, eventDate=None)[1]
    invalid_message = make_adyen_message("AUTHORISATION", "true", CARD_DETAILS, eventDate="soon")[1]
    plain_events = [
        make_event("A", status, channel="plain_adyen", reason=CARD_DETAILS)
        for status in ("Authorised", "new", "Error", "")
    ]
    outputs = [
        str(
            send_request(
                f"{server.url}/api/v1/events/adyen", json.dumps([valid_message, invalid_message]).encode()
            ).json()
        ),
        str(server.post_events(plain_events).json()),
    ]
    outputs += [
        server.run_command("explain", json.dumps(body), *flags).stdout
        for body, flags in [(plain_events, ()), ([valid_message, invalid_message], ("--source", "adyen"))]
    ]
    outputs += [send_request(f"{server.url}/metrics").text, server.run_command("rejects").stdout]
    assert "'accepted': 1" in outputs[0] and "AUTHORISATION:true" in outputs[3]
    assert not [text for text in outputs if ":1111" in text or "03/2030" in text]


@pytest.mark.parametrize("name", ["wechat_pay", "WeChat Pay", "wechatpay-v3", "Union_Pay", "ISO-8583", "AliPay"])
def test_preset_name_variants_are_accepted(tmp_path, name):
    assert load_config_text(f"channels: {{c: {{preset: {name}}}}}", tmp_path).channels["c"].preset.statuses


def test_unknown_preset_error_lists_the_available_presets(tmp_path):
    with pytest.raises(ConfigError, match=r"payrate.yml:1: channels.c.preset: .*adyen, alipay"):
        load_config_text("channels: {c: {preset: square}}", tmp_path)


def test_user_codes_and_fields_take_precedence_over_a_custom_preset(tmp_path):
    (tmp_path / "bank.yml").write_text("fields: {order_id: id, status: rc}\nstatuses: {success: [OK], fail: [X, Y]}")
    config = load_config_text(
        "sources: {s: {preset: bank.yml, fields: {order_id: ref}, statuses: {closed: [X]}}}\n"
        "channels: {s: {statuses: {declined: [Y]}}}\nstatuses: {pending: [OK, Z]}",
        tmp_path,
    )
    explanations = [
        explain_message(config, "s", {"id": 1, "ref": 2, "rc": code}) for code in ("OK", "X", "Y", "Z", "failed", "?")
    ]
    assert explanations[0]["fields"]["order_id"] == {"value": 2, "from": "ref"}
    assert [(explanation["outcome"], explanation["decided_by"]) for explanation in explanations] == [
        ("success", "sources.s.preset"),
        ("closed", "sources.s"),
        ("declined", "channels.s"),
        ("pending", "top level"),
        ("fail", "default"),
        ("unknown", "unmapped"),
    ]
