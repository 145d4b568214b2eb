"""Sensitive text from events reaches no key, metric, page or command, whether it is sent now or was stored before."""

import itertools
import json
import re
import subprocess
import time
from datetime import UTC, datetime
from urllib.parse import urlencode

import msgspec
import pytest

from exporter.domain.masking import mask_name
from exporter.features.maintenance.models import MaintenanceWindow
from tests.support.harness import make_event
from tests.support.http_client import send_request
from tests.support.mock_http import MockHttpServer
from tests.support.polling import wait_until
from tests.support.released import CAPTURE_TIME
from tests.support.released.deployment import restore_sensitive_store
from tests.support.released.payloads import format_csv
from tests.support.released.scenario import YESTERDAY
from tests.support.released.sensitive_scenario import (
    CARD_CHANNEL,
    CARD_SUBCHANNELS,
    SENSITIVE_TEXTS,
    SUBCHANNEL_HISTORY,
    format_description,
)
from tests.support.released.store_dump import dump_store

pytestmark = pytest.mark.integration

SENSITIVE_PATTERN = re.compile(
    r"5500\W0|jane|example\.com|9fQ2xL7|hunter2|(?<![.\d])(?:4111\W|0013\W|424242|555555|401288)"
)
# A byte of a binary value, in the text of a store's dump. Its digits must not count as part of the next number.
ESCAPED_BYTE = re.compile(r"\\x[0-9a-f]{2}|\\u[0-9a-f]{4}")
MASKED_CHANNEL = mask_name(CARD_CHANNEL)
MASKED_SUBCHANNELS = [mask_name(name) for name in CARD_SUBCHANNELS]
COMMANDS = ["status", "incidents", "rejects", "report --from yesterday --to today", "failover list"]


def find_leaks(outputs):
    texts = {name: ESCAPED_BYTE.sub(" ", str(output)) for name, output in outputs.items()}
    return {name: matches for name, text in texts.items() if (matches := SENSITIVE_PATTERN.findall(text))}


def list_paths(order_id, incident_ids):
    report_path = "/report?from=yesterday&to=today"
    return [
        *("/", "/metrics", "/incidents", "/pipeline", "/failovers", f"/order?id={order_id}"),
        *(f"/channel?{urlencode({'name': name})}" for name in ("cards", MASKED_CHANNEL)),
        *(f"{report_path}{query_suffix}" for query_suffix in ("", "&channel=cards", "&format=json", "&format=csv")),
        *(f"/incident?id={incident_id}" for incident_id in incident_ids),
    ]


def test_sensitive_text_is_found_inside_a_binary_value(redis):
    redis.client.hset("pay:records:c", b"\xff\x00", msgspec.msgpack.encode([1, 2, CARD_SUBCHANNELS[0]]))
    assert find_leaks({"store": dump_store(redis.client)})


