"""Arbitrary input yields events or validation errors, never an unhandled exception."""

import gzip
import json
import re
from collections import Counter
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exporter.domain.counter_fields import AGE_BUCKETS, LATE_AGE_BUCKETS
from exporter.domain.errors import PayrateError
from exporter.domain.events import InvalidEvent
from exporter.domain.json_paths import get_value_at_path, parse_path
from exporter.domain.times import MAX_TIMESTAMP, MIN_TIMESTAMP, parse_time
from exporter.ingest.classifier import EventClassifier, PaymentBatch
from exporter.ingest.explain import EventExplainer, decode_message_samples, read_file_samples
from exporter.ingest.files.events import read_events
from exporter.ingest.files.records import open_records
from exporter.ingest.mapping import create_event_mapper
from tests.support.harness import START_TIME, load_config_text, make_event, make_message_decoder
from tests.support.presets import OUTCOME_CASES, PRESETS_CONFIG

SAMPLES = [notification for notification, _ in OUTCOME_CASES.values()] + [
    ("", make_event("A", "fail", START_TIME, reason="x"))
] * 8
time_strings = st.from_regex(
    r"\d{4}-[01]\d-[0-3]\d[T ][0-2]\d:[0-6]\d(:\d\d)?( PM)?(Z|[+-]\d\d:?\d\d)?", fullmatch=True
)
json_scalars = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=9) | st.just("\ud83d") | time_strings
)
json_values = st.recursive(
    json_scalars,
    lambda element_strategy: (
        st.lists(element_strategy, max_size=2) | st.dictionaries(st.text(max_size=2), element_strategy)
    ),
)
invalid_fragments = st.binary(max_size=4) | st.sampled_from(
    [b'"', b"\n", b"\r", b",", b"[" * 2000, b"}", b"9" * 5000, b"\\ud800"]
)


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    details_config = "dimensions: [issuer, method, country]\namounts: {currency: USD}\n"
    return load_config_text(PRESETS_CONFIG + details_config, tmp_path_factory.mktemp("config"))


def replace_random_value(draw, value):
    if isinstance(value, dict) and value and draw(st.integers(0, 9)):
        key = draw(st.sampled_from([*value, "confirmed", "time", "issuer", "amount", "currency", "latency_ms"]))
        return {**value, key: replace_random_value(draw, value.get(key))}
    if isinstance(value, list) and value:
        return [replace_random_value(draw, value[0])]
    return draw(json_values)


def corrupt_bytes(draw, body):
    for _ in range(draw(st.integers(0, 2))):
        offset = draw(st.integers(0, len(body)))
        body = body[:offset] + draw(invalid_fragments) + body[offset + draw(st.integers(0, 3)) :]
    return body


def assert_every_event_is_counted(config, events):
    """The result's counts equal what the batch would write: its counters, its rows and its invalid events."""
    batch = PaymentBatch(EventClassifier(config), START_TIME)
    result = batch.add_events(events)
    counters = sum(map(Counter, batch.counters.values()), Counter())
    counted_event_count = sum(counters[age] for age in AGE_BUCKETS)
    row_count = sum(map(len, batch.rows.values()))
    assert counted_event_count + counters["ignored"] + len(batch.invalid_events) == len(events)
    assert result.accepted + result.late == counted_event_count == row_count
    assert (result.late, result.ignored) == (sum(counters[age] for age in LATE_AGE_BUCKETS), counters["ignored"])
    rejected_indexes = {rejection.index for rejection in result.rejected}
    assert len(rejected_indexes) == len(batch.invalid_events)
    assert {index for index, event in enumerate(events) if isinstance(event, InvalidEvent)} <= rejected_indexes


@settings(max_examples=400)
@given(st.data(), st.sampled_from(SAMPLES))
def test_corrupted_message_yields_events_or_rejections(config, data, sample):
    source, message = sample
    body = corrupt_bytes(data.draw, json.dumps(replace_random_value(data.draw, message)).encode())
    events = make_message_decoder(config, source)(body, START_TIME)
    assert_every_event_is_counted(config, events)
    explanations = [
        EventExplainer(config).explain_event(event_sample, START_TIME)
        for event_sample in decode_message_samples(body, create_event_mapper(config, source), config.event_type)
    ]
    assert len(explanations) == len(events)


