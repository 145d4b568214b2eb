"""Lookups in the order service, which a mock HTTP server replaces."""

import asyncio
import itertools
import json
import signal
import threading
import time
from urllib.parse import unquote

import pytest

from exporter.config.loader import ConfigError
from exporter.config.request_template import RequestTemplate
from exporter.counting.ledger import LedgerRepository
from exporter.counting.order_search import OrderSearchRepository
from exporter.counting.retention import RetentionRepository
from exporter.domain.series import Series
from exporter.features.order_lookup.component import build_lookup_service
from exporter.features.order_lookup.worker import LookupWorker
from exporter.http_client import MAX_RESPONSE_BYTES, RequestFailedError, open_session, send_request
from tests.support.harness import START_TIME, load_config_text, make_event
from tests.support.mock_http import MockHttpServer
from tests.support.polling import wait_until

pytestmark = pytest.mark.topologies("standalone", "sentinel", "cluster")


def make_status_handler(status, **fields):
    return lambda request: (200, {"status": status, **fields})


@pytest.fixture
def order_service(exit_stack):
    return exit_stack.enter_context(MockHttpServer(make_status_handler("success")))


@pytest.fixture
def make_lookup_harness(make_harness, order_service):
    def make_configured_harness(path="/o/{order_id}", **fields):
        return make_harness(json.dumps({"order_lookup": {"url": order_service.url + path, **fields}}))

    return make_configured_harness


def run_lookups(harness, elapsed_seconds=2, sidecar_count=1):
    """Advances the clock by `elapsed_seconds`, and runs the lookups that are then due."""

    async def drain_queue():
        async with open_session() as session:
            worker = LookupWorker(session)
            lookup_service = build_lookup_service(harness.storage, harness.pipeline.heartbeat)
            while await worker.run_step(lookup_service) or worker.has_requests_in_flight:
                pass

    async def run_sidecars():
        await asyncio.gather(*(drain_queue() for _ in range(sidecar_count)))

    harness.now += elapsed_seconds
    harness.run_coroutine(run_sidecars())
    harness.run_coroutine(harness.pipeline.heartbeat.send_heartbeat())


def make_conflicting_events(order_id=1, **fields):
    return [
        make_event(order_id, "success", START_TIME - 20, **fields),
        make_event(order_id, "fail", START_TIME - 10, **fields),
    ]


def scrape_lookup_results(harness):
    return {
        labels["result"]: count for labels, count in harness.scrape_metrics().find_all("payrate_lookups_total") if count
    }


def get_request_paths(order_service):
    return [request.path for request in order_service.requests]


@pytest.mark.parametrize("split_index", [0, 1])
@pytest.mark.parametrize(
    "status_pair", list(itertools.permutations(["success", "declined", "closed"], 2)), ids="-".join
)
def test_a_conflict_is_resolved_once_in_any_order(make_lookup_harness, order_service, status_pair, split_index):
    harness = make_lookup_harness()
    order_service.handle_request = make_status_handler("fail", reason="TIMEOUT", time=START_TIME - 5)
    events = [make_event(1, status, START_TIME - 20, subchannel="s") for status in status_pair]
    for _ in range(2):
        harness.send_events(*events[:split_index], sidecar=harness.create_sidecar())
        harness.send_events(*events[split_index:])
        run_lookups(harness, 200)
    assert (get_request_paths(order_service), scrape_lookup_results(harness)) == (["/o/1"], {"corrected": 1})
    assert harness.run_coroutine(OrderSearchRepository(harness.storage).find_order("1")) == [
        ("c", subchannel, None, "fail", START_TIME - 5, True, "TIMEOUT", {}) for subchannel in ("", "s")
    ]
    assert list(harness.run_coroutine(LedgerRepository(harness.storage).read_hours(Series("c"))).values()) == [
        [0, 1, 0, 0, 0, 0]
    ]
    assert harness.scrape_metrics().get_value("payrate_failures_total", reason="TIMEOUT") == 1