def test_new_sensitive_text_is_neither_stored_nor_displayed(start_payrate, redis, exit_stack):
    order_service = exit_stack.enter_context(
        MockHttpServer(lambda _: (200, {"status": "fail", "reason": "no jane@example.com"}))
    )
    server = start_payrate({"order_lookup": {"url": order_service.url + "/{order_id}"}}, flags=["--log.level=debug"])
    events = [make_event("disputed", status, channel="cards") for status in ("success", "closed")]
    events += [make_event("unlisted", "fail", channel=CARD_CHANNEL)]
    for index, text in enumerate([*SENSITIVE_TEXTS, "91", "Acquirer Error", "系统繁忙"]):
        events += [
            make_event(f"failed-{index}", "fail", channel="cards", reason=text, subchannel=CARD_SUBCHANNELS[index % 2]),
            make_event(f"unmapped-{index}", text, channel="cards", subchannel=text),
            make_event(f"rejected-{index}", "fail", text, channel="cards") | {text: 1},
        ]
    assert server.post_events(events).json()["accepted"] == len(events) - 9
    wait_until(lambda: server.scrape_metrics().get_value("payrate_failures_total", reason="no [redacted]"))
    alert = {
        "status": "firing",
        "labels": {"alertname": "PaymentSubchannelDegraded", "channel": "cards", "subchannel": CARD_SUBCHANNELS[0]},
        "annotations": {"description": format_description(SENSITIVE_TEXTS, subchannels=CARD_SUBCHANNELS)},
        "startsAt": "2027-01-01T00:00:00Z",
    }
    incident_ids = send_request(f"{server.url}/api/v1/alerts", {"alerts": [alert]}).json()["incidents"]

    responses = {path: send_request(server.url + path) for path in list_paths("failed-0", incident_ids)}
    assert {response.status for response in responses.values()} == {200}
    outputs = {path: response.text for path, response in responses.items()}
    outputs |= {command: server.run_command(*command.split()).stdout for command in COMMANDS}
    outputs["explain"] = server.run_command(
        "explain", json.dumps([event for event in events if not event["time"]])
    ).stdout
    outputs |= {"store": dump_store(redis.client), "log": server.log_file.read_text()}
    assert all(outputs.values()) and find_leaks(outputs) == {}

    samples = server.scrape_metrics()
    reasons = {labels["reason"]: count for labels, count in samples.find_all("payrate_failures_total", channel="cards")}
    readable_reasons = {"91": 1, "Acquirer Error": 1, "系统繁忙": 1, "no [redacted]": 1}
    assert reasons == readable_reasons | {"[number]": 2, "+[number]": 1, "[redacted]": 3}
    assert [samples.get_order_counts("cards", subchannel=name) for name in MASKED_SUBCHANNELS] == [
        {"fail": 5},
        {"fail": 4},
    ]


@pytest.fixture
def upgraded_deployment(tmp_path):
    """The current code, on a store in which the release saved sensitive text."""
    with restore_sensitive_store(tmp_path) as deployment:
        deployment.start_server()
        yield deployment


def test_text_that_the_release_stored_is_masked_when_read(upgraded_deployment):
    incident_ids = [incident["id"] for incident in upgraded_deployment.run_command("incidents")["output"]["incidents"]]
    assert len(incident_ids) == 10
    order_id = f"{CAPTURE_TIME}-0-failed-1"
    responses = {path: upgraded_deployment.send_request(path) for path in list_paths(order_id, incident_ids)}
    assert {response["http_status"] for response in responses.values()} == {200}
    commands = [*COMMANDS, f"order {order_id}", f"incidents {incident_ids[0]}", "report --from today --format html"]
    results = {command: upgraded_deployment.run_command(command) for command in commands}
    history = format_csv("hour,channel,success,fail", [(YESTERDAY - 2 * 86400, "cards", 90, 10)])
    results["learn"] = upgraded_deployment.run_command("learn -", history)
    assert {result["exit_status"] for result in results.values()} == {0}
    assert find_leaks(responses | results) == {}
    lint_result = subprocess.run(["promtool", "check", "metrics"], input=responses["/metrics"]["body"], text=True)
    assert lint_result.returncode == 0


def test_masking_loses_no_count_that_the_release_stored(upgraded_deployment):
    metrics = upgraded_deployment.scrape_metrics()
    assert metrics["payrate_failures"]["samples"]["payrate_failures_total"] == {
        "channel=cards,reason=[number]": 2 * (7 + 6),
        "channel=cards,reason=+[number]": 2 * 4,
        "channel=cards,reason=[redacted]": 2 * (5 + 3 + 2),
        f"channel={MASKED_CHANNEL},reason=[redacted]": 2 * 3,
    }
    orders = metrics["payrate_orders"]["samples"]["payrate_orders"]
    assert [orders[f"channel=cards,outcome=fail,subchannel={name},window=5m"] for name in MASKED_SUBCHANNELS] == [
        15,
        12,
    ]
    rows = upgraded_deployment.run_command("report --from yesterday --to today")["output"]["channels"]
    totals = {(row["channel"], row["subchannel"]): row["orders"] for row in rows}
    assert totals.keys() == {("cards", ""), *(("cards", name) for name in MASKED_SUBCHANNELS), (MASKED_CHANNEL, "")}
    assert sum(totals["cards", name]["fail"] for name in MASKED_SUBCHANNELS) == totals["cards", ""]["fail"]
    assert totals[MASKED_CHANNEL, ""]["fail"] == 6


