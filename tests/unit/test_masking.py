"""Masking of sensitive text in the statuses, reasons and names of events."""

import random
import re
import string

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from exporter.config.loader import load_yaml_file
from exporter.config.schema import Config
from exporter.config.sources import PRESETS_DIRECTORY, Preset
from exporter.domain.masking import MAX_CODE_LENGTH, mask_alert_text, mask_code, mask_name
from exporter.domain.series import Series
from tests.support.harness import load_config_text
from tests.support.paths import REPOSITORY_ROOT

CARD_NUMBER = "4539578763621486"
separators = st.text(" .-_/,:;*|\t\n\u00a0\u200b\u3000·–．", max_size=40)
texts = st.text(max_size=90) | st.text("aB9 @.-[]文", max_size=300)


@pytest.mark.parametrize(
    "code",
    [
        *("91", "00", "N7", "9100004", "800.100.151", "E100001", "ERR_504", "HTTP 504 after 30000ms", "(other)"),
        *("Acquirer Error", "51 : Insufficient funds/over credit limit", "ACQ.SYSTEM_ERROR", "iDEAL unavailable"),
        *("ThreeDS2ChallengeFailed", "java.net.SocketTimeoutException: Read timed out", "ECONNREFUSED"),
        *("INSUFFICIENTFUNDS", "authenticationfailed", "HTTPSConnectionPool", "code=51", "500.001.1001"),
        *(
            "系统繁忙",
            "系统繁忙，请稍后再试",
            "CVN2错误",
            "Zeitüberschreitung",
            "Недействительная карта",
            "कार्ड अस्वीकृत",
        ),
    ],
)
def test_codes_and_short_phrases_stay_readable(code):
    assert mask_code(code) == code


@pytest.mark.parametrize("file", sorted(PRESETS_DIRECTORY.glob("*.yml")), ids=lambda file: file.stem)
def test_preset_codes_are_not_masked(file):
    preset = load_yaml_file(file, Preset)
    codes = [code for table in (preset.statuses, preset.reasons) for codes in table.values() for code in codes]
    assert len(codes) > 10
    assert [mask_code(code) for code in codes] == codes


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("card 4111  1111  1111  1111 timed out", "card [number] timed out"),
        ("5500.0000.0000.0004", "[number]"),
        ("4111x1111x1111x1111", "[redacted]"),
        ("4111 and 1111 and 1111 and 1111", "[number] and [number] and [number] and [number]"),
        ("卡号６２２２０２１２３４５６７８９０余额不足", "卡号[number]余额不足"),
        ("123456:1111:03/2030", "[number]"),
        ("IBAN DE89 3704 0044 0532 0130 00", "IBAN DE[number]"),
        ("call +1 (415) 555-0132", "call +[number]"),
        ("call 555-0132", "call [number]"),
        ("call 415.555.0132", "call [number]"),
        ("13800138000", "[number]"),
        ("jane.doe@example.com not found", "[redacted] not found"),
        ("jane.doe @ example.com", "[redacted]"),
        ("jane.doe%40example.com", "[redacted]"),
        ("用户josé＠example.com不存在，请重试", "[redacted]，请重试"),
        ("bad key_9fQ2xL7mZp4Rt8Vb3Nc6Hs1K", "bad [redacted]"),
        ("bad key_abcdefghijklmnop", "bad [redacted]"),
        ("Bearer eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2ln", "Bearer [redacted]"),
        ("password=hunter2", "[redacted]"),
        ("GET https://user:hunter2@pay.example/x failed", "GET [redacted] failed"),
        (" " * 250 + "jane.doe@example.com", "[redacted]"),
        ("a\x1b[2Jb", r"a\x1b[2Jb"),
    ],
)
def test_sensitive_text_is_masked(text, expected):
    assert mask_code(text) == expected


@given(st.lists(separators, min_size=16, max_size=16), st.sampled_from([mask_code, mask_name]))
def test_no_separators_reveal_a_card_number(digit_separators, mask):
    text = "card " + "".join(digit + separator for digit, separator in zip(CARD_NUMBER, digit_separators, strict=True))
    assert sum(map(str.isdigit, mask(text))) <= 6


@pytest.mark.parametrize(
    "alphabet", [string.ascii_letters + string.digits, string.ascii_lowercase + string.digits, "0123456789abcdef"]
)
def test_generated_keys_are_masked(alphabet):
    rng = random.Random(13)
    keys = ["".join(rng.choices(alphabet, k=32)) for _ in range(2000)]
    assert [key for key in keys if key in mask_code(f"key_{key} is invalid") + mask_name(key)] == []


