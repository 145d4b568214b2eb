import json

import pytest

from exporter.config.loader import ConfigError
from exporter.domain.events import Event
from exporter.domain.json_paths import get_value_at_path
from exporter.ingest.mapping import create_event_mapper, decode_messages
from tests.support.harness import START_TIME, load_config_text, make_message_decoder
from tests.support.http_client import send_request
from tests.support.polling import wait_until
from tests.support.presets import OUTCOME_CASES, PRESETS_CONFIG

SHOP_CONFIG = """
sources:
  plain:
  shop:
    each: batch.items
    fields:
      order_id: [order.ref, "order.ids[0]"]
      channel: $.gateway
      subchannel: {value: web}
      status: {join: [kind, ok]}
      confirmed: final
    statuses: {success: ["pay:true"], fail: ["pay:false"]}
"""


def encode_envelope(*items):
    return json.dumps({"gateway": "g", "batch": {"items": items}}).encode()


def make_item(ref, *, ok=True, **fields):
    return {"order": {"ref": ref}, "kind": "pay", "ok": ok, **fields}


@pytest.fixture
def decode_message(tmp_path):
    return make_message_decoder(load_config_text(SHOP_CONFIG, tmp_path), "shop")


@pytest.mark.parametrize(
    ("path", "expected"),
    [("a.b[1].c", 2), ("a.b.0", "xy"), ("a.b[-1].c", 2), ('["x.y"]', 3), ("39", 4), ("$.39", 4)]
    + [(path, None) for path in ("a.b[2]", "a.b.0.0", "a.b.c", "z.z", "39.a")],
)
def test_path_lookup_returns_the_value_or_none(path, expected):
    assert get_value_at_path(path, {"a": {"b": ["xy", {"c": 2}]}, "x.y": 3, "39": 4}) == expected


def test_envelope_yields_an_event_per_item(decode_message):
    long_order_id = 4200000000202701021234567891
    assert decode_message(
        encode_envelope(make_item("A", time=5), make_item("", ok=False, order={"ref": "", "ids": [long_order_id]})),
        START_TIME,
    ) == [
        Event("A", "g", "pay:true", "web", time=5, confirmed=None, source="shop"),
        Event(long_order_id, "g", "pay:false", "web", time=START_TIME, confirmed=None, source="shop"),
    ]


def test_confirmed_is_parsed_as_a_boolean_and_disables_the_broker_timestamp(decode_message):
    events = decode_message(
        encode_envelope(*(make_item(0, final=final) for final in ("false", False, 0, "TRUE", True))), START_TIME
    )
    assert [(event.confirmed, event.time) for event in events] == [(False, START_TIME)] * 3 + [(True, None)] * 2


def test_invalid_item_reports_its_path_and_does_not_affect_other_items(decode_message):
    events = decode_message(
        encode_envelope(make_item(None), make_item(1.5e17), 7, make_item("A", final="?"))
        + b"\n{oops\n"
        + encode_envelope(make_item("B")),
        None,
    )
    assert [event.error.split(": ")[0] for event in events[:-1]] == [
        "found no order_id at order.ref or order.ids[0]",
        "order_id, at order.ref or order.ids[0], is neither text nor a whole number",
        "expected a JSON object",
        "confirmed, at final, is neither true nor false",
        "not valid JSON",
    ]
    assert events[-1].order_id == "B"


@pytest.mark.parametrize("source", sorted({source for (source, _), _ in OUTCOME_CASES.values()}))
def test_batch_decoding_equals_individual_decoding(tmp_path, source):
    mapper = create_event_mapper(load_config_text(PRESETS_CONFIG, tmp_path), source)
    bodies = [json.dumps(message).encode() for (_, message), _ in OUTCOME_CASES.values()] + [b"", b"7", b"{"]
    messages = [(body, START_TIME - index) for index, body in enumerate(bodies)]
    individual_events = [event for message in messages for event in decode_messages(mapper, [message], 9999)[0]]
    assert decode_messages(mapper, messages * 100, 9999)[0] == individual_events * 100


