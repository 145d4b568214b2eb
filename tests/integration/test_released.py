"""The current code must read the released store, and print and store what the release did.

It may add object keys, metrics and Redis keys. tests/support/released/capture.py writes the fixtures, and
tests/support/released/format_changes.py has the intended differences.
"""

import json
import re
import shlex
from urllib.parse import unquote, urlsplit

import pytest

from exporter.counting.records import compute_digests, decode_record
from exporter.domain.events import parse_member
from exporter.domain.orders import get_results
from exporter.domain.outcomes import OUTCOMES
from tests.support.released import CAPTURE_TIME
from tests.support.released.actions import ACTIONS, LOOKUP_TIME, read_store, run_actions
from tests.support.released.comparison import find_differences
from tests.support.released.deployment import restore_main_store, restore_sensitive_store
from tests.support.released.fixture_files import load_fixture
from tests.support.released.format_changes import convert_commands, convert_entries, is_removed_key
from tests.support.released.reads import COMMANDS, REQUEST_PATHS, run_reads
from tests.support.released.scenario import FAILOVER_STATES
from tests.support.released.sensitive_scenario import CARD_CHANNEL, CARD_SUBCHANNELS, SENSITIVE_TEXTS
from tests.support.released.store_dump import decode_store, dump_store
from tests.support.topologies import create_certificates

pytestmark = [pytest.mark.integration, pytest.mark.xdist_group("released")]

RELEASED_STORE = load_fixture("store")
RELEASED_COMMANDS = convert_commands(load_fixture("commands"))
RELEASED_REQUESTS = load_fixture("requests")
RELEASED_METRICS = load_fixture("metrics")
RELEASED_ACTIONS = load_fixture("actions")

# The release's table of keys, without the prefix. `replay:` exists only while `learn` runs, `spare` only on a cluster,
# and `absent:` never.
KEY_PATTERNS = [
    *(f"result:[^/]+:{outcome}" for outcome in ("success", "fail", "declined", "closed", "unknown", "pending")),
    *(f"{kind}:[^/]+" for kind in ("confirmed", "ledger", "daily", "loaded", "filed")),
    *(f"{kind}:.+/.+" for kind in ("result", "confirmed", "ledger", "daily", "loaded", "filed")),
    *(f"{kind}:.+" for kind in ("lookups", "doubts", "usual", "counters", "reasons", "rejects", "seconds", "hours")),
    *(f"{kind}:.+" for kind in ("turn", "report", "mark")),
    *("drift", "reconciled", "baselines", "maintenance", "incidents", "incident_ids", "incidents_heard", "failovers"),
    *("failover_log", "failover_ids", "rejects", "series", "feeds", "sources", "sidecars", "facts", "timezone"),
    *(f"monitor:{kind}:\\w+:result:.+" for kind in ("slow", "top", "spike")),
    "monitor:top:\\w+:counts:.+",
    "ledger:bank%2Fx%3A%20%7Beu%7D/100%25%20visa",
    "ledger:云闪付/工商银行",
]
DECISIONS = ["approve", "reject", "restore", "drain", "propose"]
# The release's endpoints that respond with JSON. Each is a method and a pattern for the path.
JSON_ENDPOINTS = [
    *(f"GET {path}" for path in ("/api/v1/weights", "/api/v1/failovers", "/api/v1/monitors/.+", "/report")),
    *(f"POST /api/v1/{path}" for path in ("events", "events/.+", "monitors/.+", "alerts", "chat")),
    *(f"POST /api/v1/failovers/.+/{decision}" for decision in DECISIONS),
]


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    with restore_main_store(tmp_path_factory.mktemp("released")) as deployment:
        deployment.start_server()
        yield deployment


@pytest.fixture(scope="module")
def read_results(deployment):
    return run_reads(deployment) | {"store": read_store(deployment)}


@pytest.fixture(scope="module")
def action_results(deployment, read_results):
    """Depends on `read_results`, because the reads need the store as it was restored."""
    return run_actions(deployment)


def assert_compatible(expected, actual):
    differences = find_differences(expected, actual)
    assert not differences, "\n".join(differences)


