from zoneinfo import ZoneInfo

import pytest

from exporter.domain.times import parse_time

BEIJING_TIMEZONE = ZoneInfo("Asia/Shanghai")
TIMESTAMP = 1798875000  # 2027-01-02 15:30 in Beijing


@pytest.mark.parametrize(
    "value",
    [
        TIMESTAMP,
        TIMESTAMP + 0.9,
        str(TIMESTAMP),
        TIMESTAMP * 1000 + 999,
        TIMESTAMP * 1000.0,
        20270102153000,
        "20270102153000",
        "2027-01-02 15:30:00",
        "2027-01-02 15:30:00.123",
        "2027/1/2 15:30",
        "2027.01.02 3:30:00 PM",
        "2027年1月2日 15:30:00",
        "2027-01-02T07:30:00Z",
        "2027-01-02t07:30:00.123456789z",
        "2027-01-02T08:30:00+01:00",
        "2027-01-02T08:30:00.999999+01",
        "2027-01-02 07:30:00.5 UTC",
        "2027-01-02 02:00:00-0530",
    ],
)
def test_supported_formats_parse_to_the_same_timestamp(value):
    assert parse_time(value, BEIJING_TIMEZONE, TIMESTAMP) == TIMESTAMP


@pytest.mark.parametrize(
    ("value", "expected_message"),
    [
        ("2027-01-02 15:30:00", "timezone"),
        (20270102153000, "timezone"),
        ("01/02/2027 15:30", "day first or month first"),
        ("2027-13-02T15:30:00Z", "month"),
        ("2027-01-02 25:00 PM Z", "no hour 25"),
        ("2027-01-02 13:00 AM Z", "no hour 13"),
        ("0726111954", "out of range"),
        (20270102, "out of range"),
        ("2027-01-02", "not understood"),
        ([TIMESTAMP], "not understood"),  # `received` may be of any type
    ],
)
def test_ambiguous_or_invalid_time_is_rejected(value, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        parse_time(value, None, TIMESTAMP)


def test_leap_second_maps_to_the_preceding_second():
    assert parse_time("2016-12-31T23:59:60Z", None, TIMESTAMP) == 1483228799


@pytest.mark.parametrize("now", [1824942600, 1824946200])
def test_ambiguous_daylight_saving_time_resolves_nearest_to_now(now):
    assert parse_time("2027-10-31 02:30:00", ZoneInfo("Europe/Berlin"), now) == now


@pytest.mark.parametrize(
    "text", ["2 Jan 2027 07:30 UTC", "Sat, 02 Jan 2027 07:30:00 GMT", "January 2, 2027 3:30 PM +08:00"]
)
def test_date_with_a_month_name_is_unambiguous(text):
    assert parse_time(text, None, 0) == 1798875000
