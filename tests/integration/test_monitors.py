"""The three examples of payrate.yml, through real Redis and promtool."""

import random
import re
from collections import Counter

import pytest
import yaml

from exporter.config.loader import ConfigError
from exporter.features.backtest import promtool
from exporter.features.monitors.repository import MonitorEventRepository
from exporter.generate.alertmanager import RECEIVER_PREFIX, build_alertmanager_fragment
from exporter.generate.files import write_stack_configs
from exporter.generate.rules import render_rule_files
from tests.support.broker_servers import Kafka
from tests.support.brokers import KafkaTopic
from tests.support.commands import run_program
from tests.support.contracts.monitor_panels import MonitorPanelTests
from tests.support.dashboards import PANELS, interpolate_variables
from tests.support.harness import START_TIME, load_config_text, make_event
from tests.support.http_client import send_request
from tests.support.monitors import (
    EXAMPLE_MONITORS,
    OWNERS_CONFIG,
    SCRAPES_PER_MINUTE,
    MonitorHarness,
    build_monitors_config,
    make_hit_message,
    make_request_message,
)
from tests.support.polling import wait_until

on_each_topology = pytest.mark.topologies("standalone", "cluster")


@on_each_topology
def test_a_request_is_slow_only_above_the_threshold_and_is_counted_once(make_harness):
    monitor = MonitorHarness(make_harness, "api_latency", keys=2)
    valid_messages = [
        *(make_request_message(duration) for duration in (0, 499.9, 500, "500.0", 500.001, "501", 10**6)),
        make_request_message(900, START_TIME - 60, api=7),
    ]
    invalid_durations = (None, "", "1,200", "80ms", "nan", "inf", -1, True, [1], 10**400)
    invalid_messages = [*(make_request_message(duration) for duration in invalid_durations), {"took_ms": 1}, 5]
    assert monitor.send_messages(*valid_messages, *valid_messages).accepted == 16
    result = monitor.send_messages(
        *invalid_messages, make_request_message(timestamp=[1]), make_request_message(api="third")
    )
    assert [rejection.index for rejection in result.rejected] == list(range(14))
    errors = [rejection.error for rejection in result.rejected]
    assert errors[0] == "found no value at took_ms"
    assert errors[-1] == "more than 2 keys (monitors.api_latency.keys)"
    counts = monitor.read_counts().counts
    assert counts["bank"]["5m"] == {"slow": 3, "fast": 4}
    assert counts["7"] == {"1m": {"slow": 0, "fast": 0}, "5m": {"slow": 1, "fast": 0}}
    scrape = monitor.harness.scrape_metrics()
    assert scrape.get_value("payrate_monitor_slow_ratio", key="bank", window="5m") == 3 / 7
    assert scrape.get_value("payrate_monitor_slow_ratio", key="7", window="1m") is None
    assert not [name for name, labels, _ in scrape if "channel" in labels or "source" in labels]
    monitor.harness.now += 361
    monitor.harness.run_coroutine(MonitorEventRepository(monitor.storage).delete_expired_events())
    assert not any(
        monitor.harness.run_coroutine(monitor.storage.client.execute_command("EXISTS", key))
        for key in monitor.storage.keys.get_channel_keys("bank").windows
    )


@on_each_topology
def test_top_keys_match_a_reference_count_and_expired_hits_are_deleted(make_harness, redis):
    monitor = MonitorHarness(make_harness, "risk_hits", top=5)
    rng = random.Random(8)
    sent_hits = []
    merchants = ['a "b"/{c}: 商户', *(str(number) for number in range(400))]
    for hit_count in (3000, 10, 0, 500, 2500, 0, 0, 30, 0, 0, 0):
        monitor.harness.now += 100
        now = monitor.harness.now
        new_hits = [
            make_hit_message(merchants[int(401 * rng.random() ** 3)], now - rng.randrange(-60, 400))
            for _ in range(hit_count)
        ]
        sent_hits += new_hits
        monitor.send_messages(*new_hits, *rng.sample(sent_hits, 200))
        expected_counts = Counter(hit["merchant"]["id"] for hit in sent_hits if hit["at"] > now - 300)
        samples = monitor.harness.scrape_metrics().find_all("payrate_monitor_events")
        exported = {labels["key"]: count for labels, count in samples}
        assert exported == {key: expected_counts[key] for key in exported}
        assert sorted(exported.values()) == sorted(expected_counts.values())[-5:]
        for key in (merchants[0], "399", "nobody"):
            reading = monitor.read_counts(key)
            assert reading.counts == {key: {"5m": {"hit": expected_counts[key]}}}
            assert (reading.recent_event_count, reading.recent_key_count) == (
                expected_counts.total(),
                len(expected_counts),
            )
    monitor.harness.now += 60
    assert monitor.read_counts().recent_key_count == 0
    if not monitor.storage.client.is_cluster:
        key_kinds = {re.sub(r".*?risk_hits:(\w+).*", r"\1", str(key)) for key in redis.client.scan_iter()}
        assert key_kinds == {"facts", "sources", "seconds", "hours", "series", "feeds"}


@pytest.mark.parametrize(
    ("name", "make_message"),
    [("api_latency", lambda key: make_request_message(api=key)), ("risk_hits", make_hit_message)],
)
def test_a_key_that_resembles_a_card_number_is_not_masked(make_harness, name, make_message):
    key = "4111111111111111"
    monitor = MonitorHarness(make_harness, name)
    monitor.send_messages(make_message(key))
    samples = monitor.harness.scrape_metrics().find_all("payrate_monitor_events")
    assert {labels["key"] for labels, _ in samples} == {key}


