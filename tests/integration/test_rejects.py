import json

from hypothesis import given
from hypothesis import strategies as st

from exporter.counting.rejections import MAX_SAMPLES_PER_SOURCE, RejectionRepository
from exporter.ingest.redaction import describe_json_structure, redact_error_message
from tests.support.harness import START_TIME, make_event


def test_rejection_samples_are_bounded_and_deduplicated(harness):
    harness.send_events(make_event(1, "success", "02/01/2027 10:00"))
    for _ in range(60):
        harness.send_events(*[{"channel": "c"}] * 20)
        harness.advance_clock(1)
    repeated_sample, first_sample = harness.run_coroutine(RejectionRepository(harness.storage).read_samples())
    assert (repeated_sample.source, repeated_sample.time, repeated_sample.cause) == (
        "http",
        START_TIME + 59,
        "malformed",
    )
    assert "'99/99/9999 99:99' could be day first" in first_sample.error
    assert harness.scrape_metrics().get_value("payrate_rejected_events_total", source="http", cause="malformed") == 1200
    for offset_seconds in range(100):
        harness.send_events(make_event(1, "success", harness.now + 100 + offset_seconds))
        harness.advance_clock(1)
    assert len(harness.run_coroutine(RejectionRepository(harness.storage).read_samples())) == MAX_SAMPLES_PER_SOURCE


def test_structure_descriptions_and_errors_contain_no_values():
    message = {"items": [{"reason": "033899:1111:03/2030", "ok": True}] * 3, "li@example.com": None, "card1111": ""}
    assert (
        describe_json_structure(json.dumps(message, indent=2).encode())
        == "{items: [{reason: text, ok: boolean}], ?: null, ?: empty}"
    )
    assert (
        redact_error_message("""time "O'Neil 4111" isn't 4111 1111 1111 1111""")
        == """time "a'aaaa 9999" isn't [number]"""
    )


@given(st.binary() | st.text('{}[]":,1e9a\\ud8').map(str.encode))
def test_arbitrary_bytes_have_a_printable_structure_description(message):
    assert describe_json_structure(message).isprintable()


def test_http_rejections_persist_after_shutdown(start_payrate):
    sidecar = start_payrate()
    assert sidecar.run_command("rejects").stdout.startswith("Nothing was rejected")
    sidecar.post_events({"channel": "c", "status": "success"})
    sidecar.stop()
    [sample] = json.loads(sidecar.run_command("rejects", "--format=json").stdout)["rejects"]
    assert (sample["source"], sample["cause"], "order_id" in sample["error"]) == ("http", "malformed", True)