def list_released_orders(released_store):
    """Yields the channel, subchannel, member, outcome, time and confirmation of each member of each window."""
    for key, entry in released_store.items():
        if entry and key.startswith("pay:result:"):
            series_name, outcome = key.removeprefix("pay:result:").split(":")
            channel, _, subchannel = series_name.partition("/")
            confirmed_members = dict(released_store.get(f"pay:confirmed:{series_name}", {"value": []})["value"])
            for member, time in entry["value"]:
                yield channel, unquote(subchannel), member, outcome, time, member in confirmed_members


def assert_records_match(released_store, store):
    """Format 2 has records in place of the subchannels' ZSets and of the confirmed orders."""
    released_orders = list(list_released_orders(released_store))
    subchannels = {(channel, member): subchannel for channel, subchannel, member, *_ in released_orders if subchannel}
    assert subchannels
    for channel, _, member, *expected in released_orders:
        order_id, attempt_id = parse_member(member)
        [digest] = compute_digests([order_id])
        record = store[f"pay:records:{channel}"]["value"][digest.decode(errors="surrogateescape")]
        result = get_results(decode_record(record.encode(errors="surrogateescape")))[attempt_id]
        assert [OUTCOMES[result.outcome_index], result.time, result.is_confirmed] == expected, member
        assert result.subchannel == subchannels.get((channel, member), ""), member


def find_unmatched_patterns(patterns, texts):
    return [pattern for pattern in patterns if not any(re.fullmatch(pattern, text) for text in texts)]


@pytest.mark.parametrize("command_line", COMMANDS)
def test_command_prints_released_output(read_results, command_line):
    assert_compatible(RELEASED_COMMANDS[command_line], read_results["commands"][command_line])


@pytest.mark.parametrize("path", REQUEST_PATHS)
def test_endpoint_returns_released_response(read_results, path):
    assert_compatible(RELEASED_REQUESTS[path], read_results["requests"][path])


def test_scrape_has_released_samples(read_results):
    assert_compatible(RELEASED_METRICS, read_results["metrics"])


def test_server_and_reads_preserve_stored_values(deployment, read_results):
    released_store = deployment.normalize(decode_store(RELEASED_STORE, CAPTURE_TIME))
    store = read_results["store"]
    assert_compatible(convert_entries(released_store, CAPTURE_TIME), store)
    assert {entry["value"] for key, entry in store.items() if is_removed_key(key)} == {"migrated"}
    assert_records_match(released_store, store)


def test_records_have_the_orders_that_the_released_actions_stored(deployment, action_results):
    released_store = decode_store(RELEASED_STORE, CAPTURE_TIME)
    for action in RELEASED_ACTIONS.values():
        released_store |= action["store_changes"]
    assert_records_match(released_store, read_store(deployment))


@pytest.mark.parametrize("name", ACTIONS)
def test_action_returns_released_reply(action_results, name):
    reply = action_results[name]["reply"]
    assert isinstance(reply, dict), reply
    assert_compatible(RELEASED_ACTIONS[name]["reply"], reply)


@pytest.mark.parametrize("name", ACTIONS)
def test_action_stores_released_values(action_results, name):
    write_time = LOOKUP_TIME if name == "answer a waiting lookup" else CAPTURE_TIME
    expected_changes = convert_entries(RELEASED_ACTIONS[name]["store_changes"], write_time)
    changes = action_results[name]["store_changes"]
    if name == "repair the ledger":
        # Live events can still reach yesterday, so its repair is in the overlay.
        expected_hours = expected_changes.pop("pay:ledger:云闪付")["value"]
        overlay = changes["pay:overlay:云闪付"]["value"]
        assert {hour: [count or 0 for count in entry[0]] for hour, entry in overlay.items()} == expected_hours
    assert_compatible(expected_changes, changes)
    assert changes.keys() & RELEASED_STORE.keys() <= expected_changes.keys()


@pytest.mark.parametrize("flag", ["", "--fragments", "--kubernetes"])
def test_generate_accepts_every_config_key(deployment, tmp_path, flag):
    create_certificates(deployment.directory)
    command_line = f"generate --config.file every_key.yml --out {shlex.quote(str(tmp_path))} {flag}"
    with deployment.start_command(command_line) as process:
        _, errors = process.communicate(timeout=120)
    assert process.returncode == 0, errors
    assert any("PaymentChannelDegraded" in file.read_text("utf-8") for file in tmp_path.rglob("*.yml"))