@settings(max_examples=500)
@given(texts)
def test_masking_is_idempotent(text):
    label = mask_code(text)
    name = mask_name(text)
    assert (mask_code(label), mask_name(name)) == (label, name)
    assert len(label) <= MAX_CODE_LENGTH and label.isprintable()


def test_configured_code_is_not_masked(tmp_path):
    config = load_config_text("channels: {a: {preset: adyen, reasons: {fail: [500.101.1001]}}}", tmp_path)
    assert (Config().mask_code("500.101.1001"), config.mask_code("500.101.1001")) == ("[number]", "500.101.1001")
    # The preset's `code_prefix` matches the number, but the table does not list this text.
    assert config.mask_code(f"{CARD_NUMBER} Refused") == "[number] Refused"


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        *((("c", name),) * 2 for name in ("icbc", "工商银行", "0102", "41111111", "1900000109", "upi:@okaxis", "<b>")),
        *(((name, ""),) * 2 for name in ("alipay_2088123456789012", "2088000000000001", "-", "c" * 200)),
        *((("c", name),) * 2 for name in ("acct_1Nv0FGQ9RKHgCVdK", "JPMorganChaseBankNAUSA", "ICICIBankUPICollectV2")),
        (("c", "jane.doe @ example.com"), ("c", "[redacted]")),
        (("c", "jane.doe%40example.com"), ("c", "[redacted]")),
        (("c", "https://pay.example/?key=abc"), ("c", "[redacted]")),
        (("c", "4111x1111-x1111x1111"), ("c", "[redacted]")),
        (("c", f"visa:{CARD_NUMBER}"), ("c", "visa:[number]")),
        (("c", "+1 415 555 0132"), ("c", "+[number]")),
        (("c", "jane.doe@example.com"), ("c", "[redacted]")),
        (("c", "key_9fQ2xL7mZp4Rt8Vb3Nc6Hs1K"), ("c", "[redacted]")),
        ((CARD_NUMBER, "icbc"), ("[number]", "icbc")),
        (("https://user:hunter2@pay.example", ""), ("[redacted]", "")),
    ],
)
def test_series_names_are_masked_only_if_sensitive(tmp_path, names, expected):
    masked_series = load_config_text("channels: {2088000000000001: {}}", tmp_path).mask_series(Series(*names))
    assert tuple(re.sub(r"(?<=\])-[a-z]{4}$", "", name) for name in masked_series) == expected


def test_masked_names_are_distinct_and_stable():
    """Masked names are part of Redis keys."""
    assert [mask_name(name) for name in ("102100099996", "308584000013")] == ["[number]-jqff", "[number]-sfgk"]


def test_alert_text_preserves_counts_labels_and_configured_codes(tmp_path):
    config = load_config_text("reasons: {fail: [XQZ_KTPRWVBN_2]}", tmp_path)
    text = (
        f"Payments through acct_1Nv0FGQ9RKHgCVdK / {CARD_NUMBER} are failing\n"
        "Top reasons in 5m: 91 (60000), XQZ_KTPRWVBN_2 (18000), no jane@example.com (7), 5500.0000.0000.0004 (2).\n"
        f"Worst subchannels: 1900000109 (2.5%), {CARD_NUMBER} (50%)."
    )
    labels = {name: mask_name(name) for name in ("acct_1Nv0FGQ9RKHgCVdK", CARD_NUMBER)}
    assert mask_alert_text(text, labels, config.mask_code) == (
        f"Payments through acct_1Nv0FGQ9RKHgCVdK / {labels[CARD_NUMBER]} are failing\n"
        "Top reasons in 5m: 91 (60000), XQZ_KTPRWVBN_2 (18000), no [redacted] (7), [number] (2).\n"
        f"Worst subchannels: 1900000109 (2.5%), {labels[CARD_NUMBER]} (50%)."
    )


def test_channel_alert_annotations_are_not_masked():
    alerts = [
        alert
        for file in (REPOSITORY_ROOT / "tests" / "rules").glob("*.yml")
        for test in yaml.safe_load(file.read_text())["tests"]
        for case in test.get("alert_rule_test", [])
        for alert in case.get("exp_alerts") or []
        if case["alertname"].startswith("Payment") and not case["alertname"].startswith("PaymentFailover")
    ]
    assert len(alerts) > 10
    for alert in alerts:
        labels = {str(value): str(value) for value in alert["exp_labels"].values()}
        for text in map(alert["exp_annotations"].get, ("summary", "description")):
            assert mask_alert_text(text, labels, mask_code) == text