def test_an_order_without_an_unresolved_conflict_is_not_looked_up(make_lookup_harness, order_service):
    harness = make_lookup_harness()
    harness.send_events(*(make_event(1, status) for status in ("pending", "unknown", "fail", "fail")))
    harness.send_events(
        make_event(2, "fail", START_TIME, confirmed=True),
        *make_conflicting_events(2),
        *make_conflicting_events(3),
        make_event(4, "fail", START_TIME, confirmed=True),
    )
    harness.send_events(make_event(3, "closed", START_TIME, confirmed=True), *make_conflicting_events(4))
    run_lookups(harness)
    assert get_request_paths(order_service) == []


def test_without_the_section_nothing_is_stored_or_exported(harness, redis):
    harness.send_events(*make_conflicting_events())
    assert redis.client.keys("*lookups*") + redis.client.keys("*doubts*") == []
    assert not [name for name, _, _ in harness.scrape_metrics() if "lookup" in name]


@pytest.mark.parametrize(
    ("response", "outcome", "result"),
    [
        ((200, {"status": "PAID"}), "success", "confirmed"),
        ((200, {"status": "closed"}), "closed", "corrected"),
        *(
            ((200, {"status": "PAID", "time": result_time}), "success", "confirmed")
            for result_time in (START_TIME - 9999, START_TIME + 999, 0, "?", [])
        ),
        ((200, {"status": "pending"}), "success", "inconclusive"),
        ((200, {"status": "REFUNDED"}), "success", "unrecognized"),
        ((200, [{"status": {}}]), "success", "unrecognized"),
        ((404, {"status": "fail"}), "success", "not_found"),
    ],
)
def test_a_refunded_order_stays_successful_unless_the_service_reports_otherwise(
    make_lookup_harness, order_service, response, outcome, result
):
    harness = make_lookup_harness(statuses={"success": ["paid"]})
    order_service.handle_request = lambda request: response
    for _ in range(2):
        harness.send_events(make_event(1, "TRADE_SUCCESS", START_TIME - 20), make_event(1, "TRADE_CLOSED", START_TIME))
        run_lookups(harness, 200)
    assert [
        record[3:5] for record in harness.run_coroutine(OrderSearchRepository(harness.storage).find_order("1"))
    ] == [(outcome, START_TIME - 20)]
    assert (len(order_service.requests), scrape_lookup_results(harness)) == (1, {result: 1})


def test_answers_are_not_counted_as_events(make_lookup_harness, order_service):
    def read_event_counters():
        names = "events_total", "late_events_total", "duplicate_events_total", "unrecognized_status_total"
        samples = [harness.scrape_metrics().find_all(f"payrate_{name}") for name in names]
        feeds = harness.run_coroutine(
            harness.storage.client.execute_command("ZRANGE", harness.storage.keys.feeds, 0, -1)
        )
        return samples, feeds

    harness = make_lookup_harness(when="always")
    order_service.handle_request = make_status_handler("success", time=START_TIME - 2000)
    harness.send_events(*make_conflicting_events(), make_event(2, "fail"), make_event(3, "pending"))
    counters_before = read_event_counters()
    run_lookups(harness)
    assert (read_event_counters(), harness.get_order_counts()) == (counters_before, {"success": 2, "pending": 1})


def test_a_payment_after_an_unpaid_answer_is_not_lost(make_lookup_harness, order_service):
    harness = make_lookup_harness(when="always")
    order_service.handle_request = make_status_handler("fail", time=START_TIME)
    harness.send_events(make_event(1, "fail", subchannel="a"))
    run_lookups(harness)
    order_service.handle_request = make_status_handler("success")
    for _ in range(2):
        harness.send_events(make_event(1, "success", subchannel="b"), make_event(1, "closed"))
        run_lookups(harness)
    assert [harness.get_order_counts(subchannel=subchannel) for subchannel in ("", "a", "b")] == [
        {"success": 1},
        {},
        {"success": 1},
    ]
    assert len(order_service.requests) == 2


def test_a_lookup_is_repeated_if_an_event_arrives_during_its_request(make_lookup_harness, order_service):
    def send_event_and_respond(request):
        other_harness.send_events(make_event(1, "success"))
        order_service.handle_request = make_status_handler("success")
        return 200, {"status": "fail"}

    harness = make_lookup_harness()
    other_harness = make_lookup_harness()
    order_service.handle_request = send_event_and_respond
    other_harness.now += 2
    harness.send_events(make_event(1, "fail"), make_event(1, "closed"))
    run_lookups(harness)
    assert (harness.get_order_counts(), scrape_lookup_results(harness)) == ({"success": 1}, {})
    run_lookups(harness)
    assert (harness.get_order_counts(), scrape_lookup_results(harness)) == ({"success": 1}, {"confirmed": 1})


