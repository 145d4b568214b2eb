import pytest

from exporter.domain.events import Event, InvalidEvent
from exporter.ingest.decoding import decode_events

VALID_EVENT = b'{"order_id":1,"channel":1,"status":1}'
INDENTED_EVENT = VALID_EVENT.replace(b",", b",\n  ")


@pytest.mark.parametrize("body_template", [b"[%s,%s, %s]", b"[\n%s,\n%s,\n%s,\n]", b"%s\n%s\n%s"])
@pytest.mark.parametrize("time", [b"NaN", b"-Infinity", b"9" * 5000, b'"\xff"'], ids=["nan", "inf", "huge", "gbk"])
def test_invalid_value_rejects_only_its_event(body_template, time):
    events = decode_events(body_template % (INDENTED_EVENT, VALID_EVENT[:-1] + b',"time":%s}' % time, INDENTED_EVENT))
    assert [type(event) for event in events] == [Event, InvalidEvent, Event]


def test_valid_lines_are_decoded_among_invalid_lines():
    events = decode_events(b"[INFO] start\n%s,\n2027-01-02\n%s\n%s" % (VALID_EVENT, VALID_EVENT[:20], VALID_EVENT))
    assert [type(event) for event in events] == [InvalidEvent, Event, InvalidEvent, InvalidEvent, Event]


@pytest.mark.parametrize(
    "body", [b"[%s,\n%s" % (INDENTED_EVENT, INDENTED_EVENT), b"[%s,oops]" % VALID_EVENT, b'{\n"a": 1,\n}']
)
def test_malformed_document_yields_one_error_with_the_position(body):
    [invalid_event] = decode_events(body)
    assert "no event was read" in invalid_event.error and "line " in invalid_event.error


@pytest.mark.parametrize("invalid_line", [b"x\n", b"1\r", b"{}\r\n"])
def test_short_lines_are_not_decoded_individually(invalid_line):
    events = decode_events(invalid_line * 1_000_000 + VALID_EVENT)
    assert len(events) < 2000 and events[-1] == Event(1, 1, 1)


def test_array_of_short_values_is_rejected_entirely():
    [invalid_event] = decode_events(b"[" + b"1," * 1_000_000 + VALID_EVENT + b"]")
    assert "too short to be events" in invalid_event.error