def test_release_accepted_every_config_key():
    results = [result for name, result in RELEASED_COMMANDS.items() if name.startswith("check every_key")]
    assert [result["output"]["valid"] for result in results] == [True, True, True]


def test_store_has_every_kind_of_key():
    assert find_unmatched_patterns([f"pay:{pattern}" for pattern in KEY_PATTERNS], RELEASED_STORE) == []


def test_store_has_every_kind_of_value():
    store = {key: entry["value"] for key, entry in decode_store(RELEASED_STORE, CAPTURE_TIME).items()}
    assert {field.startswith("d") for field in store["pay:reasons:alipay"]} == {True, False}
    assert "retried-1\x1f2" in dict(store["pay:result:alipay:success"])
    loaded_hours = [*store["pay:loaded:alipay"].values(), *store["pay:loaded:wechat_pay"].values()]
    assert {len(counts) for counts in loaded_hours} == {0, 1, 6}

    window_kinds = {(bool(window["recurrence"]), bool(window["cuts"])) for window, _ in store["pay:maintenance"]}
    assert window_kinds == {(False, False), (True, False), (False, True)}

    failovers = [failover for channel, failover in store["pay:failovers"].items() if channel]
    assert all(store["pay:failover_log"][f"{failover['id']}:log"] for failover in failovers)
    assert {failover["ticket"]["state"] for failover in failovers} == {"none", "failed", "done"}
    # A field that only ever has its default value could be renamed without any effect.
    for field in ("error", "tries", "due", "held_until", "holder", "unanswered"):
        assert any(failover["push"][field] for failover in failovers), field


def test_fixtures_have_every_failover_and_incident_state():
    listing = RELEASED_COMMANDS["failover list"]["output"]
    assert {failover["state"] for failover in listing["failovers"] + listing["blocked"]} == set(FAILOVER_STATES)
    incidents = RELEASED_COMMANDS["incidents"]["output"]["incidents"]
    assert {incident["state"] for incident in incidents} == {"firing", "resolved", "unreported"}


def test_fixtures_have_every_json_command():
    results = [{"command": command_line} | result for command_line, result in RELEASED_COMMANDS.items()]
    results += [action["reply"] for action in RELEASED_ACTIONS.values() if "command" in action["reply"]]
    command_lines = [result["command"] for result in results if isinstance(result["output"], dict)]
    commands = [
        *load_fixture("release")["json_commands"],
        *(f"failover {action}" for action in ("list", "show", *DECISIONS)),
        *(f"maintenance {action}" for action in ("list", "add", "end")),
    ]
    assert find_unmatched_patterns([f"{command}( .*)?" for command in commands], command_lines) == []


def test_fixtures_have_every_json_endpoint():
    results = [("GET", {"path": path} | result) for path, result in RELEASED_REQUESTS.items()]
    results += [("POST", action["reply"]) for action in RELEASED_ACTIONS.values() if "path" in action["reply"]]
    endpoints = [f"{method} {urlsplit(reply['path']).path}" for method, reply in results if reply["http_status"] == 200]
    assert find_unmatched_patterns(JSON_ENDPOINTS, endpoints) == []


def test_every_fixture_is_replayed():
    assert [*RELEASED_COMMANDS, *RELEASED_REQUESTS, *RELEASED_ACTIONS] == [*COMMANDS, *REQUEST_PATHS, *ACTIONS]


def test_sensitive_store_is_restored_with_sensitive_text(tmp_path):
    with restore_sensitive_store(tmp_path) as deployment:
        store = dump_store(deployment.redis.client)
    assert store == load_fixture("sensitive_store")
    stored_text = json.dumps(store)
    assert [text for text in [*SENSITIVE_TEXTS, *CARD_SUBCHANNELS, CARD_CHANNEL] if text not in stored_text] == []


@pytest.mark.parametrize(
    ("actual", "is_compatible"),
    [
        ({"rows": [{"count": 1}]}, True),
        ({"rows": [{"count": 1, "added": 2}], "added": 3}, True),
        ({"rows": [{"renamed": 1}]}, False),
        ({"rows": [{"count": 2}]}, False),
        ({"rows": [{"count": True}]}, False),
        ({"rows": [{"count": 1}, {"count": 1}]}, False),
    ],
)
def test_comparison_allows_only_added_keys(actual, is_compatible):
    assert (find_differences({"rows": [{"count": 1}]}, actual) == []) == is_compatible