@settings(max_examples=400)
@given(st.data(), st.sampled_from(SAMPLES), st.sampled_from(["csv", "lines", "array", "gzip"]))
def test_corrupted_file_yields_events_or_an_error(config, tmp_path_factory, data, sample, file_format):
    source, message = sample
    text = {
        "csv": ",".join(message) + "\n" + (",".join(map(str, message.values())) + "\n") * 2,
        "array": json.dumps([message] * 2, indent=1),
    }.get(file_format, json.dumps(message) + "\n" + json.dumps(replace_random_value(data.draw, message)))
    path = tmp_path_factory.getbasetemp() / "fuzz"
    content = gzip.compress(text.encode(), mtime=0) if file_format == "gzip" else text.encode()
    path.write_bytes(corrupt_bytes(data.draw, content))
    mapper = create_event_mapper(config, source)
    try:
        with open_records(path, mapper=mapper, event_type=config.event_type) as records:
            batches = list(read_events(records))
        with open_records(path, mapper=mapper, event_type=config.event_type) as records:
            explanations = [
                EventExplainer(config).explain_event(event_sample, START_TIME)
                for event_sample in read_file_samples(records)
            ]
    except PayrateError:
        # A provider's nested message cannot be represented as CSV.
        assert path.read_bytes() != content or (file_format == "csv" and source), "an uncorrupted file was rejected"
        return
    for lines, events in batches:
        assert len(lines) == len(events)
        assert_every_event_is_counted(config, events)
    assert [explanation["line"] for explanation in explanations] == [line for lines, _ in batches for line in lines]
    assert explanations or path.read_bytes() != content


@settings(max_examples=300)
@given(time_strings | st.text() | st.floats() | st.integers(), st.sampled_from([None, ZoneInfo("America/New_York")]))
def test_time_is_in_range_or_rejected(value, default_timezone):
    with suppress(ValueError):
        assert MIN_TIMESTAMP <= parse_time(value, default_timezone, START_TIME) < MAX_TIMESTAMP


@given(st.integers(MIN_TIMESTAMP, MAX_TIMESTAMP - 1), st.integers(-12 * 60, 14 * 60))
def test_every_time_format_round_trips(timestamp, offset_minutes):
    local_time = datetime.fromtimestamp(timestamp, timezone(timedelta(minutes=offset_minutes)))
    representations = [
        timestamp,
        timestamp * 1000,
        str(timestamp),
        local_time.isoformat(),
        local_time.strftime("%Y/%m/%d %H:%M:%S %z"),
    ]
    assert [parse_time(representation, None, START_TIME) for representation in representations] == [timestamp] * len(
        representations
    )


def get_nested_value(value, keys):
    """A reference implementation of path lookup, independent of the code under test."""
    for depth, key in enumerate(keys):
        if depth == 0 and key == "$":
            value = value.get("$", value) if isinstance(value, dict) else value
        elif isinstance(value, dict):
            value = value.get(key)
        elif isinstance(value, list) and re.fullmatch(r"-?\d+", key) and -len(value) <= int(key) < len(value):
            value = value[int(key)]
        else:
            value = None
    return value


@given(st.text('a0$.[]"-', max_size=8), json_values)
def test_path_is_rejected_or_matches_the_reference_lookup(path, value):
    try:
        keys = parse_path(path)
    except ValueError as error:
        assert "is not a path" in str(error)
    else:
        assert get_value_at_path(path, value) is get_nested_value(value, keys)


@given(st.lists(st.integers(0, 3) | st.text("ab.-", min_size=1, max_size=3), min_size=1, max_size=5), st.booleans())
def test_path_resolves_to_the_nested_value(steps, uses_dots):
    document = expected = object()
    for step in reversed(steps):
        document = [*[None] * step, document] if isinstance(step, int) else {step: document, "other": None}
    path_segments = [f".{step}" if uses_dots and "." not in str(step) else f"[{json.dumps(step)}]" for step in steps]
    assert get_value_at_path("".join(path_segments).removeprefix("."), document) is expected
