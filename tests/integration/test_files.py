import gzip
import json
import subprocess
import sys
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from exporter.domain.errors import PayrateError
from exporter.domain.events import Event, InvalidEvent
from exporter.ingest.files.events import read_events
from exporter.ingest.files.records import open_records

CSV_TEXT = "order_id,channel,status,time\n007,支付宝,success,1800000000\n7,支付宝,fail,1800000001\n"
RECORDS = [
    {"order_id": "007", "channel": "支付宝", "status": "success", "time": 1800000000},
    {"order_id": "7", "channel": "支付宝", "status": "fail", "time": 1800000001},
]
JSON_LINES_TEXT = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("files") / "events"


def write_content(path, content, encoding="utf-8"):
    path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))


def parse_content(path, content, encoding="utf-8"):
    """Writes `content` to `path`, and returns its events by line number."""
    write_content(path, content, encoding)
    with open_records(path, encoding) as records:
        return {line: event for batch in read_events(records) for line, event in zip(*batch, strict=True)}


FILE_VARIANTS = {
    "canonical": CSV_TEXT,
    "excel": "\ufeff" + CSV_TEXT.replace("\n", "\r\n"),
    "CR line endings": CSV_TEXT.replace("\n", "\r"),
    "semicolons": "sep=;\n" + CSV_TEXT.replace(",", ";"),
    "tabs": CSV_TEXT.replace(",", "\t"),
    "spaces": CSV_TEXT.replace(",", " , "),
    "title": '"Payments, January\nChannel,all\n\n' + CSV_TEXT,
    "empty rows": CSV_TEXT.replace("\n", "\n,,,\n\n"),
    "headers": CSV_TEXT.replace("order_id,channel,status", '"Order ID",CHANNEL, Status'),
    "concatenated": CSV_TEXT + CSV_TEXT.partition("\n")[0],
    "gzip": gzip.compress(CSV_TEXT.encode()),
    "lines": JSON_LINES_TEXT,
    "lines, with BOM, commas and blank lines": "\ufeff\n" + JSON_LINES_TEXT.replace("\n", ",\r\n\r\n"),
    "lines, camel case": JSON_LINES_TEXT.replace("order_id", "orderId"),
    "lines, capitalized field": JSON_LINES_TEXT.replace("time", "Time"),
    "array": json.dumps(RECORDS),
    "indented array": json.dumps(RECORDS, indent=2),
    "indented objects": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
}


@pytest.mark.parametrize("name", FILE_VARIANTS)
def test_file_variant_yields_the_canonical_events(path, name):
    write_content(path, FILE_VARIANTS[name])
    with open_records(path) as records:
        assert [event for batch in read_events(records) for event in batch.events] == [
            Event(**record) for record in RECORDS
        ]


