"""A config with every preset, and provider messages. Each `make_` function returns (source name, message)."""

from datetime import datetime, timedelta, timezone

import yaml

from exporter.config.sources import PRESETS_DIRECTORY
from tests.support.harness import START_TIME

PRESET_NAMES = [file.stem for file in PRESETS_DIRECTORY.glob("*.yml")]

PRESETS_CONFIG = yaml.safe_dump(
    {
        "timezone": "UTC",
        "sources": {name: {"preset": name} for name in PRESET_NAMES},
        "channels": {f"plain_{name}": {"preset": name} for name in PRESET_NAMES},
    },
    sort_keys=False,
)
PAID_AT = START_TIME - 30

CARD_DETAILS = "065696:1111:03/2030"


def format_beijing_time(timestamp, time_format="%Y-%m-%d %H:%M:%S"):
    return datetime.fromtimestamp(timestamp, timezone(timedelta(hours=8))).strftime(time_format)


def format_rfc3339(timestamp):
    return format_beijing_time(timestamp, "%Y-%m-%dT%H:%M:%S+08:00")


def make_alipay_message(status, **overrides):
    return "alipay", {
        "out_trade_no": "A",
        "trade_status": status,
        "notify_time": format_beijing_time(START_TIME - 1),
        **overrides,
    }


def make_wechat_message(**fields):
    return "wechat", {"out_trade_no": "A", **fields}


def make_unionpay_message(event_type, code, **overrides):
    created_at = format_beijing_time(START_TIME - 9000, "%Y%m%d%H%M%S")
    return "unionpay", {
        "orderId": "A",
        "txnType": event_type,
        "respCode": code,
        "txnTime": created_at,
        "traceTime": created_at[4:],
        **overrides,
    }


def make_stripe_message(event_type, *, is_live=True, **fields):
    return "stripe", {
        "type": event_type,
        "created": PAID_AT,
        "livemode": is_live,
        "data": {"object": {"id": "pi_1", "created": START_TIME - 9000, **fields}},
    }


def make_adyen_message(code, success, reason="null", **overrides):
    item = {
        "merchantReference": "A",
        "eventCode": code,
        "success": success,
        "reason": reason,
        "eventDate": format_rfc3339(PAID_AT),
    }
    return "adyen", {"live": "true", "notificationItems": [{"NotificationRequestItem": item | overrides}]}


def make_paypal_message(event_type, **fields):
    resource = {"id": "C1", "invoice_id": "A", "status": "COMPLETED", "update_time": format_rfc3339(PAID_AT), **fields}
    return "paypal", {"event_type": event_type, "create_time": format_rfc3339(START_TIME), "resource": resource}


def make_razorpay_message(event_type, **fields):
    entity = {"id": "pay_1", "order_id": "A", "created_at": START_TIME - 900, **fields}
    return "razorpay", {"event": event_type, "created_at": PAID_AT, "payload": {"payment": {"entity": entity}}}


def make_iso8583_message(mti, code):
    return "iso8583", {"mti": mti, "37": "000000000007", "39": code}


