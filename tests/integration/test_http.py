"""The HTTP endpoint for events: body formats, rejections, roles, reload and shutdown."""

import gzip
import json
import signal
import zlib
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone

from tests.support.harness import make_event
from tests.support.http_client import send_request
from tests.support.polling import wait_until

EVENT_A = json.dumps(make_event("A", "success")).encode()
EVENT_B = json.dumps(make_event("B", "success")).encode()


def test_every_body_format_is_accepted(start_payrate):
    server = start_payrate()
    bodies = {
        EVENT_A: 1,
        json.dumps(make_event("A", "success"), indent=2).encode(): 1,
        b" \n[" + EVENT_A + b"," + EVENT_B + b"]": 2,
        EVENT_A + b"\r\n\r\n" + EVENT_B + b"\r\n": 2,
        b"\xef\xbb\xbf" + EVENT_A: 1,
    }
    for body, event_count in bodies.items():
        assert server.post_events(body).json() == {"accepted": event_count, "late": 0, "ignored": 0, "rejected": []}
    concatenated_gzip = gzip.compress(EVENT_A + b"\n" * 3_000_000) + gzip.compress(EVENT_B)
    assert server.post_events(concatenated_gzip, {"Content-Encoding": "gzip"}).json()["accepted"] == 2
    assert server.post_events(zlib.compress(EVENT_A), {"Content-Encoding": "Deflate"}).json()["accepted"] == 1
    assert server.scrape_metrics().get_order_counts("c") == {"success": 2}


def test_an_invalid_event_does_not_affect_the_rest_of_its_batch(start_payrate):
    server = start_payrate()
    response = server.post_events(
        b"\n".join([EVENT_A, b"{oops", b'{"order_id": "C", "channel": "c"}', b'"\xff"', EVENT_B])
    )
    assert (response.status, response.json()["accepted"]) == (200, 2)
    errors = {rejection["index"]: rejection["error"] for rejection in response.json()["rejected"]}
    assert list(errors) == [1, 2, 3] and "not valid JSON" in errors[1] and "`status`" in errors[2]
    large_batch_result = server.post_events([*(make_event(index, "fail") for index in range(7000)), 5]).json()
    assert (large_batch_result["accepted"], large_batch_result["rejected"][0]["index"]) == (7000, 7000)
    assert server.scrape_metrics().get_order_counts("c") == {"success": 2, "fail": 7000}
    wait_until(lambda: server.scrape_metrics().get_value("payrate_rejected_events_total", cause="malformed") == 4)


def test_millions_of_malformed_lines_get_a_short_response_and_lose_no_event(start_payrate):
    response = start_payrate().post_events(EVENT_A + b"\nx" * 4_000_000 + b"\n" + EVENT_B).json()
    assert response["accepted"] == 2
    assert [rejection["index"] for rejection in response["rejected"]] == list(range(1, 1002))
    assert "not listed" in response["rejected"][-1]["error"]


def test_invalid_and_oversized_bodies_are_rejected(start_payrate):
    server = start_payrate({"limits": {"body_bytes": 100_000}})
    for body in (b"", b"[]", b"[" + EVENT_A, b"order_id=1", b"null", b'{"x":' * 15_000):
        response = server.post_events(body)
        assert (response.status, "error" in response.text) == (400, True), body[:20]
    for body in (b"no gzip", gzip.compress(EVENT_A)[:-4]):
        assert server.post_events(body, {"Content-Encoding": "gzip"}).status == 400
    for body, headers in ((b" " * 100_001, {}), (gzip.compress(b" " * 10**7), {"Content-Encoding": "gzip"})):
        response = server.post_events(body, headers)
        assert (response.status, "limits.body_bytes" in response.json()["error"]) == (413, True)
    assert "Traceback" not in server.log_file.read_text()


def test_beijing_time_counts_now_on_a_host_in_utc_with_no_zone_files(start_payrate, redis):
    server = start_payrate({"timezone": "Asia/Shanghai"}, env={"TZ": "UTC", "PYTHONTZPATH": ""})
    local_time = datetime.fromtimestamp(redis.client.time()[0], timezone(timedelta(hours=8)))
    server.post_events(
        [make_event("A", "success", f"{local_time:%F %T}"), make_event("B", "success", f"{local_time:%Y%m%d%H%M%S}")]
    )
    assert server.scrape_metrics().get_order_counts("c", "1m") == {"success": 2}


def test_roles_share_one_store(start_payrate):
    sidecar = start_payrate(flags=["--role=ingest"])
    exporter = start_payrate(env={"PAYRATE_ROLE": "export"})
    assert (sidecar.post_events(EVENT_A).status, exporter.post_events(EVENT_B).status) == (200, 404)
    assert exporter.scrape_metrics().get_order_counts("c") == {"success": 1}
    assert sidecar.scrape_metrics().get_order_counts("c") == {}


def test_reload_keeps_the_old_config_if_the_file_is_invalid(start_payrate):
    server = start_payrate({"channels": {"a": {"threshold": 0.8}}})

    def get_threshold():
        return server.scrape_metrics().get_value("payrate_configured_threshold_ratio")

    server.write_config("channels: {a: {threshold: 7}}")
    response = send_request(f"{server.url}/-/reload", b"")
    assert (response.status, "channels.a.threshold" in response.text, get_threshold()) == (400, True, 0.8)
    server.write_config("channels: {a: {threshold: 0.7}}\nstatuses: {success: [OK]}")
    server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: get_threshold() == 0.7)
    server.post_events(make_event("A", "OK"))
    assert server.scrape_metrics().get_order_counts("c") == {"success": 1}


def test_sigterm_finishes_the_requests_in_flight(start_payrate, redis):
    server = start_payrate()
    server.post_events(EVENT_A)
    redis.client.client_pause(1500, all=False)
    with ThreadPoolExecutor() as pool:
        pending_response = pool.submit(server.post_events, EVENT_B)
        wait_until(lambda: redis.client.info("clients")["blocked_clients"] >= 2)
        assert (server.stop(), pending_response.result().status) == (0, 200)
    assert redis.client.zcard("pay:result:c:success") == 2