@pytest.mark.parametrize("encoding", ["gbk", "utf-16"])
def test_non_utf8_file_requires_its_encoding(path, encoding):
    assert parse_content(path, CSV_TEXT, encoding) == parse_content(path, CSV_TEXT)
    with pytest.raises(PayrateError, match=r"not utf-8 text.*--encoding"):
        parse_content(path, CSV_TEXT.encode(encoding))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n", "empty"),
        ("a,b\n1,2\n", "neither JSON nor a header"),
        ("id,channel,status\n1,c,ok\n", "line 1: no column is named order_id"),
        ("order_id,channel,status,Status\n", "two columns are named status"),
        (CSV_TEXT + '8,"c,fail,1\n9,c,fail,1\n', "line 4: a quote"),
        (json.dumps(RECORDS, indent=1)[:-9], "line 8: not valid JSON"),
        (gzip.compress(CSV_TEXT.encode(), mtime=0)[:-9], "corrupt or truncated"),
        (b"PK\x03\x04....", "save it as CSV"),
        ("{" + " " * 17_000_000, "longer than 16 MiB"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_file_error_names_the_cause(path, content, message):
    with pytest.raises(PayrateError, match=message):
        parse_content(path, content)


def test_invalid_row_does_not_affect_other_rows(path):
    rows = ['1,c,"two\nlines"', "2,c,ok,true,more", "1.23457E+17,c,ok", "4,c,ok,maybe", '5,"c"x,ok', "6,c,ok,TRUE"]
    events = parse_content(path, "\n".join(["Title", "order_id,channel,status,confirmed", *rows]))
    assert [line for line, event in events.items() if isinstance(event, InvalidEvent)] == [5, 6, 7, 8]
    assert events[3].status == "two\nlines"
    assert events[9] == Event("6", "c", "ok", confirmed=True)


def test_rounded_attempt_id_is_rejected(path):
    assert (
        "rounded this attempt_id"
        in parse_content(path, "order_id,channel,status,attempt_id\n1,c,ok,1.2E+17\n")[2].error
    )


def test_field_name_variant_is_recognized_late_in_the_file(path):
    events = parse_content(path, JSON_LINES_TEXT * 100 + JSON_LINES_TEXT.replace("time", "Time"))
    assert events[202] == Event(**RECORDS[1])


@pytest.mark.parametrize("inserted_row", ["", ",,,", " , , , ", "order_id, channel,status,time", '8,c,"a\nb",1'])
def test_late_csv_rows_are_parsed_like_the_first(path, inserted_row):
    rows = CSV_TEXT.partition("\n")[2] * 6000
    events = parse_content(path, f"{CSV_TEXT}{rows}{inserted_row}\n{rows}")
    assert len(events) == 24_002 + inserted_row.startswith("8")
    assert events[24_004 + inserted_row.count("\n")] == Event(**RECORDS[1])


@pytest.mark.parametrize("template", ["{}", "[{}]"])
def test_line_numbers_are_correct_across_chunks(path, template):
    lines = [json.dumps({"order_id": 10**27 + index, "channel": "c", "status": "ok"}) for index in range(1, 12001)]
    lines[9000] = '{"order_id": 1}'
    lines[11000] = '{"order_id": 1, "channel": "c", "status": "\\ud83d"}'
    events = parse_content(path, template.format((",\n" if template != "{}" else "\n").join(lines)))
    assert [line for line, event in events.items() if isinstance(event, InvalidEvent)] == [9001]
    assert (len(events), events[12000].order_id) == (12000, 10**27 + 12000)


@pytest.mark.parametrize(
    "content",
    [
        "Hour;Channel;Success\n9;c;5\n",
        '{"Hour":"9","channel":"c","success":"5"}',
        '[{"hour":"9","Channel":"c","success":"5"}]',
    ],
)
def test_records_with_other_field_names_are_read(path, content):
    path.write_text(content)
    with open_records(path, expected_names=["hour", "success"]) as records:
        assert records.field_names == ["hour", "channel", "success"]
        assert [fields for _, fields in records] == [{"hour": "9", "channel": "c", "success": "5"}]


@pytest.mark.integration
def test_gzip_is_read_from_standard_input():
    script = "from exporter.ingest.files.records import *\nwith open_records('-') as records: print(len([*records]))"
    assert (
        subprocess.check_output([sys.executable, "-c", script], input=gzip.compress(JSON_LINES_TEXT.encode())) == b"2\n"
    )


@pytest.mark.parametrize("file_format", ["lines", "array"])
def test_memory_does_not_grow_with_the_file(path, file_format):
    line = json.dumps({**RECORDS[0], "reason": "x" * 500})
    path.write_text("\n".join([line] * 30_000) if file_format == "lines" else f"[{','.join([line] * 30_000)}]")
    tracemalloc.start()
    with open_records(path) as records:
        event_count = sum(len(batch.events) for batch in read_events(records))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert event_count == 30_000
    assert peak_bytes < path.stat().st_size / 3


@given(
    st.sampled_from([CSV_TEXT, JSON_LINES_TEXT, json.dumps(RECORDS)]),
    st.integers(0, 120),
    st.text('{}[]",;:\\\n\0u1 '),
    st.integers(0, 9),
)
def test_corrupted_file_raises_only_payrate_errors(path, content, offset, inserted_text, deleted_length):
    try:
        events = parse_content(path, content[:offset] + inserted_text + content[offset + deleted_length :])
    except PayrateError as error:
        assert str(path) in str(error)
    else:
        assert all(isinstance(event, Event | InvalidEvent) for event in events.values())