def get_reported_orders(deployment):
    rows = deployment.run_command("report --channel cards")["output"]["channels"]
    return {row["subchannel"]: (row["orders"]["success"], row["orders"]["fail"]) for row in rows}


def test_reconcile_compares_and_repairs_a_masked_subchannel(upgraded_deployment):
    def run_reconcile(flags, counts):
        rows = [
            ("cards", name, *subchannel_counts)
            for name, subchannel_counts in zip(CARD_SUBCHANNELS, counts, strict=True)
        ]
        counts_csv = format_csv("channel,subchannel,success,fail", rows)
        return upgraded_deployment.run_command(f"reconcile - --day yesterday --tolerance 0 {flags}", counts_csv)

    comparison_result = run_reconcile("", map(get_reported_orders(upgraded_deployment).get, MASKED_SUBCHANNELS))
    repair_result = run_reconcile("--repair", [(500, 20)] * 2)
    assert (comparison_result["output"]["agrees"], repair_result["output"]["repaired"]) == (True, True)
    assert get_reported_orders(upgraded_deployment) == {"": (1000, 40)} | dict.fromkeys(MASKED_SUBCHANNELS, (500, 20))
    assert find_leaks({"agreeing": comparison_result, "repaired": repair_result}) == {}


def test_reimporting_released_history_is_idempotent(upgraded_deployment):
    orders_before = get_reported_orders(upgraded_deployment)
    assert upgraded_deployment.run_command("learn -", SUBCHANNEL_HISTORY)["exit_status"] == 0
    assert get_reported_orders(upgraded_deployment) == orders_before


def test_count_rows_with_colliding_masks_are_summed(start_payrate, tmp_path):
    names_by_mask = {}
    for name in map(str, itertools.count(102100000000)):
        if (other_name := names_by_mask.setdefault(mask_name(name), name)) != name:
            break
    hour = int(time.time()) - 86400
    history = tmp_path / "history.csv"
    history.write_text(
        format_csv("hour,channel,subchannel,success,fail", [(hour, "c", name, 10, 1), (hour, "c", other_name, 10, 1)])
    )
    server = start_payrate()
    assert server.run_command("learn", str(history)).returncode == 0
    day = datetime.fromtimestamp(hour, UTC).date()
    rows = json.loads(server.run_command("report", "--from", day, "--to", day, "--format", "json").stdout)["channels"]
    assert {row["subchannel"]: row["orders"]["success"] for row in rows} == {"": 20, mask_name(name): 20}


def test_maintenance_uses_the_masked_subchannel_name(start_payrate, redis):
    configured_subchannel, stored_subchannel = CARD_SUBCHANNELS
    daily_window = {"subchannel": configured_subchannel, "from": "00:00", "for": "24h"}
    server = start_payrate({"timezone": "UTC", "channels": {"cards": {"maintenance": [daily_window]}}})
    server.post_events([make_event(name, "fail", channel="cards", subchannel=name) for name in CARD_SUBCHANNELS])
    now = int(time.time())
    window = {"id": "a1", "series": ["cards", stored_subchannel], "since": now - 60, "until": now + 600}
    unmasked_window = msgspec.json.encode(msgspec.convert(window, MaintenanceWindow))
    redis.client.zadd("pay:maintenance", {unmasked_window: window["until"]})

    ratios = server.scrape_metrics().find_all("payrate_maintenance_ratio", window="15s")
    assert {labels["subchannel"] for labels, _ in ratios} == set(MASKED_SUBCHANNELS)
    outputs = {
        "page": send_request(f"{server.url}/channel?name=cards").text,
        "list": server.run_command("maintenance", "list").stdout,
    }
    outputs["end"] = server.run_command("maintenance", "end", "cards", "--subchannel", MASKED_SUBCHANNELS[1]).stdout
    assert all(MASKED_SUBCHANNELS[1] in output for output in outputs.values()) and find_leaks(outputs) == {}
    assert redis.client.zscore("pay:maintenance", unmasked_window) is None