# By case name: ((source name, message), expected outcome).
OUTCOME_CASES = {
    "alipay paid": (make_alipay_message("TRADE_SUCCESS"), "success"),
    "alipay partial refund": (
        make_alipay_message("TRADE_SUCCESS", gmt_refund=format_beijing_time(START_TIME) + ".320"),
        "ignore",
    ),
    "alipay full refund": (make_alipay_message("TRADE_CLOSED", gmt_refund=format_beijing_time(START_TIME)), "ignore"),
    "alipay expired": (make_alipay_message("TRADE_CLOSED"), "closed"),
    "alipay refund_fee is no refund": (make_alipay_message("TRADE_FINISHED", refund_fee="0.00"), "success"),
    "alipay 10000 is not paid": (make_alipay_message(None, code="10000"), "pending"),
    "alipay paid at a till": (
        make_alipay_message(None, code="10000", gmt_payment=format_beijing_time(PAID_AT)),
        "success",
    ),
    "alipay reply to a refund": (
        make_alipay_message(None, code="10000", gmt_refund_pay=format_beijing_time(PAID_AT)),
        "ignore",
    ),
    "alipay not scanned yet": (make_alipay_message(None, code="40004", sub_code="ACQ.TRADE_NOT_EXIST"), "ignore"),
    "alipay no funds": (make_alipay_message(None, code="40004", sub_code="ACQ.BUYER_BALANCE_NOT_ENOUGH"), "declined"),
    "wechat v2 transport": (
        make_wechat_message(return_code="SUCCESS", result_code="FAIL", err_code="BANKERROR"),
        "fail",
    ),
    "wechat v2 no funds": (
        make_wechat_message(return_code="SUCCESS", result_code="FAIL", err_code="NOTENOUGH"),
        "declined",
    ),
    "wechat v2 query": (make_wechat_message(result_code="SUCCESS", trade_state="NOTPAY"), "pending"),
    "wechat v2 order opened": (make_wechat_message(result_code="SUCCESS", prepay_id="wx1"), "pending"),
    "wechat v2 refund": (make_wechat_message(result_code="SUCCESS", out_refund_no="R"), "ignore"),
    "wechat v3 refund": (make_wechat_message(refund_status="SUCCESS"), "ignore"),
    "wechat v3 envelope": (("wechat", {"resource": {"out_trade_no": "A", "trade_state": "SUCCESS"}}), "success"),
    "unionpay paid": (make_unionpay_message("01", "00"), "success"),
    "unionpay 05": (make_unionpay_message("01", "05"), "pending"),
    "unionpay void": (make_unionpay_message("31", "00"), "ignore"),
    "unionpay query": (make_unionpay_message("01", "00", origRespCode="64"), "declined"),
    "unionpay query with no result": (make_unionpay_message("00", "00"), "ignore"),
    "unionpay not found": (make_unionpay_message("01", "34"), "ignore"),
    "stripe no funds": (
        make_stripe_message("payment_intent.payment_failed", last_payment_error={"decline_code": "insufficient_funds"}),
        "declined",
    ),
    "stripe issuer down": (make_stripe_message("charge.failed", outcome={"reason": "issuer_not_available"}), "fail"),
    "stripe test mode": (make_stripe_message("payment_intent.succeeded", is_live=False), "ignore"),
    "stripe refund": (make_stripe_message("refund.updated", status="succeeded"), "ignore"),
    "stripe other objects": (make_stripe_message("customer.created"), "ignore"),
    "stripe unpaid session": (make_stripe_message("checkout.session.completed", payment_status="unpaid"), "pending"),
    "stripe paid session": (make_stripe_message("checkout.session.completed", payment_status="paid"), "success"),
    "adyen true": (make_adyen_message("AUTHORISATION", "true", CARD_DETAILS), "success"),
    "adyen false is false": (make_adyen_message("AUTHORISATION", "false"), "fail"),
    "adyen boolean": (make_adyen_message("AUTHORISATION", success=False, reason="Not enough balance"), "declined"),
    "adyen numeric prefix": (make_adyen_message("AUTHORISATION", "false", "12 : Not enough balance"), "declined"),
    "adyen closed offer": (make_adyen_message("OFFER_CLOSED", "true"), "closed"),
    "adyen failed cancellation": (make_adyen_message("CANCELLATION", "false"), "ignore"),
    "adyen refund": (make_adyen_message("REFUND", "true"), "ignore"),
    "adyen report": (make_adyen_message("REPORT_AVAILABLE", "true", merchantReference=""), "ignore"),
    "paypal refund": (make_paypal_message("PAYMENT.CAPTURE.REFUNDED"), "ignore"),
    "paypal completed order": (make_paypal_message("CHECKOUT.ORDER.COMPLETED"), "ignore"),
    "paypal denied": (make_paypal_message("PAYMENT.CAPTURE.DENIED"), "fail"),
    "paypal no funds": (
        make_paypal_message("PAYMENT.CAPTURE.DECLINED", processor_response={"response_code": "5120"}),
        "declined",
    ),
    "paypal leap second": (
        make_paypal_message("PAYMENT.CAPTURE.COMPLETED", update_time="2016-12-31t23:59:60.5z"),
        "success",
    ),
    "razorpay customer": (
        make_razorpay_message("payment.failed", error_source="customer", error_reason="new"),
        "declined",
    ),
    "razorpay bank down": (
        make_razorpay_message("payment.failed", error_source="bank", error_reason="bank_not_available"),
        "fail",
    ),
    "razorpay funds": (
        make_razorpay_message("payment.failed", error_source="bank", error_reason="insufficient_funds"),
        "declined",
    ),
    "razorpay refund": (make_razorpay_message("refund.processed", status="captured"), "ignore"),
    "razorpay downtime": (("razorpay", {"event": "payment.downtime.started", "payload": {}}), "ignore"),
    "iso paid": (make_iso8583_message("0210", "00"), "success"),
    "iso reversal": (make_iso8583_message("0410", "00"), "ignore"),
    "iso echo": (make_iso8583_message("0810", "00"), "ignore"),
    "iso lost zeros": (make_iso8583_message(210, 0), "success"),
}
