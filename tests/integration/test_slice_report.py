"""Amounts and dimension values in each format of a report."""

import csv
import io
import json

import pytest

from tests.support.browser import PHONE_VIEWPORT, browser, page  # noqa: F401
from tests.support.harness import make_event
from tests.support.http_client import send_request
from tests.support.servers import Payrate, Redis

pytestmark = pytest.mark.integration
CONFIG = "dimensions: [issuer]\namounts: {currency: USD, rates: {EUR: 1.085}}"
# Both days, so that the tests pass across midnight.
PERIOD_FLAGS = ("--from", "yesterday", "--to", "today")
PERIOD_QUERY = "from=yesterday&to=today"
UNSAFE_VALUE = "=<b>bank</b>"
EVENTS = [
    make_event("1", "success", channel="rated", issuer="hdfc", amount="0.1"),
    make_event("2", "success", channel="rated", issuer="hdfc", amount=1000.2),
    make_event("3", "fail", channel="rated", issuer=UNSAFE_VALUE, amount="12.50", currency="EUR"),
    make_event("4", "declined", channel="rated"),
    make_event("5", "success", channel="unrated", issuer="hdfc", amount="500", currency="JPY"),
    make_event("6", "success", channel="unrated", issuer="hdfc", amount="1.005"),
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("slice_report")
    with Redis(directory) as redis, Payrate(directory, redis.url, CONFIG) as server:
        assert server.post_events(EVENTS).json()["accepted"] == len(EVENTS)
        yield server


def download_report(server, query):
    return send_request(f"{server.url}/report?{PERIOD_QUERY}&{query}")


def read_csv_rows(server, query=""):
    text = download_report(server, f"format=csv&{query}").text
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"))))


def test_json_has_exact_amounts_and_a_total_only_if_every_currency_has_a_rate(server):
    result = server.run_command("report", *PERIOD_FLAGS, "--format", "json", "--by", "issuer")
    rows = {row["channel"]: row for row in json.loads(result.stdout)["channels"]}
    rated, unrated = rows["rated"]["amounts"], rows["unrated"]["amounts"]
    assert [
        (entry["currency"], entry["amount"]["success"], entry["amount"]["fail"]) for entry in rated["currencies"]
    ] == [
        ("EUR", "0.00", "12.50"),
        ("USD", "1000.30", "0.00"),
    ]
    assert (rated["converted"]["amount"]["fail"], rated["converted"]["orders"]["success"]) == ("13.56", 2)
    assert rated["orders_without_amount"] == 1
    assert [entry["amount"]["success"] for entry in unrated["currencies"]] == ["500", "1.005"]
    assert (unrated["converted"], unrated["currencies_without_rate"]) == (None, ["JPY"])
    assert [(entry["value"], entry["overall"]) for entry in rows["rated"]["by"]["values"]] == [
        ("hdfc", 1),
        (UNSAFE_VALUE, 0),
        (None, 0),
    ]


def test_csv_has_columns_for_each_currency_and_a_line_for_each_value(server):
    columns = ("success_amount_USD", "success_amount_JPY", "fail_amount_EUR", "fail_amount_converted")
    assert {row["channel"]: [row[column] for column in columns] for row in read_csv_rows(server)} == {
        "rated": ["1000.30", "", "12.50", "13.56"],
        "unrated": ["1.005", "500", "", ""],
    }
    assert [(row["value"], row["orders"]) for row in read_csv_rows(server, "by=issuer&channel=rated")] == [
        ("hdfc", "2"),
        (f"'{UNSAFE_VALUE}", "1"),
        ("(none)", "1"),
    ]


def test_the_table_has_amounts_and_values(server):
    output = server.run_command("report", *PERIOD_FLAGS, "--by", "issuer").stdout
    lines = [" ".join(line.split()) for line in output.splitlines()]
    assert "rated Total in USD 1,000.30 13.56 0.00 0.00 0.00 0.00" in lines
    assert "unrated 0 JPY" in lines
    assert "rated hdfc 100% 100% 2 0 0 0 0 0" in lines


def test_an_unknown_dimension_is_refused(server):
    response = download_report(server, "by=bank")
    assert response.status == 400
    assert "the config has issuer" in response.text


def test_the_page_shows_amounts_and_values_as_text(server, page):  # noqa: F811
    page.goto(f"{server.url}/report?{PERIOD_QUERY}&channel=rated")
    assert "1,000.30" in page.get_by_role("row", name="Total in USD").inner_text()
    page.get_by_role("link", name="By issuer").click()
    assert "0.0%" in page.get_by_role("row", name=UNSAFE_VALUE).inner_text()
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_VIEWPORT["width"]


def test_a_missing_order_is_not_attributed_to_order_retention_alone(server):
    assert "unless its record was deleted" in server.run_command("order", "missing", check=False).stdout