def test_a_successful_order_keeps_its_failed_attempts_and_channels(make_lookup_harness):
    harness = make_lookup_harness(when="always")
    harness.send_events(make_event(1, "fail", attempt_id=1), make_event(1, "success", attempt_id=2))
    harness.send_events(make_event(2, "fail"), make_event(2, "success", channel="backup"))
    run_lookups(harness)
    assert (harness.get_order_counts(), scrape_lookup_results(harness)) == (
        {"success": 1, "fail": 2},
        {"confirmed": 2, "inconclusive": 2},
    )


def test_an_attempt_is_looked_up_by_its_attempt_id(make_lookup_harness, order_service):
    harness = make_lookup_harness("/{channel}/{order_id}/{attempt_id}")
    harness.send_events(
        make_event(1, "fail", attempt_id="a"),
        make_event(1, "fail", attempt_id="b"),
        make_event(1, "closed", attempt_id="b"),
    )
    run_lookups(harness)
    assert (get_request_paths(order_service), harness.get_order_counts()) == (["/c/1/b"], {"success": 1, "fail": 1})


def test_a_failure_without_a_reason_confirms_a_decline(make_lookup_harness, order_service):
    harness = make_lookup_harness(when="always")
    order_service.handle_request = make_status_handler("FAILED")
    harness.send_events(make_event(1, "declined"))
    run_lookups(harness)
    assert (harness.get_order_counts(), scrape_lookup_results(harness)) == ({"declined": 1}, {"confirmed": 1})


def test_retries_back_off_and_end_with_the_hold_period(make_lookup_harness, order_service, redis):
    harness = make_lookup_harness(timeout="1s")
    order_service.handle_request = lambda request: (500, {})
    harness.send_events(*make_conflicting_events())
    request_offsets_seconds = []
    for _ in range(20):
        run_lookups(harness, 2)
        request_offsets_seconds += [harness.now - START_TIME] * (
            len(order_service.requests) - len(request_offsets_seconds)
        )
    assert request_offsets_seconds == [2, 6, 12, 22, 40]
    harness.now += 3700
    harness.run_coroutine(RetentionRepository(harness.storage).delete_expired())
    run_lookups(harness)
    assert scrape_lookup_results(harness) == {"failed": 5, "expired": 1}
    assert not redis.client.exists("pay:lookups:c", "pay:doubts:c")


def test_sidecars_share_a_bounded_queue_with_bounded_concurrency(make_lookup_harness, order_service):
    def respond_slowly(request):
        if not concurrency_limit.acquire(blocking=False):
            return 500, {}
        time.sleep(0.01)
        concurrency_limit.release()
        return 200, {"status": "closed"}

    concurrency_limit = threading.Semaphore(4)
    harness = make_lookup_harness(waiting=30, concurrency=2)
    order_service.handle_request = respond_slowly
    harness.send_events(
        *(event for index in range(40) for event in make_conflicting_events(index)),
        *make_conflicting_events(99, channel="d"),
    )
    samples = harness.scrape_metrics()
    assert [samples.get_value(f"payrate_lookups_{name}", channel="c") for name in ("waiting", "dropped_total")] == [
        30,
        10,
    ]
    run_lookups(harness, sidecar_count=2)
    assert (harness.get_order_counts(), scrape_lookup_results(harness), len(order_service.requests)) == (
        {"closed": 30, "success": 10},
        {"corrected": 31},
        31,
    )
    assert "/o/99" in get_request_paths(order_service)[:12]


def test_no_channel_is_starved(make_lookup_harness):
    harness = make_lookup_harness()
    harness.send_events(*(event for index in range(120) for event in make_conflicting_events(channel=f"c{index}")))
    run_lookups(harness)
    assert scrape_lookup_results(harness) == {"confirmed": 120}


def send_templated_request(values=None, **template_fields):
    async def send_in_session():
        async with open_session() as session:
            return await send_request(session, RequestTemplate(**template_fields), values or {})

    return asyncio.run(send_in_session())