def test_deeply_nested_keys_with_special_characters_are_resolved(tmp_path):
    config = load_config_text(
        """sources: {s: {fields: {order_id: a.a.a.a.a.a.a.a.订单, status: 'a["x\\"]'}}}""", tmp_path
    )
    message = {"订单": 7}
    for _ in range(8):
        message = {"a": message | {"x\\": "paid"}, "channel": "c"}
    assert make_message_decoder(config, "s")(json.dumps(message).encode()) == [
        Event(7, "c", "paid", confirmed=None, source="s")
    ]


@pytest.mark.parametrize("is_escaped", [False, True])
def test_shallow_non_ascii_keys_are_resolved(tmp_path, is_escaped):
    config = load_config_text("sources: {s: {fields: {order_id: 订单号, reason: données.erreur}}}", tmp_path)
    message = {"订单号": 7, "channel": "c", "status": "fail", "données": {"erreur": "91"}}
    events = make_message_decoder(config, "s")(json.dumps(message, ensure_ascii=is_escaped).encode())
    assert events == [Event(7, "c", "fail", reason="91", confirmed=None, source="s")]


def test_source_timezone_also_applies_to_the_received_time(tmp_path):
    decode_message = make_message_decoder(
        load_config_text("{timezone: UTC, sources: {s: {timezone: Asia/Shanghai}}}", tmp_path), "s"
    )
    times = {"time": "2027-01-02 15:30:00", "received": "2027-01-02 15:30:02"}
    [event] = decode_message(json.dumps({"order_id": 1, "channel": "c", "status": "s", **times}).encode())
    assert (event.time, event.received) == (1798875000, 1798875002)


def test_envelope_of_many_empty_items_is_rejected_entirely(decode_message):
    [invalid_event] = decode_message(encode_envelope(*[{}] * 100_000), None)
    assert "too short" in invalid_event.error


def test_source_without_a_mapping_accepts_plain_events(tmp_path):
    decode_message = make_message_decoder(load_config_text(SHOP_CONFIG, tmp_path), "plain")
    assert decode_message(b'{"order_id": 1, "channel": "c", "status": "s", "source": 5}', START_TIME) == [
        Event(1, "c", "s", time=START_TIME)
    ]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("s: {fields: {orderid: a}}", "did you mean `order_id`"),
        ("s: {fields: {status: a..b}}", "not a path"),
        ("s: {fields: {status: '{a}:{b}'}}", "join"),
        ("s: {fields: {status: {path: a, value: b}}}", "give one of"),
        ("s: {fields: {status: {path: a, when: {b: }}}}", "a value to match"),
        ("s: {preset: nowhere.yml}", "no file"),
        ("s: {preset: payrate.yml}", "unknown key"),
        ("http: {}", "taken"),
        ("a/b: {}", "only letters"),
    ],
)
def test_invalid_source_config_is_rejected(tmp_path, source, message):
    with pytest.raises(ConfigError, match=message):
        load_config_text(f"sources: {{{source}}}", tmp_path)


def test_http_source_applies_a_reloaded_mapping(start_payrate):
    server = start_payrate(SHOP_CONFIG)
    url = f"{server.url}/api/v1/events"
    result = send_request(
        f"{url}/shop", encode_envelope(make_item("A"), make_item("B", ok=False), make_item(None))
    ).json()
    assert (result["accepted"], result["rejected"][0]["index"]) == (2, 2)
    assert server.scrape_metrics().get_order_counts("g") == {"success": 1, "fail": 1}
    wait_until(
        lambda: server.scrape_metrics().get_value("payrate_window_completeness_ratio", channel="g", window="15s") > 0
    )
    assert send_request(f"{url}/other", encode_envelope(make_item("A"))).status == 404
    server.write_config(SHOP_CONFIG.replace("$.gateway", "{value: h}"))
    assert send_request(f"{server.url}/-/reload", b"").status == 200
    send_request(f"{url}/shop", encode_envelope(make_item("A")))
    assert server.scrape_metrics().get_order_counts("h") == {"success": 1}
