"""Dimensions, amounts and latency reach the order's record."""

import json

from tests.support.harness import make_event
from tests.support.http_client import send_request

CONFIG = """
dimensions: [issuer]
amounts: {currency: USD}
sources: {shop: {amount_unit: minor, fields: {issuer: card.bank}}}
"""


def get_stored_fields(server, order_id):
    [record] = json.loads(server.run_command("order", order_id, "--format", "json").stdout)["counted"]
    return record["fields"]


def test_details_are_stored_and_unusable_values_are_counted(start_payrate, tmp_path):
    server = start_payrate(CONFIG)
    server.post_events(make_event("A", "fail", issuer={"name": "x"}, amount=12.5, currency="eur", latency_ms=840))
    message = make_event("B", "success", card={"bank": "hdfc"}, amount=1250, latency_ms=-1)
    send_request(f"{server.url}/api/v1/events/shop", json.dumps(message).encode())
    (tmp_path / "events.csv").write_text("order_id;channel;status;Issuer;Amount\nC;c;success;sbi;1.234\n")
    result = server.run_command("send", tmp_path / "events.csv", "--format", "json")
    assert (result.returncode, json.loads(result.stdout)["unusable"]) == (0, {"amount": 1})
    assert "without an unusable field: amount (1)" in result.stderr

    assert get_stored_fields(server, "A") == {"amount": "12.5 EUR", "latency_ms": 840}
    assert get_stored_fields(server, "B") == {"amount": "12.5 USD", "issuer": "hdfc"}
    assert get_stored_fields(server, "C") == {"issuer": "sbi"}
    samples = server.scrape_metrics()
    assert samples.get_order_counts("c") == {"success": 2, "fail": 1}
    for field in ("issuer", "amount", "latency_ms"):
        assert samples.get_value("payrate_unusable_fields_total", channel="c", field=field) == 1