@pytest.mark.parametrize("text", ["..", ".", "../x", "a?b=c&d#e", "a b+%2F", "订单", 'a"\\\r\nX: {id}'])
def test_placeholder_values_are_escaped(order_service, text):
    url = order_service.url + "/订/{id}/x?k=a%20b&id={id}"
    send_templated_request({"id": text}, url=url, headers={"X-Id": "{id}"}, body={"ids": ["{id}"], "weight": 0})
    [request] = order_service.requests
    path, query = request.path.split("?")
    assert not {".", ".."} & set(path.split("/"))
    assert [unquote(segment) for segment in path.split("/") + query.split("&")] == [
        "",
        "订",
        text,
        "x",
        "k=a b",
        f"id={text}",
    ]
    assert (request.method, unquote(request.headers["X-Id"])) == ("POST", text)
    assert request.json() == {"ids": [text], "weight": 0}


def test_responses_are_limited_in_size_and_time_and_redirects_are_not_followed(order_service):
    order_service.handle_request = lambda request: (200, "x" * MAX_RESPONSE_BYTES)
    with pytest.raises(RequestFailedError, match="the reply is over"):
        send_templated_request(url=order_service.url)
    order_service.handle_request = lambda request: (time.sleep(2) or 200, {})
    with pytest.raises(RequestFailedError, match="no reply within 1 s"):
        send_templated_request(url=order_service.url, timeout=1)

    def send_redirect(handler, status):
        handler.send_response_only(302)
        handler.send_header("Location", "/elsewhere")

    order_service.handle_request = make_status_handler("")
    order_service.server.RequestHandlerClass.send_response = send_redirect
    assert (send_templated_request(url=order_service.url).status, len(order_service.requests)) == (302, 3)


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"url": "http://orders/hunter2"}, "url: put {order_id}"),
        ({"url": "http://orders/{order-id}"}, "url: unknown placeholder; use {order_id}"),
        ({"url": "http://orders/{{order_id}}"}, "url: write a placeholder as"),
        ({"url": "http://{order_id}.orders/"}, "part of the host"),
        ({"url": "http://orders:hunter2/{order_id}"}, "the port"),
        ({"headers": {"Key": "{hunter2}"}}, "headers: unknown placeholder"),
        ({"headers": {"Key": "hunter2\nb"}}, "one line"),
        ({"body": '{"id": "{order_id}"}'}, "body: write the body as YAML"),
        ({"statuses": {"success": ["a"], "fail": ["a"]}}, "under both"),
    ],
)
def test_validation_errors_contain_no_secrets(tmp_path, section, message):
    with pytest.raises(ConfigError) as error:
        load_config_text(json.dumps({"order_lookup": {"url": "http://orders/{order_id}", **section}}), tmp_path)
    assert message in str(error.value)
    assert "hunter2" not in str(error.value)


def test_lookups_start_after_a_reload_and_survive_an_outage_and_a_kill(start_payrate, order_service):
    server = start_payrate()
    order_service.handle_request = lambda request: (503, {})
    lookup_section = {
        "url": order_service.url + "/{order_id}?key=hunter2",
        "headers": {"Key": "hunter2"},
        "timeout": "1s",
    }
    server.write_config({"order_lookup": lookup_section | {"fields": {"status": "data.state"}}})
    server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "config reloaded" in server.log_file.read_text())
    assert server.post_events([make_event(1, "success"), make_event(1, "fail")]).json()["accepted"] == 2
    wait_until(lambda: server.scrape_metrics().get_value("payrate_lookups_total", result="failed"))
    assert (
        server.scrape_metrics().get_order_counts("c"),
        server.scrape_metrics().get_value("payrate_lookups_waiting"),
    ) == ({"success": 1}, 1)

    server.kill()
    order_service.handle_request = lambda request: (200, {"data": {"state": "fail"}})
    server.start()
    wait_until(lambda: server.scrape_metrics().get_value("payrate_lookups_waiting") == 0)
    assert (server.scrape_metrics().get_order_counts("c"), order_service.requests[-1].headers["Key"]) == (
        {"fail": 1},
        "hunter2",
    )
    assert "cannot look up orders: HTTP 503" in server.log_file.read_text()
    assert "hunter2" not in server.log_file.read_text() + str(server.scrape_metrics())