def test_monitors_ingest_from_http_files_and_queues_and_follow_a_reload(start_payrate, exit_stack, tmp_path, redis):
    topic = KafkaTopic(exit_stack.enter_context(Kafka(tmp_path)))
    read_headers = {"Authorization": "Bearer reader-hush"}
    settings = OWNERS_CONFIG | {"credentials": {"read": ["reader-hush"]}}
    server = start_payrate(
        settings
        | {"monitors": EXAMPLE_MONITORS | {"checkout": EXAMPLE_MONITORS["checkout"] | topic.build_source_config()}}
    )
    url = f"{server.url}/api/v1/monitors"
    hits = [make_hit_message("a/b"), make_hit_message("a/b"), make_hit_message("c"), {"order_id": 1}]
    reply = send_request(f"{url}/risk_hits", hits * 2).json()
    assert (reply["accepted"], reply["rejected"][0]["error"]) == (6, "found no key at merchant.id")
    for name in ("checkout", "none"):
        assert send_request(f"{url}/{name}", [make_request_message()]).status == 404
    assert send_request(f"{url}/risk_hits?key=a/b").status == 401
    assert send_request(f"{url}/risk_hits?key=a/b", headers=read_headers).json()["counts"] == {
        "a/b": {"5m": {"hit": 2}}
    }
    assert server.run_command("monitor", "risk_hits", "c").stdout.split("\n")[1].split()[:3] == ["c", "5m", "1"]

    (tmp_path / "calls.csv").write_text("Calls\nRequest ID;API;Took ms\n1;bank;500\n2;bank;500.5\n2;bank;500.5\n")
    assert server.run_command("send", "--monitor", "api_latency", tmp_path / "calls.csv").returncode == 0
    topic.publish_messages([make_request_message() for _ in range(5)] * 2)
    wait_until(lambda: server.scrape_metrics().get_value("payrate_monitor_recent_events", monitor="checkout") == 5)
    server.post_events(make_event("o", "success"))
    scrape = server.scrape_metrics()
    assert scrape.get_value("payrate_monitor_slow_ratio", window="5m") == 0.5
    assert {labels["channel"] for _, labels, _ in scrape if "channel" in labels} == {"c"}
    assert {labels["source"] for _, labels, _ in scrape if "source" in labels} == {"http"}
    metrics_text = send_request(f"{server.url}/metrics").text
    assert run_program("sh", "-c", 'printf %s "$0" | promtool check metrics', metrics_text) == ""

    server.write_config(
        settings | {"monitors": {"risk_hits": EXAMPLE_MONITORS["risk_hits"] | {"top": 1}, "new": {"kind": "spike"}}}
    )
    assert send_request(f"{server.url}/-/reload", b"").status == 200
    assert [send_request(f"{url}/{name}", {"id": 1}).status for name in ("new", "api_latency")] == [200, 404]
    samples = server.scrape_metrics().find_all("payrate_monitor_events", window="5m")
    assert {labels["key"]: value for labels, value in samples} == {"a/b": 2, "new": 1}


@pytest.mark.integration
def test_alerts_are_routed_to_the_owner_of_the_monitor(tmp_path):
    config = load_config_text(build_monitors_config(), tmp_path)
    write_stack_configs(config, tmp_path / "out")
    fragment = build_alertmanager_fragment(config, RECEIVER_PREFIX)
    existing_config = {"route": {"receiver": "existing", "routes": [fragment["route"]]}}
    (tmp_path / "shared.yml").write_text(
        yaml.safe_dump(existing_config | {"receivers": [{"name": "existing"}, *fragment["receivers"]]})
    )
    for file_name, receiver in (("out/alertmanager.yml", "cards"), ("shared.yml", "payrate/cards")):
        for alert in ("MonitorSlowRequests", "MonitorKeyHits", "MonitorVolumeSpike", "MonitorBlind"):
            labels = f"alertname={alert}", "owner=cards"
            assert (
                run_program("amtool", "config", "routes", "test", f"--config.file={tmp_path / file_name}", *labels)
                == receiver
            )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("monitors: {m: {owner: x}}", "add `kind`"),
        ("monitors: {m: {kind: top}}", "add `hits`"),
        ("monitors: {m: {kind: top, hits: 5, top: 5000}}", "at most 1000"),
        ("monitors: {m: {kind: spike, over: 5}}", "m.over: a spike monitor has no use"),
        ("monitors: {m: {kind: spike, factor: 0.5}}", "above 1"),
        ("monitors: {m: {kind: spike, fields: {value: v}}}", "reads no value"),
        ("monitors: {m: {kind: slow, owner: x}}", "not under `owners`"),
        ("monitors: {a/b: {kind: slow}}", "a monitor's name"),
        ("{monitors: {m: {kind: slow}}, sources: {m: {}}}", "a source has this name"),
    ],
)
def test_an_invalid_monitor_config_is_rejected(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message):
        load_config_text(text, tmp_path)


class TestMonitorPanels(MonitorPanelTests):
    def query_panels(self, monitor, minute, *titles):
        """Returns the values of each query of the panels with these `titles`, at `minute`."""
        [group] = yaml.safe_load(render_rule_files(monitor.harness.storage.config)["other_monitors.yml"])["groups"]
        recording_rules = [rule for rule in group["rules"] if "record" in rule]
        all_series = monitor.recording.read_series(minute * SCRAPES_PER_MINUTE + 1, job="j")
        expressions = [target["expr"] for title in titles for target in PANELS[f"monitors/{title}"]["targets"]]
        queries = [
            promtool.Query(f'label_replace({interpolate_variables(expression)}, "n", "{index}", "", "")', minute * 60)
            for index, expression in enumerate(expressions)
        ]
        samples = promtool.run_queries(all_series, recording_rules, 15, queries)
        return [
            [round(value, 2) for labels, value in samples if labels["n"] == str(index)] for index in range(len(queries))
        ]
